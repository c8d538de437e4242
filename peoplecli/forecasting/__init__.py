"""Forecasting: from the rows of some series to their forecasts, ranges and totals.

Training calls `forecaster.Forecaster.fit`. It places the rows on a `panel`, cleans the `history`
of outliers and of `covariates` and `holidays`, whose `effects` it fits by `pooling`, and blends
some `methods`, with their `seasons`, by a `backtest`, whose errors also give the `spreads`. The
result is a `layer` of lookup tables, with `fallbacks` for unseen series.

A model file stores that layer, the `calendar`, the `ranges`, the `outlook` and the `baselines`.
`forecast.Forecast` lays out a `grid` of rows, fills it from `plans` and `known` columns, and adds
up `totals`, unless `refusals` forbids it. It needs neither PyTorch nor SciPy.
"""
