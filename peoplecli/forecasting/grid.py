"""The grid of a forecast: its series and periods, and which of their rows it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import whole_number
from peoplecli.errors import UsageError
from peoplecli.forecasting.calendar import Frequency
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import key_cells, series_names
from peoplecli.messages import listed, option
from peoplecli.schema.schema import Schema

_MAX_ROWS = 50_000_000
_END_OF_9999 = 253_402_300_800  # In seconds since 1970.
_MAX_SPANS_NAMED = 3

Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class ForecastGrid:
    """Series by periods. A forecast's rows are its `present` cells, series by series.

    Attributes:
        keys: Each key column's cells, with one for each series. One series alone has no key.
        periods: Consecutive open periods, by `Frequency.index`.
        present: `[series, periods]`.
        lacking: The same shape: the cells that a whole forecast would have too.
    """

    schema: Schema
    keys: Columns
    periods: Integers
    present: Flags
    lacking: Flags

    @classmethod
    def whole(cls, schema: Schema, outlook: Outlook, ahead: int) -> Self:
        """Every live series, in so many open periods after the history."""
        frequency = schema.frequency
        assert frequency is not None
        ahead = whole_number(option("ahead"), ahead, least=1)
        asked = option("ahead", ahead)
        n_rows = ahead * len(outlook.live)
        if n_rows > _MAX_ROWS:
            raise UsageError(
                f"{asked} makes {n_rows:,} rows, past the limit of {_MAX_ROWS:,}.",
                hint="Ask for fewer periods.",
            )
        periods = frequency.following(outlook.last, ahead)
        if frequency.is_date and frequency.times(periods[-1:])[0] >= _END_OF_9999:
            raise UsageError(f"{asked} runs past the year 9999.", hint="Ask for less.")
        present = np.broadcast_to(True, (len(outlook.live), len(periods)))
        lacking = np.broadcast_to(False, present.shape)
        return cls(schema, key_cells(schema, np.array(outlook.live)), periods, present, lacking)

    @property
    def frequency(self) -> Frequency:
        assert self.schema.frequency is not None
        return self.schema.frequency

    def are_among(self, keys: list[int]) -> Flags:
        """Which series have one of these keys, by `Schema.series_keys`."""
        if not keys or not self.keys:
            return np.full(len(self.present), bool(keys))
        wanted = set(pl.DataFrame(key_cells(self.schema, np.array(keys))).rows())
        return np.array([key in wanted for key in pl.DataFrame(self.keys).iter_rows()])

    def labels(self, cells: Flags) -> Columns:
        """The key and time columns of these `[series, periods]` cells."""
        series, periods = np.nonzero(cells)
        labels = {name: column[series] for name, column in self.keys.items()}
        return labels | {str(self.schema.time): self.frequency.column(self.periods)[periods]}

    def list_series(self, chosen: Flags) -> str:
        return listed(series_names({name: key.filter(chosen) for name, key in self.keys.items()}))


def _name_spans(schema: Schema, labels: Columns) -> str:
    """Some rows by their key and time cells, as in `"a", "b" from 2024-01-01 to 2024-03-01`."""
    keys = {name: cells for name, cells in labels.items() if name != schema.time}
    times = labels.get(str(schema.time))
    if times is None:
        return listed(series_names(keys).unique(maintain_order=True))
    rows = pl.DataFrame({"time": times, "series": series_names(keys) if keys else ""})
    by_series = rows.group_by("series", maintain_order=True).agg(
        first=pl.min("time"), last=pl.max("time"), count=pl.n_unique("time")
    )
    spans = by_series.group_by("first", "last", "count", maintain_order=True).agg("series")
    texts = []
    for first, last, count, names in spans.head(_MAX_SPANS_NAMED).rows():
        when = f"{count:,} periods from {first} to {last}" if count > 1 else str(first)
        texts.append(f"{listed(names)} in {when}" if keys else when)
    n_more = spans[_MAX_SPANS_NAMED:]["series"].list.len().sum()
    return "; ".join(texts) + (f"; and {n_more:,} more series" if n_more else "")
