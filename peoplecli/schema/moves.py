"""Tells a column whose values have changed their meaning from one that has only drifted.

A change of unit multiplies both the size of the values and their spread. Drift, such as a quiet
month or another season, moves one of the two, or leaves the new values among the old. Growth does
multiply both, but in several columns together.
"""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import amount, listed, option, quoted
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import BooleanColumn, CategoryColumn, Column, NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, UNSEEN
from peoplecli.tables.cells import as_text
from peoplecli.tasks import Classification, Regression, Target

# Size and spread both change by this factor under another unit, such as tenths or months. The
# smaller factor, as of pounds or Fahrenheit, counts only if the old and new values lie apart.
_LARGE_FACTOR = 6.0
_SMALL_FACTOR = 1.5
# Size and spread are too noisy for those in a column that is nearly all 0 or empty, which fills
# few slices, and in a target whose standard deviation is this many times its mean.
_MIN_SLICES = 5
_LONG_TAIL_DEVIATIONS = 2
_FACTOR_IF_NOISY = 30.0
_MIN_SLICES_TO_WARN = 20
# A feature that alone is multiplied by this factor has another unit. Growth may double it.
_LONE_FACTOR = 2.08
# Whole numbers may be counts, which have no unit, up to this typical size or if they start at 1.
_MAX_TYPICAL_COUNT = 20
# Values that lie this many ranges apart, and differ this many times in size, share no scale.
_FAR = 10
# Part of a table, such as its last month, has moved if this share of its rows is off the scale.
_MIN_MOVED_SHARE = 0.04
_MIN_MOVED_ROWS = 5
# A feature's feed is judged if it had values in this share of the rows, enough to expect this many
# now. It is dead, or failing, if under these shares of those are left.
_MIN_FILLED_SHARE = 0.25
_MIN_EXPECTED_ROWS = 20
_DEAD_SHARE = 0.05
_FAILING_SHARE = 0.6
# The middle 80% of a normal distribution lies within this many standard deviations of its mean.
_BULK_DEVIATIONS = 1.28
# Values were renamed if this share of the old ones is gone, and this share of the rows is new.
_RENAMED_LEVELS = 0.9
_RENAMED_CLASSES = 0.05

# A column of such a name holds places in the calendar, which move on and start again.
_CALENDAR_NAME = re.compile(
    r"(?i)(?!.*per)(?:\w+[_ ])?(?:season|quarter|month|week|weekday|day|hour)"
    r"(?:[_ ]?(?:of[\w ]+|no|num|number|name))?"
)
_DAYS_IN_YEAR = 366

# Conversions between everyday units, as a factor and an offset, by the names of what they measure.
_CONVERSIONS = {
    r"weight|mass|gewicht|poids|peso|kg|lbs?|wt": [(2.2046, 0)],
    r"dist(ance|anz|ancia)?|miles?|mileage|odometer|km|mph|kph": [(1.6093, 0)],
    r"height|length|width|diameter|altitude|elevation|cm": [(2.54, 0), (3.2808, 0)],
    r"lit(re|er)s|gallons": [(3.7854, 0)],
    r"calories|kcal": [(4.184, 0)],
    r"temp(eratur[ea]?)?|celsius|fahrenheit": [(1.8, 32)],
}
# The share of a column's move that a conversion may leave unexplained. It is loose where there is
# other evidence: the column's name fits, or no other column has moved.
_LOOSE_MISFIT = 0.4
_MISFIT = 0.05
# Under a conversion, the spread changes by its factor, give or take this one.
_SPREAD_NOISE = 1.35
_DECILES = np.linspace(0.1, 0.9, 9)


class _Bulk(NamedTuple):
    """The typical absolute value of a column, and the range of the middle 80% of its values."""

    size: float
    low: float
    high: float

    @classmethod
    def of_slices(cls, slices: Floats) -> Self:
        low, high = np.quantile(slices, [0.1, 0.9])
        return cls(float(np.median(np.abs(slices))), float(low), float(high))

    @classmethod
    def of_moments(cls, mean: float, deviation: float) -> Self:
        margin = _BULK_DEVIATIONS * deviation
        return cls(max(abs(mean), deviation / 10), mean - margin, mean + margin)

    def factor_to(self, other: Self) -> float:
        """The factor, from 1 up, by which both size and spread have grown or both have shrunk."""
        if self.high == self.low or other.high == other.low or not (self.size and other.size):
            return 1
        ratios = (other.size / self.size, (other.high - other.low) / (self.high - self.low))
        return max(min(ratios), 1 / max(ratios), 1)

    def contrast(self, other: Self) -> str:
        return (
            f"Its values are about {amount(other.size, 2)}, where the earlier model's were about "
            f"{amount(self.size, 2)}."
        )

    def gap_to(self, other: Self) -> float:
        return max(other.low - self.high, self.low - other.high)

    def is_far_from(self, other: Self) -> bool:
        widest = max(self.high - self.low, other.high - other.low)
        smaller, larger = sorted([self.size, other.size])
        return self.gap_to(other) > _FAR * widest and larger >= _FAR * smaller


