"""Finds the separator and the header from the top of a text file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.tables.names import fold
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import (
    GAPS,
    SPACES,
    delimiter_of,
    is_blank,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.table import too_many_columns

SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 18
# In order of preference: commas and spaces also turn up inside values.
_SEPARATORS: tuple[str, ...] = ("\t", ";", "|", ",", GAPS, SPACES)
_NUMERIC = re.compile(r"\s*[-+$(]*\.?\d[\d.,:/ -]*(e[-+]?\d+)?[%)]?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None  # None: the file has no header.
    width: int  # Fields in a row, counting a row name and a trailing separator.
    skip: int  # Lines before the first row.
    titles: int  # Those of them that are neither blank, comment nor header.
    trailing: bool  # Every row ends with a separator.
    padded: bool  # A space follows each separator.


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    fields: list[str]

    @property
    def commented(self) -> bool:
        return self.fields[0].lstrip().startswith("#")

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)


def find_layout(
    name: str, top: bytes, options: ReadOptions, expected: Collection[str], *, numeric: bool
) -> Layout:
    """Choose the reading under which the `expected` column names head consistent rows.

    `numeric` says that a file with no header would hold numbers alone, so that any line of words
    above them is a title or a comment.
    """
    wanted = {fold(column) for column in options.columns or expected}
    sample = _sample(top)
    separators = _SEPARATORS if options.separator is None else (options.separator,)
    if options.separator == SPACES:
        separators = (GAPS, SPACES)
    readings = [_Reading(sample, each, wanted, options.columns, numeric) for each in separators]
    readings = [reading for reading in readings if reading.rows]
    if not readings:
        raise DataError(f"{name} is empty. Give a file with a header and rows.")
    best = max(readings, key=_Reading.merit)
    if best.width > limits.COLUMNS + 1:
        raise too_many_columns(name)
    return best.layout()


def _sample(top: bytes) -> bytes:
    lines = top.split(b"\n", SAMPLE_LINES)[:-1]
    size = 0
    for count, line in enumerate(lines, 1):
        size += len(line)
        if size > _SAMPLE_BYTES and count >= 5:
            del lines[count:]
            break
    return b"\n".join(lines) + b"\n"


class _Reading:
    """The top of a file as it looks under one separator."""

    def __init__(
        self,
        sample: bytes,
        separator: str,
        wanted: set[str],
        given: Sequence[str] | None,
        numeric: bool,
    ) -> None:
        self.separator, self.wanted, self.given, self.numeric = separator, wanted, given, numeric
        self.lines = split_lines(with_tabs(sample, separator))
        self.rows = [
            _Row(record.start, record.start + record.n_lines, record.fields[: 2 * limits.COLUMNS])
            for record in records(self.lines, delimiter_of(separator), padded=True)
            if record.fields and not is_blank(record.fields)
        ]
        plain = [row for row in self.rows if not row.commented] or self.rows
        widths = Counter(len(row.fields) for row in plain if row.filled > 1)
        self.width = widths.most_common(1)[0][0] if widths else 1
        if self.rows and self.width <= limits.COLUMNS + 1:
            self.header = self._named_header() or self._first_words()
        else:
            self.header = None

    def merit(self) -> tuple[bool, int, bool]:
        matches = self._matches(self.header) if self.header else 0
        if self.header:
            fits = self._fits(self.header)
        else:
            widths = [len(row.fields) for row in self.rows if not row.commented]
            fits = self.width > 1 and 2 * widths.count(self.width) >= len(widths)
            matches = int(self.given is not None and self.width - len(self.given) in (0, 1))
        return fits and matches > 0, matches, fits

    def layout(self) -> Layout:
        top = self.header or self._first_row()
        skip = top.end if self.header else top.start
        body = [row for row in self.rows if row.start >= skip and not row.commented]
        named = self._names(self.header) if self.header else list(self.given or ())
        names, width, trailing = _shape(named or None, body, self.width)
        delimiter = delimiter_of(self.separator)
        first = self.lines[(body[0] if body else top).start]
        return Layout(
            separator=self.separator,
            names=names,
            width=width,
            skip=skip,
            titles=sum(row.start < top.start and not row.commented for row in self.rows),
            trailing=trailing,
            padded=width > 1 and first.count(delimiter + " ") >= width - 1 - trailing > 0,
        )

    def _names(self, row: _Row) -> list[str]:
        """The row's fields, less the `# ` that NumPy puts before a header."""
        first, *rest = row.fields
        if first == "#" and self.separator == SPACES:
            return rest
        if re.match("# (?!of )", first) and fold(first) not in self.wanted:
            return [first[2:], *rest]
        return row.fields

    def _matches(self, row: _Row) -> int:
        return len(self.wanted.intersection(map(fold, self._names(row))))

    def _below(self, row: _Row) -> list[_Row]:
        return [other for other in self.rows if other.start > row.start and not other.commented]

    def _fits(self, header: _Row) -> bool:
        names = self._names(header)
        shortest = len(names) - (not names[-1].strip())
        fitting = [shortest <= len(row.fields) <= len(names) + 1 for row in self._below(header)]
        return len(names) > 1 and 2 * sum(fitting) >= len(fitting)

    def _named_header(self) -> _Row | None:
        """The row that holds the most wanted names, unless those are values in a data row."""
        candidates = [
            row
            for row in self.rows
            if self._matches(row)
            and not (row.commented and (self.numeric or not self._fits(row)))
            and (self.given is None or self._matches(row) == len(self.wanted))
        ]
        if not candidates:
            return None
        best = max(
            candidates,
            key=lambda row: (
                self._matches(row),
                self._fits(row),
                2 * row.filled >= len(row.fields) and row.filled > 1,
                not row.commented,
            ),
        )
        votes = _data_votes(best.fields, self._below(best))
        named = [v for v, f in zip(votes, best.fields, strict=True) if fold(f) in self.wanted]
        is_data = self._matches(best) == 1 and sum(votes) > 0 and all(v > 0 for v in named)
        return None if is_data else best

    def _first_words(self) -> _Row | None:
        """The first full row, if it reads as names and not as data."""
        if self.given is not None:
            return None
        first = self._first_row()
        if self.numeric and any(_NUMERIC.fullmatch(field) for field in first.fields):
            return None
        return first if sum(_data_votes(first.fields, self._below(first))) <= 0 else None

    def _first_row(self) -> _Row:
        return next((row for row in self.rows if not self._is_preamble(row)), self.rows[0])

    def _is_preamble(self, row: _Row) -> bool:
        if row.commented:
            return self.numeric or len(row.fields) != self.width or row.fields[0][1:2] in " #"
        if self.numeric and len(row.fields) != self.width:
            return 2 * sum(bool(_NUMERIC.fullmatch(field)) for field in row.fields) < row.filled
        is_title = row.filled == 1 and bool(row.fields[0].strip())
        return is_title and self.width > 2 and not _NUMERIC.fullmatch(row.fields[0])


