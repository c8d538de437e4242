"""Forecasting: from the rows of some series to their forecasts, ranges and totals.

Reading: `rows.settle_rows` gives a table one row for each series and period of its `calendar`.

Training: `forecaster.Forecaster.fit` places those rows on a `panel`, and blends textbook methods by
their errors in a backtest. The result is a `layer` of lookup tables, and an `outlook` that says
where the history ends.

Use: `forecast.Forecast` makes the rows to come, scores them and adds them up. It needs neither
PyTorch nor SciPy.
"""