class _Shift(NamedTuple):
    """A column's values in the earlier table and in this one, where they may share a scale.

    `is_multiplied` tells whether `_LONE_FACTOR` or more turns the one set into the other.
    """

    name: str
    before: _Bulk
    after: _Bulk
    is_multiplied: bool = False


def check_values(source: str, dataset: Dataset, target: Target | None, progress: Progress) -> None:
    """Raise unless the kept features, and any earlier `target`, mean what they did."""
    shifts = [_check_feature(source, column, progress) for column in dataset.columns]
    if isinstance(target, Regression):
        shifts.append(_check_target_scale(source, target, dataset))
    _check_shifts(source, [shift for shift in shifts if shift], progress)


def _check_shifts(source: str, shifts: Sequence[_Shift], progress: Progress) -> None:
    """Raise for a multiplied column that no other has moved with, and warn of the rest."""
    large = [shift for shift in shifts if shift.before.factor_to(shift.after) >= _SMALL_FACTOR]
    have_grown = [shift.after.size > shift.before.size for shift in large]
    for shift, has_grown in zip(large, have_grown, strict=True):
        contrast = shift.before.contrast(shift.after)
        if shift.is_multiplied and have_grown.count(has_grown) == 1:
            raise _moved_error(source, shift.name, contrast)
        text = f"{quoted(shift.name)} has shifted. {contrast}"
        progress(Note(text, warning=True, hint="Check that its unit is the same."))


def _check_feature(source: str, column: RawColumn, progress: Progress) -> _Shift | None:
    """Raise if a kept feature has no values, or its values are not the earlier model's kind."""
    earlier = column.earlier
    if earlier is None:
        return None
    if column.unusable or column.present().is_empty():
        raise column.cannot_be_kept(column.unusable or f"empty in {source}")
    _check_feed(source, earlier, column, progress)
    if isinstance(earlier, CategoryColumn):
        _check_levels(source, earlier, column)
    elif isinstance(earlier, NumberColumn) and column.kind == "number" and not earlier.order:
        return _check_scale(source, earlier, column)
    return None


def _check_feed(source: str, earlier: Column, column: RawColumn, progress: Progress) -> None:
    """Raise if a column has all but lost its values, and warn if it has lost many or is stuck.

    A 0 counts as no value, except in a flag, which may well stay off.
    """
    present = column.present()
    n_rows = len(column.values)
    n_filled = len(present)
    filled_share = 1 - earlier.missing
    blank = "empty"
    if isinstance(earlier, NumberColumn) and not (earlier.is_indicator or earlier.order):
        n_filled = int(np.count_nonzero(present.to_numpy()))
        filled_share = float(np.mean(np.abs(_slices(earlier)) > 0))
        blank = "0 or empty"
    n_expected = filled_share * n_rows
    was_filled = filled_share >= _MIN_FILLED_SHARE and n_expected >= _MIN_EXPECTED_ROWS
    loss = f"{blank} in {n_rows - n_filled:,} of {n_rows:,} rows of {source}"
    if was_filled and n_filled < _DEAD_SHARE * n_expected:
        raise column.cannot_be_kept(loss)
    used_to_vary = max(earlier.shares) < 1 - _MIN_FILLED_SHARE
    if was_filled and n_filled < _FAILING_SHARE * n_expected:
        state = f"{loss}, far more often than before"
    elif used_to_vary and len(present) == n_rows and present.n_unique() == 1:
        state = "the same in every row, so the new model cannot use it"
    else:
        return
    progress(Note(f"{quoted(column.name)} is {state}.", warning=True, hint="Check its source."))


