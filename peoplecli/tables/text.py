"""Opens files and pipes, and reads their bytes as blocks of whole UTF-8 lines."""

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

import numpy as np

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import option, with_hint

STDIN = "-"
BLOCK_BYTES = 1 << 22
# How many lines are read to detect the format and the header.
TOP_LINES = 200
PARQUET_MAGIC = b"PAR1"

_GZIP_MAGIC = b"\x1f\x8b"
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)
_PIPE_BUFFER_BYTES = 1 << 16

# Left to choose among all encodings, chardet mistakes about one Windows-1252 table in seven.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_WINDOWS_1252 = "Windows-1252"  # chardet's name for cp1252.
# chardet calls a file binary if its cells hold a few escape sequences, or if it starts like a
# bitmap, as a column named `BMI` does. These bytes say nothing about the encoding, so each is
# replaced by `a` before detection.
_MASKED_BYTES = b"\x1b\x07\x08" + (string.ascii_letters + string.digits).encode()
_MASK = bytes.maketrans(_MASKED_BYTES, b"a" * len(_MASKED_BYTES))
_REPLACEMENT_CHARACTER = "\ufffd"


class Stream:
    """An open file or pipe, decompressed if it is gzipped."""

    def __init__(
        self, name: str, file: io.BufferedReader, status: os.stat_result | None = None
    ) -> None:
        self.name = name
        self.status = status  # Of a regular file when it was opened. None for a pipe.
        self.ended = False
        self._file = file
        with self.reading():
            self._is_gzipped = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
            self._content = gzip.GzipFile(fileobj=file) if self._is_gzipped else file
            self.first_bytes = self._content.peek(8)[:8]

    def read(self, size: int) -> bytes:
        """`size` bytes, and then the rest of the current line, up to `size` bytes more."""
        with self.reading():
            block = self._content.read(size)
            self.ended = len(block) < size
            return block if self.ended else block + self._content.readline(size)

    def rewind(self) -> None:
        with self.reading():
            self._content.seek(0)

    def seekable(self) -> BinaryIO:
        """The content as a seekable file, for Parquet and .xlsx. A pipe is read into memory."""
        if self.status and not self._is_gzipped:
            return self._file
        content = io.BytesIO()
        while block := self.read(BLOCK_BYTES):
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
        """Turn read errors into `DataError`, and raise one if the file changes meanwhile."""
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
    """A pipe that polls for input: with polars loaded, Ctrl-C does not end a blocked read."""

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
    return sorted(map(str, parts), key=_with_padded_numbers)


def _with_padded_numbers(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _parts(folder: Path) -> Iterator[Path]:
    """The files in a folder and in its `key=value` subfolders, without hidden ones."""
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
        return file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC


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
        yield Stream("stdin", io.BufferedReader(_Pipe(sys.stdin.buffer), _PIPE_BUFFER_BYTES))
        return
    with ExitStack() as stack:
        with _opening(path):
            # A blocking open of a named pipe waits for its writer, and ignores Ctrl-C.
            file = stack.enter_context(
                open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_WAIT))
            )
            if _NO_WAIT:
                os.set_blocking(file.fileno(), True)
            status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            yield Stream(path, file, status)
        else:
            yield Stream(path, io.BufferedReader(_Pipe(file), _PIPE_BUFFER_BYTES))


@dataclass(frozen=True)
class Lines:
    """Whole lines of UTF-8, each ended by a line feed. `first` is the first one's number."""

    data: bytes
    first: int

    @cached_property
    def starts(self) -> bytes:
        """Each line's first byte."""
        data = np.frombuffer(self.data, np.uint8)
        line_feeds = np.flatnonzero(data[:-1] == ord("\n"))
        return self.data[:1] + data[1:].take(line_feeds).tobytes()

    @property
    def count(self) -> int:
        return len(self.starts)

    def after(self, count: int) -> "Lines":
        return Lines(self.data.split(b"\n", count)[-1], self.first + count)

    def part(self, lines: slice) -> "Lines":
        start, stop, _ = lines.indices(self.count)
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1
        offsets = np.append(0, ends)
        return Lines(self.data[offsets[start] : offsets[stop]], self.first + start)


