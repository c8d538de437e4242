"""Fits the series offset: from rows to a clean history, and from its forecast to the tables."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs

from peoplecli.arrays import Array, Flags, Floats
from peoplecli.config import DEFAULT_HOLDOUT, Config
from peoplecli.events import Note
from peoplecli.forecasting.blended import Forecast
from peoplecli.forecasting.cleaning import before_opening, odd_values
from peoplecli.forecasting.covariates import cleaned_history, fit_covariates
from peoplecli.forecasting.history import LEAST_FORECAST, History
from peoplecli.forecasting.layer import ForecastTables, has_other_columns
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import Panel, absence_notes, key_codes, last_outlier_notes
from peoplecli.forecasting.ranges import Ranges
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

# A series that has been negative is measured from this many times its lowest value. From so far
# below, factors act much as terms do, while a rare refund leaves a series of sales as it was.
_FLOOR_DEPTH = 3
_SHORTEST_HORIZON = 4
# A table of up to this many cells runs on to twice the horizon, and at least this many periods.
_ROOMY_CELLS = 2_000_000
_ROOMY_PERIODS = 24
_MOST_STRETCHES = 24
_SHORTEST_STRETCH = 4


class Adjustment(NamedTuple):
    shift: Floats
    factor: Floats
    weights: Floats


class FittedSeries(NamedTuple):
    """`ratios` is `[2, rows]`: what is left to the learners, and the regression's guess at it."""

    tables: ForecastTables
    adjustment: Adjustment
    ratios: Floats
    ranges: Ranges
    outlook: Outlook
    notes: list[Note]


def fit_series(schema: Schema, examples: Examples, config: Config) -> FittedSeries:
    whole = Panel.of(schema, examples)
    panel, odd = _cleaned(schema, examples, whole)
    floors, scales, values = _scaled(panel)
    covariates = fit_covariates(schema, examples.rows, panel, values)
    history = cleaned_history(panel, values, covariates.effects)
    rows = _one_row_each(history, panel, values / covariates.effects)

    horizon = _horizon(whole, config)
    forecast = Forecast.fit(history, rows, horizon, _table_width(history, horizon))
    past = _past_factors(history, forecast.outputs[:, :, 0])
    predicted, ranges = _predicted(schema, examples, forecast, floors, scales)
    if schema.exposure is not None:  # Its offset widens a spread again, by each row's exposure.
        exposures = examples.rows.numbers[schema.place(schema.exposure)]
        usual = np.bincount(panel.series, exposures[panel.used]) / np.bincount(panel.series)
        predicted[:, :, 1] *= np.sqrt(usual / exposures.mean())[:, None]

    tables = ForecastTables(schema)
    tables.lookup.fit(panel.keys)
    tables.slopes = covariates.slopes
    buffers = _buffers(history, predicted, past, floors, scales)
    for name, table in (buffers | {"growth": np.array(forecast.growth)}).items():
        setattr(tables, name, torch.from_numpy(table))

    n_rows = len(examples)
    by_row = Adjustment(np.zeros(n_rows), np.full(n_rows, scales.max()), np.zeros(n_rows))
    expected = covariates.usual * covariates.sloped
    by_row.shift[panel.used] = floors[panel.series]
    by_row.factor[panel.used] = scales[panel.series] * expected
    # Large and small series count alike, and within one, a row counts as its expected value does.
    by_row.weights[panel.used] = expected
    ratios = np.zeros((2, n_rows))
    ratios[:, panel.used] = values / expected, covariates.effects / covariates.sloped
    notes = [*absence_notes(schema, whole), *last_outlier_notes(schema, whole, odd)]
    return FittedSeries(
        tables, by_row, ratios, ranges, _outlook(schema, whole, forecast, scales, config), notes
    )


def _cleaned(schema: Schema, examples: Examples, panel: Panel) -> tuple[Panel, Flags]:
    """The panel without the rows that a forecast must not follow, and which cells were odd."""
    _, _, values = _scaled(panel)
    unopened = before_opening(History.of(panel, values))
    panel = panel.without(unopened)
    _, _, values = _scaled(panel)
    # A promotion explains its own peak.
    effects = fit_covariates(schema, examples.rows, panel, values, n_steps=2).effects
    odd = odd_values(cleaned_history(panel, values, effects))
    return panel.without(odd), odd


def _scaled(panel: Panel) -> tuple[Floats, Floats, Floats]:
    """What each series is measured from, its unit, and each row's rate in those terms.

    The unit is the power of two nearest the mean, so that whole numbers stay exact.
    """
    floors = np.zeros(len(panel.keys))
    np.minimum.at(floors, panel.series, _FLOOR_DEPTH * panel.rates)
    totals = np.bincount(panel.series, panel.weights * panel.rates)
    means = totals / np.bincount(panel.series, panel.weights) - floors
    means = np.where(means > 0, means, means[means > 0].min(initial=1.0))
    scales = np.exp2(np.log2(means).round())
    return floors, scales, (panel.rates - floors[panel.series]) / scales[panel.series]


