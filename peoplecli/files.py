"""Writes that either finish or leave the destination as it was.

`check_destination` decides how a path is written, `replacing` writes it so, and `Staging` holds
finished files back until their caller has accepted them.
"""

import errno
import glob
import hashlib
import io
import os
import re
import secrets
import select
import shutil
import signal
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

from peoplecli.errors import PeopleError, UsageError
from peoplecli.messages import option

_USE_A_FILE = f"Use {option('output', metavar='FILE')}."
_ABANDONED_SECONDS = 0.5
_MOST_LINKS = 40
# Windows' errors for a rename over a file that is open, as one in a spreadsheet is.
_IN_USE = (5, 32)
_SNIFFED_BYTES = 1 << 16

# What an existing file must start with to be replaced, by the extension of its name.
_PLAIN_TEXT = rb"(?!%PDF|\{\\rtf|#!|\s*<[!?h])[^\0-\x08\x0e-\x1f]*\Z"
_SCORES = rb"(?:[^\0\n]*[\t,])?prediction[\t,\n]"  # Kept cells below the header may hold any byte.
_TABLE = rb"PAR1|%b|%b" % (_SCORES, _PLAIN_TEXT)
_PAGE = rb"[^\0]*\Z"
_FORMATS = {
    **dict.fromkeys((".tsv", ".csv", ".txt", ".parquet", ".pq"), ("a table", _TABLE)),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), ("a table", _TABLE)),
    **dict.fromkeys((".html", ".htm"), ("a report", rb"\s*<[!h]%b|%b" % (_PAGE, _PLAIN_TEXT))),
    ".xlsx": ("a workbook", rb"PK\x03\x04|%b" % _PLAIN_TEXT),
    ".onnx": ("an export", rb"\x08.(?:[\x12\x1a\x22\x28\x32\x3a]|\Z)|%b" % _PLAIN_TEXT),
    ".safetensors": ("a model", rb".{4}\0{4}\{|%b" % _PLAIN_TEXT),
}
# Under any other name, text may be a script or a letter, so its first line must be a table's.
_OTHER_FORMAT = ("a table", rb"(?=PAR1|[^\n]*\t|\w*\Z|\w+\r?\n)(?:%b)" % _TABLE)

_files_placed = 0


def check_destination(path: Path) -> int | Path | None:
    """Decide how `path` is written, or refuse it.

    Gives the number of an open descriptor to write through, or the regular file to replace, or
    None for a device or named pipe, which is opened and written in place.
    """
    with explained(path):
        target = _follow_links(path)
        if isinstance(target, int):
            os.write(target, b"")  # Fails unless it is open for writing.
            return target
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            _check_folder(target)
            return target
        if stat.S_ISDIR(mode) or stat.S_ISBLK(mode):
            kind = "folder" if stat.S_ISDIR(mode) else "disk"
            raise UsageError(f"{path} is a {kind}.", hint="Name a file to write.")
        if not stat.S_ISREG(mode):
            return None
        _check_folder(target)
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    kind, pattern = _FORMATS.get(path.suffix.lower(), _OTHER_FORMAT)
    if not re.match(pattern, start, re.DOTALL | re.IGNORECASE):
        raise UsageError(
            f"{path} exists and is not {kind} of a kind that people writes, so it was not "
            "replaced.",
            hint="Choose another name, or move it away.",
        )
    return target


def _check_folder(target: Path) -> None:
    if not is_writable(target.parent):
        raise PermissionError(errno.EACCES, "its folder may not be written to")


