"""Writes a file beside its destination, and renames it into place at once or on acceptance."""

import glob
import hashlib
import io
import os
import secrets
import select
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

from peoplecli.errors import PeopleError
from peoplecli.files.check import (
    USE_A_FILE_HINT,
    check_destination,
    describe_write_error,
    explain_write_errors,
)

# Partial files that were modified more recently than this may still have a live writer.
_ABANDONED_AFTER_SECONDS = 0.5
# File systems allow 255 bytes in a name, and a partial file's name adds to its destination's.
_MAX_NAME_BYTES = 200
_RANDOM_HEX_DIGITS = 8

_n_files_placed = 0


@contextmanager
def replacing(destination: Path, staged: Path | None = None) -> Iterator[BinaryIO]:
    """Open `destination`. A regular file changes only if the block ends without an error.

    Given `staged`, from `Staging.add`, the finished file waits there instead.
    """
    target = staged or check_destination(destination)
    with explain_write_errors(destination):
        if isinstance(target, Path):
            with _renamed_into_place(target, is_staged=staged is not None) as file:
                yield file
        else:
            with _UnbufferedStream(destination if target is None else target, destination) as file:
                yield cast(BinaryIO, file)


def write_bytes(destination: Path, content: bytes, staged: Path | None = None) -> None:
    with replacing(destination, staged) as file:
        file.write(content)


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """stdout, for bytes. If its reader quits, as `head` does, the `BrokenPipeError` passes on."""
    if sys.stdout is None:
        raise PeopleError("Cannot write to stdout: it is closed.", hint=USE_A_FILE_HINT)
    sys.stdout.flush()
    buffer = sys.stdout.buffer
    if isinstance(getattr(buffer, "raw", buffer), io.FileIO):
        with _UnbufferedStream(buffer.fileno(), None) as stream:
            yield cast(BinaryIO, stream)
    else:
        yield buffer
        buffer.flush()


def partial_path(destination: Path) -> Path:
    """A hidden, unique name for unfinished work on `destination`."""
    random_part = secrets.token_hex(_RANDOM_HEX_DIGITS // 2)
    return destination.with_name(f"{_partial_prefix(destination)}{random_part}.partial")


def finish_replacement(finished: Path, target: Path, started: float) -> None:
    """Put a file in place with `target`'s permissions, and remove what killed runs left there.

    `started` is when this run began to write. Partial files untouched since then are abandoned.
    """
    with suppress(FileNotFoundError):
        shutil.copymode(target, finished)
    put_in_place(finished, target)
    _remove_partial_files(target, before=min(started, time.time() - _ABANDONED_AFTER_SECONDS))


def put_in_place(finished: Path, target: Path) -> None:
    """Rename a file over `target`, and count it in `files_placed`."""
    global _n_files_placed
    _n_files_placed += 1
    finished.replace(target)


def files_placed() -> int:
    """How many files this process has put in place, so that a stopped run can say if any was."""
    return _n_files_placed


@contextmanager
def _renamed_into_place(target: Path, *, is_staged: bool) -> Iterator[BinaryIO]:
    if not is_staged:  # A staging folder that has been discarded must not be made again.
        target.parent.mkdir(parents=True, exist_ok=True)
    started = time.time()
    partial = partial_path(target)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_staged:
            partial.replace(target)
        else:
            finish_replacement(partial, target, started)
    finally:
        partial.unlink(missing_ok=True)


def _partial_prefix(destination: Path) -> str:
    name = destination.name
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return f".{name}."


def _remove_partial_files(destination: Path, before: float) -> None:
    random_part = "[0-9a-f]" * _RANDOM_HEX_DIGITS
    pattern = f"{glob.escape(_partial_prefix(destination))}{random_part}.partial"
    for path in destination.parent.glob(pattern):
        with suppress(OSError):
            if path.stat().st_mtime >= before:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


class _UnbufferedStream(io.FileIO):
    """A descriptor, pipe or device. With no buffer, closing it never waits for a stalled reader.

    `path` is its name in messages, or None for stdout.
    """

    def __init__(self, target: int | Path, path: Path | None) -> None:
        if hasattr(signal, "siginterrupt"):
            # Importing polars makes a blocked open or write carry on after Ctrl-C.
            signal.siginterrupt(signal.SIGINT, True)
        super().__init__(target, "wb", closefd=isinstance(target, Path))
        self._path = path

    def write(self, content: Any) -> int:
        remaining = memoryview(content)
        try:
            while remaining:
                n_written = super().write(remaining)
                if n_written is None:  # The descriptor is non-blocking, and its pipe is full.
                    select.select([], [self], [])
                else:
                    remaining = remaining[n_written:]
        except OSError as error:
            cause = describe_write_error(error)
            if self._path:
                raise PeopleError(f"Cannot write all of {self._path}: {cause}.") from error
            if isinstance(error, BrokenPipeError):
                raise
            raise PeopleError(f"Cannot write to stdout: {cause}.", hint=USE_A_FILE_HINT) from error
        return len(content)


class Staging:
    """Holds finished files in hidden folders until `commit`; leaving the block discards the rest.

    Another process may do the writing. Only this one makes the folders and renames, so a writer
    that outlives the block can neither replace a file nor leave one behind.
    """

    def __init__(self) -> None:
        self._started = time.time()
        self._staged_paths: dict[Path, Path] = {}

    def add(self, destination: Path) -> Path | None:
        """Where `destination` will wait, or None for a pipe or device, which cannot be held."""
        target = check_destination(destination)
        if not isinstance(target, Path):
            return None
        staged = partial_path(target) / target.name
        self._staged_paths[destination] = staged
        with explain_write_errors(destination):
            staged.parent.mkdir(parents=True)
        return staged

    def commit(self, destinations: Iterable[Path] | None = None) -> None:
        """Put in place, in order, whichever of `destinations` were written; by default, all."""
        for destination in list(self._staged_paths if destinations is None else destinations):
            staged = self._staged_paths.get(destination)
            if staged is None:
                continue
            with explain_write_errors(destination):
                # Listing fails if the folder has been removed, which must not pass for success.
                if staged in staged.parent.iterdir():
                    check_destination(destination)
                    finish_replacement(staged, _target_of(staged), self._started)
            _discard(self._staged_paths.pop(destination))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._staged_paths:
            _, staged = self._staged_paths.popitem()
            _discard(staged)


def _target_of(staged: Path) -> Path:
    """The file that a staged one replaces. It has the same name, one folder up."""
    return staged.parent.with_name(staged.name)


def _discard(staged: Path) -> None:
    with suppress(OSError):
        # Renamed first, so that no writer can add to the folder while it is emptied.
        folder = staged.parent.rename(partial_path(_target_of(staged)))
        shutil.rmtree(folder)
