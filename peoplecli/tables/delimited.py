"""Delimited text. Every row's shape is checked here, because polars pads short rows in silence.

A uniform block (one well-quoted row of the right width on every line) is proved so by a few
passes over its bytes and then parsed by polars. Any other block is read record by record.
"""

import io
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import counted, with_hint
from peoplecli.tables.layout import TOTALS, find_layout, totals_note
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import (
    DECORATION,
    DECORATION_STARTS,
    SPACES,
    delimiter_of,
    is_blank,
    is_commented,
    is_decoration,
    is_remark,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.table import Block, Fault, Piece, Table, ready
from peoplecli.tables.text import Lines, TextReader

_STRAY_QUOTE = with_hint(
    'a quote (") opens here and does not close where its field ends.',
    "Remove it, or quote the whole field and double the quotes inside.",
)
_LONG_QUOTE = with_hint(
    f'a quote (") opens here and does not close within the limit of {limits.LINE_BYTES >> 20} MB.',
    "Shorten the value, or remove the quote if it is a stray one.",
)


class DelimitedTable(Table):
    def __init__(
        self, text: TextReader, options: ReadOptions, expected: Collection[str], *, numeric: bool
    ) -> None:
        self._text, name, top = text, text.stream.name, text.top
        self.layout = layout = find_layout(name, top.data, options, expected, numeric=numeric)
        super().__init__(name, layout.column_names(), options)
        self.points_may_group, self.first_line = layout.decimal_commas, layout.skip + 1
        self.has_header = bool(layout.names)
        self.skipped.update(layout.skipped)
        self._delimiter = delimiter_of(layout.separator)
        self._header_line = b""
        if layout.header_line and layout.width > 1 and not options.columns:
            header = top.after(layout.header_line - 1).data.partition(b"\n")[0] + b"\n"
            self._header_line = with_tabs(header, layout.separator)
        self._blocks = map(self._normalize, text)
        self._ahead: deque[Lines] = deque()  # Read to find where a quoted value ends.
        self._bytes_ahead = 0  # How far the latest such search went.
        self._n_to_skip = options.skip_rows or 0
        self._totals_line: int | None = None
        self._n_long_rows = self._first_long_row = 0

    def share_read(self) -> float | None:
        return self._text.stream.share_read()

    def notes(self) -> list[str]:
        notes = super().notes() + self._text.notes()
        if self.layout.row_names:
            notes.append(
                f"{self.name}: the header is one short, so each row's first field is its name."
            )
        if self._n_long_rows:
            notes.append(
                f"{self.name}: quoted values span several lines in "
                f"{counted(self._n_long_rows, 'row')}, "
                f"the first at {self.unit} {self._first_long_row}."
            )
        return notes + totals_note(self, self._totals_line)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        self.last_line = self.layout.skip
        while lines := self._ahead.popleft() if self._ahead else next(self._blocks, None):
            if (n_read := self.last_line + 1 - lines.first) >= lines.count:
                continue
            lines = lines.after(n_read) if n_read else lines
            self._watch_for_totals(lines)
            if not self._n_to_skip and self._is_uniform(lines):
                self.last_line += lines.count
                yield partial(self._parse, lines, columns)
            else:
                yield ready(self._read_records(lines, columns))

    def _lines_ahead(self) -> Iterator[str]:
        """The lines after the block in hand, which are kept to be read in their turn."""
        at = 0
        while self._bytes_ahead <= limits.LINE_BYTES:
            if at == len(self._ahead):
                if (lines := next(self._blocks, None)) is None:
                    return
                self._ahead.append(lines)
            self._bytes_ahead += len(self._ahead[at].data)
            yield from map(bytes.decode, io.BytesIO(self._ahead[at].data))
            at += 1

    def _normalize(self, lines: Lines) -> Lines:
        data = with_tabs(lines.data, self.layout.separator)
        if self.layout.padded and b'"' not in data:
            delimiter = self._delimiter.encode()
            data = data.replace(delimiter + b" ", delimiter)
        return lines if data is lines.data else Lines(data, lines.first)

    def _watch_for_totals(self, lines: Lines) -> None:
        tail = lines.data[-4096:]
        filled = tail.rstrip(b'\n\t ,;|"')
        if filled:
            is_totals = TOTALS.match(filled.rpartition(b"\n")[2].decode(errors="replace"))
            last = lines.first + lines.count - tail.count(b"\n", len(filled))
            self._totals_line = last if is_totals else None

    def _is_uniform(self, lines: Lines) -> bool:
        data, delimiter = lines.data, self._delimiter.encode()
        escaped = f"\\x{delimiter[0]:02x}"
        others = rf'\n(?: *#|(?:[ \t"{escaped}]*|{DECORATION})\n)'
        suspect = any(byte in lines.starts for byte in b'# \t\n"' + DECORATION_STARTS + delimiter)
        if suspect and _holds(b"\n" + data, others):
            return False
        if self._header_line and self._header_line in data:
            return False
        if self.layout.trailing and data.count(delimiter + b"\n") != lines.count:
            return False
        # What is left of a block once everything but its punctuation is removed.
        skeleton = data.translate(None, bytes(set(range(256)) - {*delimiter, *b'"\n'}))
        if b'"' in skeleton:
            field = rf'(?:"(?:[^"\n]|"")*"|[^"\n{escaped}]*)'
            if not _holds(data, rf"\A(?:{field}[\n{escaped}])*\z"):
                return False
            skeleton = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
        return skeleton == (delimiter * (self.layout.width - 1) + b"\n") * lines.count

    def _parse(self, lines: Lines, columns: Sequence[int], numbers: Collection[int]) -> Block:
        if numbers and not self.options.missing:
            # On any spelling but the plainest, the caller gets text and looks closer.
            with suppress(pl.exceptions.ComputeError):
                return self._parse_as(lines, columns, numbers)
        return self._parse_as(lines, columns, ())

    def _parse_as(self, lines: Lines, columns: Sequence[int], numbers: Collection[int]) -> Block:
        frame = pl.read_csv(
            # The extra line keeps polars from taking a row that starts `x^` for zlib data.
            b"\n" + lines.data,
            skip_lines=1,
            has_header=False,
            separator=self._delimiter,
            quote_char='"' if b'"' in lines.data else None,
            schema={
                str(at): pl.Float64 if at in numbers else pl.String
                for at in range(self.layout.width)
            },
            columns=sorted(columns),
        )
        if frame.height != lines.count:
            raise DataError(f"{self.name}: rows were lost near {self.unit} {lines.first}.")
        cells = {int(column.name): column for column in frame.get_columns()}
        return Block(cells, np.arange(lines.first, lines.first + lines.count))

    def _read_records(self, lines: Lines, columns: Sequence[int]) -> Block:
        texts = split_lines(lines.data)
        header = self._header_line.decode().rstrip("\n")
        rows, numbers, faults = [], [], []
        for start, end, fields in records(
            texts, self._delimiter, padded=self.layout.padded, ahead=self._lines_ahead
        ):
            line, self.last_line = lines.first + start, lines.first + end - 1
            searched, self._bytes_ahead = self._bytes_ahead, 0
            if self._n_to_skip:
                self._n_to_skip -= 1
                self.skipped["row under the header"] += 1
                continue
            if kind := self._not_a_row(texts[start], fields, header):
                self.skipped[kind] += 1
                if end - start == 1:
                    continue
                fields = []
            if cause := self._shape_fault(fields):
                is_long = not fields and searched + len(lines.data) > limits.LINE_BYTES
                faults.append(Fault.at(line, None, _LONG_QUOTE if is_long else cause))
                continue
            rows.append(fields)
            numbers.append(line)
            if end - start > 1:
                self._n_long_rows += 1
                self._first_long_row = self._first_long_row or line
        cells = {at: pl.Series([row[at] for row in rows], dtype=pl.String) for at in columns}
        return Block(cells, np.array(numbers, dtype=np.int64), faults)

    def _not_a_row(self, text: str, fields: list[str], header: str) -> str | None:
        if fields and is_blank(fields) and (self.layout.width > 1 or '"' not in text):
            return "blank row"
        if is_decoration(text):
            return "decorative line"
        if header and text.removeprefix("\ufeff") == header:
            return "repeated header"
        return "comment line" if is_commented(text) and self._is_comment(text, fields) else None

    def _is_comment(self, text: str, fields: list[str]) -> bool:
        """Whether a line that starts with `#` is a comment, and not a row whose value does."""
        width, remark = self.layout.width, is_remark(text)
        first, *rest = fields or text.split(self._delimiter)
        if not self.layout.names:
            return True
        if self.layout.separator == SPACES:
            return remark or first == "#" or 2 * (1 + len(rest)) <= width
        if 1 + len(rest) == width:
            # A spreadsheet pads a comment to full width; anything else that wide is data.
            return remark and width > 2 and is_blank(rest)
        in_words = not rest or " " in first.strip()
        return remark or (in_words and 2 * (1 + len(rest)) <= width)

    def _shape_fault(self, fields: list[str]) -> str | None:
        if not fields:
            return _STRAY_QUOTE
        layout = self.layout
        if len(fields) == layout.width and not (layout.trailing and fields[-1].strip()):
            return None
        found = len(fields) - (layout.trailing and not fields[-1].strip())
        expected = layout.width - layout.trailing
        if found == expected:
            return with_hint(
                "the row lacks the separator that ends every other row.", "Check for a lost field."
            )
        return with_hint(
            f"found {counted(found, 'field')}, expected {expected}.",
            "Correct the row, and quote any value that holds the separator.",
        )


def _holds(data: bytes, pattern: str) -> bool:
    """Searches with polars' engine, which is far faster than `re` here and frees the GIL."""
    return bool(pl.Series([data]).cast(pl.String).str.contains(pattern)[0])
