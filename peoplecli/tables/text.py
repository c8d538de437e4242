"""Bytes to blocks of whole UTF-8 lines."""

import codecs
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import chardet
import numpy as np

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import option
from peoplecli.tables.stream import Stream

BLOCK_BYTES = 1 << 22
TOP_LINES = 200

# Left to choose among all encodings, chardet mistakes about one Windows-1252 table in seven.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# chardet calls a file binary for a few escape sequences in its cells, or for starting as `BMI`
# does, like a bitmap. ASCII says nothing of the encoding, so it is shown one letter for all.
_MASKED = b"\x1b\x07\x08" + (string.ascii_letters + string.digits).encode()
_MASK = bytes.maketrans(_MASKED, b"a" * len(_MASKED))
_WINDOWS = "Windows-1252"


@dataclass(frozen=True)
class Lines:
    """Whole lines of UTF-8, each ended by a line feed. `first` is the first one's number."""

    data: bytes
    first: int

    @cached_property
    def starts(self) -> bytes:
        """Each line's first byte."""
        data = np.frombuffer(self.data, np.uint8)
        return self.data[:1] + data[1:].take(np.flatnonzero(data[:-1] == ord("\n"))).tobytes()

    @property
    def count(self) -> int:
        return len(self.starts)

    def __add__(self, later: "Lines") -> "Lines":
        return Lines(self.data + later.data, self.first)

    def after(self, count: int) -> "Lines":
        return Lines(self.data.split(b"\n", count)[-1], self.first + count)


class TextReader:
    """Gives a stream's lines once. `top` has the first of them, to tell the format and header."""

    def __init__(self, stream: Stream, encoding: str | None, block_bytes: int) -> None:
        self.stream = stream
        self._given = self.encoding = encoding
        self._block_bytes = block_bytes
        self._line = 1
        self._n_utf8 = self._n_stray = self._stray_line = 0
        self._rest = self._blocks()
        self._ahead: list[Lines] = []
        for lines in self._rest:
            self._ahead.append(lines)
            if self._line > TOP_LINES or sum(len(a.data) for a in self._ahead) > limits.LINE_BYTES:
                break

    @property
    def top(self) -> Lines:
        return Lines(b"".join(lines.data for lines in self._ahead), 1)

    def __iter__(self) -> Iterator[Lines]:
        while self._ahead:
            yield self._ahead.pop(0)
        yield from self._rest

    def reopened(self) -> "TextReader":
        """A reader of the same regular file from its start."""
        self.stream.rewind()
        return TextReader(self.stream, self._given, self._block_bytes)

    def notes(self) -> list[str]:
        if self._given or self.encoding != _WINDOWS:
            return []
        return [f"{self.stream.name} was read as Windows-1252; {option('encoding')} names another."]

    def _blocks(self) -> Iterator[Lines]:
        pending = b""
        for block in self._utf8():
            data = pending + block
            if self.stream.ended and data and not data.endswith(b"\n"):
                data += b"\n"
            # A carriage return at the very end may be half of a CRLF, so it waits.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if len(data) > limits.LINE_BYTES and not 0 < _first_end(data) <= limits.LINE_BYTES:
                raise DataError(
                    f"{self.stream.name}, line {self._line}: the line is longer than the limit of "
                    f"{limits.LINE_BYTES >> 20} MB.",
                    hint="Check that the file is a table.",
                )
            pending = data[end:]
            if end:
                yield self._numbered(data[:end])
        if pending:
            yield self._numbered(pending + b"\n")

    def _numbered(self, data: bytes) -> Lines:
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = Lines(data.removeprefix(codecs.BOM_UTF8), self._line)
        self._line += lines.count
        return lines

    def _utf8(self) -> Iterator[bytes]:
        decoder = None
        while block := self.stream.read(self._block_bytes):
            # An ASCII start says nothing of what follows: the first other block settles it.
            if decoder is None and not self.encoding and block.isascii() and b"\0" not in block:
                yield block
                continue
            self.encoding = self.encoding or self._detect(block)
            if not self._given and self.encoding == _WINDOWS:
                self._refuse_stray_bytes(block)
            if decoder is None and self.encoding:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            yield self._decode(decoder, block) if decoder else block
        if decoder:
            yield self._decode(decoder, b"")

    def _detect(self, block: bytes) -> str | None:
        encoding = chardet.detect(
            block.translate(_MASK), max_bytes=len(block), include_encodings=_ENCODINGS
        )["encoding"]
        if encoding is None:
            self._refuse_stray_bytes(block)
            raise DataError(
                f"{self.stream.name} holds binary bytes, not a table.",
                hint="Give delimited text, .gz, Parquet or .xlsx.",
            )
        return None if encoding == "ascii" else encoding

    def _refuse_stray_bytes(self, block: bytes) -> None:
        """Text that is mostly UTF-8 is damaged, and would be garbled by any other encoding."""
        text = block.decode(errors="replace")
        n_stray = text.count("\ufffd")
        if n_stray and not self._stray_line:
            self._stray_line = self._line + text.count("\n", 0, text.index("\ufffd"))
        self._n_stray += n_stray
        self._n_utf8 += len(text) - len(text.encode("ascii", "ignore")) - n_stray
        if self._n_utf8 >= self._n_stray > 0:
            raise DataError(
                f"{self.stream.name}, line {self._stray_line}: a byte here is not UTF-8, though "
                "other text in the file is.",
                hint=f"Correct it, or give the encoding with {option('encoding')}.",
            )

    def _decode(self, decoder: codecs.IncrementalDecoder, block: bytes) -> bytes:
        try:
            return decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            line = self._line + block.count(b"\n", 0, getattr(error, "start", 0))
            raise DataError(
                f"{self.stream.name}, line {line}: these bytes are not {self.encoding} text.",
                hint=f"Give the file's encoding with {option('encoding')}, or save it as UTF-8.",
            ) from error


def _first_end(data: bytes) -> int:
    return min((at + 1 for at in (data.find(b"\n"), data.find(b"\r")) if at >= 0), default=0)