def _check_scale(source: str, earlier: NumberColumn, column: RawColumn) -> _Shift | None:
    name = column.name
    values = column.values.to_numpy()
    new = NumberColumn.fit(name, values)
    slices = [_nonzero_slices(earlier), _nonzero_slices(new)]
    n_slices = min(map(len, slices))
    if not n_slices:
        return None
    before, after = map(_Bulk.of_slices, slices)
    are_whole = not (np.nan_to_num(values) % 1).any()
    is_calendar = _CALENDAR_NAME.fullmatch(name) and max(earlier.high, new.high) <= _DAYS_IN_YEAR
    if are_whole and is_calendar:
        return None
    whole_before = before._replace(low=earlier.low, high=earlier.high)
    whole_after = after._replace(low=new.low, high=new.high)
    if whole_before.is_far_from(whole_after):
        raise _moved_error(source, name, before.contrast(after))
    if earlier.is_time or column.is_time:  # Time moves on, and a table may cover any length of it.
        return None
    if n_slices < _MIN_SLICES or before.low == before.high:
        if whole_before.factor_to(whole_after) >= _FACTOR_IF_NOISY:
            raise _moved_error(source, name, before.contrast(after))
        return None
    limit = _SMALL_FACTOR if before.gap_to(after) > 0 else _LARGE_FACTOR
    if before.factor_to(after) >= limit:
        raise _moved_error(source, name, before.contrast(after))
    has_other_sign = earlier.low >= 0 >= new.high or new.low >= 0 >= earlier.high
    if has_other_sign and 1 / _SMALL_FACTOR < after.size / before.size < _SMALL_FACTOR:
        raise _moved_error(source, name, "Its values have changed their sign.")
    _check_part(source, name, values, earlier.low, earlier.high)
    if n_slices < _MIN_SLICES_TO_WARN:
        return None
    old_deciles, new_deciles = (np.quantile(part, _DECILES) for part in slices)
    if _is_converted(name, old_deciles, new_deciles, _MISFIT):
        raise _moved_error(source, name, before.contrast(after))
    are_small = min(before.size, after.size) <= _MAX_TYPICAL_COUNT
    may_be_counts = are_whole and (are_small or max(earlier.low, new.low) <= 1)
    is_multiplied = not may_be_counts and _is_multiplied(old_deciles, new_deciles)
    return _Shift(name, before, after, is_multiplied)


