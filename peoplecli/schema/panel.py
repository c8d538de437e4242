"""A panel: the rows of many series, gathered into a grid of series by period."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.messages import quoted
from peoplecli.schema.periods import FARTHEST, Cycle, Period
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, UNSEEN

# A grid that would pass both of these gets a longer period.
_MOST_CELLS, _MOST_CELLS_PER_ROW = 5_000_000, 5
_USUAL_CYCLES = (4, 7, 12, 24, 52)


def key_columns(schema: Schema) -> list[tuple[int, int]]:
    """The digits of `Schema.series_keys`: each one's place in `Rows.codes`, and its base."""
    places = map(schema.place, schema.series)
    return [(at, len(schema.categories[at].levels) + FIRST_LEVEL - UNSEEN) for at in places]


def series_name(schema: Schema, key: int) -> str:
    """The values of a key's columns, as in "north / widgets"."""
    parts: list[str] = []
    for at, base in reversed(key_columns(schema)):
        key, code = key // base, key % base + UNSEEN
        unnamed = "(missing)" if code == MISSING else "(new)"
        levels = schema.categories[at].levels
        parts.insert(0, levels[code - FIRST_LEVEL] if code >= FIRST_LEVEL else unnamed)
    return " / ".join(parts)


def panel_columns(schema: Schema, rows: Rows) -> tuple[Integers, Floats, Floats]:
    """Each row's series key, time and exposure, which is 1 where the schema has none."""
    keys, times, exposures = schema.series_keys(rows), schema.times(rows), schema.exposures(rows)
    assert keys is not None
    assert times is not None
    return keys, times, np.ones(len(rows)) if exposures is None else exposures


@dataclass(frozen=True)
class Panel:
    """The grid has a line for each of the sorted `keys`, and a column for each period from `first`.

    It holds the `used` rows, which have a date and a weight. `series`, `periods`, `rates` (the
    target per unit of exposure) and `weights` describe those rows alone.
    """

    keys: Integers
    period: Period
    first: int
    used: Flags
    series: Integers
    periods: Integers
    rates: Floats
    weights: Floats

    @classmethod
    def of(cls, schema: Schema, examples: Examples) -> Self:
        keys, times, exposures = panel_columns(schema, examples.rows)
        weights = exposures if examples.weights is None else exposures * examples.weights
        used = np.isfinite(times) & (weights > 0)
        if not used.any():
            raise DataError(f"No training row has both a weight and a {quoted(str(schema.time))}.")
        used[used] = _without_placeholders(times[used])
        keys, series = np.unique(keys[used], return_inverse=True)
        is_date = schema.numbers[schema.place(str(schema.time))].kind == "date"
        period = _find_period(series, times[used], is_date=is_date)
        index = period.index(times[used])
        first, rates = int(index.min()), examples.targets[used] / exposures[used]
        panel = cls(keys, period, first, used, series, index - first, rates, weights[used])
        return panel if is_date else replace(panel, period=replace(period, cycles=panel._cycles()))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.keys), int(self.periods.max()) + 1

    def grid(self, values: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of the rows' values in each cell, or 0, and the cell's weight."""
        n_series, n_periods = self.shape
        cells = self.series * n_periods + self.periods
        sums, weights = (
            np.bincount(cells, each, n_series * n_periods).astype(np.float64, copy=False)
            for each in (values * self.weights, self.weights)
        )
        means = np.divide(sums, weights, out=sums, where=weights > 0)
        return means.reshape(n_series, -1), weights.reshape(n_series, -1)

    def _cycles(self) -> tuple[Cycle, ...]:
        """Numbered periods have a season if they are more alike a cycle apart than half of one."""
        means, weights = self.grid(self.rates)
        sizes = np.abs(means).max(axis=1, keepdims=True)
        values = np.where(weights > 0, means / np.where(sizes > 0, sizes, 1), np.nan)

        def change(lag: int) -> float:
            changes = np.abs(values[:, lag:] - values[:, :-lag])
            return float(np.nansum(changes) / max(np.isfinite(changes).sum(), 1))

        contrasts = {
            length: change(length) / half
            for length in _USUAL_CYCLES
            if 1.5 * length <= self.shape[1] and (half := change(length // 2))
        }
        best = min(contrasts, key=contrasts.__getitem__, default=None)
        return (Cycle(best),) if best and contrasts[best] < 0.95 else ()


def _find_period(series: Integers, times: Floats, *, is_date: bool) -> Period:
    """Goes by the shorter gaps between the times of one series, as longer ones are absences."""
    times = times.clip(-FARTHEST, FARTHEST) if is_date else times
    order = np.lexsort((times, series))
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    gaps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(times))
    gap = float(np.quantile(gaps, 0.2, method="lower")) if len(gaps) else 1.0
    most_periods = max(_MOST_CELLS, _MOST_CELLS_PER_ROW * len(times)) / (series.max() + 1)
    make = Period.of_dates if is_date else Period.of_numbers
    return make(times, gap, float(np.ptp(times)) / most_periods)


def _without_placeholders(times: Floats) -> Flags:
    """A stray 1900-01-01 or 9999-12-31 must not pass for the start or the end of the history."""
    first, last = np.quantile(np.unique(times), [0.1, 0.9], method="nearest")
    kept: Flags = (times >= first - (last - first)) & (times <= last + (last - first))
    return kept
