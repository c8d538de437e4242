"""The naive forecasts that a model of series must beat, and the scale of its MASE.

They come from a compact history, which is stored with the model and ends where its training did.
"""

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.forecasting.calendar import DAY, FARTHEST, WEEK, month_number
from peoplecli.forecasting.panel import Panel, panel_columns
from peoplecli.model.model import Arrays, Model, Results
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

PREFIX = "history_"
TITLES = {
    "last_value": "the last value",
    "last_season": "the same period of the last season",
    "last_year": "the same weekday of the last year",
}


def history_arrays(schema: Schema, training: Examples) -> Arrays:
    """The history of these rows, for a model's extras. It is empty for a model of no series.

    Each table has a line for each series, and a last one for any other series. `total` is the sum
    of the live series in each period, for the report.
    """
    if not schema.frequency:
        return {}
    panel = Panel.of(schema, training)
    means, weights = panel.grid(panel.rates)
    present = weights > 0
    index = panel.first + np.arange(panel.n_periods)
    lengths = {"last_value": 1} | _season_lengths(panel)
    tables = {}
    latest: Floats = np.zeros((len(means), 1))
    for name, length in lengths.items():
        if length <= len(index):  # A gap takes the season before, or else the shorter rule.
            fallback = latest[:, np.arange(length) % latest.shape[1]]
            latest = _latest(means, present, index, fallback)
            tables[name] = np.vstack([latest, latest.mean(axis=0)])
    totals = np.bincount(panel.periods, training.targets[panel.used] * panel.live()[panel.series])
    arrays = {
        "keys": panel.keys,
        "last": np.array([panel.last]),
        "mase_scale": np.append(
            _mase_scales(means, present, lengths.get("last_season", 1)), np.nan
        ),
        "total": np.where(present.any(axis=0), totals, np.nan),
    }
    return {PREFIX + name: array for name, array in (tables | arrays).items()}


def forecasts(model: Model, rows: Rows) -> dict[str, Floats]:
    """Each baseline's forecast of these rows, and their `mase_scale`, in the target's units.

    There is no forecast where most rows lie within the history, which then holds their answers.
    """
    if PREFIX + "keys" not in model.extras:
        return {}
    schema = model.card.schema
    stored = {name.removeprefix(PREFIX): array for name, array in model.extras.items()}
    keys, times, exposures = panel_columns(schema, rows)
    lines = _lines(stored["keys"], keys)
    found = {}
    if schema.frequency:
        index = schema.frequency.index(times)
        end = stored["last"][0]
        found["mase_scale"] = stored["mase_scale"][lines]
    else:  # In format 3, a time past noon belongs to the next day.
        origin, step, in_months, end = stored["period"].tolist()
        ticks = np.nan_to_num(times).clip(-FARTHEST, FARTHEST)
        ticks = month_number(ticks.astype(np.int64) + DAY // 2) if in_months else ticks
        index = np.floor((ticks - origin) / step).clip(-FARTHEST, FARTHEST).astype(np.int64)
    if 2 * np.sum((index <= end) & ~np.isnan(times)) <= len(rows):
        last = stored["last_value"][lines, 0]
        for name in filter(stored.__contains__, TITLES):
            table = stored[name]
            found[name] = np.where(np.isnan(times), last, table[lines, index % table.shape[1]])
    return {name: rates * np.nan_to_num(exposures) for name, rates in found.items()}


def of(results: Results) -> dict[str, Floats]:
    """The baselines' forecasts that these results hold."""
    return {name: array for name, array in results.arrays().items() if name in TITLES}


def _season_lengths(panel: Panel) -> dict[str, int]:
    """The shortest cycle, and for days or less, the 52 weeks that keep each weekday."""
    frequency = panel.frequency
    if not frequency.cycles:
        return {}
    lengths = {"last_season": frequency.periods_in(frequency.cycles[0])}
    if frequency.is_date and DAY % frequency.step == 0:
        lengths["last_year"] = int(52 * WEEK // frequency.step)
    return lengths


def _latest(means: Floats, present: Flags, index: Integers, fallback: Floats) -> Floats:
    """Each series' last value in each slot of a cycle as long as the `fallback` is wide."""
    latest = fallback.copy()
    length = latest.shape[1]
    for start in range(0, len(index), length):
        cycle = slice(start, start + length)
        slots = index[cycle] % length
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


def _lines(known: Integers, keys: Integers) -> Integers:
    at = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[at] == keys, at, len(known))
