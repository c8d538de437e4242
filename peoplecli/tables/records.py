"""Splits lines of delimited text into fields, one record at a time.

This is the slow, careful parser. It reads the top of a file, and any block with irregular rows.
"""

import importlib.util
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from peoplecli import limits

# Two separators stand for runs of blanks. With SPACES, any run separates fields. With GAPS it
# takes two blanks or more, so that values in aligned columns may hold single spaces.
SPACES = " "
GAPS = "  "
_OUTER_BLANKS = r"(?m)^[ \t]+|[ \t]+$"
_FIELD_THEN_BLANKS = r'((?:"[^"\n]*"|[^ \t\n])+)[ \t]+'  # The field may hold quoted blanks.

# The lines that database clients, Markdown and DOS put around a table.
_RULE = r"[+|: \t]*---[-+|: \t]*"  # +----+----+
_ROW_COUNT = r"\(\d+\srows?\)"  # (12 rows)
_CODE_FENCE = r"```\w*"
_CTRL_Z = r"\x1a"
DECORATION = f"{_RULE}|{_ROW_COUNT}|{_CODE_FENCE}|{_CTRL_Z}"
DECORATION_STARTS = b"-+|:(`\x1a"
_DECORATION = re.compile(DECORATION)

# Spreadsheet values that start with `#` and are not comments.
_FORMULA_ERROR = r"[A-Z][A-Z/0]*[!?]|N/A\b"  # After the `#` of #DIV/0!, #NAME? and #N/A.
_TOO_NARROW = r"#{2,}(?=[,;|\t]+[^,;|\t])"  # The rest of `####`, if a filled field follows.
_CELL_ERROR = re.compile(f"#(?:{_FORMULA_ERROR}|{_TOO_NARROW})")


def _private_csv() -> Any:
    """A second instance of `_csv`, so that raising its field limit does not affect other code."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.LINE_BYTES)
    return module


_csv = _private_csv()


class Record(NamedTuple):
    """The fields of `lines[start:end]`. There are none if its quotes are unbalanced."""

    start: int
    end: int
    fields: list[str]

    @property
    def is_commented(self) -> bool:
        return is_commented(self.fields[0])

    @property
    def n_filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)


def with_tabs(data: bytes, separator: str) -> bytes:
    """Turn blank-separated text into tab-separated text. Other text is returned as it is."""
    if separator not in (SPACES, GAPS):
        return data
    text = pl.Series([data]).cast(pl.String).str.replace_all(_OUTER_BLANKS, "")
    if separator == GAPS:
        text = text.str.replace_all(r"[ \t]{2,}", "\t")
    elif b'"' in data:
        text = text.str.replace_all(_FIELD_THEN_BLANKS, "${1}\t")
    else:
        text = text.str.replace_all(r"[ \t]+", "\t")
    tabbed: bytes = text.cast(pl.Binary)[0]
    return tabbed


def delimiter_of(separator: str) -> str:
    return "\t" if separator in (SPACES, GAPS) else separator


def split_lines(data: bytes) -> list[str]:
    return data.decode().split("\n")[:-1]


def records(
    lines: Sequence[str],
    delimiter: str,
    *,
    padded: bool,
    later_lines: Callable[[], Iterable[str]] = tuple,
) -> Iterator[Record]:
    """Split lines into fields. After unbalanced quotes, reading resumes on the very next line.

    If `padded`, spaces after a delimiter are dropped. A quoted value may run past the end of
    `lines`, into those that `later_lines` gives.
    """
    start = 0
    while start < len(lines):
        line = lines[start]
        n_lines = 1
        if '"' in line:
            remaining = (lines[index] + "\n" for index in range(start, len(lines)))
            available = itertools.chain(remaining, later_lines())
            n_lines, fields = _split_quoted(line, available, delimiter, padded)
        elif padded:
            fields = [field.lstrip(" ") for field in line.split(delimiter)]
        else:
            fields = line.split(delimiter)
        yield Record(start, start + n_lines, fields)
        start += n_lines


def _split_quoted(
    first_line: str, lines: Iterator[str], delimiter: str, padded: bool
) -> tuple[int, list[str]]:
    """How many lines the first record of `lines` takes, and its fields."""
    reader = _csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded)
    try:
        fields = next(reader)
    except _csv.Error:
        return 1, _literal_fields(first_line, delimiter)
    if reader.line_num > 1 and _has_rows_between_stray_quotes(fields, delimiter):
        return 1, []
    return reader.line_num, fields


def _literal_fields(line: str, delimiter: str) -> list[str]:
    """Read invalid CSV such as `"Big" Joe` as typed, if each field's quotes are balanced."""
    fields = line.split(delimiter)
    if any(field.count('"') % 2 for field in fields):
        return []
    return [_unquoted(field) for field in fields]


def _unquoted(field: str) -> str:
    stripped = field.strip()
    if len(stripped) > 1 and stripped[0] == stripped[-1] == '"':
        return stripped[1:-1].replace('""', '"').replace('\\"', '"')
    return field


def _has_rows_between_stray_quotes(fields: list[str], delimiter: str) -> bool:
    """Whether a value with line breaks has the delimiters that several whole rows would have."""
    n_delimiters = len(fields) - 1
    if n_delimiters == 0:
        return False
    for position, field in enumerate(fields):
        if "\n" not in field:
            continue
        first, *middle, last = field.split("\n")
        middle = [line for line in middle if line]
        if any(line.count(delimiter) < n_delimiters for line in middle):
            continue
        first_ends_a_row = first.count(delimiter) == n_delimiters - position
        last_starts_a_row = last.count(delimiter) == position
        if first_ends_a_row and last_starts_a_row:
            return True
        if len(middle) > 1 and n_delimiters > 1:
            return True
    return False


def is_blank(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def is_commented(line: str) -> bool:
    """Whether a line starts with `#`, other than in a spreadsheet's error value."""
    stripped = line.lstrip()
    return stripped.startswith("#") and not _CELL_ERROR.match(stripped)


def is_clear_comment(line: str) -> bool:
    """Whether a line is `#` or starts with `# ` or `##`, unlike a value such as `#12`."""
    return is_commented(line) and line.lstrip()[1:2] in ("", " ", "#")


def is_decoration(line: str) -> bool:
    return bool(_DECORATION.fullmatch(line))
