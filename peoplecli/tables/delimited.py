"""Delimited text. Every row's shape is checked here, because polars pads short rows in silence.

A uniform block (one well-quoted row of the right width on every line) is proved so by a few
passes over its bytes and then parsed by polars. Any other block is read record by record.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import counted
from peoplecli.tables.layout import SAMPLE_LINES, find_layout
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import (
    DECORATION,
    DECORATION_STARTS,
    SPACES,
    delimiter_of,
    is_blank,
    is_decoration,
    records,
    split_lines,
    with_tabs,
)
from peoplecli.tables.stream import Stream
from peoplecli.tables.table import Block, Fault, Piece, Table, ready
from peoplecli.tables.text import Lines, TextReader

_STRAY_QUOTE = (
    'a quote (") opens here and does not close where its field ends. '
    "Remove it, or quote the whole field and double the quotes inside."
)
_TOTALS = re.compile(rb'[\s",;|]*(grand )?(totals?|sum)\b', re.IGNORECASE)


class DelimitedTable(Table):
    def __init__(
        self,
        stream: Stream,
        options: ReadOptions,
        expected: Collection[str],
        *,
        numeric: bool,
        block_bytes: int,
    ) -> None:
        self._stream = stream
        self._text = TextReader(stream, options.encoding, block_bytes)
        self._rest = iter(self._text)
        top = Lines(b"", 1)
        for lines in self._rest:
            top += lines
            if top.count >= SAMPLE_LINES or len(top.data) > limits.LINE_BYTES:
                break
        self.layout = layout = find_layout(
            stream.name, top.data, options, expected, numeric=numeric
        )
        unnamed = [f"field {at + 1}" for at in range(layout.width - layout.trailing)]
        super().__init__(stream.name, layout.names or unnamed, options)
        self.points_may_group = layout.decimal_commas
        self._top = top.after(layout.skip)
        self._delimiter = delimiter_of(layout.separator)
        self._header_line = b""
        if layout.names and layout.skip and layout.width > 1:
            header = top.after(layout.skip - 1).data.partition(b"\n")[0] + b"\n"
            self._header_line = b"" if options.columns else with_tabs(header, layout.separator)
        self._skipped = Counter({"title line": layout.titles})
        self._totals_line: int | None = None
        self._n_long_rows = self._first_long_row = 0

    def share_read(self) -> float | None:
        return self._stream.share_read()

    def notes(self) -> list[str]:
        notes = []
        if skipped := [counted(count, kind) for kind, count in self._skipped.items() if count]:
            notes.append(f"{self.name}: passed over {', '.join(skipped)}.")
        if not self.options.encoding and self._text.encoding == "Windows-1252":
            notes.append(f"{self.name} was read as Windows-1252; --encoding names another.")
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
        if self._totals_line:
            notes.append(
                f"{self.name}, {self.unit} {self._totals_line} looks like a row of totals "
                "but was read as data. Remove it if it is not."
            )
        return notes

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        unfinished = None
        for lines in itertools.chain([self._top], self._rest):
            if not lines.data:
                continue
            self._watch_for_totals(lines)
            lines = self._normalised(lines)
            if unfinished is None and self._is_uniform(lines):
                yield partial(self._parse, lines, columns)
                continue
            lines = unfinished + lines if unfinished else lines
            block, unfinished = self._read_records(lines, columns, more=not self._stream.ended)
            yield ready(block)
        if unfinished:
            yield ready(self._read_records(unfinished, columns, more=False)[0])

    def _normalised(self, lines: Lines) -> Lines:
        data = with_tabs(lines.data, self.layout.separator)
        if self.layout.padded and b'"' not in data:
            delimiter = self._delimiter.encode()
            data = data.replace(delimiter + b" ", delimiter)
        return lines if data is lines.data else Lines(data, lines.first)

    def _watch_for_totals(self, lines: Lines) -> None:
        tail = lines.data[-4096:]
        filled = tail.rstrip(b'\n\t ,;|"')
        if filled:
            is_totals = _TOTALS.match(filled.rpartition(b"\n")[2])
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

    def _read_records(
        self, lines: Lines, columns: Sequence[int], *, more: bool
    ) -> tuple[Block, Lines | None]:
        """Read a block, and hand back its end if a quoted value runs on into the next one."""
        texts = split_lines(lines.data)
        header = self._header_line.decode().rstrip("\n")
        rows, numbers, faults, unfinished = [], [], [], None
        for record in records(texts, self._delimiter, padded=self.layout.padded):
            line, text, fields = lines.first + record.start, texts[record.start], record.fields
            if kind := self._not_a_row(text, fields, header):
                self._skipped[kind] += 1
                if record.n_lines == 1:
                    continue
                fields = None
            if record.unfinished and more:
                rest = lines.after(record.start)
                if len(rest.data) <= limits.LINE_BYTES:
                    unfinished = rest
                    break
            if cause := self._shape_fault(fields):
                faults.append(Fault(line, None, cause))
            elif fields:
                rows.append(fields)
                numbers.append(line)
                if record.n_lines > 1:
                    self._n_long_rows += 1
                    self._first_long_row = self._first_long_row or line
        cells = {at: pl.Series([row[at] for row in rows], dtype=pl.String) for at in columns}
        return Block(cells, np.array(numbers, dtype=np.int64), faults), unfinished

    def _not_a_row(self, text: str, fields: list[str] | None, header: str) -> str | None:
        width = self.layout.width
        if fields is not None and is_blank(fields) and (width > 1 or '"' not in text):
            return "blank row"
        if is_decoration(text):
            return "decorative line"
        if header and text.removeprefix("\ufeff") == header:
            return "repeated header"
        if not text.lstrip(" ").startswith("#"):
            return None
        count = len(fields) if fields else text.count(self._delimiter) + 1
        remark = text.lstrip(" ")[1:2] in ("", " ", "#")
        if self.layout.separator == SPACES:
            remark = remark or text.startswith("#\t")
        elif count == width and self.layout.names:
            # A spreadsheet pads a comment to full width; anything else that wide is data.
            return (
                "comment line" if remark and fields and width > 2 and is_blank(fields[1:]) else None
            )
        return "comment line" if remark or 2 * count <= width or not self.layout.names else None

    def _shape_fault(self, fields: list[str] | None) -> str | None:
        if fields is None:
            return _STRAY_QUOTE
        layout = self.layout
        if len(fields) == layout.width and not (layout.trailing and fields[-1].strip()):
            return None
        found = len(fields) - (layout.trailing and not fields[-1].strip())
        expected = layout.width - layout.trailing
        if found == expected:
            return "the row lacks the separator that ends every other row. Check for a lost field."
        return (
            f"found {counted(found, 'field')}, expected {expected}. "
            "Correct the row, and quote any value that holds the separator."
        )


def _holds(data: bytes, pattern: str) -> bool:
    """Searches with polars' engine, which is far faster than `re` here and frees the GIL."""
    return bool(pl.Series([data]).cast(pl.String).str.contains(pattern)[0])
