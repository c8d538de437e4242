"""Bytes from a file or stdin, unzipped on the way."""

import gzip
import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from peoplecli.errors import DataError

STDIN = "-"


class Stream:
    def __init__(self, name: str, file: io.BufferedReader) -> None:
        self.name = name
        self.ended = False
        self._file = file
        with self._reading():
            self.zipped = file.peek(2).startswith(b"\x1f\x8b")
            self._content = gzip.GzipFile(fileobj=file) if self.zipped else file
            self.start = self._content.peek(8)[:8]
        self.size = _size(file)

    def read(self, size: int) -> bytes:
        """About `size` bytes, ending with a line where one ends soon enough."""
        with self._reading():
            block = self._content.read(size)
            self.ended = len(block) < size
            return block if self.ended else block + self._content.readline(size)

    def share_read(self) -> float | None:
        return self._file.tell() / self.size if self.size else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.name} is a damaged or truncated gzip file ({error}). Copy it again."
            ) from error
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {error.strerror or error}.") from error


def _size(file: io.BufferedReader) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class _Stdin(io.RawIOBase):
    """Waits in short turns: once polars is loaded, a blocked read no longer ends on a signal."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Windows cannot wait on a pipe, and a replaced stdin has no descriptor.
        with suppress(OSError):
            while not select.select([sys.stdin], [], [], 0.1)[0]:
                pass
        return cast(io.BufferedIOBase, sys.stdin.buffer).readinto1(buffer)


def check_readable(path: str) -> None:
    if path == STDIN:
        return
    if Path(path).is_dir():
        raise DataError(f"{path} is a folder. Name a file in it.")
    if not Path(path).exists():
        raise DataError(f"{path} does not exist: no such file. Check the path.")


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    check_readable(path)
    if path == STDIN:
        yield Stream("stdin", io.BufferedReader(_Stdin()))
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        yield Stream(path, file)
