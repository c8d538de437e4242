"""Judgements on the first rows of a file: names or data, and how many fields a row has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

_NUMERIC = re.compile(r"\s*[-+$(]*\.?\d[\d.,:/ -]*(e[-+]?\d+)?[%)]?\s*", re.IGNORECASE)
_ROWS_COMPARED = 50


@dataclass(frozen=True)
class Row:
    """A record on the lines from `start` up to `end`."""

    start: int
    end: int
    fields: list[str]

    @property
    def commented(self) -> bool:
        return self.fields[0].lstrip().startswith("#")

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)


def is_numeric(field: str) -> bool:
    return bool(_NUMERIC.fullmatch(field))


def data_votes(fields: list[str], below: Sequence[Row]) -> list[int]:
    """For each field: 1 if it is like the values under it, -1 if like a name, 0 if unclear."""
    if fields == [str(number) for number in range(len(fields))]:
        return [-1] * len(fields)  # The names that pandas gives to unnamed columns.
    rows = [row.fields for row in below if len(row.fields) == len(fields) and row.fields != fields]
    votes = []
    for position, field in enumerate(fields):
        column = [cell for row in rows[:_ROWS_COMPARED] if (cell := row[position].strip())]
        if not field.strip():
            votes.append(0)
        elif is_numeric(field) or field.strip() in column:
            votes.append(1)
        else:
            of_numbers = 2 * sum(map(is_numeric, column)) > len(column)
            of_categories = 0 < 2 * len(set(column)) <= len(column)
            votes.append(-(of_numbers or of_categories))
    return votes


def has_row_names(names: list[str], body: Sequence[Row], *, may_be_split: bool) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R writes them.

    `may_be_split` says that the extra field could instead be half of an unquoted `40,000`.
    """
    firsts = [row.fields[0] for row in body if len(row.fields) == len(names) + 1]
    if not firsts or len(set(firsts)) < len(body) or _all_empty([r.fields for r in body], -1):
        return False
    if not may_be_split or not all(map(is_numeric, firsts)):
        return True
    numbers = [int(first) for first in firsts if first.isdecimal() and len(first) < 19]
    rising = len(numbers) == len(firsts) and all(a < b for a, b in pairwise(numbers))
    return rising and (numbers[0] <= 1 or len(numbers) >= 5)


def shape(
    names: list[str] | None, body: Sequence[Row], usual_width: int
) -> tuple[list[str] | None, int, bool]:
    """The names, the fields in a row, and whether the last of those is a trailing separator."""
    if names is None:
        rows = [row.fields for row in body if len(row.fields) == usual_width > 1]
        return None, usual_width, _all_empty(rows, -1) and not _all_empty(rows, -2)
    widths = Counter(len(row.fields) for row in body)
    width = widths.most_common(1)[0][0] if widths else len(names)
    rows = [row.fields for row in body if len(row.fields) == width]
    if width == len(names) + 1 and _all_empty(rows, -1):
        return names, width, True
    if width == len(names) - 1 and not names[-1].strip():
        return names[:-1], width, False
    return names, len(names), False


def _all_empty(rows: Sequence[Sequence[str]], position: int) -> bool:
    return bool(rows) and not any(row[position].strip() for row in rows)
