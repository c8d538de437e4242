"""Recognises a panel: one row for each key and date, such as each shop's sales by week."""

import re

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.schema.inference import RawColumn

_FEWEST_DATES, _DATES_TRIED = 6, 24
_MOST_ROWS = 200_000
_MOST_KEY_COLUMNS = 4
# Rows that fell on keys and dates at random would often collide in a grid this full.
_LEAST_FILLED = 0.4
_MOST_REPEATED = 0.02
# One row for each date and hour is a single series.
_PART_OF_DAY = re.compile(r"(^|[^a-z])(h|hr|hour|min|minute|time|period|slot)s?($|[^a-z])")


def find_panel_key(columns: list[RawColumn], times: Floats) -> list[str]:
    """The columns that, with `times`, tell the rows apart. Empty if the table is no panel."""
    dates, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(dates) < _FEWEST_DATES or np.median(counts) < 2:
        return []
    # The latest dates are enough to judge by, and few series start or end within them.
    n_dates = np.searchsorted(np.cumsum(counts[::-1]), _MOST_ROWS)
    dates = dates[-int(np.clip(n_dates, _FEWEST_DATES, _DATES_TRIED)) :]
    rows = np.flatnonzero(times >= dates[0])
    when, most_keys = pl.Series(times[rows]).hash(), len(rows) / (_LEAST_FILLED * len(dates))
    taken = (column.take(rows) for column in columns)
    candidates = {c.name: c.values.hash() for c in taken if _may_be_key(c, most_keys)}
    key: list[str] = []
    while candidates and len(key) < _MOST_KEY_COLUMNS:
        hashes = {name: _joined([candidates[c] for c in (*key, name)]) for name in candidates}
        cells = {
            name: _joined([own, when]).n_unique()
            for name, own in hashes.items()
            if name not in key and own.n_unique() <= most_keys
        }
        if not cells:
            break
        key.append(max(cells, key=cells.__getitem__))
        if cells[key[-1]] >= (1 - _MOST_REPEATED) * len(rows):
            return [name for name in candidates if name in key]
    return []


def _may_be_key(column: RawColumn, most_keys: float) -> bool:
    if column.unusable or column.kind == "date" or _PART_OF_DAY.search(column.name.lower()):
        return False
    if column.values.dtype.is_float() and (column.values % 1 != 0).any():
        return False
    return 1 < column.values.n_unique() <= most_keys


def _joined(hashes: list[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(at): own for at, own in enumerate(hashes)}).hash_rows()
