"""Sentinels: numbers and dates that stand for "unknown", such as an age of -999."""

import re
from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Numbers, Profile
from peoplecli.messages import counted, option, quoted

# Runs of nines and their neighbours in surveys, other repeated digits, and integers' limits.
_CODE = re.compile(
    r"-?(9+[6-9](\.9+|\.25)?|9{3,}0+|7{3,}|8{3,}|3276[78]|65535|214748364[78]|4294967295)"
)
_NEGATIVE_CODE = re.compile(r"-([1-9]|([1-9])\2+|10+)")
# Where databases and spreadsheets begin and end their calendars.
_FIRST_DAYS = ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
_LAST_DAYS = ("2099-12-31", "2999-12-31", "9999-01-01", "9999-12-31")
_DATES = np.array([*_FIRST_DAYS, *_LAST_DAYS], dtype="datetime64[D]").astype(np.int64)
_DAY = 86_400
_MOST_CODES = 4


def find_sentinels(table: Profile) -> Iterator[Finding]:
    found = [(column, codes) for column in table.numbers if (codes := sentinels_of(column))]
    flagged = {(column.name, code) for column, codes in found for code in codes}
    # --missing holds for every column, so it is no cure where another has the value in earnest.
    in_earnest = {
        code
        for code in {code for _, code in flagged}
        if any(code in own.tally[0] and (own.name, code) not in flagged for own in table.numbers)
    }
    for column, codes in found:
        rows, spelt = np.flatnonzero(np.isin(column.values, codes)), list(map(column.spell, codes))
        others = np.setdiff1d(column.tally[0], codes)
        step = "give " + " ".join(option("missing", each) for each in spelt)
        if column.is_date or in_earnest.intersection(codes):
            step = "empty those cells"
        yield Finding(
            column=column.name,
            kind="sentinel",
            rows=len(rows),
            examples=spelt[:MOST_EXAMPLES],
            cause=f"{quoted(column.name)} holds {' or '.join(spelt)} in "
            f"{counted(len(rows), 'row')}, first at {table.place(rows[0])}. Its other values run "
            f"from {column.spell(others[0])} to {column.spell(others[-1])}.",
            hint=f"If that stands for an unknown value, {step}.",
        )


def sentinels_of(column: Numbers) -> list[float]:
    """The values at either end of a column that look like codes and stand apart from the rest."""
    values, counts = column.tally
    if len(values) < 3:
        return []
    low = _codes_at_end(column, values, counts) or _negative_codes(column)
    rest = slice(len(low), None)
    return low + _codes_at_end(column, values[rest][::-1], counts[rest][::-1])[::-1]


def _codes_at_end(column: Numbers, values: Floats, counts: Integers) -> list[float]:
    """The first `values`, if they are codes and a wide gap parts them from the others."""
    found: list[float] = []
    for n_codes in range(1, min(_MOST_CODES, len(values) - 2) + 1):
        if not _looks_like_code(column, values[n_codes - 1]):
            break
        gap = abs(values[n_codes] - values[n_codes - 1])
        span, n_rows = abs(values[-1] - values[n_codes]), counts[:n_codes].sum()
        # A pile of rows needs less of a gap than one row does, once the rest lie close together.
        piled = n_rows >= max(5, 3 * counts[n_codes]) and len(values) >= 20
        steps = np.abs(np.diff(values[n_codes : n_codes + 10]))
        least = max(0.2 * span, 4 * steps.max()) if piled else np.inf
        if gap > min(least, 2 * span):
            found = values[:n_codes].tolist()
    return found


def _looks_like_code(column: Numbers, value: float) -> bool:
    if column.is_date:
        return value // _DAY in _DATES
    return bool(_CODE.fullmatch(column.spell(value)))


def _negative_codes(column: Numbers) -> list[float]:
    """Values such as -1 or -9 in a quantity that is otherwise never negative."""
    values, counts = column.tally
    n_codes = int(np.searchsorted(values, 0))
    codes, rest = values[:n_codes], values[n_codes:]
    if column.is_date or not 0 < n_codes <= _MOST_CODES or len(rest) < 5:
        return []
    if not all(_NEGATIVE_CODE.fullmatch(column.spell(code)) for code in codes):
        return []
    # A scale that really reaches below zero gets there by its usual step, and thins out as it does.
    gap, step = rest[0] - codes[-1], np.median(np.diff(rest[:10]))
    apart = gap > 4 * step and counts[:n_codes].sum() > 1
    piled = len(rest) >= 20 and counts[:n_codes].max() > 10 + 3 * counts[n_codes:][:3].max()
    return codes.tolist() if apart or piled else []


def without_sentinels(column: Numbers) -> Numbers:
    return column.without(sentinels_of(column))
