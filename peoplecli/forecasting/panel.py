"""A panel: the rows of many series, gathered into a grid of series by period."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from msgspec import structs

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import Cycle, Frequency
from peoplecli.messages import quoted
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.series import without_placeholders
from peoplecli.tables.categories import FIRST_LEVEL, UNSEEN

_USUAL_CYCLES = (4, 7, 12, 24, 52)


def key_codes(schema: Schema, keys: Integers) -> dict[str, Integers]:
    """The inverse of `Schema.series_keys`: the codes of each column of these keys."""
    codes = {}
    for name, (_, base) in reversed(list(zip(schema.series, schema.key_digits, strict=True))):
        keys, digits = np.divmod(keys, base)
        codes[name] = digits + UNSEEN
    return {name: codes[name] for name in schema.series}


def key_cells(schema: Schema, keys: Integers) -> dict[str, pl.Series]:
    """Each column of these keys, as training spelt it. A missing or unseen value is null."""
    cells = {}
    for name, codes in key_codes(schema, keys).items():
        levels = schema.categories[schema.place(name)].levels
        cells[name] = pl.Series([None] * FIRST_LEVEL + levels, dtype=pl.String)[codes.clip(0)]
    return cells


def series_name(schema: Schema, key: int) -> str:
    """The values of a key's columns, as in "north / widgets". One series has its target's name."""
    cells = key_cells(schema, np.array([key])).values()
    return " / ".join(column[0] or "(none)" for column in cells) or schema.target.name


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
    frequency: Frequency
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
        used[used] = without_placeholders(times[used])
        keys, series = np.unique(keys[used], return_inverse=True)
        frequency = schema.frequency
        assert frequency is not None
        index = frequency.index(times[used])
        first = int(index.min())
        rates = examples.targets[used] / exposures[used]
        panel = cls(keys, frequency, first, used, series, index - first, rates, weights[used])
        if frequency.is_date:
            return panel
        return replace(panel, frequency=structs.replace(frequency, cycles=panel._cycles()))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.keys), int(self.periods.max()) + 1

    @property
    def last(self) -> int:
        return self.first + self.shape[1] - 1

    @property
    def season(self) -> int:
        """The open periods of its shortest cycle, or 1."""
        length = self.frequency.periods_in(self.frequency.cycles[0]) if self.frequency.cycles else 1
        following = self.frequency.following(self.last, length)
        return int((following < following[0] + length).sum())

    def live(self) -> Flags:
        """Which series have not ended: their last absence is no longer than earlier ones allow."""
        present = self.grid(self.rates)[1] > 0
        present = present[:, present.any(axis=0)]
        columns = np.arange(present.shape[1])
        latest = np.maximum.accumulate(np.where(present, columns, -1), axis=1)
        absences = np.where(latest >= 0, columns - latest, 0)
        longest = np.where(columns <= latest[:, -1:], absences, 0).max(axis=1)
        live: Flags = absences[:, -1] <= 2 * longest + max(len(columns) // 50, 1)
        return live

    def without(self, rows: Flags) -> Self:
        """The panel less some of its rows. Each series must keep one."""
        used = self.used.copy()
        used[used] = ~rows
        names = ("series", "periods", "rates", "weights")
        return replace(self, used=used, **{name: getattr(self, name)[~rows] for name in names})

    def name_of(self, period: int) -> str:
        """The date or number of a column of the grid."""
        return str(self.frequency.column(np.array([self.first + period]))[0])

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
