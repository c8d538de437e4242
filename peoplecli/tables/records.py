"""Lines to records, one at a time: for the top of a file, and for blocks that are not uniform."""

import importlib.util
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from peoplecli import limits

SPACES = " "
# Two spaces or more: aligned columns whose values may hold single spaces.
GAPS = "  "
# What database clients, Markdown and DOS put around a table: rules, a row count, fences, Ctrl-Z.
DECORATION = r"[+|: \t]*---[-+|: \t]*|\(\d+\srows?\)|```\w*|\x1a"
DECORATION_STARTS = b"-+|:(`\x1a"
_DECORATION = re.compile(DECORATION)
# What a spreadsheet shows for a failed formula, or in a column that is too narrow.
_CELL_ERROR = re.compile(r"#(?:[A-Z][A-Z/0]*[!?]|N/A\b|#{2,}(?=[,;|\t]+[^,;|\t]))")


def _private_csv() -> Any:
    """A second instance of the csv module's core: its field limit is not the caller's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.LINE_BYTES)
    return module


_csv = _private_csv()


class Record(NamedTuple):
    """The fields on the lines from `start` up to `end`; none if the quotes cannot be read."""

    start: int
    end: int
    fields: list[str]

    @property
    def commented(self) -> bool:
        return is_commented(self.fields[0])

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)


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


def records(
    lines: Sequence[str],
    delimiter: str,
    *,
    padded: bool,
    ahead: Callable[[], Iterable[str]] = tuple,
) -> Iterator[Record]:
    """Split lines into fields. After broken quotes, reading resumes on the very next line.

    A quoted value may run on past the `lines`, into those that `ahead` gives.
    """
    start = 0
    while start < len(lines):
        line = lines[start]
        if '"' in line:
            rest = itertools.chain((lines[at] + "\n" for at in range(start, len(lines))), ahead())
            n_lines, fields = _split_quoted(line, rest, delimiter, padded)
        elif padded:
            n_lines, fields = 1, [field.lstrip(" ") for field in line.split(delimiter)]
        else:
            n_lines, fields = 1, line.split(delimiter)
        yield Record(start, start + n_lines, fields)
        start += n_lines


def _split_quoted(
    line: str, lines: Iterator[str], delimiter: str, padded: bool
) -> tuple[int, list[str]]:
    reader = _csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded)
    try:
        fields = next(reader)
    except _csv.Error:
        return 1, _literal_fields(line, delimiter)
    if reader.line_num > 1 and _swallows_rows(fields, delimiter):
        return 1, []
    return reader.line_num, fields


def _literal_fields(line: str, delimiter: str) -> list[str]:
    """Read `"Big" Joe` as typed, provided that no quote reaches past its own field."""
    fields = line.split(delimiter)
    if any(field.count('"') % 2 for field in fields):
        return []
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


def is_commented(line: str) -> bool:
    bare = line.lstrip()
    return bare.startswith("#") and not _CELL_ERROR.match(bare)


def is_remark(line: str) -> bool:
    """Whether a line starts as no value does: with `# ` or `##`."""
    return is_commented(line) and line.lstrip()[1:2] in ("", " ", "#")


def is_decoration(line: str) -> bool:
    return bool(_DECORATION.fullmatch(line))
