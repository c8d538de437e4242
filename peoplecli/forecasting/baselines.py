"""The naive forecasts that a model of series must beat, and the scale of its MASE.

They come from a compact history, which is stored with the model and ends where its training did.
"""

from collections.abc import Mapping

import numpy as np

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.forecasting.calendar import DAY, FARTHEST, WEEK, month_number
from peoplecli.forecasting.panel import Panel, panel_columns
from peoplecli.model.model import Arrays, Results
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

PREFIX = "history_"
TITLES = {
    "last_value": "the last value",
    "last_season": "the same period of the last season",
    "last_year": "the same weekday of the last year",
}
# Each series' own latest values are kept for as many periods as these cells allow, or for so many.
_RECENT_CELLS = 50_000
_MIN_RECENT_PERIODS = 24


def history_arrays(schema: Schema, training: Examples) -> Arrays:
    """The history of these rows, for a model's extras. It is empty for a model of no series.

    Each baseline has a `[series + 1, slots]` table, whose last row is for unseen series. `total` is
    the sum of the live series in each period, without any that is itself a total of others.
    `recent` is `[series, latest periods]`: the targets, with NaN where there was no row.
    """
    if not schema.frequency:
        return {}
    panel = Panel.of(schema, training)
    means, weights = panel.grid(panel.rates)
    present = weights > 0
    index = panel.first + np.arange(panel.n_periods)
    lags = _baseline_lags(panel)
    arrays: Arrays = {}
    latest: Floats = np.zeros((len(means), 1))
    for name, lag in lags.items():
        if lag <= panel.n_periods:
            # A slot that never had a row takes the forecast of the baseline before.
            fallback = latest[:, np.arange(lag) % latest.shape[1]]
            latest = _latest_by_slot(means, present, index, fallback)
            arrays[name] = np.vstack([latest, latest.mean(axis=0)])
    mase_scales = _mase_scales(means, present, lags.get("last_season", 1))
    is_summed = panel.live() & ~np.isin(panel.keys, panel.total_series(schema))
    totals = np.bincount(panel.periods, training.targets[panel.used] * is_summed[panel.series])
    arrays["keys"] = panel.keys
    arrays["last"] = np.array([panel.last])
    arrays["mase_scale"] = np.append(mase_scales, np.nan)
    arrays["total"] = np.where(present.any(axis=0), totals, np.nan)
    recent = slice(-max(_RECENT_CELLS // len(means), _MIN_RECENT_PERIODS), None)
    targets, _ = panel.grid(training.targets[panel.used])
    arrays["recent"] = np.where(present[:, recent], targets[:, recent], np.nan).astype(np.float32)
    return {PREFIX + name: array for name, array in arrays.items()}


def naive_forecasts(schema: Schema, extras: Mapping[str, Array], rows: Rows) -> dict[str, Floats]:
    """Each baseline's forecast of these rows, and their `mase_scale`, in the target's units.

    `extras` holds the `history_arrays`. There is no forecast where most rows lie within the
    history, which then holds their answers.
    """
    if PREFIX + "keys" not in extras:
        return {}
    history = {name.removeprefix(PREFIX): array for name, array in extras.items()}
    keys, times, exposures = panel_columns(schema, rows)
    series = _find_series(history["keys"], keys)
    rates = {}
    if schema.frequency:
        index = schema.frequency.index(times)
        last_period = history["last"][0]
        rates["mase_scale"] = history["mase_scale"][series]
    else:
        index, last_period = _format3_periods(history["period"], times)
    undated = np.isnan(times)
    n_within_history = np.sum((index <= last_period) & ~undated)
    if 2 * n_within_history <= len(rows):
        last_values = history["last_value"][series, 0]
        for name in TITLES:
            if name in history:
                table = history[name]
                rates[name] = np.where(undated, last_values, table[series, index % table.shape[1]])
    return {name: rate * np.nan_to_num(exposures) for name, rate in rates.items()}


def of(results: Results) -> dict[str, Floats]:
    """The baselines' forecasts that these results hold."""
    return {name: array for name, array in results.arrays().items() if name in TITLES}


def _baseline_lags(panel: Panel) -> dict[str, int]:
    """How many periods back each baseline looks. Its year is 52 weeks, to keep each weekday."""
    frequency = panel.frequency
    lags = {"last_value": 1}
    if frequency.cycles:
        lags["last_season"] = frequency.periods_in(frequency.cycles[0])
        if frequency.is_date and DAY % frequency.step == 0:
            lags["last_year"] = int(52 * WEEK // frequency.step)
    return lags


def _latest_by_slot(means: Floats, present: Flags, index: Integers, fallback: Floats) -> Floats:
    """`[series, slots]`: the last value in each slot of a cycle as long as `fallback` is wide."""
    latest = fallback.copy()
    n_slots = latest.shape[1]
    for start in range(0, len(index), n_slots):
        cycle = slice(start, start + n_slots)
        slots = index[cycle] % n_slots
        latest[:, slots] = np.where(present[:, cycle], means[:, cycle], latest[:, slots])
    return latest


def _mase_scales(means: Floats, present: Flags, season: int) -> Floats:
    """Each series' mean change over a season, or over one period if it is too short; else NaN."""
    scales = np.full(len(means), np.nan)
    for lag in (1, season):
        pairs = present[:, lag:] & present[:, :-lag]
        changes = (np.abs(means[:, lag:] - means[:, :-lag]) * pairs).sum(axis=1)
        np.divide(changes, pairs.sum(axis=1), out=scales, where=pairs.any(axis=1))
    return np.where(scales > 0, scales, np.nan)


def _find_series(known: Integers, keys: Integers) -> Integers:
    """Each key's position among the sorted `known` ones, or one past them if it is unseen."""
    positions = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[positions] == keys, positions, len(known))


def _format3_periods(stored: Array, times: Floats) -> tuple[Integers, float]:
    """Each time's period, and the history's last. A time past noon belongs to the next day."""
    origin, step, in_months, last_period = stored.tolist()
    ticks = np.nan_to_num(times).clip(-FARTHEST, FARTHEST)
    if in_months:
        ticks = month_number(ticks.astype(np.int64) + DAY // 2)
    index = np.floor((ticks - origin) / step).clip(-FARTHEST, FARTHEST).astype(np.int64)
    return index, last_period
