"""Bytes to blocks of whole UTF-8 lines."""

import codecs
import gzip
import io
import os
import re
import select
import stat
import string
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

import chardet
import numpy as np

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import option

STDIN = "-"
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)


class Stream:
    """An open source. `status` is that of a regular file when it was opened, and else None."""

    def __init__(
        self, name: str, file: io.BufferedReader, status: os.stat_result | None = None
    ) -> None:
        self.name, self.status = name, status
        self.ended = False
        self._file = file
        with self.reading():
            self.zipped = file.peek(2).startswith(b"\x1f\x8b")
            self._content = gzip.GzipFile(fileobj=file) if self.zipped else file
            self.start = self._content.peek(8)[:8]

    def read(self, size: int) -> bytes:
        """About `size` bytes, ending with a line where one ends soon enough."""
        with self.reading():
            block = self._content.read(size)
            self.ended = len(block) < size
            return block if self.ended else block + self._content.readline(size)

    def rewind(self) -> None:
        with self.reading():
            self._content.seek(0)

    def seekable(self) -> BinaryIO:
        """Parquet and .xlsx keep their index at the end, so a pipe of either is read whole."""
        if self.status and not self.zipped:
            return self._file
        content = io.BytesIO()
        while block := self.read(1 << 22):
            content.write(block)
            if content.tell() > limits.WORKBOOK_BYTES:
                raise DataError(
                    f"{self.name} is past the limit of {limits.WORKBOOK_BYTES >> 30} GB for a "
                    "workbook or Parquet that is piped or gzipped.",
                    hint="Give a plain file.",
                )
        return content

    def share_read(self) -> float | None:
        if not (self.status and self.status.st_size):
            return None
        return 1.0 if self._file.closed else self._file.tell() / self.status.st_size

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Word the errors of a read, and refuse what it gave if the file was written meanwhile."""
        self._check_unchanged()
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.name} is a damaged or truncated gzip file ({error}).", hint="Copy it again."
            ) from error
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror or error}.") from error
        finally:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self.status:
            check_unchanged(self.name, self.status, os.fstat(self._file.fileno()))


def check_unchanged(name: str, before: os.stat_result, now: os.stat_result) -> None:
    if (before.st_size, before.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
        raise DataError(f"{name} changed while it was read.", hint="Run again once it is written.")


class _Pipe(io.RawIOBase):
    """Waits in short turns: once polars is loaded, a blocked read no longer ends on a signal."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BufferedIOBase, file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Windows cannot wait on a pipe, and a replaced stdin has no descriptor.
        with suppress(OSError, ValueError):
            while not select.select([self._file], [], [], 0.1)[0]:
                pass
        data = self._file.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def check_readable(path: str) -> None:
    """Refuse, before any work, a path that cannot stand for a table."""
    files_at(path)


def files_at(path: str) -> list[str]:
    """The file itself, or the parts in a folder of Parquet, with `part.9` before `part.10`."""
    if path == STDIN:
        if sys.stdin is None or sys.stdin.closed:
            raise DataError("stdin is closed.", hint="Pipe a table in, or name a file.")
        return [path]
    with _opening(path):
        if not stat.S_ISDIR(Path(path).stat().st_mode):
            return [path]
        parts = list(_parts(Path(path)))
        if not parts or not all(map(_is_parquet, parts)):
            raise DataError(
                f"{path} is a folder, and not one of Parquet parts alone.",
                hint="Name a file in it.",
            )
    return sorted(
        map(str, parts), key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part)
    )


def _parts(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name in ("_delta_log", ".hoodie"):
            raise DataError(
                f"{folder} is a folder of a Delta or Hudi table, whose parts may hold deleted "
                "rows.",
                hint="Export the table as plain Parquet.",
            )
        if "=" in path.name and path.is_dir():
            yield from _parts(path)
        elif not path.name.startswith(("_", ".")):
            yield path


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def _opening(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise DataError(f"{path} does not exist: no such file.", hint="Check the path.") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.") from error


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    if path == STDIN:
        yield Stream("stdin", io.BufferedReader(_Pipe(sys.stdin.buffer), 1 << 16))
        return
    with ExitStack() as stack:
        with _opening(path):
            # Opening a named pipe would wait for its writer, deaf to Ctrl-C.
            file = stack.enter_context(
                open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_WAIT))
            )
            if _NO_WAIT:
                os.set_blocking(file.fileno(), True)
            status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            yield Stream(path, file, status)
        else:
            yield Stream(path, io.BufferedReader(_Pipe(file), 1 << 16))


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
