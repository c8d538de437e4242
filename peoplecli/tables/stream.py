"""Bytes from one version of a file, or from a pipe, unzipped on the way."""

import gzip
import io
import os
import re
import select
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from peoplecli import limits
from peoplecli.errors import DataError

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
