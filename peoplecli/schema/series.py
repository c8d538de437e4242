"""Recognises series in a table: their frequency, their last periods, and a key that names them."""

import re

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import Frequency, could_be_one_per_period
from peoplecli.messages import option
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.series_keys import time_column
from peoplecli.tables.equal_rows import first_rows, row_codes

# A grid of series by period that would pass both of these sizes gets a longer period.
_MAX_CELLS = 5_000_000
_MAX_CELLS_PER_ROW = 5

# A table with no key is one series if it has this many rows, this share of them have a period to
# themselves, and this share of its periods have a row.
_MIN_ROWS = 6
_MIN_DISTINCT_SHARE = 0.99
_MIN_FILLED_SHARE = 0.8
# Plain numbers in this range are taken for years.
_FIRST_YEAR = 1_500
_LAST_YEAR = 2_500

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


def series_frequency(dataset: Dataset) -> Frequency | None:
    """The frequency of a table of series: those that `--series` names, or one with no key."""
    time = time_column(dataset.columns)
    if time is None or time.unusable or dataset.target.classes:
        return None
    frequency, times = _find_frequency(dataset)
    if any("series" in column.roles for column in dataset.columns):
        return frequency
    # Beside other columns, a plain number is more often a count of the rows than a calendar.
    are_years = times.min() >= _FIRST_YEAR and times.max() <= _LAST_YEAR
    is_only_column = all(column is time or column.unusable for column in dataset.columns)
    is_calendar = frequency.is_date or are_years or is_only_column
    return frequency if is_calendar and _is_one_row_per_period(frequency, times) else None


def is_sample_of_one_series(dataset: Dataset, n_rows: int) -> bool:
    """Whether a sample could come from one dated series of `n_rows` rows."""
    if not _has_dates(dataset) or dataset.times is None or dataset.target.classes:
        return False
    return could_be_one_per_period(dataset.times, n_rows)


def last_periods(dataset: Dataset, n_periods: int) -> Flags:
    """Which rows lie in the last `n_periods` that have any, or past them."""
    frequency, times = _find_frequency(dataset)
    periods = np.unique(frequency.index(times))
    if len(periods) < n_periods + 2:
        raise DataError(
            f"{option('ahead', n_periods)} holds out {frequency.describe(n_periods)}, and the "
            f"table has only {len(periods):,}, which leaves too few to learn from.",
            hint="Ask for fewer. The model still forecasts any date.",
        )
    all_times = _written_times(dataset)
    is_late: Flags = frequency.index(all_times) >= periods[-n_periods]
    return is_late & np.isfinite(all_times)


def are_plausible_times(times: Floats) -> Flags:
    """Which times are no placeholders, such as a stray 1900-01-01 or 9999-12-31."""
    early, late = np.quantile(np.unique(times), [0.1, 0.9], method="nearest")
    span = late - early
    is_plausible: Flags = (times >= early - span) & (times <= late + span)
    return is_plausible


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


def _is_one_row_per_period(frequency: Frequency, times: Floats) -> bool:
    if len(times) < _MIN_ROWS:
        return False
    periods = np.unique(frequency.index(times))
    n_open = frequency.is_open(np.arange(periods[0], periods[-1] + 1)).sum()
    return bool(len(periods) >= max(_MIN_DISTINCT_SHARE * len(times), _MIN_FILLED_SHARE * n_open))


def _find_frequency(dataset: Dataset) -> tuple[Frequency, Floats]:
    """The frequency, and the times that it was found from."""
    times = _written_times(dataset)
    rows: Integers = np.flatnonzero(np.isfinite(times))
    rows = rows[are_plausible_times(times[rows])]
    times = times[rows]
    key_columns = [column.values for column in dataset.columns if "series" in column.roles]
    keys = row_codes(key_columns)[rows] if key_columns else np.zeros(len(rows))
    distinct, series = np.unique(keys, return_inverse=True)
    max_periods = max(_MAX_CELLS, _MAX_CELLS_PER_ROW * len(times)) / len(distinct)
    shortest = float(np.ptp(times)) / max_periods
    return Frequency.of(times, series, is_date=_has_dates(dataset), shortest=shortest), times


def _has_dates(dataset: Dataset) -> bool:
    return any(column.is_time and column.kind == "date" for column in dataset.columns)


def _written_times(dataset: Dataset) -> Floats:
    """Times on the clock as it was written, which periods follow. `Dataset.times` are in UTC."""
    column = time_column(dataset.columns)
    times = dataset.times if column is None or column.unusable else column.values.to_numpy()
    assert times is not None
    return times