def _is_converted(name: str, old: Floats, new: Floats, misfit_if_unnamed: float) -> bool:
    """Whether a conversion between everyday units turns one set of quantiles into the other."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    smaller, larger = sorted([old, new], key=np.ptp)
    for pattern, conversions in _CONVERSIONS.items():
        is_named = any(re.fullmatch(pattern, word.lower()) for word in words)
        misfit = _LOOSE_MISFIT if is_named else misfit_if_unnamed
        if any(_fits(smaller, larger, *conversion, misfit) for conversion in conversions):
            return True
    return False


def _is_multiplied(old: Floats, new: Floats) -> bool:
    """Whether any one factor from `_LONE_FACTOR` up turns one set of quantiles into the other."""
    smaller, larger = sorted([old, new], key=np.ptp)
    factor = np.abs(larger).sum() / np.abs(smaller).sum()
    return bool(factor >= _LONE_FACTOR) and _fits(smaller, larger, factor, 0, _LOOSE_MISFIT)


def _fits(smaller: Floats, larger: Floats, factor: float, offset: float, misfit: float) -> bool:
    """Whether a conversion explains the spread of `larger`, and all but `misfit` of the move."""
    converted = factor * smaller + offset
    least, most = sorted([np.ptp(converted), np.ptp(larger)])
    unexplained = np.abs(converted - larger).mean()
    move = np.abs(larger - smaller).mean()
    return bool(most < _SPREAD_NOISE * least and unexplained < misfit * move)


def _slices(column: NumberColumn) -> Floats:
    n_slices = len(column.typical) or len(column.shares)
    return column.background((np.arange(n_slices) + 0.5) / n_slices)


def _nonzero_slices(column: NumberColumn) -> Floats:
    slices = _slices(column)
    nonzero: Floats = slices[np.abs(slices) > 0]
    return nonzero


def _check_target_scale(source: str, earlier: Regression, dataset: Dataset) -> _Shift | None:
    new = earlier.fit(dataset.targets, dataset.weights)
    before = _Bulk.of_moments(earlier.mean, earlier.scale)
    after = _Bulk.of_moments(new.mean, new.scale)
    is_long_tailed = any(
        target.low == 0 and target.scale > _LONG_TAIL_DEVIATIONS * target.mean
        for target in (earlier, new)
    )
    limit = _LARGE_FACTOR
    if is_long_tailed:
        limit = _FACTOR_IF_NOISY
    elif before.gap_to(after) > 0 and (dataset.targets % 1).any():
        limit = _SMALL_FACTOR  # Counts have no such unit, and they do halve in a quiet month.
    if before.factor_to(after) >= limit or before.is_far_from(after):
        raise _moved_error(source, earlier.name, before.contrast(after))
    if is_long_tailed:
        return None
    # A mean and a spread may fit a conversion by chance, so the name must fit it too.
    old_range, new_range = (np.array([bulk.low, bulk.high]) for bulk in (before, after))
    if _is_converted(earlier.name, old_range, new_range, misfit_if_unnamed=0):
        raise _moved_error(source, earlier.name, before.contrast(after))
    margin = 3 * earlier.scale
    low = earlier.mean - margin if earlier.low is None else earlier.low
    _check_part(source, earlier.name, dataset.targets, low, earlier.mean + margin)
    return _Shift(earlier.name, before, after)


def _check_part(source: str, name: str, values: Floats, low: float, high: float) -> None:
    """Raise if many values are far larger, or far smaller, than any from `low` to `high`."""
    sizes = np.abs(values)
    is_larger = sizes > _LARGE_FACTOR * max(-low, high)
    is_smaller = (sizes > 0) & (sizes < low / _LARGE_FACTOR)
    n_between = np.count_nonzero((sizes >= low / _LARGE_FACTOR) & (sizes < low / 2))
    if n_between > is_smaller.sum() / 2:  # A quiet season tails off, and a unit leaves a gap.
        is_smaller[:] = False
    moved = values[is_larger | is_smaller]
    if len(moved) >= max(_MIN_MOVED_SHARE * len(values), _MIN_MOVED_ROWS):
        detail = (
            f"{len(moved):,} of its values, such as {amount(moved[0])}, are far from the earlier "
            f"model's {amount(low, 2)} to {amount(high, 2)}."
        )
        raise _moved_error(source, name, detail)


def _moved_error(source: str, name: str, detail: str) -> DataError:
    return DataError(
        f"{source}: {quoted(name)} has moved to another scale. {detail}",
        hint=f"Convert it back, or if the new values are right, give {option('numeric', name)}.",
    )


def _check_levels(source: str, earlier: CategoryColumn, column: RawColumn) -> None:
    if len(earlier.levels) < 2 or earlier.pooled_share + earlier.usually_strange > 0.5:
        return  # Its values seldom came back, so new ones are no sign of anything.
    limit = _RENAMED_CLASSES if isinstance(earlier, BooleanColumn) else _RENAMED_LEVELS
    codes = earlier.encode(column.values)
    are_words = as_text(column.values).str.contains(r"^\p{L}").any()
    if _CALENDAR_NAME.fullmatch(column.name) and are_words == earlier.levels[0][:1].isalpha():
        limit = 1  # All of them may be new.
    is_respelt = _are_respelt(earlier.levels, codes, column.values)
    if is_respelt or _are_renamed(earlier.shares[FIRST_LEVEL:], codes, limit):
        flag = option("series" if earlier.is_series else "categorical", column.name)
        raise _renamed_error(source, column.name, earlier.levels, codes, column.values, flag)


def check_classes_remain(
    source: str, earlier: Classification, codes: Integers, cells: pl.Series
) -> None:
    """Raise if new labels have taken the place of the earlier classes."""
    if _are_renamed(earlier.shares, codes, _RENAMED_CLASSES):
        flag = option("categorical", earlier.name)
        raise _renamed_error(source, earlier.name, earlier.classes, codes, cells, flag)


def _are_respelt(levels: list[str], codes: Integers, cells: pl.Series) -> bool:
    """Whether most levels that are gone, and at least two, were spelt out or cut: `S`, `Small`."""
    is_present = np.isin(np.arange(len(levels)) + FIRST_LEVEL, codes)
    gone = [level.casefold() for level in compress(levels, ~is_present)]
    new = as_text(cells).filter(codes == UNSEEN).str.to_lowercase().unique()
    if len(new) > len(levels):
        return False
    words = set(filter(str.isalpha, new))
    starts = {word[:length] for word in words for length in range(1, len(word))}
    n_respelt = sum(level in starts or level.startswith(tuple(words)) for level in gone)
    return n_respelt > max(len(gone) / 2, 1)


def _are_renamed(shares: list[float], codes: Integers, limit: float) -> bool:
    is_gone = ~np.isin(np.arange(len(shares)) + FIRST_LEVEL, codes)
    has_lost_levels = np.sum(shares, where=is_gone) > limit * sum(shares)
    return bool(has_lost_levels and (codes == UNSEEN).sum() > limit * (codes != MISSING).sum())


def _renamed_error(
    source: str, name: str, levels: list[str], codes: Integers, cells: pl.Series, flag: str
) -> DataError:
    new = as_text(cells).filter(codes == UNSEEN).unique(maintain_order=True)
    return DataError(
        f"{source}: {quoted(name)} holds {listed(new)}, where the earlier model knows "
        f"{listed(levels)}.",
        hint=f"Write it as before, or if callers have changed too, give {flag}.",
    )