class TextReader:
    """Iterates once over a stream's blocks of lines, and detects its encoding if none is given."""

    def __init__(self, stream: Stream, encoding: str | None, block_bytes: int) -> None:
        self.stream = stream
        self.encoding = encoding
        self._given_encoding = encoding
        self._block_bytes = block_bytes
        self._next_line = 1
        # Counts of the non-ASCII characters that are valid UTF-8, and of those that are not.
        self._n_valid_utf8 = 0
        self._n_invalid_utf8 = 0
        self._first_invalid_line = 0
        self._later_blocks = self._line_blocks()
        self._top_blocks: list[Lines] = []
        for lines in self._later_blocks:
            self._top_blocks.append(lines)
            top_bytes = sum(len(block.data) for block in self._top_blocks)
            if self._next_line > TOP_LINES or top_bytes > limits.LINE_BYTES:
                break

    @property
    def top(self) -> Lines:
        """The first lines, for detecting the format and header before iteration starts."""
        return Lines(b"".join(lines.data for lines in self._top_blocks), 1)

    def __iter__(self) -> Iterator[Lines]:
        while self._top_blocks:
            yield self._top_blocks.pop(0)
        yield from self._later_blocks

    def reopened(self) -> "TextReader":
        """A reader of the same regular file from its start."""
        self.stream.rewind()
        return TextReader(self.stream, self._given_encoding, self._block_bytes)

    def notes(self) -> list[str]:
        if not self._guessed_windows_1252:
            return []
        text = f"{self.stream.name} was read as Windows-1252."
        return [with_hint(text, f"{option('encoding')} names another encoding.")]

    @property
    def _guessed_windows_1252(self) -> bool:
        return not self._given_encoding and self.encoding == _WINDOWS_1252

    def _line_blocks(self) -> Iterator[Lines]:
        unfinished_line = b""
        for block in self._utf8_blocks():
            data = unfinished_line + block
            if self.stream.ended and data and not data.endswith(b"\n"):
                data += b"\n"
            if len(data) > limits.LINE_BYTES and _first_line_length(data) > limits.LINE_BYTES:
                raise DataError(
                    f"{self.stream.name}, line {self._next_line}: the line is longer than the "
                    f"limit of {limits.LINE_BYTES >> 20} MB.",
                    hint="Check that the file is a table.",
                )
            # A carriage return at the very end may be half of a CRLF, so it ends no line yet.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            unfinished_line = data[end:]
            if end:
                yield self._numbered(data[:end])
        if unfinished_line:
            yield self._numbered(unfinished_line + b"\n")

    def _numbered(self, data: bytes) -> Lines:
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = Lines(data.removeprefix(codecs.BOM_UTF8), self._next_line)
        self._next_line += lines.count
        return lines

    def _utf8_blocks(self) -> Iterator[bytes]:
        decoder = None
        while block := self.stream.read(self._block_bytes):
            # ASCII fits several encodings, so detection waits for the first block that is not.
            if not self.encoding and block.isascii() and b"\0" not in block:
                yield block
                continue
            self.encoding = self.encoding or self._detect(block)
            if self._guessed_windows_1252:
                self._refuse_damaged_utf8(block)
            if decoder is None and self.encoding:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            yield self._decode(decoder, block) if decoder else block
        if decoder:
            yield self._decode(decoder, b"")

    def _detect(self, block: bytes) -> str | None:
        """The block's encoding, or None for ASCII."""
        import chardet  # Not at the top, where an ASCII file would wait for it.

        encoding = chardet.detect(
            block.translate(_MASK), max_bytes=len(block), include_encodings=_ENCODINGS
        )["encoding"]
        if encoding is None:
            self._refuse_damaged_utf8(block)
            raise DataError(
                f"{self.stream.name} holds binary bytes, not a table.",
                hint="Give delimited text, .gz, Parquet or .xlsx.",
            )
        return None if encoding == "ascii" else encoding

    def _refuse_damaged_utf8(self, block: bytes) -> None:
        """Raise if the text is mostly UTF-8 but not all. Another encoding would garble it."""
        text = block.decode(errors="replace")
        n_invalid = text.count(_REPLACEMENT_CHARACTER)
        if n_invalid and not self._first_invalid_line:
            n_lines_before = text.count("\n", 0, text.index(_REPLACEMENT_CHARACTER))
            self._first_invalid_line = self._next_line + n_lines_before
        n_non_ascii = len(text) - len(text.encode("ascii", "ignore"))
        self._n_invalid_utf8 += n_invalid
        self._n_valid_utf8 += n_non_ascii - n_invalid
        if self._n_valid_utf8 >= self._n_invalid_utf8 > 0:
            raise DataError(
                f"{self.stream.name}, line {self._first_invalid_line}: a byte here is not UTF-8, "
                "though other text in the file is.",
                hint=f"Correct it, or give the encoding with {option('encoding')}.",
            )

    def _decode(self, decoder: codecs.IncrementalDecoder, block: bytes) -> bytes:
        try:
            return decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            line = self._next_line + block.count(b"\n", 0, getattr(error, "start", 0))
            raise DataError(
                f"{self.stream.name}, line {line}: these bytes are not {self.encoding} text.",
                hint=f"Give the file's encoding with {option('encoding')}, or save it as UTF-8.",
            ) from error


def _first_line_length(data: bytes) -> int:
    """The bytes up to and including the first line break, or all of them if there is none."""
    breaks = (data.find(b"\n"), data.find(b"\r"))
    return min((index + 1 for index in breaks if index >= 0), default=len(data))
