"""Lines to records, one at a time: for the top of a file, and for blocks that are not uniform."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from peoplecli import limits

SPACES = " "
# Two spaces or more: aligned columns whose values may hold single spaces.
GAPS = "  "
# What database clients, Markdown and DOS put around a table: rules, a row count, fences, Ctrl-Z.
DECORATION = r"[+|: \t]*---[-+|: \t]*|\(\d+\srows?\)|```\w*|\x1a"
DECORATION_STARTS = b"-+|:(`\x1a"
_DECORATION = re.compile(DECORATION)


class Record(NamedTuple):
    """`fields` is None when the quotes on line `start` cannot be read."""

    start: int
    n_lines: int
    fields: list[str] | None
    unfinished: bool = False


def with_tabs(data: bytes, separator: str) -> bytes:
    """Turn aligned columns into tab-separated ones. Other text is returned as it is."""
    if separator not in (SPACES, GAPS):
        return data
    text = pl.Series([data]).cast(pl.String).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "")
    if separator == GAPS:
        text = text.str.replace_all(r"[ \t]{2,}", "\t")
    elif b'"' in data:
        text = text.str.replace_all(r'((?:"[^"\n]*"|[^ \t\n])+)[ \t]+', "${1}\t")
    else:
        text = text.str.replace_all(r"[ \t]+", "\t")
    tabbed: bytes = text.cast(pl.Binary)[0]
    return tabbed


def delimiter_of(separator: str) -> str:
    return "\t" if separator in (SPACES, GAPS) else separator


def split_lines(data: bytes) -> list[str]:
    return data.decode().split("\n")[:-1]


def records(lines: Sequence[str], delimiter: str, *, padded: bool) -> Iterator[Record]:
    """Split lines into fields. After broken quotes, reading resumes on the very next line."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    start = 0
    while start < len(lines):
        line = lines[start]
        if '"' in line:
            record = _quoted_record(lines, start, delimiter, padded)
        elif padded:
            record = Record(start, 1, [field.lstrip(" ") for field in line.split(delimiter)])
        else:
            record = Record(start, 1, line.split(delimiter))
        yield record
        start += record.n_lines


def _quoted_record(lines: Sequence[str], start: int, delimiter: str, padded: bool) -> Record:
    rest = (lines[at] + "\n" for at in range(start, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=padded)
    try:
        fields = next(reader)
    except csv.Error as error:
        return Record(
            start, 1, _literal_fields(lines[start], delimiter), "end of data" in str(error)
        )
    if reader.line_num > 1 and _swallows_rows(fields, delimiter):
        return Record(start, 1, None)
    return Record(start, reader.line_num, fields)


def _literal_fields(line: str, delimiter: str) -> list[str] | None:
    """Read `"Big" Joe` as typed, provided that no quote reaches past its own field."""
    fields = line.split(delimiter)
    if any(field.count('"') % 2 for field in fields):
        return None
    return [_unquoted(field) for field in fields]


def _unquoted(field: str) -> str:
    bare = field.strip()
    if len(bare) > 1 and bare[0] == bare[-1] == '"':
        return bare[1:-1].replace('""', '"').replace('\\"', '"')
    return field


def _swallows_rows(fields: list[str], delimiter: str) -> bool:
    """Whether a value with line breaks is really whole rows caught between two stray quotes."""
    for position, field in enumerate(fields):
        first, *later = field.split("\n")
        if not later or len(fields) == 1:
            continue
        before, after = position, len(fields) - 1 - position
        ends_are_rows = first.count(delimiter) == after and later[-1].count(delimiter) == before
        whole = [line.count(delimiter) >= len(fields) - 1 for line in later[:-1] if line]
        if (ends_are_rows and all(whole)) or (len(whole) > 1 and all(whole) and len(fields) > 2):
            return True
    return False


def is_blank(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def is_decoration(line: str) -> bool:
    return bool(_DECORATION.fullmatch(line))