def is_writable(path: Path) -> bool:
    """Whether this user may write to `path`, or make it if it is absent."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    return os.access(nearest, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _follow_links(path: Path) -> int | Path:
    """One link at a time, because /dev/stdout must end at descriptor 1, not at the file behind."""
    descriptors = rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/([0-9]{{1,9}})"
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent)) / path.name
        if found := re.fullmatch(descriptors, str(path)):
            return int(found[1])
        if not path.is_symlink():
            return path
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


@contextmanager
def replacing(destination: Path, staged: Path | None = None) -> Iterator[BinaryIO]:
    """Open `destination`. A regular file changes only if the block ends without an error.

    Given `staged`, from `Staging.add`, the finished file waits there instead.
    """
    target = staged or check_destination(destination)
    with explained(destination):
        if isinstance(target, Path):
            with _renamed_into_place(target, staged=staged is not None) as file:
                yield file
        else:
            with _Stream(destination if target is None else target, destination) as stream:
                yield cast(BinaryIO, stream)


def write_bytes(destination: Path, content: bytes, staged: Path | None = None) -> None:
    with replacing(destination, staged) as file:
        file.write(content)


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """stdout, for bytes. A reader that quits raises BrokenPipeError, and is no fault of ours."""
    if sys.stdout is None:
        raise PeopleError("Cannot write to stdout: it is closed.", hint=_USE_A_FILE)
    sys.stdout.flush()
    buffer = sys.stdout.buffer
    if isinstance(getattr(buffer, "raw", buffer), io.FileIO):
        with _Stream(buffer.fileno(), None) as stream:
            yield cast(BinaryIO, stream)
    else:
        yield buffer
        buffer.flush()


class _Stream(io.FileIO):
    """A descriptor, pipe or device. With no buffer, closing it never waits for a stalled reader."""

    def __init__(self, target: int | Path, path: Path | None) -> None:
        if hasattr(signal, "siginterrupt"):
            # Importing polars makes a blocked open or write carry on after Ctrl-C.
            signal.siginterrupt(signal.SIGINT, True)
        super().__init__(target, "wb", closefd=isinstance(target, Path))
        self._path = path

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest:
                written = super().write(rest)
                if written is None:  # Whoever opened it made it non-blocking.
                    select.select([], [self], [])
                rest = rest[written:]
        except OSError as error:
            if self._path:
                raise PeopleError(f"Cannot write all of {self._path}: {_cause(error)}.") from error
            if isinstance(error, BrokenPipeError):
                raise
            raise PeopleError(
                f"Cannot write to stdout: {_cause(error)}.", hint=_USE_A_FILE
            ) from error
        return len(content)


def _cause(error: OSError) -> str:
    if isinstance(error, BrokenPipeError):
        return "its reader quit"
    if error.errno == errno.EBADF:
        return "it is not open for writing"
    return error.strerror or str(error)


@contextmanager
def explained(destination: Path) -> Iterator[None]:
    """Word the system's errors as a failure to write `destination`."""
    try:
        yield
    except BrokenPipeError as error:
        raise PeopleError(
            f"{destination} was not finished, because the reader of stdout quit first.",
            hint=_USE_A_FILE,
        ) from error
    except OSError as error:
        remedy = "Choose"
        if error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Free some space or choose"
        elif getattr(error, "winerror", None) in _IN_USE:
            remedy = "Close it in any program that has it open, or choose"
        raise PeopleError(
            f"Cannot write {destination}: {_cause(error)}.",
            hint=f"{remedy} another place; any earlier file there is unchanged.",
        ) from error


@contextmanager
def _renamed_into_place(target: Path, *, staged: bool) -> Iterator[BinaryIO]:
    if not staged:  # A staging folder that has gone must stay gone.
        target.parent.mkdir(parents=True, exist_ok=True)
    started, partial = time.time(), partial_path(target)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target) if staged else _place(partial, target, started)
    finally:
        partial.unlink(missing_ok=True)


def _place(finished: Path, target: Path, started: float) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(target, finished)
    put_in_place(finished, target)
    _remove_abandoned(target, before=min(started, time.time() - _ABANDONED_SECONDS))


def put_in_place(finished: Path, target: Path) -> None:
    global _files_placed
    _files_placed += 1
    finished.replace(target)


def write_copy(path: Path, content: bytes, mode_of: Path) -> None:
    """Write a new file through to the disk, with the permissions of `mode_of` if that exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        with suppress(FileNotFoundError):
            shutil.copymode(mode_of, path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def folder_lock(destination: Path) -> Iterator[None]:
    """Wait for other writers that lock `destination`'s folder. A lock dies with its process."""
    from filelock import FileLock

    lock = destination.with_name(".people.lock")
    with explained(destination):
        if lock.exists() and not is_writable(lock):  # As when another user has copied it here.
            lock.unlink(missing_ok=True)
        # The folder's permissions decide who may work in it, so the lock is open to all.
        with FileLock(lock, mode=0o666):
            yield


def files_placed() -> int:
    """How many files this process has put in place, so that a stopped run can say if any was."""
    return _files_placed


class Staging:
    """Holds finished files in hidden folders until `commit`; leaving the block discards the rest.

    Another process may do the writing. Only this one makes the folders and renames, so a writer
    that outlives the block can neither replace a file nor leave one behind.
    """

    def __init__(self) -> None:
        self._started = time.time()
        self._staged: dict[Path, Path] = {}

    def add(self, destination: Path) -> Path | None:
        """Where `destination` will wait, or None for a pipe or device, which cannot be held."""
        target = check_destination(destination)
        if not isinstance(target, Path):
            return None
        self._staged[destination] = staged = partial_path(target) / target.name
        with explained(destination):
            staged.parent.mkdir(parents=True)
        return staged

    def commit(self, destinations: Iterable[Path] | None = None) -> None:
        """Put in place, in order, whichever of `destinations` were written; by default, all."""
        for destination in list(self._staged if destinations is None else destinations):
            if (staged := self._staged.get(destination)) is None:
                continue
            with explained(destination):
                # Listing fails if the folder has been removed, which must not pass for success.
                if staged in staged.parent.iterdir():
                    check_destination(destination)
                    _place(staged, staged.parent.with_name(staged.name), self._started)
            _discard(self._staged.pop(destination))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._staged:
            _discard(self._staged.popitem()[1])


def _discard(staged: Path) -> None:
    with suppress(OSError):
        # Renamed first, so that no writer can add to the folder while it is emptied.
        shutil.rmtree(staged.parent.rename(partial_path(staged.parent.with_name(staged.name))))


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


def digest(path: Path) -> str | None:
    """The SHA-256 of a regular file, or None for one that cannot be read twice."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