def _data_votes(fields: Sequence[str], below: Sequence[_Row]) -> list[int]:
    """For each field: 1 if it is like the values under it, -1 if like a name, 0 if unclear."""
    if list(fields) == [str(number) for number in range(len(fields))]:
        return [-1] * len(fields)  # The names that pandas gives to unnamed columns.
    rows = [row.fields for row in below if len(row.fields) == len(fields) and row.fields != fields][
        :50
    ]
    votes = []
    for position, field in enumerate(fields):
        column = [row[position].strip() for row in rows if row[position].strip()]
        numbers = sum(bool(_NUMERIC.fullmatch(value)) for value in column)
        if not field.strip():
            votes.append(0)
        elif _NUMERIC.fullmatch(field) or field.strip() in column:
            votes.append(1)
        else:
            votes.append(-(2 * numbers > len(column) or 2 * len(set(column)) <= len(column) > 0))
    return votes


def _shape(
    names: list[str] | None, body: Sequence[_Row], usual_width: int
) -> tuple[list[str] | None, int, bool]:
    """The names, the fields in a row, and whether the last of those is a trailing separator."""
    widths = Counter(len(row.fields) for row in body)
    if names is None:
        rows = [row.fields for row in body if len(row.fields) == usual_width > 1]
        trailing = _all_empty(rows, -1) and not _all_empty(rows, -2)
        return None, usual_width, trailing
    width = widths.most_common(1)[0][0] if widths else len(names)
    rows = [row.fields for row in body if len(row.fields) == width]
    if width == len(names) + 1 and _all_empty(rows, -1):
        return names, width, True
    if width == len(names) + 1 and len({row[0] for row in rows}) == len(body):
        return ["", *names], width, False  # R writes row names, and no name for them.
    if width == len(names) - 1 and not names[-1].strip():
        return names[:-1], width, False
    return names, len(names), False


def _all_empty(rows: Sequence[Sequence[str]], position: int) -> bool:
    return bool(rows) and not any(row[position].strip() for row in rows)
