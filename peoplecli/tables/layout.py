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
    is_decoration,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.table import too_many_columns
from peoplecli.tables.top_rows import Row, data_votes, has_row_names, is_numeric, shape

SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 18
# In order of preference: commas and spaces also turn up inside values.
_SEPARATORS: tuple[str, ...] = ("\t", ";", "|", ",", GAPS, SPACES)
_DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d\d?\s*")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None  # None: the file has no header.
    width: int  # Fields in a row, counting a row name and a trailing separator.
    skip: int  # Lines before the first row.
    titles: int  # Those of them that are neither blank, comment nor header.
    trailing: bool  # Every row ends with a separator.
    row_names: bool  # Every row starts with a name that has no header.
    decimal_commas: bool  # The file may well write 41.5 as 41,5.
    padded: bool  # A space follows each separator.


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
    if best.starts_with_other_names():
        raise DataError(
            f"{name} starts with what looks like a header, and --columns is for a file with none. "
            "Leave --columns out, or remove that line."
        )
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
            Row(record.start, record.start + record.n_lines, record.fields[: 2 * limits.COLUMNS])
            for record in records(self.lines, delimiter_of(separator), padded=True)
            if record.fields
            and not is_blank(record.fields)
            and not is_decoration(self.lines[record.start])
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
        delimiter = delimiter_of(self.separator)
        first = self.lines[(body[0] if body else top).start]
        named = self._names(self.header) if self.header else list(self.given or ())
        may_be_split = self.separator in (",", SPACES) and not first.startswith('"')
        row_names = bool(self.header) and has_row_names(named, body, may_be_split=may_be_split)
        names, width, trailing = shape([""] * row_names + named or None, body, self.width)
        cells = (field for row in body for field in row.fields)
        return Layout(
            separator=self.separator,
            names=names,
            width=width,
            skip=skip,
            titles=sum(row.start < top.start and not row.commented for row in self.rows),
            trailing=trailing,
            row_names=row_names,
            decimal_commas=self.separator == ";" or any(map(_DECIMAL_COMMA.fullmatch, cells)),
            padded=width > 1 and first.count(delimiter + " ") >= width - 1 - trailing > 0,
        )

    def _names(self, row: Row) -> list[str]:
        """The row's fields, less the `# ` that NumPy puts before a header."""
        first, *rest = row.fields
        if first == "#" and self.separator == SPACES:
            return rest
        if first.startswith("# ") and fold(first) not in self.wanted:
            # `# visits` is a name of its own, unless the rows are NumPy's: all numbers.
            below = (field for other in self._below(row)[:3] for field in other.fields)
            if fold(first[2:]) in self.wanted or all(map(is_numeric, below)):
                return [first[2:], *rest]
        return row.fields

    def _matches(self, row: Row) -> int:
        return len(self.wanted.intersection(map(fold, self._names(row))))

    def _below(self, row: Row) -> list[Row]:
        return [other for other in self.rows if other.start > row.start and not other.commented]

    def _fits(self, header: Row) -> bool:
        names = self._names(header)
        shortest = len(names) - (not names[-1].strip())
        fitting = [shortest <= len(row.fields) <= len(names) + 1 for row in self._below(header)]
        return len(names) > 1 and 2 * sum(fitting) >= len(fitting)

    def _named_header(self) -> Row | None:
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
        votes = data_votes(best.fields, self._below(best))
        named = [v for v, f in zip(votes, best.fields, strict=True) if fold(f) in self.wanted]
        is_data = self._matches(best) == 1 and sum(votes) > 0 and all(v > 0 for v in named)
        return None if is_data or self._has_data_above(best) else best

    def _has_data_above(self, header: Row) -> bool:
        """Rows above a header, as in a file that was sorted whole, must not pass for a title."""
        return any(
            2 * sum(data_votes(row.fields, self._below(header))) > len(header.fields) > 2
            for row in self.rows
            if row.start < header.start and not row.commented and len(row.fields) == self.width
        )

    def starts_with_other_names(self) -> bool:
        """Whether `--columns` was given for a file whose first row is a header all the same."""
        if not self.given or self.header:
            return False
        first = self._first_row()
        votes = data_votes(first.fields, below := self._below(first))
        return len(below) > 4 and max(votes) <= 0 and 2 * votes.count(-1) >= len(votes)

    def _first_words(self) -> Row | None:
        """The first full row, if it reads as names and not as data."""
        if self.given is not None:
            return None
        first = self._first_row()
        if self.numeric and any(is_numeric(field) for field in first.fields):
            return None
        return first if sum(data_votes(first.fields, self._below(first))) <= 0 else None

    def _first_row(self) -> Row:
        return next((row for row in self.rows if not self._is_preamble(row)), self.rows[0])

    def _is_preamble(self, row: Row) -> bool:
        if row.commented:
            return self.numeric or len(row.fields) != self.width or row.fields[0][1:2] in " #"
        if self.numeric and len(row.fields) != self.width:
            return 2 * sum(is_numeric(field) for field in row.fields) < row.filled
        if self.given and len(row.fields) == len(self.given):
            return False
        is_title = row.filled == 1 and bool(row.fields[0].strip())
        return is_title and self.width > 2 and not is_numeric(row.fields[0])
