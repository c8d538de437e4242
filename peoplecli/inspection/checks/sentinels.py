"""Sentinels: numbers and dates that stand for "unknown", such as an age of -999."""

import re
from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.calendar import DAY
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
_MOST_CODES = 4
_PILE, _MANY_VALUES = 5, 20
# In these, or where it is commoner than this, 0 is likely to mean none.
_AMOUNT = re.compile(
    r"(?i)amount|amt|balance|bonus|claim|cost|demand|discount|earn|fee(?!t)|hours|income|loss|paid"
    r"|pay|qty|quantity|rain|revenue|salary|sales|spen[dt]|tax|tip|units|wage"
)
_MOST_ZEROS = 0.15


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
    low = _codes_at_end(column, values, counts) or _negative_codes(column) or _zero(column)
    rest = slice(len(low), None)
    return low + _codes_at_end(column, values[rest][::-1], counts[rest][::-1])[::-1]


def _codes_at_end(column: Numbers, values: Floats, counts: Integers) -> list[float]:
    """The first `values`, if they are codes and a wide gap parts them from the others."""
    found: list[float] = []
    for n_codes in range(1, min(_MOST_CODES, len(values) - 2) + 1):
        value = values[n_codes - 1]
        gap = abs(values[n_codes] - value)
        span, n_rows = abs(values[-1] - values[n_codes]), counts[:n_codes].sum()
        # Any value that many rows repeat, far from a wide choice of others, is a code.
        is_pile = counts[n_codes - 1] >= _PILE and len(values) >= _MANY_VALUES and gap > 2 * span
        if not (_looks_like_code(column, value) or (is_pile and value != 0)):
            break
        # A pile of rows needs less of a gap than one row does, once the rest lie close together.
        piled = n_rows >= max(_PILE, 3 * counts[n_codes]) and len(values) >= _MANY_VALUES
        steps = np.abs(np.diff(values[n_codes : n_codes + 10]))
        least = max(0.2 * span, 4 * steps.max()) if piled else np.inf
        if gap > min(least, 2 * span):
            found = values[:n_codes].tolist()
    return found


def _looks_like_code(column: Numbers, value: float) -> bool:
    if column.is_date:
        return value // DAY in _DATES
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


def _zero(column: Numbers) -> list[float]:
    """Some zeros in a measurement, such as a blood pressure, that never comes near 0."""
    values, counts = column.tally
    is_some = values[0] == 0 and _PILE <= counts[0] <= _MOST_ZEROS * counts.sum()
    if not is_some or len(values) < _MANY_VALUES or _AMOUNT.search(column.name):
        return []
    rest = column.values[column.values > 0]
    low, median, high = np.quantile(rest, [0.25, 0.5, 0.75])
    return [0.0] if median > 2.5 * (high - low) and values[1] > median / 4 else []


def without_sentinels(column: Numbers) -> Numbers:
    return column.without(sentinels_of(column))