def _one_row_each(history: History, panel: Panel, values: Floats) -> History:
    """The history with one row's value in each cell, drawn by weight, in place of their mean."""
    order = np.argsort(panel.weights / np.random.default_rng(0).exponential(size=len(values)))
    grid = history.values.copy()
    grid[panel.series[order], panel.periods[order]] = values[order]
    return replace(history, values=grid)


def _horizon(panel: Panel, config: Config) -> int:
    """How far the backtest looks: as far as was asked, or as a holdout does."""
    n_periods = panel.n_periods
    horizon = round((config.holdout or DEFAULT_HOLDOUT) * n_periods)
    if config.ahead:
        horizon = int(panel.frequency.following(panel.last, config.ahead)[-1]) - panel.last
    return max(horizon, min(_SHORTEST_HORIZON, n_periods // 4), 1)


def _last_cycle(history: History) -> int:
    """The longest cycle, as a whole number of the shorter ones: a year of days has 364."""
    length = 1
    for cycle in history.cycles:
        length *= max(history.frequency.periods_in(cycle) // length, 1)
    return length


def _table_width(history: History, horizon: int) -> int:
    cycle = _last_cycle(history)
    roomy = max(2 * horizon, _ROOMY_PERIODS) + cycle
    return max(min(roomy, _ROOMY_CELLS // len(history.values)), horizon, cycle)


def _past_factors(history: History, forecasts: Floats) -> Floats:
    """`[series, stretches]`: the history over the table's last cycle, in a few equal stretches."""
    cycle = _last_cycle(history)
    periods = np.arange(len(history))
    columns = (periods - history.ends[:, None] - 1 - forecasts.shape[1]) % cycle
    repeated = np.take_along_axis(forecasts[:, -cycle:], columns, axis=1)
    n_stretches = int(np.clip(len(history) // _SHORTEST_STRETCH, 1, _MOST_STRETCHES))
    places = (periods[:, None] + 0.5) * n_stretches / len(history)
    kernels = np.exp2(-4 * np.abs(places - np.arange(n_stretches) - 0.5))
    values, expected = ((history.weights * each) @ kernels for each in (history.values, repeated))
    factors: Floats = values / expected
    return factors.clip(LEAST_FORECAST)


def _predicted(
    schema: Schema, examples: Examples, forecast: Forecast, floors: Floats, scales: Floats
) -> tuple[Floats, Ranges]:
    """The outputs for the mean or the quantile that the loss asks for, and the ranges about it."""
    target = schema.target
    assert isinstance(target, Regression)
    floors = floors / scales
    bounded = target.low == 0
    whole = not (examples.targets % 1).any()
    if not target.objective.predicts_mean:
        about_mean = forecast.ranges(floors, bounded=bounded)
        forecast = forecast.as_quantile(floors, about_mean, target.quantile or 0.5)
        if whole and schema.exposure is None and not has_other_columns(schema):
            predictions = forecast.outputs[:, :, 0]
            predictions[:] = (predictions * scales[:, None]).round() / scales[:, None]
    return forecast.outputs, structs.replace(forecast.ranges(floors, bounded=bounded), whole=whole)


def _buffers(
    history: History, outputs: Floats, past: Floats, floors: Floats, scales: Floats
) -> dict[str, Array]:
    """The buffers of `ForecastTables`. A new series may turn out like any of the latest others."""
    latest = history.ends == history.ends.max()
    unit = scales[latest].mean()
    shares = (scales[latest] / unit)[:, None]
    pooled = (shares[:, :, None] * outputs[latest]).mean(axis=0)
    forecasts = floors[latest, None] / unit + shares * outputs[latest, :, 0]
    pooled[:, 1] += np.abs(forecasts - forecasts.mean(axis=0)).mean(axis=0)
    outputs = np.concatenate([pooled[None], outputs]).astype(np.float32)
    return {
        "floors": np.append(floors[latest].mean(), floors),
        "scales": np.append(unit, scales),
        "forecasts": np.ascontiguousarray(outputs[:, :, 0]),
        "spreads": np.ascontiguousarray(outputs[:, :, 1]),
        "past": np.vstack([np.median(past[latest], axis=0), past]).astype(np.float32),
        "ends": np.append(history.ends.max(), history.ends),
        "span": np.array([history.first, len(history), _last_cycle(history)]),
    }


def _outlook(
    schema: Schema, panel: Panel, forecast: Forecast, scales: Floats, config: Config
) -> Outlook:
    live = panel.live()
    codes = list(key_codes(schema, panel.keys).values())
    sizes = scales * forecast.outputs[:, :, 1].mean(axis=1)
    return Outlook(
        last=panel.last,
        ahead=config.ahead or panel.season_length,
        live=panel.keys[live].tolist(),
        n_ended=int((~live).sum()),
        correlations=forecast.errors.correlations(codes, sizes),
    )
