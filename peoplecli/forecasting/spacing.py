"""How rows lie in time: their step, the dates that stray from the rest, and repeated periods."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import counted, option

# A table with no key is one series if it has this many periods, and this share of them have a row.
_MIN_PERIODS = 6
_MIN_FILLED_SHARE = 0.8
# Up to this many repeated rows, or this share of a series' rows, are slips or restated values.
_FEW_REPEATS = 2
_MAX_REPEATED_SHARE = 0.05
# A grid of series by period is refused if it passes both of these sizes.
_MAX_CELLS = 10_000_000
_MAX_CELLS_PER_ROW = 5

# At either end, only this many dates, or this share of the rows, can be strays.
_MAX_STRAY_DATES = 3
_MAX_STRAY_SHARE = 0.001
# The gap before strays is this many usual gaps for each of their dates. If they have far fewer
# rows than other dates do, a shorter gap is enough. It always passes the longest by some margin.
_STRAY_GAPS = 5
_THIN_STRAY_GAPS = 1.5
_LONGEST_GAP_MARGIN = 1.2


@dataclass(frozen=True)
class Spacing:
    """The periods of a table's rows.

    Attributes:
        strays: The rows whose date is far from all others.
        rows: The other rows that have a date. The arrays below describe those alone.
        series: Each one's series, numbered from 0.
        periods: Each one's period, by `Frequency.index`.
    """

    frequency: Frequency
    strays: Integers
    rows: Integers
    series: Integers
    periods: Integers

    @classmethod
    def of(
        cls,
        times: Floats,
        keys: Integers | None = None,
        *,
        is_date: bool = True,
        frequency: Frequency | None = None,
    ) -> Self:
        """Some time must be finite. The `frequency` is found from the times unless it is given."""
        is_dated = np.isfinite(times)
        first, last = usual_span(*np.unique(times[is_dated], return_counts=True))
        is_usual = (times >= first) & (times <= last)
        rows = np.flatnonzero(is_usual)
        series = np.zeros_like(rows) if keys is None else np.unique_inverse(keys[rows])[1]
        frequency = frequency or Frequency.of(times[rows], series, is_date=is_date)
        strays = np.flatnonzero(is_dated & ~is_usual)
        return cls(frequency, strays, rows, series, frequency.index(times[rows]))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of series and of periods."""
        return int(self.series.max()) + 1, int(np.ptp(self.periods)) + 1

    def is_one_series(self, *, may_be_sparse: bool) -> bool:
        """Whether rows with no key lie one to a period, and unless sparse, in most periods."""
        n_filled = len(np.unique(self.periods))
        n_open = 0 if may_be_sparse else self.shape[1] * self.frequency.open_share
        is_filled = n_filled >= max(_MIN_PERIODS, _MIN_FILLED_SHARE * n_open)
        return is_filled and not is_crowded(self.series, self.periods)

    def repeats(self) -> Integers:
        """The rows that share their series and period with a later row."""
        return self.rows[_are_repeated(self.series, self.periods)]

    def check_size(self) -> None:
        """Refuses a grid that is both large and nearly empty."""
        n_series, n_periods = self.shape
        if n_series * n_periods > max(_MAX_CELLS, _MAX_CELLS_PER_ROW * len(self.rows)):
            raise DataError(
                f"{counted(n_series, 'series', 'series')} over {self.frequency.describe(n_periods)} "
                f"make {n_series * n_periods:,} periods, most with no row, past the limit of "
                f"{_MAX_CELLS:,}.",
                hint=f"Add the rows up by a longer period with {option('every', metavar='PERIOD')}, "
                "or leave out the series that have ended.",
            )

    def on_grid(self, values: Array, empty: float) -> Array:
        """`[series, periods]`: a value for each of the `rows`, and `empty` where there is none."""
        grid = np.full(self.shape, empty, dtype=values.dtype)
        grid[self.series, self.periods - self.periods.min()] = values
        return grid


def _are_repeated(series: Integers, periods: Integers) -> Flags:
    """Which rows share their series and period with a later row."""
    order = np.lexsort((periods, series))
    is_repeated = np.zeros(len(series), dtype=bool)
    is_repeated[order[:-1]] = (np.diff(series[order]) == 0) & (np.diff(periods[order]) == 0)
    return is_repeated


def is_crowded(series: Integers, periods: Integers) -> bool:
    """Whether periods have several rows too often for slips, as in a list of sales."""
    n_rows = np.bincount(series)
    n_repeats = np.bincount(series, _are_repeated(series, periods))
    in_one_series = n_repeats > np.maximum(_FEW_REPEATS, _MAX_REPEATED_SHARE * n_rows)
    # Many short series may each have few.
    in_all = n_repeats.sum() > max(_FEW_REPEATS, 2 * _MAX_REPEATED_SHARE * len(series))
    return bool(in_one_series.any() or in_all)


def usual_span(times: Floats, counts: Integers) -> tuple[float, float]:
    """The first and last of these distinct, sorted times that is no typing slip or placeholder.

    `counts` are their numbers of rows.
    """
    n_early = _n_outer(-times[::-1], counts[::-1])
    n_late = _n_outer(times, counts)
    gaps = np.sort(np.diff(times[n_early : len(times) - n_late]))
    if len(gaps):
        n_early = _n_strays(-times[::-1], counts[::-1], n_early, gaps)
        n_late = _n_strays(times, counts, n_late, gaps)
        times = times[n_early : len(times) - n_late]
    return float(times[0]), float(times[-1])


def _n_outer(times: Floats, counts: Integers) -> int:
    """How many of the last times could be strays: a few, or all that lie a whole history away."""
    early, late = np.quantile(times, [0.1, 0.9], method="nearest")
    n_far = np.count_nonzero(times > late + (late - early))
    n_rare = np.searchsorted(np.cumsum(counts[::-1]), _MAX_STRAY_SHARE * counts.sum())
    return max(min(_MAX_STRAY_DATES, len(times) // 5), int(n_far), int(n_rare))


def _n_strays(times: Floats, counts: Integers, n_outer: int, gaps: Floats) -> int:
    """How many of the last `n_outer` times lie past a gap unlike the sorted `gaps` of the rest."""
    # In a long history, one closure does not make long gaps usual.
    usual_gap = gaps[-2] if len(gaps) >= 10 else gaps[-1]
    n_beyond = np.arange(1, n_outer + 1)
    is_thin = 2 * np.cumsum(counts[::-1])[:n_outer] / n_beyond < np.median(counts)
    ratios = np.where(is_thin, _THIN_STRAY_GAPS, _STRAY_GAPS * n_beyond.clip(max=_MAX_STRAY_DATES))
    limits = np.maximum(ratios * usual_gap, _LONGEST_GAP_MARGIN * gaps[-1])
    return int(n_beyond[np.diff(times)[::-1][:n_outer] > limits].max(initial=0))
