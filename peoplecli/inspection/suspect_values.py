"""Checks of one column's values: sentinels, outliers and misspelt categories."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.calendar import DAY
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Categories, Numbers, Profile
from peoplecli.messages import counted, option, quoted

# Runs of nines and their neighbours in surveys, other repeated digits, and integers' limits.
_CODE = re.compile(
    r"-?(9+[6-9](\.9+|\.25)?|9{3,}0+|7{3,}|8{3,}|3276[78]|65535|214748364[78]|4294967295)"
)
_NEGATIVE_CODE = re.compile(r"-([1-9]|([1-9])\2+|10+)")
# Where databases and spreadsheets begin and end their calendars.
_FIRST_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_LAST_DAYS = ("2099-12-31", "2999-12-31", "9999-01-01", "9999-12-31")
_SENTINEL_DAYS = np.array([*_FIRST_DAYS, *_LAST_DAYS], dtype="datetime64[D]").astype(np.int64)
_MAX_CODES = 4
_MIN_VALUES_BESIDE_NEGATIVE_CODES = 5
# A spike is a value that many rows hold, in a column of many distinct values.
_MIN_SPIKE_ROWS = 5
_MANY_VALUES = 20
_SPIKE_RATIO = 3
_NEGATIVE_SPIKE_MARGIN = 10
# The gap between a code and the other values, in multiples of their range or of their spacing.
_FAR_GAP_RANGES = 2
_SPIKE_GAP_RANGES = 0.2
_GAP_SPACINGS = 4
_VALUES_FOR_SPACING = 10
# Zero is a real value in a column with one of these names, or where it exceeds this share of rows.
_AMOUNT_NAME = re.compile(
    r"(?i)amount|amt|balance|bonus|claim|cost|demand|discount|earn|fee(?!t)|hours|income|loss|paid"
    r"|pay|qty|quantity|rain|revenue|salary|sales|spen[dt]|tax|tip|units|wage"
)
_MAX_ZERO_SHARE = 0.15
_MIN_MEDIAN_IN_IQRS = 2.5

_MAX_OUTLIER_SHARE = 0.02
# An outlier is at least this many times as far from the median as the next value.
_MIN_DISTANCE_RATIO = 4
_CLEAR_DISTANCE_RATIO = 10
_TAIL_ROWS = 20
_MIN_TAIL_VALUES = 4
# In a long tail, a gap this many times the mean one comes by chance about once in 10,000.
_MIN_GAP_RATIO = 12
# Values at most this many times as far from the median as the quartile is have no long tail.
_COMPACT_RATIO = 6

# Among thousands of names or codes some are alike by chance, so only a common level has typos.
_COMMON_LEVEL_SHARE = 0.01
_MIN_COMMON_LEVEL_ROWS = 5
_TYPO_TIMES_RARER = 4
_FEW_LEVELS = 12
_MIN_LENGTH_FOR_SUBSTITUTION = 5


def find_sentinels(table: Profile) -> Iterator[Finding]:
    """Numbers and dates that stand for "unknown", such as an age of -999."""
    sentinels = {column.name: _sentinels(column) for column in table.numbers}
    # --missing applies to every column, so it is no cure for a value that is valid in another.
    valid_in_other_columns = {
        code
        for code in set().union(*sentinels.values())
        for column in table.numbers
        if code in column.tally[0] and code not in sentinels[column.name]
    }
    for column in table.numbers:
        codes = sentinels[column.name]
        if not codes:
            continue
        rows = np.flatnonzero(np.isin(column.values, codes))
        spellings = [column.spell(code) for code in codes]
        others = np.setdiff1d(column.tally[0], codes)
        if column.is_date or valid_in_other_columns.intersection(codes):
            remedy = "empty those cells"
        else:
            remedy = "give " + " ".join(option("missing", spelling) for spelling in spellings)
        yield Finding(
            column=column.name,
            kind="sentinel",
            rows=len(rows),
            examples=spellings[:MOST_EXAMPLES],
            cause=f"{quoted(column.name)} holds {' or '.join(spellings)} in "
            f"{counted(len(rows), 'row')}, first at {table.place(rows[0])}. Its other values run "
            f"from {column.spell(others[0])} to {column.spell(others[-1])}.",
            hint=f"If that stands for an unknown value, {remedy}.",
        )


def without_sentinels_or_outliers(column: Numbers) -> Numbers:
    column = column.without(_sentinels(column))
    return column.without(_outliers(column))


def _sentinels(column: Numbers) -> list[float]:
    """The values at either end of a column that look like codes and stand apart from the rest."""
    values, counts = column.tally
    if len(values) < 3:
        return []
    low = _leading_codes(column, values, counts) or _negative_codes(column) or _zero_code(column)
    high = _leading_codes(column, values[len(low) :][::-1], counts[len(low) :][::-1])
    return low + high[::-1]


def _leading_codes(column: Numbers, values: Floats, counts: Integers) -> list[float]:
    """The first few sorted `values`, if they are codes and a wide gap parts them from the rest."""
    codes: list[float] = []
    has_many_values = len(values) >= _MANY_VALUES
    for n_codes in range(1, min(_MAX_CODES, len(values) - 2) + 1):
        value = values[n_codes - 1]
        rest = values[n_codes:]
        gap = abs(rest[0] - value)
        rest_range = abs(rest[-1] - rest[0])
        # A spike that lies far from the other values is a code, whatever its digits.
        is_spike = has_many_values and counts[n_codes - 1] >= _MIN_SPIKE_ROWS
        is_far_spike = is_spike and gap > _FAR_GAP_RANGES * rest_range
        if not (_looks_like_code(column, value) or (is_far_spike and value != 0)):
            break
        min_gap = _FAR_GAP_RANGES * rest_range
        # A spike needs less of a gap than one row does, if the next values lie close together.
        spike_rows = max(_MIN_SPIKE_ROWS, _SPIKE_RATIO * counts[n_codes])
        if has_many_values and counts[:n_codes].sum() >= spike_rows:
            spacing = np.abs(np.diff(rest[:_VALUES_FOR_SPACING])).max()
            spike_gap = max(_SPIKE_GAP_RANGES * rest_range, _GAP_SPACINGS * spacing)
            min_gap = min(spike_gap, min_gap)
        if gap > min_gap:
            codes = values[:n_codes].tolist()
    return codes


def _looks_like_code(column: Numbers, value: float) -> bool:
    if column.is_date:
        return value // DAY in _SENTINEL_DAYS
    return bool(_CODE.fullmatch(column.spell(value)))


def _negative_codes(column: Numbers) -> list[float]:
    """Values such as -1 or -9 in a quantity that is otherwise never negative."""
    values, counts = column.tally
    n_codes = int(np.searchsorted(values, 0))
    codes, rest = values[:n_codes], values[n_codes:]
    if column.is_date or not 0 < n_codes <= _MAX_CODES:
        return []
    if len(rest) < _MIN_VALUES_BESIDE_NEGATIVE_CODES:
        return []
    if not all(_NEGATIVE_CODE.fullmatch(column.spell(code)) for code in codes):
        return []
    # Real negative values keep the column's spacing, and are no commoner than those just above 0.
    code_counts, rest_counts = counts[:n_codes], counts[n_codes:]
    spacing = np.median(np.diff(rest[:_VALUES_FOR_SPACING]))
    is_apart = rest[0] - codes[-1] > _GAP_SPACINGS * spacing and code_counts.sum() > 1
    spike_rows = _NEGATIVE_SPIKE_MARGIN + _SPIKE_RATIO * rest_counts[:3].max()
    is_spike = len(rest) >= _MANY_VALUES and code_counts.max() > spike_rows
    return codes.tolist() if is_apart or is_spike else []


def _zero_code(column: Numbers) -> list[float]:
    """`[0.0]` if some rows hold 0 in a measurement that never comes near it, such as a pulse."""
    values, counts = column.tally
    has_some_zeros = (
        values[0] == 0 and _MIN_SPIKE_ROWS <= counts[0] <= _MAX_ZERO_SHARE * counts.sum()
    )
    if not has_some_zeros or len(values) < _MANY_VALUES or _AMOUNT_NAME.search(column.name):
        return []
    positive = column.values[column.values > 0]
    lower_quartile, median, upper_quartile = np.quantile(positive, [0.25, 0.5, 0.75])
    is_narrow = median > _MIN_MEDIAN_IN_IQRS * (upper_quartile - lower_quartile)
    stays_far_from_zero = values[1] > median / 4
    return [0.0] if is_narrow and stays_far_from_zero else []


def find_outliers(table: Profile) -> Iterator[Finding]:
    """A few values far beyond all the others, such as an income typed in cents."""
    for original in table.numbers:
        column = original.without(_sentinels(original))
        outliers = _outliers(column)
        if not len(outliers):
            continue
        rows = np.flatnonzero(np.isin(column.values, outliers))
        others = np.setdiff1d(column.tally[0], outliers, assume_unique=True)
        yield Finding(
            column=column.name,
            kind="outlier",
            rows=len(rows),
            examples=[column.spell(value) for value in outliers[:MOST_EXAMPLES]],
            cause=f"{quoted(column.name)} has {counted(len(rows), 'value')} far from the others, "
            f"which run from {column.spell(others[0])} to {column.spell(others[-1])}: "
            f"{table.place(rows[0])} holds {column.spell(column.values[rows[0]])}.",
            hint="Check for a typing slip or another unit. Correct or empty what is wrong.",
        )


def _outliers(column: Numbers) -> Floats:
    """The distinct values that are outliers: high ones, then low ones, each furthest first."""
    values, counts = column.tally
    if len(values) <= _MIN_TAIL_VALUES:
        return values[:0]
    median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    # Halved, so that the distance between the largest floats is finite.
    distances = values / 2 - median / 2
    max_rows = max(1, int(_MAX_OUTLIER_SHARE * counts.sum()))
    n_high = _count_beyond_gap(distances[::-1], counts[::-1], max_rows)
    n_low = _count_beyond_gap(-distances, counts, max_rows)
    return np.concatenate([values[::-1][:n_high], values[:n_low]])


def _count_beyond_gap(distances: Floats, counts: Integers, max_rows: int) -> int:
    """How many of these falling distances from the median lie beyond an improbably wide gap.

    Incomes and counts have long tails, so a gap is compared with the tail that follows it. In a
    Pareto tail, `rank * log(distance / next distance)` has one exponential distribution.
    """
    ranks = np.cumsum(counts)
    quartile = distances[np.searchsorted(ranks, ranks[-1] / 4)]
    distances = distances[: max_rows + _TAIL_ROWS + 1]
    log_gaps = -np.diff(np.log(distances[distances > 0]))
    ranks = ranks[: len(log_gaps)]
    wide_gaps = np.flatnonzero((log_gaps >= np.log(_MIN_DISTANCE_RATIO)) & (ranks <= max_rows))
    tail_rows = min(_TAIL_ROWS, counts.sum() // 5)
    for index in wide_gaps[::-1].tolist():
        n_beyond: int = index + 1
        tail_gaps = log_gaps[n_beyond:]
        tail_ranks = ranks[n_beyond:] - ranks[index]
        if len(tail_gaps) < _MIN_TAIL_VALUES:
            continue
        # Hill's estimate of that distribution's mean, from the next rows.
        n_gaps = max(np.searchsorted(tail_ranks, tail_rows), _MIN_TAIL_VALUES)
        mean_gap = tail_gaps[:n_gaps] @ tail_ranks[:n_gaps] / tail_ranks[n_gaps - 1]
        # That estimate is poor on few rows, but a tenfold gap from compact values is clear anyway.
        is_compact = distances[n_beyond] <= _COMPACT_RATIO * quartile
        is_clear = is_compact and log_gaps[index] >= np.log(_CLEAR_DISTANCE_RATIO)
        if is_clear or n_beyond * log_gaps[index] > _MIN_GAP_RATIO * mean_gap:
            return n_beyond
    return 0


def find_near_duplicate_levels(table: Profile) -> Iterator[Finding]:
    """Rare categories that are one typo from a common one, such as `ownr`."""
    for column in table.columns:
        if not isinstance(column, Categories):
            continue
        corrections = _corrections(column)
        if not corrections:
            continue
        rows = np.flatnonzero(np.isin(column.values, list(corrections)))
        pairs = [(column.levels[rare], column.levels[meant]) for rare, meant in corrections.items()]
        shown = pairs[:MOST_EXAMPLES]
        listing = ", ".join(f"{quoted(rare)} beside {quoted(meant)}" for rare, meant in shown)
        if len(pairs) > len(shown):
            listing += f" and {len(pairs) - len(shown):,} more"
        first_rare, first_meant = pairs[0]
        hint = f"If they mean the same, respell {quoted(first_rare)} as {quoted(first_meant)}"
        yield Finding(
            column=column.name,
            kind="near_duplicate_levels",
            rows=len(rows),
            examples=[rare for rare, _ in shown],
            cause=f"{quoted(column.name)} holds {listing}, in {counted(len(rows), 'row')}, "
            f"first at {table.place(rows[0])}.",
            hint=f"{hint}, and the others likewise." if len(pairs) > 1 else f"{hint}.",
        )


def _corrections(column: Categories) -> dict[int, int]:
    """The code of each misspelt level, with that of the level that was probably meant."""
    counts = column.counts
    min_common_rows = max(_MIN_COMMON_LEVEL_ROWS, _COMMON_LEVEL_SHARE * counts.sum())
    common_codes = np.flatnonzero(counts >= min_common_rows).tolist()
    if not common_codes:
        return {}
    words = [_words(level) for level in column.levels]
    keys = ["".join(level_words) for level_words in words]
    # One typo keeps the first or the last letter, and changes the length by at most 1.
    by_length_and_end: dict[tuple[int, str], list[int]] = {}
    for code in common_codes:
        for length in range(len(keys[code]) - 1, len(keys[code]) + 2):
            for end in _end_letters(keys[code]):
                by_length_and_end.setdefault((length, end), []).append(code)
    min_length = 3 if len(common_codes) <= _FEW_LEVELS else 4
    corrections = {}
    for code, key in enumerate(keys):
        candidates: set[int] = set()
        for end in _end_letters(key):
            candidates.update(by_length_and_end.get((len(key), end), ()))
        for candidate in sorted(candidates):
            if _TYPO_TIMES_RARER * counts[code] > counts[candidate]:
                continue
            if key == keys[candidate] or _is_typo(words[code], words[candidate], min_length):
                corrections[code] = candidate
                break
    return corrections


def _end_letters(key: str) -> tuple[str, ...]:
    """The first and the last letter, marked by side: `o-` and `-r` for `owner`."""
    return (f"{key[0]}-", f"-{key[-1]}") if key else ()


def _words(level: str) -> list[str]:
    """A level's words, without case, Latin accents, or the punctuation between and after words.

    Signs stay, as `A-`, `C++` and `<5` differ from `A`, `C` and `5`.
    """
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", level))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])([-_.'\u2019/,]+(?=\s*[^\W\d])|\.$)", " ", text)
    return unicodedata.normalize("NFC", text).casefold().split()


def _is_typo(typed_words: list[str], meant_words: list[str], min_length: int) -> bool:
    """Whether one word has a letter dropped, added, swapped with the next, or substituted."""
    if len(typed_words) != len(meant_words):
        return False
    differing = [(a, b) for a, b in zip(typed_words, meant_words, strict=True) if a != b]
    if len(differing) != 1:
        return False
    typed, meant = differing[0]
    # Short words, codes and Roman numerals are often one letter apart on purpose.
    if not (typed + meant).isalpha() or len(meant) < min_length or set(meant) <= set("ivx"):
        return False
    n_shared = next(index for index, (a, b) in enumerate(zip_longest(typed, meant)) if a != b)
    typed_rest, meant_rest = typed[n_shared:], meant[n_shared:]
    dropped = typed_rest == meant_rest[1:]
    added = typed_rest[1:] == meant_rest
    swapped = typed_rest == meant_rest[1::-1] + meant_rest[2:]
    substituted = typed_rest[1:] == meant_rest[1:] and len(meant) >= _MIN_LENGTH_FOR_SUBSTITUTION
    return dropped or added or swapped or substituted
