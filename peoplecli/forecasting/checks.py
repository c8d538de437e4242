"""Recognises a panel, such as each shop's sales by week, and warns of what misleads a forecast."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats
from peoplecli.events import Note
from peoplecli.forecasting.panel import Panel, series_name
from peoplecli.messages import amount, counted, quoted
from peoplecli.schema.kinds import RawColumn
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

_FEWEST_DATES, _DATES_TRIED = 6, 24
_MOST_ROWS = 200_000
_MOST_KEY_COLUMNS = 4
# Rows that fell on keys and dates at random would often collide in a grid this full.
_LEAST_FILLED = 0.4
_MOST_REPEATED = 0.02
_MOST_ABSENT = 0.35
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


def calendar_note(schema: Schema, examples: Examples) -> Note:
    """States the step in time that was found, which a forecast rests on."""
    keys = schema.series_keys(examples.rows)
    assert keys is not None
    assert schema.frequency is not None
    series = counted(len(np.unique(keys)), "series", "series")
    return Note(f"Forecasting {series}, with one step every {schema.frequency.name}.")


def absence_notes(schema: Schema, panel: Panel) -> Iterator[Note]:
    """Warns where the periods with nothing to report seem to have no row."""
    present = panel.grid(panel.rates)[1] > 0
    is_open = panel.frequency.is_open(panel.first + np.arange(panel.shape[1]))
    begun = np.maximum.accumulate(present, axis=1)
    unfinished = np.maximum.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    absent = 1 - present.sum() / (begun & unfinished & (is_open | present)).sum()
    if absent > _MOST_ABSENT and panel.rates.min() > 0:
        target = quoted(schema.target.name)
        yield Note(
            f"{absent:.0%} of the periods within a series have no row, and {target} is never 0. "
            "An absent period counts as unknown, so forecasts are of the periods with a row.",
            warning=True,
            hint=f"If no row means none, add a row with a {target} of 0 for each absent period.",
        )


def odd_end_notes(schema: Schema, panel: Panel, odd: Flags) -> Iterator[Note]:
    """Names the last period if some series are odd there. `odd` marks the cells of the grid."""
    if not len(series := np.flatnonzero(odd[:, -1])):
        return
    value = amount(panel.grid(panel.rates)[0][series[0], -1])
    name = quoted(series_name(schema, int(panel.keys[series[0]])))
    others = f", as is that of {counted(len(series) - 1, 'other')}" * (len(series) > 1)
    yield Note(
        f"The last value of {name}, {value} for {panel.name_of(panel.shape[1] - 1)}, is far from "
        f"its usual course{others}, so the forecast does not follow it.",
        warning=True,
        hint="If that period is unfinished, leave it out. If the change lasts, retrain later.",
    )


def _may_be_key(column: RawColumn, most_keys: float) -> bool:
    if column.unusable or column.kind == "date" or _PART_OF_DAY.search(column.name.lower()):
        return False
    if column.values.dtype.is_float() and (column.values % 1 != 0).any():
        return False
    return 1 < column.values.n_unique() <= most_keys


def _joined(hashes: list[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(at): own for at, own in enumerate(hashes)}).hash_rows()
