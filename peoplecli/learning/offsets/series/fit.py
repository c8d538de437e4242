"""Fits the series offset, and gives each training row the offset that it would have had."""

import numpy as np
import torch

from peoplecli.arrays import Array, Floats
from peoplecli.learning.offsets.base import Adjustment
from peoplecli.learning.offsets.series.covariates import cleaned_history, fit_covariates
from peoplecli.learning.offsets.series.errors import Errors
from peoplecli.learning.offsets.series.history import History
from peoplecli.learning.offsets.series.levels import Backtest, past_levels
from peoplecli.learning.offsets.series.seasons import Seasons
from peoplecli.learning.offsets.series.tables import LEAST_LEAN, SeriesTables
from peoplecli.schema.panel import Panel
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

# A series that has been negative is measured from this many times its lowest value. From so far
# below, factors act much as terms do, while a rare refund leaves a series of sales as it was.
_FLOOR_DEPTH = 3


def fit_series(
    schema: Schema, examples: Examples, share: float, quantile: float | None
) -> tuple[SeriesTables, Adjustment]:
    """The backtest looks as far ahead as a holdout of this `share` does."""
    panel = Panel.of(schema, examples)
    series, horizon = panel.series, max(round(share * panel.shape[1]), 1)
    floors, scales = _floors_and_scales(panel)
    values = (panel.rates - floors[series]) / scales[series]
    effects, sloped, slopes = fit_covariates(schema, examples.rows, panel, values)
    history = cleaned_history(panel, values, effects)

    backtest = Backtest.run(history, series, panel.periods, horizon)
    forecasts = backtest.levels * backtest.seasons
    # Large and small series count alike, and within one, a row counts as its forecast does.
    weights = forecasts * (backtest.maturity if backtest.maturity.any() else 1)
    misses = values / effects / forecasts - 1
    counted = weights * effects * panel.weights / panel.weights.mean()
    errors, lean = Errors.fit(backtest, series, np.abs(misses), counted, horizon), 0.0
    if quantile is None:
        # The learners would carry all past growth forward. It may not last, so they see half.
        forecasts *= np.average(1 + misses, weights=weights * effects) ** 0.5 or 1
    else:
        likely = errors.of(backtest, series)
        lean = float(np.quantile(misses / likely, quantile, weights=counted, method="inverted_cdf"))
        forecasts *= (1 + lean * likely).clip(LEAST_LEAN)

    tables = SeriesTables(schema)
    tables.lookup.fit(panel.keys)
    tables.slopes, tables.lean = slopes, torch.tensor(lean, dtype=torch.float64)
    for name, table in _tables(history, backtest, errors, floors, scales).items():
        setattr(tables, name, torch.from_numpy(table))
    n_rows = len(examples)
    by_row = Adjustment(np.zeros(n_rows), np.full(n_rows, scales.max()), np.zeros(n_rows))
    by_row.shift[panel.used] = floors[series]
    by_row.factor[panel.used] = scales[series] * forecasts * sloped
    by_row.weights[panel.used] = weights * sloped / errors.sizes[series]
    return tables, by_row


def _floors_and_scales(panel: Panel) -> tuple[Floats, Floats]:
    """What each series is measured from, and its mean above that."""
    floors = np.zeros(len(panel.keys))
    np.minimum.at(floors, panel.series, _FLOOR_DEPTH * panel.rates)
    totals = np.bincount(panel.series, panel.weights * panel.rates)
    scales = totals / np.bincount(panel.series, panel.weights) - floors
    return floors, np.where(scales > 0, scales, scales[scales > 0].min(initial=1.0))


def _tables(
    history: History, backtest: Backtest, errors: Errors, floors: Floats, scales: Floats
) -> dict[str, Array]:
    """The buffers of `SeriesTables`, from the whole history."""
    seasons, period = Seasons.fit(history), history.period
    season = seasons.over(np.arange(len(history)))
    latest = backtest.latest_levels(history, season)
    levels = np.column_stack([past_levels(history, season), latest]) * scales[:, None]
    # A new series may turn out like any of the others.
    forecasts = floors + levels[:, -1]
    unlike = np.abs(forecasts - forecasts.mean()).mean() / levels[:, -1].mean()
    firsts = np.cumsum([0, *(cycle.length for cycle in seasons.indices)])
    cycles = [(*cycle, first) for cycle, first in zip(seasons.indices, firsts, strict=False)]
    indices = np.hstack([np.ones((len(scales), 0)), *seasons.indices.values()])
    return {
        "floors": _with_pooled(floors),
        "levels": _with_pooled(levels),
        "seasons": _with_pooled(indices).astype(np.float32),
        "errors": np.append(errors.sizes.mean() + unlike, errors.sizes),
        "ends": np.append(len(history) - 1.0, history.ends),
        "cycles": np.array(cycles, dtype=np.int64).reshape(-1, 3),
        "period": np.array([period.origin, period.step, period.in_months], dtype=np.float64),
        "span": np.array([history.first, len(history)]),
        "growth": np.array(errors.growth),
    }


def _with_pooled(table: Floats) -> Floats:
    return np.concatenate([table.mean(axis=0, keepdims=True), table])
