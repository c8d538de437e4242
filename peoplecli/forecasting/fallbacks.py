"""What an unseen series gets: the mean of the series that share a key with it, or of all."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.forecasting.history import TINY, History, divide
from peoplecli.forecasting.panel import Panel, key_codes
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, UNSEEN


class _Grouping(NamedTuple):
    """The current series, grouped by one key column or all together.

    Attributes:
        codes: `[groups]`: each one's code in that column.
        groups: `[current series]`: each one's group.
    """

    column: str
    codes: Integers
    groups: Integers

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.groups)

    def means(self, table: Floats) -> Floats:
        """`[current series, ...]` to `[groups, ...]`."""
        cells = (self.groups, np.arange(len(self.groups)))
        shares = csr_array((1 / self.sizes[self.groups], cells))
        means: Floats = shares @ table.reshape(len(table), -1)
        return means.reshape(len(means), *table.shape[1:])

    def scatter(self, values: Floats) -> float:
        """The variance within groups."""
        squares = np.square(values - self.means(values)[self.groups])
        return float(squares.sum() / (len(values) - len(self.codes)))


@dataclass(frozen=True)
class Fallbacks:
    """Adds the rows for unseen series to a table: row 0 for all, and the groups' after the series'.

    Attributes:
        current: The series that reach the history's end.
        groupings: All together, and then by each key column, the most telling first.
        sizes: `[current series]`: their means.
    """

    current: Integers
    groupings: list[_Grouping]
    sizes: Floats
    n_series: int

    @classmethod
    def of(cls, schema: Schema, panel: Panel, history: History, scales: Floats) -> Self:
        current = np.flatnonzero(history.ends == history.ends.max())
        means = scales * np.average(history.values, axis=1, weights=history.weights)
        sizes = means[current] + scales.min() / history.n_periods
        by_key = [
            _Grouping(name, *np.unique(codes[current], return_inverse=True))
            for name, codes in key_codes(schema, panel.keys).items()
        ]
        by_key = [grouping for grouping in by_key if 1 < len(grouping.codes) < len(current)]
        by_key.sort(key=lambda grouping: grouping.scatter(np.log(sizes)))
        together = _Grouping("", np.zeros(1, dtype=np.int64), np.zeros_like(current))
        return cls(current, [together, *by_key], sizes, history.n_series)

    def with_means(self, table: Floats) -> Floats:
        """A `[series, ...]` table, with the mean of each group."""
        return self._stack(table, [each.means(table[self.current]) for each in self.groupings])

    def with_ends(self, ends: Integers) -> Integers:
        """The series' last periods, with the history's own for each group."""
        return self._stack(ends, [np.full(len(each.codes), ends.max()) for each in self.groupings])

    def with_spreads(self, spreads: Floats, forecasts: Floats) -> Floats:
        """`with_means` of spreads, plus the forecasts' scatter: a new series may be like any."""
        forecasts = forecasts[self.current]
        pooled = []
        for grouping in self.groupings:
            means = grouping.means(forecasts)
            sizes = grouping.sizes[:, None]
            scatter = grouping.means(np.abs(forecasts - means[grouping.groups]))
            # A small group shows too little scatter, so it takes the rest from the others.
            ratios = divide(scatter.sum(axis=1), np.abs(means).sum(axis=1))
            usual = ratios @ sizes / (len(forecasts) - len(means) + TINY)
            missing = usual * np.abs(means) / sizes
            pooled.append(grouping.means(spreads[self.current]) + scatter + missing)
        return self._stack(spreads, pooled)

    def key_buffers(self, schema: Schema) -> dict[str, Array]:
        """The buffers of `layer.KeyFallback`."""
        columns = []
        rows: list[int] = []
        factors: list[float] = []
        next_row = 1 + self.n_series
        remainders = self.sizes
        for grouping in self.groupings[1:]:
            place = schema.place(grouping.column)
            columns.append((place, len(rows) - UNSEEN))
            n_codes = len(schema.categories[place].levels) + FIRST_LEVEL - UNSEEN
            means = grouping.means(remainders)
            column_rows = np.zeros(n_codes, dtype=np.int64)
            column_rows[grouping.codes - UNSEEN] = next_row + np.arange(len(means))
            column_factors = np.ones(n_codes)
            column_factors[grouping.codes - UNSEEN] = means / remainders.mean()
            rows += column_rows.tolist()
            factors += column_factors.tolist()
            next_row += len(means)
            remainders = remainders / means[grouping.groups]
        return {
            "columns": np.array(columns, dtype=np.int64),
            "rows": np.array(rows, dtype=np.int64),
            "factors": np.array(factors),
        }

    @staticmethod
    def _stack(table: Array, pooled: list[Array]) -> Array:
        return np.concatenate([pooled[0], table, *pooled[1:]])
