"""Forecasting: from the rows of some series to their forecasts, ranges and totals.

Training calls `forecaster.Forecaster.fit`. It places the rows on a `panel`, cleans the `history`
of outliers and of the effects of `covariates`, and blends some `methods`, with their `seasons`, by
a `backtest`, whose errors also give the `spreads`. The result is a `layer` of lookup tables.

A model file stores that layer, the `calendar`, the `ranges`, the `outlook` and the `baselines`.
`forecast.make_forecast` uses them, with `plans` and `totals`, and needs neither PyTorch nor SciPy.
"""
