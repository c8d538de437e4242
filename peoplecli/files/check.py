"""Checks of files that change nothing: whether a path may be written, and what a file holds."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peoplecli.errors import PeopleError, UsageError
from peoplecli.messages import option

USE_A_FILE_HINT = f"Use {option('output', metavar='FILE')}."

_MAX_SYMLINKS = 40  # As in Linux.
# Windows' errors for a rename over a file that is open, as one in a spreadsheet is.
_WINDOWS_IN_USE_ERRORS = (5, 32)
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SNIFFED_BYTES = 1 << 16

# An existing file is replaced only if its start matches the pattern for its extension.
# Text without control characters, which is not PDF, RTF, a script or markup.
_PLAIN_TEXT = rb"(?!%PDF|\{\\rtf|#!|\s*<[!?h])[^\0-\x08\x0e-\x1f]*\Z"
# A header that has the column "prediction". Kept cells below it may hold any byte.
_SCORES_HEADER = rb"(?:[^\0\n]*[\t,])?prediction[\t,\n]"
_TABLE = rb"PAR1|%b|%b" % (_SCORES_HEADER, _PLAIN_TEXT)
_HTML = rb"\s*<[!h][^\0]*\Z|%b" % _PLAIN_TEXT
_ZIP = rb"PK\x03\x04|%b" % _PLAIN_TEXT
# A protocol buffer's field 1, the IR version, and then the tag of one of the fields 2 to 7.
_ONNX = rb"\x08.(?:[\x12\x1a\x22\x28\x32\x3a]|\Z)|%b" % _PLAIN_TEXT
# The size of the header, as a little-endian uint64, and then its opening brace.
_SAFETENSORS = rb".{4}\0{4}\{|%b" % _PLAIN_TEXT
_TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson", ".json")
_FORMATS = {
    **dict.fromkeys(_TABLE_SUFFIXES, ("a table", _TABLE)),
    ".html": ("a report", _HTML),
    ".htm": ("a report", _HTML),
    ".xlsx": ("a workbook", _ZIP),
    ".onnx": ("an export", _ONNX),
    ".safetensors": ("a model", _SAFETENSORS),
}
# Under any other name, text may be a script or a letter, so its first line must be a table's.
_OTHER_FORMAT = ("a table", rb"(?=PAR1|[^\n]*\t|\w*\Z|\w+\r?\n)(?:%b)" % _TABLE)


def check_destination(path: Path) -> int | Path | None:
    """Decide how `path` is written, or refuse it.

    Returns the number of an open descriptor to write through, or the regular file to replace, or
    None for a device or named pipe, which is opened and written in place.
    """
    with explain_write_errors(path):
        target = _follow_links(path)
        if isinstance(target, int):
            os.write(target, b"")  # Fails unless it is open for writing.
            return target
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            _check_folder_is_writable(target)
            return target
        if stat.S_ISDIR(mode) or stat.S_ISBLK(mode):
            kind = "folder" if stat.S_ISDIR(mode) else "disk"
            raise UsageError(f"{path} is a {kind}.", hint="Name a file to write.")
        if not stat.S_ISREG(mode):
            return None
        _check_folder_is_writable(target)
        _check_existing_format(path)
    return target


def is_writable(path: Path) -> bool:
    """Whether this user may write to `path`, or make it if it is absent."""
    candidates = (path, *path.absolute().parents)
    nearest = next(candidate for candidate in candidates if candidate.exists())
    return os.access(nearest, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def file_digest(path: Path) -> str | None:
    """The SHA-256 of a regular file, or None for one that cannot be read twice."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


@contextmanager
def explain_write_errors(destination: Path) -> Iterator[None]:
    """Turn an `OSError` into a message that `destination` could not be written."""
    try:
        yield
    except BrokenPipeError as error:
        raise PeopleError(
            f"{destination} was not finished, because the reader of stdout quit first.",
            hint=USE_A_FILE_HINT,
        ) from error
    except OSError as error:
        if error.errno is None or error.errno in _NO_SPACE_ERRORS:
            remedy = "Free some space or choose"
        elif getattr(error, "winerror", None) in _WINDOWS_IN_USE_ERRORS:
            remedy = "Close it in any program that has it open, or choose"
        else:
            remedy = "Choose"
        raise PeopleError(
            f"Cannot write {destination}: {describe_write_error(error)}.",
            hint=f"{remedy} another place; any earlier file there is unchanged.",
        ) from error


def describe_write_error(error: OSError) -> str:
    if isinstance(error, BrokenPipeError):
        return "its reader quit"
    if error.errno == errno.EBADF:
        return "it is not open for writing"
    return error.strerror or str(error)


def _check_folder_is_writable(target: Path) -> None:
    if not is_writable(target.parent):
        raise PermissionError(errno.EACCES, "its folder may not be written to")


def _check_existing_format(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    kind, pattern = _FORMATS.get(path.suffix.lower(), _OTHER_FORMAT)
    if not re.match(pattern, start, re.DOTALL | re.IGNORECASE):
        raise UsageError(
            f"{path} exists and is not {kind} of a kind that people writes, so it was not "
            "replaced.",
            hint="Choose another name, or move it away.",
        )


def _follow_links(path: Path) -> int | Path:
    """The file that a path leads to, or the number of this process's descriptor that it names.

    Links are followed one at a time: /dev/stdout must end at descriptor 1, not at the file behind.
    """
    descriptor_pattern = rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/([0-9]{{1,9}})"
    for _ in range(_MAX_SYMLINKS):
        path = Path(os.path.realpath(path.parent)) / path.name
        match = re.fullmatch(descriptor_pattern, str(path))
        if match:
            return int(match[1])
        if not path.is_symlink():
            return path
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
