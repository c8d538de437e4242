"""Finds the separator, the header and the first row from the top of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import option
from peoplecli.tables.cells import MISSING_WORDS
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import (
    GAPS,
    SPACES,
    Record,
    delimiter_of,
    is_blank,
    is_decoration,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.table import Table, too_many_columns
from peoplecli.tables.text import TOP_LINES

TOTALS = re.compile(r'[\s",;|]*(grand )?(totals?|sum)\b', re.IGNORECASE)
_SAMPLE_BYTES = 1 << 18
_ROWS_COMPARED = 50
# A quoted field, which may run on past the top of the file.
_QUOTED = re.compile(rb'(?<=[\n\t;|, ])"([^"]*+(?:""[^"]*+)*+)(?:"(?=[\n\t;|,])|\Z)')
_LONG_VALUE_LINES = 10
# In order of preference: commas and spaces also turn up inside values.
_SEPARATORS: tuple[str, ...] = ("\t", ";", "|", ",", GAPS, SPACES)
_DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d\d?\s*")
_NUMERIC = re.compile(r"\s*[-+$(]*\.?\d[\d.,:/ -]*(e[-+]?\d+)?[%)]?\s*", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_IMPORT_TAG = re.compile(r"""\s*\{\s*["']ImportId["']""")
_ANSWER_LABELS = ("response", "open-ended response")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None  # None: the file has no header.
    width: int  # Fields in a row, counting a row name and a trailing separator.
    header_line: int | None
    skip: int  # Lines before the first row.
    skipped: dict[str, int]  # How many of those the user should hear of, by kind.
    trailing: bool  # Every row ends with a separator.
    row_names: bool  # Every row starts with a name that has no header.
    decimal_commas: bool  # The file may well write 41.5 as 41,5.
    padded: bool  # A space follows each separator.

    def column_names(self) -> list[str]:
        return self.names or [f"field {at + 1}" for at in range(self.width - self.trailing)]


def find_layout(
    name: str, top: bytes, options: ReadOptions, expected: Collection[str], *, numeric: bool
) -> Layout:
    """Choose the reading under which the `expected` column names head consistent rows.

    `numeric` says that a file with no header would hold numbers alone, so that any line of words
    above them is a title or a comment.
    """
    sample = _sample(top)
    separators = _SEPARATORS if options.separator is None else (options.separator,)
    if options.separator == SPACES:
        separators = (GAPS, SPACES)
    readings = []
    for separator in separators:
        lines = split_lines(with_tabs(sample, separator))
        rows = [
            row._replace(fields=row.fields[: 2 * limits.COLUMNS])
            for row in records(lines, delimiter_of(separator), padded=True)
            if not is_blank(row.fields) and not is_decoration(lines[row.start])
        ]
        readings.append(_Reading(rows, lines, separator, options, expected, numeric))
    return _choose(name, readings)


def sheet_layout(
    name: str, rows: list[Record], options: ReadOptions, expected: Collection[str], *, numeric: bool
) -> Layout:
    """As `find_layout`, for rows that come in cells."""
    return _choose(name, [_Reading(rows, [], "\t", options, expected, numeric)])


def totals_note(table: Table, line: int | None) -> list[str]:
    if line is None:
        return []
    return [
        f"{table.name}, {table.unit} {line} looks like a row of totals "
        "but was read as data. Remove it if it is not."
    ]


def _choose(name: str, readings: list["_Reading"]) -> Layout:
    readings = [reading for reading in readings if reading.rows]
    if not readings:
        raise DataError(f"{name} is empty.", hint="Give a file with a header and rows.")
    best = max(readings, key=_Reading.rank)
    if best.width > limits.COLUMNS + 1:
        raise too_many_columns(name)
    if best.starts_with_other_names():
        raise DataError(
            f"{name} starts with what looks like a header, and {option('columns')} is for a file "
            "with none.",
            hint=f"Leave {option('columns')} out, or remove that line.",
        )
    return best.layout()


def _sample(top: bytes) -> bytes:
    """The first lines. A long quoted value keeps only its line breaks, as it is no guide."""
    parts, start, n_lines, n_emptied = [], 0, 0, 0
    for found in _QUOTED.finditer(top):
        parts.append(top[start : found.start(1)])
        n_lines += parts[-1].count(b"\n")
        start = found.start(1)
        if n_lines > TOP_LINES:
            break
        if (n_breaks := found[1].count(b"\n")) >= _LONG_VALUE_LINES:
            parts.append(b"\n" * n_breaks)
            start, n_emptied = found.end(1), n_emptied + n_breaks
    lines = b"".join([*parts, top[start:]]).split(b"\n", TOP_LINES + n_emptied)[:-1]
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
        rows: list[Record],
        lines: list[str],
        separator: str,
        options: ReadOptions,
        expected: Collection[str],
        numeric: bool,
    ) -> None:
        self.rows, self.lines, self.separator = rows, lines, separator
        self.options, self.given, self.numeric = options, options.columns, numeric
        self.wanted = set(map(normalize, options.columns or expected))
        plain = [row for row in self.rows if not row.commented] or self.rows
        widths = Counter(len(row.fields) for row in plain if row.filled > 1)
        self.width = widths.most_common(1)[0][0] if widths else 1
        if self.rows and self.width <= limits.COLUMNS + 1:
            self.header = self._named_header() or self._first_words()
        else:
            self.header = None

    def rank(self) -> tuple[bool, int, bool]:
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
        n_labels = 0
        if self.options.skip_rows is not None:
            body = body[self.options.skip_rows :]
        elif self.header and (n_labels := _count_survey_rows(named, body, self.options.missing)):
            skip, body = body[n_labels - 1].end, body[n_labels:]
        delimiter = delimiter_of(self.separator)
        first = self.lines[(body[0] if body else top).start] if self.lines else ""
        may_be_split = self.separator in (",", SPACES) and not first.startswith('"')
        row_names = bool(self.header) and _has_row_names(named, body, may_be_split=may_be_split)
        names, width, trailing = _shape([""] * row_names + named or None, body, self.width)
        cells = (field for row in body for field in row.fields)
        return Layout(
            separator=self.separator,
            names=names,
            width=width,
            header_line=self.header.end if self.header else None,
            skip=skip,
            skipped={
                "title line": sum(row.start < top.start and not row.commented for row in self.rows),
                "survey row under the header": n_labels,
            },
            trailing=trailing,
            row_names=row_names,
            decimal_commas=self.separator == ";" or any(map(_DECIMAL_COMMA.fullmatch, cells)),
            padded=width > 1 and first.count(delimiter + " ") >= width - 1 - trailing > 0,
        )

    def _names(self, row: Record) -> list[str]:
        """The row's fields, less the `# ` that NumPy puts before a header."""
        first, *rest = row.fields
        if first == "#" and self.separator == SPACES:
            return rest
        if first.startswith("# ") and normalize(first) not in self.wanted:
            # `# visits` is a name of its own, unless the rows are NumPy's: all numbers.
            below = (field for other in self._below(row)[:3] for field in other.fields)
            if normalize(first[2:]) in self.wanted or all(map(is_numeric, below)):
                return [first[2:], *rest]
        return row.fields

    def _matches(self, row: Record) -> int:
        return len(self.wanted.intersection(map(normalize, self._names(row))))

    def _below(self, row: Record) -> list[Record]:
        return [other for other in self.rows if other.start > row.start and not other.commented]

    def _fits(self, header: Record) -> bool:
        names = self._names(header)
        shortest = len(names) - (not names[-1].strip())
        fitting = [shortest <= len(row.fields) <= len(names) + 1 for row in self._below(header)]
        return len(names) > 1 and 2 * sum(fitting) >= len(fitting)

    def _named_header(self) -> Record | None:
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
        named = [v for v, f in zip(votes, best.fields, strict=True) if normalize(f) in self.wanted]
        is_data = self._matches(best) == 1 and sum(votes) > 0 and all(v > 0 for v in named)
        return None if is_data or self._has_data_above(best) else best

    def _has_data_above(self, header: Record) -> bool:
        """Rows above a header, as in a file that was sorted whole, must not pass for a title."""
        return any(
            2 * sum(_data_votes(row.fields, self._below(header))) > len(header.fields) > 2
            for row in self.rows
            if row.start < header.start and not row.commented and len(row.fields) == self.width
        )

    def starts_with_other_names(self) -> bool:
        """Whether `--columns` was given for a file whose first row is a header all the same."""
        if not self.given or self.header:
            return False
        first = self._first_row()
        votes = _data_votes(first.fields, below := self._below(first))
        return len(below) > 4 and max(votes) <= 0 and 2 * votes.count(-1) >= len(votes)

    def _first_words(self) -> Record | None:
        """The first full row, if it reads as names and not as data."""
        if self.given is not None:
            return None
        first = self._first_row()
        if self.numeric and any(is_numeric(field) for field in first.fields):
            return None
        return first if sum(_data_votes(first.fields, self._below(first))) <= 0 else None

    def _first_row(self) -> Record:
        return next((row for row in self.rows if not self._is_preamble(row)), self.rows[0])

    def _is_preamble(self, row: Record) -> bool:
        if row.commented:
            return self.numeric or len(row.fields) != self.width or row.fields[0][1:2] in " #"
        if self.numeric and len(row.fields) != self.width:
            return 2 * sum(is_numeric(field) for field in row.fields) < row.filled
        if self.given and len(row.fields) == len(self.given):
            return False
        is_title = row.filled == 1 and bool(row.fields[0].strip())
        return is_title and self.width > 2 and not is_numeric(row.fields[0])


def is_numeric(field: str) -> bool:
    return bool(_NUMERIC.fullmatch(field))


def _columns_under(fields: list[str], below: Sequence[Record]) -> list[list[str]]:
    """For each field, the filled cells under it."""
    rows = [row.fields for row in below if len(row.fields) == len(fields) and row.fields != fields]
    return [[cell for row in rows if (cell := row[at].strip())] for at in range(len(fields))]


def _of_numbers(column: list[str]) -> bool:
    return 2 * sum(map(is_numeric, column)) > len(column)


def _of_categories(column: list[str]) -> bool:
    return 0 < 2 * len(set(column)) <= len(column)


def _data_votes(fields: list[str], below: Sequence[Record]) -> list[int]:
    """For each field: 1 if it is like the values under it, -1 if like a name, 0 if unclear."""
    if fields == [str(number) for number in range(len(fields))]:
        return [-1] * len(fields)  # The names that pandas gives to unnamed columns.
    columns = _columns_under(fields, below[:_ROWS_COMPARED])
    pairs = list(zip(map(str.strip, fields), columns, strict=True))
    if _are_numbered_names(pairs):
        return [-bool(field) for field, _ in pairs]
    votes = []
    for field, column in pairs:
        if is_numeric(field) or field in column:
            votes.append(1)
        else:
            votes.append(-(bool(field) and (_of_numbers(column) or _of_categories(column))))
    return votes


def _are_numbered_names(pairs: list[tuple[str, list[str]]]) -> bool:
    """Whether a row's numbers are years over other values, or count the columns from 0 or 1."""
    numbers = [(field, column) for field, column in pairs if is_numeric(field)]
    if not numbers or any(field in column for field, column in pairs if not is_numeric(field)):
        return False
    if all(_YEAR.fullmatch(field) for field, _ in numbers):
        return all(column and not any(map(_YEAR.match, column)) for _, column in numbers)
    fields = [field for field, _ in numbers]
    counts = any(fields == [str(n + start) for n in range(len(fields))] for start in (0, 1))
    return counts and len(fields) > 2 and any(field not in column for field, column in numbers[1:])


def _count_survey_rows(names: list[str], body: Sequence[Record], missing: Sequence[str]) -> int:
    """How many rows under the header describe the columns, as survey tools write them."""
    for count, row in enumerate(body[:2], 1):
        if 2 * sum(bool(_IMPORT_TAG.match(field)) for field in row.fields) > row.filled:
            # Qualtrics puts the questions before its tags, and never a respondent.
            return count
    if len(body) < 2 or len(body[0].fields) != len(names):
        return 0
    columns = _columns_under(body[0].fields, body[1:])
    cells = list(zip(names, map(str.strip, body[0].fields), columns, strict=True))
    return int(_are_answer_labels(cells) or _are_questions(cells, missing))


def _are_answer_labels(cells: list[tuple[str, str, list[str]]]) -> bool:
    """SurveyMonkey writes `Response` or a choice under a question, and nothing under its IDs."""
    ids = [_letters(name) for name, field, _ in cells[:2] if not field]
    if ids == ["respondentid", "collectorid"]:
        return True
    labels = [column for _, field, column in cells if field.lower() in _ANSWER_LABELS]
    if not labels or any(cell.lower() in _ANSWER_LABELS for column in labels for cell in column):
        return False
    if any(is_numeric(field) and _of_numbers(column) for _, field, column in cells):
        return ids[:1] == ["respondentid"]
    return len(labels) > 1 or not cells[0][1]


def _are_questions(cells: list[tuple[str, str, list[str]]], missing: Sequence[str]) -> bool:
    """Whether a row holds no value of its columns, and words where none of them could."""
    if any(is_numeric(field) or field in column for _, field, column in cells):
        return False
    no_value = {*MISSING_WORDS, *map(normalize, missing)}
    misfits, sure = set(), False
    for name, field, column in cells:
        if normalize(field) in no_value:
            continue
        restated = _letters(field) in {_letters(name), "responseid", "startdate"} - {""}
        asks = "?" in field and not any("?" in cell for cell in column)
        if restated or _of_numbers(column) or (asks and _of_categories(column)):
            misfits.add(field)
            sure = sure or restated or asks or len(field.split()) > 4
    return sure and len(misfits) > 1


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _has_row_names(names: list[str], body: Sequence[Record], *, may_be_split: bool) -> bool:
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


def _shape(
    names: list[str] | None, body: Sequence[Record], usual_width: int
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
