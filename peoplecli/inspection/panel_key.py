"""Searches a table for the columns that name the series of a panel."""

import re

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.schema.cells import RawColumn
from peoplecli.tables.equal_rows import first_rows

# The search for a panel's key looks at the latest dates: as many as hold `_SEARCHED_ROWS`.
_MIN_SEARCHED_DATES = 6
_MAX_SEARCHED_DATES = 24
_SEARCHED_ROWS = 200_000
_MAX_KEY_COLUMNS = 4
# Rows that fell on keys and dates at random would often collide in a grid this full.
_MIN_GRID_FILL = 0.4
_MAX_REPEATED_SHARE = 0.02
# A column with such a name is no key: one row for each date and hour is a single series.
_PART_OF_DAY = re.compile(r"(^|[^a-z])(h|hr|hour|min|minute|time|period|slot)s?($|[^a-z])")


def find_panel_key(columns: list[RawColumn], times: Floats) -> list[str]:
    """The columns that, with `times`, tell the rows apart. Empty if the table is no panel."""
    dates, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(dates) < _MIN_SEARCHED_DATES or np.median(counts) < 2:
        return []
    # The latest dates are enough to judge by, and few series start or end within them.
    n_dates = np.searchsorted(np.cumsum(counts[::-1]), _SEARCHED_ROWS)
    dates = dates[-int(np.clip(n_dates, _MIN_SEARCHED_DATES, _MAX_SEARCHED_DATES)) :]
    rows = np.flatnonzero(times >= dates[0])
    max_series = len(rows) / (_MIN_GRID_FILL * len(dates))
    latest = (column.take(rows) for column in columns)
    cells = {column.name: column.values for column in latest if _may_be_key(column, max_series)}
    return _search_key(cells, pl.Series(times[rows]), max_series)


def _search_key(cells: dict[str, pl.Series], times: pl.Series, max_series: float) -> list[str]:
    """Greedily adds the column that separates most rows, until few share a key and a time."""
    key: list[str] = []
    while len(key) < _MAX_KEY_COLUMNS:
        n_distinct = {}
        for name in cells:
            if name in key:
                continue
            columns = [cells[part] for part in (*key, name)]
            if len(first_rows(columns)) <= max_series:
                n_distinct[name] = len(first_rows([*columns, times]))
        if not n_distinct:
            break
        best = max(n_distinct, key=n_distinct.__getitem__)
        key.append(best)
        if n_distinct[best] >= (1 - _MAX_REPEATED_SHARE) * len(times):
            return [name for name in cells if name in key]
    return []


def _may_be_key(column: RawColumn, max_series: float) -> bool:
    if column.unusable or column.kind == "date" or _PART_OF_DAY.search(column.name.lower()):
        return False
    if column.values.dtype.is_float() and (column.values % 1 != 0).any():
        return False
    return 1 < column.values.n_unique() <= max_series
