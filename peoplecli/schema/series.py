"""Whether a table holds series, at what frequency, and which rows are in its last periods."""

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import option
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import RawColumn

# A grid that would pass both of these gets a longer period.
_MOST_CELLS, _MOST_CELLS_PER_ROW = 5_000_000, 5
# One series has a row in at least this share of its periods, and at least this many rows.
_LEAST_FILLED, _FEWEST_ROWS = 0.8, 6
_YEARS = (1_500, 2_500)


def series_frequency(dataset: Dataset) -> Frequency | None:
    """The frequency of a table of series: those that `--series` names, or one with no key."""
    time = _time_column(dataset)
    if time is None or time.unusable or dataset.target.classes:
        return None
    frequency, times = _frequency(dataset)
    if any("series" in column.roles for column in dataset.columns):
        return frequency
    # Beside other columns, a plain number is more often a count of the rows than a calendar.
    are_years = _YEARS[0] <= times.min() and times.max() <= _YEARS[1]
    others = [column for column in dataset.columns if column is not time and not column.unusable]
    if len(times) < _FEWEST_ROWS or not (frequency.is_date or are_years or not others):
        return None
    periods = np.unique(frequency.index(times))
    n_open = frequency.is_open(np.arange(periods[0], periods[-1] + 1)).sum()
    is_regular = len(periods) >= max(0.99 * len(times), _LEAST_FILLED * n_open)
    return frequency if is_regular else None


def last_periods(dataset: Dataset, n_periods: int) -> Flags:
    """Which rows lie in the last `n_periods` that have any, or past them."""
    frequency, times = _frequency(dataset)
    periods = np.unique(frequency.index(times))
    if len(periods) < n_periods + 2:
        raise DataError(
            f"{option('ahead', n_periods)} holds out {frequency.describe(n_periods)}, and the "
            f"table has only {len(periods):,}, which leaves too few to learn from.",
            hint="Ask for fewer. The model still forecasts any date.",
        )
    times = _written_times(dataset)
    flags: Flags = frequency.index(times) >= periods[-n_periods]
    return flags & np.isfinite(times)


def without_placeholders(times: Floats) -> Flags:
    """A stray 1900-01-01 or 9999-12-31 must not pass for the start or the end of the history."""
    first, last = np.quantile(np.unique(times), [0.1, 0.9], method="nearest")
    kept: Flags = (times >= first - (last - first)) & (times <= last + (last - first))
    return kept


def _time_column(dataset: Dataset) -> RawColumn | None:
    timed = (c for c in dataset.columns if c.is_time and c.kind in ("date", "number"))
    return next(timed, None)


def _written_times(dataset: Dataset) -> Floats:
    """Periods follow the clock as it was written, where `Dataset.times` follow UTC."""
    column = _time_column(dataset)
    times = dataset.times if column is None or column.unusable else column.values.to_numpy()
    assert times is not None
    return times


def _frequency(dataset: Dataset) -> tuple[Frequency, Floats]:
    """The frequency, and the times that it was found from."""
    times = _written_times(dataset)
    rows: Integers = np.flatnonzero(np.isfinite(times))
    rows = rows[without_placeholders(times[rows])]
    times = times[rows]
    keys = {str(at): c.values for at, c in enumerate(dataset.columns) if "series" in c.roles}
    hashes = pl.DataFrame(keys).hash_rows().to_numpy()[rows] if keys else np.zeros(len(rows))
    distinct, series = np.unique(hashes, return_inverse=True)
    most_periods = max(_MOST_CELLS, _MOST_CELLS_PER_ROW * len(times)) / len(distinct)
    is_date = any(column.is_time and column.kind == "date" for column in dataset.columns)
    shortest = float(np.ptp(times)) / most_periods
    return Frequency.of(times, series, is_date=is_date, shortest=shortest), times
