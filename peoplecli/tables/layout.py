"""Finds the separator, the header and the first row from the top of a text file or a sheet.

The top is split once with each possible separator, and the best of these candidates is kept.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile
from statistics import mode

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import option
from peoplecli.tables.cells import normalize
from peoplecli.tables.headers import (
    LIKE_DATA,
    LIKE_NAME,
    ROWS_COMPARED,
    describing_rows,
    field_votes,
    is_numeric,
    joined_header,
    names_numbers,
    spans,
)
from peoplecli.tables.margins import Margins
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

# In order of preference: commas and spaces also turn up inside values.
_SEPARATORS: tuple[str, ...] = ("\t", ";", "|", ",", GAPS, SPACES)

_SAMPLE_BYTES = 1 << 18
_MIN_SAMPLE_LINES = 5
# A quoted value with this many line breaks is left out of the sample.
_LONG_VALUE_LINES = 10
# With fewer rows than this, a pattern in a column may be chance.
_MIN_ROWS_OF_EVIDENCE = 5
_MAX_ROW_NUMBER_DIGITS = 18
_MAX_PROPERTIES = 5

# A quoted field between separators, or one that runs past the end. Group 1 is its content.
_QUOTED_FIELD = re.compile(rb'(?<=[\n\t;|, ])"([^"]*+(?:""[^"]*+)*+)(?:"(?=[\n\t;|,])|\Z)')
# The label of a line such as `Author,Ann Lee` above a table.
_PROPERTY_LABEL = re.compile(
    r"(?i).*:|year|author|report \w+|as of|(?:\w+ )?(?:creat|generat|export|print|updat|prepar)ed.*"
)
_DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d\d?\s*")  # 41,5 or 41,50


@dataclass(frozen=True)
class Layout:
    """How a table lies in a text file or a sheet."""

    separator: str
    names: list[str] | None  # None if the file has no header.
    width: int  # Fields in a row, counting a row name and the one after a trailing separator.
    header_line: int | None  # Its last line.
    n_header_lines: int
    n_lines_above: int  # Lines before the first row of data.
    skipped: dict[str, int]  # Counts of those that are reported to the user, by kind.
    trailing: bool  # Every row ends with a separator.
    row_names: bool  # Every row starts with a name that has no header.
    decimal_commas: bool  # The file is likely to write 41.5 as 41,5.
    padded: bool  # A space follows each separator.
    beside: frozenset[int]  # The columns that hold notes beside the table.

    def without_notes(self, fields: list[str]) -> list[str]:
        return _blanked(fields, self.beside)

    @property
    def n_columns(self) -> int:
        return self.width - 1 if self.trailing else self.width


class LaidOutTable(Table):
    """A table that shares its text file or sheet with titles, totals and notes."""

    def __init__(self, name: str, layout: Layout, options: ReadOptions) -> None:
        numbered = [f"field {number}" for number in range(1, layout.n_columns + 1)]
        super().__init__(name, layout.names or numbered, options, layout.beside)
        self.layout = layout
        self.points_may_group = layout.decimal_commas
        self.first_line = layout.n_lines_above + 1
        self.skipped.update(layout.skipped)
        self._margins = Margins(layout.width)

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.layout.n_header_lines > 1:
            notes.append(
                f"{self.name}: the header spans {self.layout.n_header_lines} {self.unit}s."
            )
        if self._margins.doubt:
            line, kind = self._margins.doubt
            notes.append(
                f"{self.name}, {self.unit} {line} looks like {kind} but was read as data. "
                "Remove it if it is not."
            )
        return notes


def find_layout(
    name: str, top: bytes, options: ReadOptions, expected: Collection[str], *, numeric: bool
) -> Layout:
    """Choose the layout in which the `expected` column names stand above rows of equal width.

    `numeric` says that a file with no header would hold numbers alone, so that any line of words
    above them is a title or a comment.
    """
    sample = _sample(top)
    if options.separator is None:
        separators = _SEPARATORS
    elif options.separator == SPACES:
        separators = (GAPS, SPACES)
    else:
        separators = (options.separator,)
    candidates = []
    for separator in separators:
        lines = split_lines(with_tabs(sample, separator))
        rows = [
            row._replace(fields=row.fields[: 2 * limits.COLUMNS])
            for row in records(lines, delimiter_of(separator), padded=True)
            if not is_blank(row.fields) and not is_decoration(lines[row.start])
        ]
        candidates.append(_Candidate(rows, lines, separator, options, expected, numeric))
    return _best_layout(name, candidates)


def sheet_layout(
    name: str, rows: list[Record], options: ReadOptions, expected: Collection[str], *, numeric: bool
) -> Layout:
    """As `find_layout`, for rows that are already split into cells."""
    return _best_layout(name, [_Candidate(rows, [], "\t", options, expected, numeric)])


def _best_layout(name: str, candidates: list["_Candidate"]) -> Layout:
    candidates = [candidate for candidate in candidates if candidate.rows]
    if not candidates:
        raise DataError(f"{name} is empty.", hint="Give a file with a header and rows.")
    best = max(candidates, key=_Candidate.score)
    if best.is_too_wide:
        raise too_many_columns(name)
    if best.has_unexpected_header():
        raise DataError(
            f"{name} starts with what looks like a header, and {option('columns')} is for a file "
            "with none.",
            hint=f"Leave {option('columns')} out, or remove that line.",
        )
    return best.layout()


def _sample(top: bytes) -> bytes:
    """The first lines. Long quoted values are emptied, as their text may hold any separator."""
    parts = []
    copied_to = 0
    n_lines = 0
    n_emptied_lines = 0
    lines_end = len(top) - len(top.split(b"\n", TOP_LINES)[-1])
    has_quotes = top.find(b'"', 0, lines_end) >= 0
    for field in _QUOTED_FIELD.finditer(top) if has_quotes else ():
        parts.append(top[copied_to : field.start(1)])
        copied_to = field.start(1)
        n_lines += parts[-1].count(b"\n")
        if n_lines > TOP_LINES:
            break
        n_breaks = field[1].count(b"\n")
        if n_breaks >= _LONG_VALUE_LINES:
            parts.append(b"\n" * n_breaks)  # Later lines keep their numbers.
            copied_to = field.end(1)
            n_emptied_lines += n_breaks
    parts.append(top[copied_to:])
    lines = b"".join(parts).split(b"\n", TOP_LINES + n_emptied_lines)[:-1]
    n_bytes = 0
    for count, line in enumerate(lines, 1):
        n_bytes += len(line)
        if n_bytes > _SAMPLE_BYTES and count >= _MIN_SAMPLE_LINES:
            del lines[count:]
            break
    return b"\n".join(lines) + b"\n"


class _Candidate:
    """The top of a file split with one separator, and the header that it then seems to have."""

    def __init__(
        self,
        rows: list[Record],
        lines: list[str],
        separator: str,
        options: ReadOptions,
        expected: Collection[str],
        numeric: bool,
    ) -> None:
        self.lines = lines
        self.separator = separator
        self.options = options
        self.numeric = numeric
        self.given_names = options.columns
        self.expected_names = set(map(normalize, options.columns or expected))
        uncommented = [row for row in rows if not row.is_commented] or rows
        self.width = _commonest_width([row for row in uncommented if row.n_filled > 1], default=1)
        self.is_too_wide = self.width > limits.COLUMNS + 1
        self.rows = rows
        self.side_notes: set[int] = set()
        if not self.is_too_wide and not self.given_names:
            self._set_aside_notes()
            if options.skip_rows is None:
                self._join_header_rows()
        self.header: Record | None = None
        if rows and not self.is_too_wide:
            self.header = self._header_by_names() or self._header_by_position()

    def _set_aside_notes(self) -> None:
        """Blank the mostly empty runs of columns that an empty one parts from the table.

        A run stays if it starts in the header's row and its values are scattered down the table.
        """
        full_rows = [row.fields for row in self.rows if len(row.fields) == self.width]
        filled = [  # For each column, the rows in which it has a cell.
            [index for index, cell in enumerate(cells) if cell.strip()]
            for cells in zip(*full_rows, strict=True)
        ]
        n_rows = max(map(len, filled), default=0)
        for has_cells, group in groupby(range(len(filled)), lambda at: bool(filled[at])):
            run = list(group)
            if not has_cells or any(2 * len(filled[at]) >= n_rows for at in run):
                continue
            header = mode(column[0] for column in filled if 2 * len(column) >= n_rows)
            indices = sorted({index for at in run for index in filled[at]})
            n_gaps = sum(lower > upper + 1 for upper, lower in pairwise(indices))
            is_wanted = any(self._is_expected(row[at]) for row in full_rows for at in run)
            if not is_wanted and (indices[0] != header or n_gaps < 2):
                self.side_notes.update(run)
        if self.side_notes:
            rows = (row._replace(fields=_blanked(row.fields, self.side_notes)) for row in self.rows)
            self.rows = [row for row in rows if row.n_filled]

    def _join_header_rows(self) -> None:
        """Replace a header of several rows by one row."""
        for upper, lower in pairwise(self.rows[:ROWS_COMPARED]):
            is_pair = len(upper.fields) == len(lower.fields) == self.width
            if is_pair and upper.end == lower.start and not upper.is_commented:
                header = joined_header(upper, lower, self._rows_below(lower))
                if header:
                    others = (
                        row for row in self.rows if not header.start <= row.start < header.end
                    )
                    self.rows = sorted([header, *others])
                    return
            if 2 * upper.n_filled > self.width and not spans(upper, lower):
                return

    def score(self) -> tuple[bool, int, bool]:
        """Highest for rows of equal width under expected names; then names; then equal width."""
        if self.header:
            n_matches = self._count_expected(self.header)
            is_consistent = self._fits_rows_below(self.header)
        else:
            widths = [len(row.fields) for row in self.rows if not row.is_commented]
            is_consistent = self.width > 1 and 2 * widths.count(self.width) >= len(widths)
            given = self.given_names
            n_matches = 1 if given is not None and self.width - len(given) in (0, 1) else 0
        return is_consistent and n_matches > 0, n_matches, is_consistent

    def layout(self) -> Layout:
        top = self.header or self._first_row()
        n_lines_above = top.end if self.header else top.start
        names = self._names(self.header) if self.header else list(self.given_names or ())
        body = [row for row in self.rows if row.start >= n_lines_above and not row.is_commented]
        describing: dict[str, int] = {}
        if self.options.skip_rows is not None:
            body = body[self.options.skip_rows :]
        elif self.header:
            describing = describing_rows(names, body, self.options.missing)
        for count in describing.values():
            n_lines_above = body[count - 1].end
            body = body[count:]

        first_row = body[0] if body else top
        first_text = self.lines[first_row.start] if self.lines else ""
        may_be_split = self.separator in (",", SPACES) and not first_text.startswith('"')
        row_names = bool(self.header) and _has_row_names(names, body, may_be_split=may_be_split)
        if row_names:
            names = ["", *names]
        names, width, trailing = _fit_names_to_rows(names, body, self.width)
        n_inner_separators = width - 2 if trailing else width - 1
        n_padded_separators = first_text.count(delimiter_of(self.separator) + " ")
        n_titles = sum(row.start < top.start and not row.is_commented for row in self.rows)
        cells = (field for row in body for field in row.fields)
        beside = self.side_notes | _sparse_unnamed(names, body)
        return Layout(
            separator=self.separator,
            names=names or None,
            width=width,
            header_line=self.header.end if self.header else None,
            n_header_lines=self.header.end - self.header.start if self.header else 0,
            n_lines_above=n_lines_above,
            skipped={"title line": n_titles, **describing, "side column": len(beside)},
            trailing=trailing,
            row_names=row_names,
            decimal_commas=self.separator == ";" or any(map(_DECIMAL_COMMA.fullmatch, cells)),
            padded=n_padded_separators >= n_inner_separators > 0,
            beside=frozenset(beside),
        )

    def has_unexpected_header(self) -> bool:
        """Whether `--columns` was given for a file whose first row is a header of other names."""
        if not self.given_names or self.header:
            return False
        first = self._first_row()
        below = self._rows_below(first)
        votes = field_votes(first.fields, below)
        is_half_names = 2 * votes.count(LIKE_NAME) >= len(votes)
        return len(below) >= _MIN_ROWS_OF_EVIDENCE and LIKE_DATA not in votes and is_half_names

    def _names(self, row: Record) -> list[str]:
        """The row's fields, without the `# ` that NumPy puts before a header."""
        first, *rest = row.fields
        if first == "#" and self.separator == SPACES:
            return rest
        if first.startswith("# ") and not self._is_expected(first):
            # `# visits` is a column's whole name, unless the rows are all numbers, as NumPy's are.
            below = (field for other in self._rows_below(row)[:3] for field in other.fields)
            if self._is_expected(first[2:]) or all(map(is_numeric, below)):
                return [first[2:], *rest]
        return row.fields

    def _is_expected(self, name: str) -> bool:
        return normalize(name) in self.expected_names

    def _count_expected(self, row: Record) -> int:
        return len(self.expected_names.intersection(map(normalize, self._names(row))))

    def _rows_below(self, row: Record) -> list[Record]:
        return [other for other in self.rows if other.start > row.start and not other.is_commented]

    def _fits_rows_below(self, header: Record) -> bool:
        """Whether half the rows are as wide as the header, give or take a separator at one end."""
        names = self._names(header)
        min_width = len(names) if names[-1].strip() else len(names) - 1
        fits = [min_width <= len(row.fields) <= len(names) + 1 for row in self._rows_below(header)]
        return len(names) > 1 and 2 * sum(fits) >= len(fits)

    def _header_by_names(self) -> Record | None:
        """The row with the most expected names, unless it is a data row that happens to match."""
        rows = [row for row in self.rows if self._may_be_header(row)]
        if not rows:
            return None
        best = max(rows, key=self._header_score)
        if self._matches_by_chance(best) or self._has_data_above(best):
            return None
        return best

    def _may_be_header(self, row: Record) -> bool:
        n_matches = self._count_expected(row)
        if not n_matches:
            return False
        if row.is_commented and (self.numeric or not self._fits_rows_below(row)):
            return False
        return self.given_names is None or n_matches == len(self.expected_names)

    def _header_score(self, row: Record) -> tuple[int, bool, bool, bool]:
        is_filled = row.n_filled > 1 and 2 * row.n_filled >= len(row.fields)
        fits = self._fits_rows_below(row)
        return self._count_expected(row), fits, is_filled, not row.is_commented

    def _matches_by_chance(self, row: Record) -> bool:
        """Whether a row looks like data, and so does the one expected name in it."""
        votes = field_votes(row.fields, self._rows_below(row))
        if self._count_expected(row) != 1 or sum(votes) <= 0:
            return False
        pairs = zip(row.fields, votes, strict=True)
        return all(vote == LIKE_DATA for field, vote in pairs if self._is_expected(field))

    def _has_data_above(self, header: Record) -> bool:
        """Whether data precedes the header, as in a file that was sorted with its header."""
        below = self._rows_below(header)
        n_fields = len(header.fields)
        if n_fields <= 2:
            return False
        return any(
            sum(field_votes(row.fields, below)) > n_fields / 2
            for row in self.rows
            if row.start < header.start and not row.is_commented and len(row.fields) == self.width
        )

    def _header_by_position(self) -> Record | None:
        """The first row after any titles and comments, unless it looks like data."""
        if self.given_names is not None:
            return None
        first = self._first_row()
        if self.numeric and any(map(is_numeric, first.fields)):
            return None
        looks_like_data = sum(field_votes(first.fields, self._rows_below(first))) > 0
        return None if looks_like_data else first

    def _first_row(self) -> Record:
        rows = [row for row in self.rows if not self._is_title_or_comment(row)] or self.rows
        if self.given_names is None:
            for index, row in enumerate(rows[1:ROWS_COMPARED], 1):
                if self._is_header_under(rows[:index], row):
                    return row
                if row.n_filled > max(self.width // 2, 2):
                    break
        return rows[0]

    def _is_header_under(self, titles: list[Record], row: Record) -> bool:
        """Whether a row names columns of numbers, under lines that are unlike the table's."""
        if row.fields == titles[0].fields or row.n_filled < max(self.width // 2, 2):
            return False
        below = self._rows_below(row)
        is_set_apart = row.start > titles[-1].end and bool(below) and below[0].start == row.end
        if not is_set_apart and not all(self._is_unlike(title, row) for title in titles):
            return False
        votes = field_votes(row.fields, below)
        if LIKE_DATA in votes:
            return False
        if self._is_property(row) and any(
            names_numbers(other.fields, below) for other in below[:_MAX_PROPERTIES]
        ):
            return False
        if describing_rows(titles[-1].fields, [row, *below]):
            return False
        if names_numbers(row.fields, below):
            return True
        if self._is_property(titles[-1]) and is_numeric(titles[-1].fields[1]):
            return LIKE_NAME in votes
        return is_set_apart and len(titles[-1].fields) == 1 and self._fits_rows_below(row)

    def _is_unlike(self, title: Record, row: Record) -> bool:
        """Whether a line is sparser than a row, is a property, or has the commas of prose."""
        if 2 * title.n_filled <= row.n_filled or self._is_property(title):
            return True
        if title.n_filled < row.n_filled and (
            len(title.fields) < row.n_filled or spans(title, row)
        ):
            return True
        if self.separator != "," or ", " in self.lines[row.start]:
            return False
        return not re.search(r'"|,(?! )', self.lines[title.start].rstrip(","))

    def _is_property(self, row: Record) -> bool:
        """Whether a line is a label and its value, such as `Date,2024-03-01`, and no header."""
        if row.n_filled != 2 or len(row.fields) != 2:
            return False
        label, value = (field.strip() for field in row.fields)
        if is_numeric(value) and not re.fullmatch(r"(19|20)\d\d", value):  # A year may be a name.
            return LIKE_NAME in field_votes(row.fields, self._rows_below(row))
        return bool(_PROPERTY_LABEL.fullmatch(label))

    def _is_title_or_comment(self, row: Record) -> bool:
        first = row.fields[0]
        has_usual_width = len(row.fields) == self.width
        if row.is_commented:
            return self.numeric or not has_usual_width or first[1:2] in ("", " ", "#")
        if self.numeric and not has_usual_width:
            return 2 * sum(map(is_numeric, row.fields)) < row.n_filled
        if self.given_names and len(row.fields) == len(self.given_names):
            return False
        fills_only_first = row.n_filled == 1 and bool(first.strip())
        return fills_only_first and self.width > 2 and not is_numeric(first)


def _has_row_names(names: list[str], body: Sequence[Record], *, may_be_split: bool) -> bool:
    """Whether each row starts with a unique name that the header has no cell for, as R writes.

    `may_be_split` says that the extra field could instead be half of an unquoted `40,000`. Then
    numbers count as row names only if they rise, as row numbers do.
    """
    firsts = [row.fields[0] for row in body if len(row.fields) == len(names) + 1]
    if not firsts or len(set(firsts)) < len(body) or _is_empty_column(body, -1):
        return False
    if not may_be_split or not all(map(is_numeric, firsts)):
        return True
    if not all(first.isdecimal() and len(first) <= _MAX_ROW_NUMBER_DIGITS for first in firsts):
        return False
    numbers = [int(first) for first in firsts]
    is_rising = all(earlier < later for earlier, later in pairwise(numbers))
    return is_rising and (numbers[0] <= 1 or len(numbers) >= _MIN_ROWS_OF_EVIDENCE)


def _fit_names_to_rows(
    names: list[str], body: Sequence[Record], usual_width: int
) -> tuple[list[str], int, bool]:
    """`Layout.names`, `width` and `trailing`. The header or the rows may end with a separator."""
    if not names:
        rows = [row for row in body if len(row.fields) == usual_width > 1]
        trailing = _is_empty_column(rows, -1) and not _is_empty_column(rows, -2)
        return names, usual_width, trailing
    width = _commonest_width(body, default=len(names))
    rows = [row for row in body if len(row.fields) == width]
    if width == len(names) + 1 and _is_empty_column(rows, -1):
        return names, width, True
    if width == len(names) - 1 and not names[-1].strip():
        return names[:-1], width, False
    return names, len(names), False


def _blanked(fields: list[str], positions: Collection[int]) -> list[str]:
    if not positions:
        return fields
    return ["" if position in positions else field for position, field in enumerate(fields)]


def _sparse_unnamed(names: list[str], body: Sequence[Record]) -> set[int]:
    """The columns past the last name that hold only a few cells."""
    unnamed = takewhile(lambda at: not names[at].strip(), reversed(range(len(names))))
    n_filled = {at: sum(not is_blank(row.fields[at : at + 1]) for row in body) for at in unnamed}
    return {at for at, count in n_filled.items() if 0 < 2 * count < len(body)}


def _commonest_width(rows: Sequence[Record], default: int) -> int:
    widths = Counter(len(row.fields) for row in rows)
    return widths.most_common(1)[0][0] if widths else default


def _is_empty_column(rows: Sequence[Record], position: int) -> bool:
    return bool(rows) and not any(row.fields[position].strip() for row in rows)
