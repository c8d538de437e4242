"""Writes that either finish or leave the destination as it was."""

import glob
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from peoplecli.errors import PeopleError

_ABANDONED_SECONDS = 0.5


@contextmanager
def replacing(destination: Path) -> Iterator[BinaryIO]:
    """Write beside `destination`, and rename into place if the block ends without an error."""
    try:
        if destination.exists() and not destination.is_file():
            # A device or a named pipe must be written to, never replaced.
            with destination.open("wb") as file:
                yield file
        else:
            with _renamed_into_place(destination.resolve()) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PeopleError(
            f"Cannot write {destination}: {error.strerror or error}. "
            "Free some space or choose another place; any earlier file there is unchanged."
        ) from error


@contextmanager
def _renamed_into_place(destination: Path) -> Iterator[BinaryIO]:
    destination.parent.mkdir(parents=True, exist_ok=True)
    started = time.time()
    partial = partial_path(destination)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(destination, partial)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
    _remove_abandoned(destination, before=min(started, time.time() - _ABANDONED_SECONDS))


def partial_path(destination: Path) -> Path:
    """A hidden, unique name for unfinished work on `destination`."""
    return destination.with_name(f"{_partial_prefix(destination)}{secrets.token_hex(4)}.partial")


def _partial_prefix(destination: Path) -> str:
    name = destination.name
    if len(os.fsencode(name)) > 200:  # File systems allow 255 bytes, suffix included.
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return f".{name}."


def _remove_abandoned(destination: Path, before: float) -> None:
    """Remove what killed runs left: partial work that nobody touched while this run wrote."""
    pattern = f"{glob.escape(_partial_prefix(destination))}{'[0-9a-f]' * 8}.partial"
    for path in destination.parent.glob(pattern):
        with suppress(OSError):
            if path.stat().st_mtime < before:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_bytes(destination: Path, content: bytes) -> None:
    with replacing(destination) as file:
        file.write(content)


def digest(path: Path) -> str | None:
    """The SHA-256 of a regular file, or None for one that cannot be read twice."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
