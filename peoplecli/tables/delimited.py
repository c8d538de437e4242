"""Delimited text, such as CSV and TSV.

Every row's shape is checked here, because polars pads short rows in silence. A block is *uniform*
if each of its lines is one well-quoted row of the right width. A few passes over its bytes show
that, and polars then parses it. Any other block is read record by record.
"""

import io
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import counted, with_hint
from peoplecli.tables.faults import Fault
from peoplecli.tables.layout import LaidOutTable, find_layout
from peoplecli.tables.margins import Stretch
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import (
    DECORATION,
    DECORATION_STARTS,
    SPACES,
    Record,
    delimiter_of,
    is_blank,
    is_clear_comment,
    is_commented,
    is_decoration,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.table import Block, Piece, ready
from peoplecli.tables.text import Lines, TextReader

_BYTES_PER_CELL = 16  # Longer cells count as several, to bound the text that `Margins` keeps.
_STRAY_QUOTE = with_hint(
    'a quote (") opens here and does not close where its field ends.',
    "Remove it, or quote the whole field and double the quotes inside.",
)
_LONG_QUOTE = with_hint(
    f'a quote (") opens here and does not close within the limit of {limits.LINE_BYTES >> 20} MB.',
    "Shorten the value, or remove the quote if it is a stray one.",
)


class DelimitedTable(LaidOutTable):
    """A file of delimited text. `expected` and `numeric` are as for `find_layout`."""

    def __init__(
        self, text: TextReader, options: ReadOptions, expected: Collection[str], *, numeric: bool
    ) -> None:
        top = text.top
        layout = find_layout(text.stream.name, top.data, options, expected, numeric=numeric)
        super().__init__(text.stream.name, layout, options)
        self._text = text
        self._delimiter = delimiter_of(layout.separator)
        self._header_line = b""  # Kept to recognise a header that is repeated further down.
        if layout.header_line and layout.width > 1 and not options.columns:
            header = top.after(layout.header_line - 1).data.partition(b"\n")[0] + b"\n"
            self._header_line = with_tabs(header, layout.separator)
        self._blocks = map(self._normalize, text)
        # Blocks that were read early to find a closing quote, and the size of the latest search.
        self._lookahead: deque[Lines] = deque()
        self._lookahead_bytes = 0
        self._n_rows_to_skip = options.skip_rows or 0
        self._n_multiline_rows = 0
        self._first_multiline_row = 0

    def share_read(self) -> float | None:
        return self._text.stream.share_read()

    def notes(self) -> list[str]:
        notes = super().notes() + self._text.notes()
        if self.layout.row_names:
            notes.append(
                f"{self.name}: the header is one short, so each row's first field is its name."
            )
        if self._n_multiline_rows:
            notes.append(
                f"{self.name}: quoted values span several lines in "
                f"{counted(self._n_multiline_rows, 'row')}, "
                f"the first at {self.unit} {self._first_multiline_row}."
            )
        return notes

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        self.last_line = self.layout.n_lines_above
        while lines := self._next_block():
            # The header, or a quoted value from the block before, may have used some lines.
            n_used = self.last_line + 1 - lines.first
            if n_used >= lines.count:
                continue
            if n_used:
                lines = lines.after(n_used)
            has_margins = self._margins.add(self._stretch(lines), is_last=self._is_at_end())
            if not (self._n_rows_to_skip or has_margins) and self._is_uniform(lines):
                self.last_line += lines.count
                yield partial(self._parse_uniform, lines, columns)
            else:
                yield ready(self._parse_records(lines, columns))

    def _next_block(self) -> Lines | None:
        return self._lookahead.popleft() if self._lookahead else next(self._blocks, None)

    def _later_lines(self) -> Iterator[str]:
        """The lines after the current block. Their blocks are queued, to be parsed later."""
        index = 0
        while self._lookahead_bytes <= limits.LINE_BYTES:
            if index == len(self._lookahead):
                lines = next(self._blocks, None)
                if lines is None:
                    return
                self._lookahead.append(lines)
            data = self._lookahead[index].data
            self._lookahead_bytes += len(data)
            yield from map(bytes.decode, io.BytesIO(data))
            index += 1

    def _normalize(self, lines: Lines) -> Lines:
        """Replace runs of blanks by tabs, or drop the space after each delimiter."""
        data = with_tabs(lines.data, self.layout.separator)
        if self.layout.padded and b'"' not in data:
            delimiter = self._delimiter.encode()
            data = data.replace(delimiter + b" ", delimiter)
        return lines if data is lines.data else Lines(data, lines.first)

    def _is_at_end(self) -> bool:
        """Whether no block is left. This never waits for a pipe."""
        stream = self._text.stream
        if not (stream.status or stream.ended):
            return False
        if not self._lookahead:
            self._lookahead.extend(islice(self._blocks, 1))
        return not self._lookahead

    def _stretch(self, lines: Lines) -> Stretch:
        n_cells = max(lines.count * self.layout.width, len(lines.data) // _BYTES_PER_CELL)
        return Stretch(n_cells, lambda part: self._rows_in(lines.part(part)), lambda: lines.data)

    def _rows_in(self, lines: Lines) -> list[Record]:
        """The records that may be rows, numbered from the top of the file."""
        texts = split_lines(lines.data)
        offset = lines.first - 1
        header = self._header_line.decode().rstrip("\n")
        first_row = self.layout.n_lines_above + (self.options.skip_rows or 0)
        return [
            Record(offset + start, offset + end, self.layout.without_notes(fields))
            for start, end, fields in records(texts, self._delimiter, padded=self.layout.padded)
            if offset + start >= first_row
            and not self._reason_to_skip(texts[start], fields, header)
        ]

    def _is_uniform(self, lines: Lines) -> bool:
        """Whether each line is one well-quoted row of the right width."""
        data = lines.data
        delimiter = self._delimiter.encode()
        if self._may_have_other_lines(lines):
            return False
        if self.layout.trailing and data.count(delimiter + b"\n") != lines.count:
            return False
        # Delete all but the delimiters, quotes and line feeds, and compare what is left.
        other_bytes = bytes(set(range(256)) - {*delimiter, *b'"\n'})
        punctuation = data.translate(None, other_bytes)
        if b'"' in punctuation:
            if not _is_well_quoted(data, self._delimiter):
                return False
            outside_quotes = punctuation.replace(b'""', b"").split(b'"')[::2]
            punctuation = b"".join(outside_quotes)
        row_punctuation = delimiter * (self.layout.width - 1) + b"\n"
        return punctuation == row_punctuation * lines.count

    def _may_have_other_lines(self, lines: Lines) -> bool:
        """Whether some line looks like a comment, a blank row, a decoration or the header."""
        # The search is needed only if some line starts with one of these bytes.
        first_bytes = b'# \t\n"' + DECORATION_STARTS + self._delimiter.encode()
        if any(byte in lines.starts for byte in first_bytes):
            comment = " *#"
            blank_row = rf'[ \t"{_escaped(self._delimiter)}]*'
            if self.layout.beside or _contains(
                b"\n" + lines.data, rf"\n(?:{comment}|(?:{blank_row}|{DECORATION})\n)"
            ):
                return True
        if 0 in self.layout.beside:
            return True
        return bool(self._header_line) and self._header_line in lines.data

    def _parse_uniform(
        self, lines: Lines, columns: Sequence[int], number_columns: Collection[int]
    ) -> Block:
        if number_columns and not self.options.missing:
            # If a cell is not a plain number, return text, which the caller parses more slowly.
            with suppress(pl.exceptions.ComputeError):
                return self._read_csv(lines, columns, number_columns)
        return self._read_csv(lines, columns, ())

    def _read_csv(
        self, lines: Lines, columns: Sequence[int], number_columns: Collection[int]
    ) -> Block:
        frame = pl.read_csv(
            # The extra line keeps polars from taking a row that starts `x^` for zlib data.
            b"\n" + lines.data,
            skip_lines=1,
            has_header=False,
            separator=self._delimiter,
            quote_char='"' if b'"' in lines.data else None,
            schema={
                str(position): pl.Float64 if position in number_columns else pl.String
                for position in range(self.layout.width)
            },
            columns=sorted(columns),
        )
        if frame.height != lines.count:
            raise DataError(f"{self.name}: rows were lost near {self.unit} {lines.first}.")
        cells = {int(column.name): column for column in frame.get_columns()}
        return Block(cells, np.arange(lines.first, lines.first + lines.count))

    def _parse_records(self, lines: Lines, columns: Sequence[int]) -> Block:
        texts = split_lines(lines.data)
        header = self._header_line.decode().rstrip("\n")
        rows = []
        line_numbers = []
        faults = []
        for start, end, fields in records(
            texts, self._delimiter, padded=self.layout.padded, later_lines=self._later_lines
        ):
            line = lines.first + start
            self.last_line = lines.first + end - 1
            is_multiline = end - start > 1
            bytes_searched = len(lines.data) + self._lookahead_bytes
            self._lookahead_bytes = 0
            if self._n_rows_to_skip:
                self._n_rows_to_skip -= 1
                self.skipped["row under the header"] += 1
                continue
            if line - 1 in self._margins.kinds:
                self.skipped[self._margins.kinds[line - 1]] += 1
                continue
            if kind := self._reason_to_skip(texts[start], fields, header):
                self.skipped[kind] += 1
                if not is_multiline:
                    continue
                fields = []  # A quote in the skipped line took in later lines: report it as stray.
            if cause := self._shape_fault(fields, bytes_searched):
                faults.append(Fault.at(line, None, cause))
                continue
            rows.append(fields)
            line_numbers.append(line)
            if is_multiline:
                self._n_multiline_rows += 1
                self._first_multiline_row = self._first_multiline_row or line
        cells = {
            position: pl.Series([row[position] for row in rows], dtype=pl.String)
            for position in columns
        }
        return Block(cells, np.array(line_numbers, dtype=np.int64), faults)

    def _reason_to_skip(self, text: str, fields: list[str], header: str) -> str | None:
        """What a line is if it is not a row, as a key of `skipped`."""
        # In a table of one column, `""` is a row with a missing value.
        is_empty = is_blank(self.layout.without_notes(fields))
        if fields and is_empty and (self.layout.width > 1 or '"' not in text):
            return "blank row"
        if is_decoration(text):
            return "decorative line"
        if header and text.removeprefix("\ufeff") == header:
            return "repeated header"
        if "#" in text and is_commented(text) and self._is_comment(text, fields):
            return "comment line"
        return None

    def _is_comment(self, text: str, fields: list[str]) -> bool:
        """Whether a line that starts with `#` is a comment, and not a row whose value does."""
        if not self.layout.names:
            return True
        width = self.layout.width
        fields = fields or text.split(self._delimiter)
        is_clear = is_clear_comment(text)
        is_short = 2 * len(fields) <= width
        if self.layout.separator == SPACES:
            return is_clear or fields[0] == "#" or is_short
        if len(fields) == width:
            # A spreadsheet pads a comment to full width; anything else that wide is data.
            return is_clear and width > 2 and is_blank(fields[1:])
        is_prose = len(fields) == 1 or " " in fields[0].strip()
        return is_clear or (is_prose and is_short)

    def _shape_fault(self, fields: list[str], bytes_searched: int) -> str | None:
        """Why a record is not a row of this table, or None if it is one."""
        if not fields:
            return _LONG_QUOTE if bytes_searched > limits.LINE_BYTES else _STRAY_QUOTE
        layout = self.layout
        ends_with_separator = layout.trailing and not fields[-1].strip()
        if len(fields) == layout.width and ends_with_separator == layout.trailing:
            return None
        n_values = len(fields) - 1 if ends_with_separator else len(fields)
        return _wrong_width(n_values, layout.n_columns)


@lru_cache  # Bad rows tend to repeat the same few widths.
def _wrong_width(n_values: int, n_columns: int) -> str:
    if n_values == n_columns:
        return with_hint(
            "the row lacks the separator that ends every other row.", "Check for a lost field."
        )
    return with_hint(
        f"found {counted(n_values, 'field')}, expected {n_columns}.",
        "Correct the row, and quote any value that holds the separator.",
    )


def _is_well_quoted(data: bytes, delimiter: str) -> bool:
    """Whether every field is either free of quotes, or quoted whole within one line."""
    quoted_field = r'"(?:[^"\n]|"")*"'
    plain_field = rf'[^"\n{_escaped(delimiter)}]*'
    field_end = rf"[\n{_escaped(delimiter)}]"
    return _contains(data, rf"\A(?:(?:{quoted_field}|{plain_field}){field_end})*\z")


def _escaped(character: str) -> str:
    """An ASCII character as a hexadecimal escape, which is safe anywhere in a pattern."""
    return f"\\x{ord(character):02x}"


def _contains(data: bytes, pattern: str) -> bool:
    """Search with polars' engine, which is far faster than `re` here and releases the GIL."""
    return bool(pl.Series([data]).cast(pl.String).str.contains(pattern)[0])
