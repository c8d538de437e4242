"""The one place where errors, signals and dead streams become messages and exit statuses."""

import errno
import functools
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import typer

from peoplecli.errors import PeopleError, UsageError, installed_packages
from peoplecli.files import files_placed
from peoplecli.messages import printable


class Terminated(BaseException):
    """SIGTERM or SIGHUP, raised like KeyboardInterrupt so that unfinished files are removed."""

    def __init__(self, number: int) -> None:
        self.number = number


def raise_on_termination() -> None:
    signal.signal(signal.SIGTERM, _raise_terminated)
    # nohup asks for SIGHUP to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _raise_terminated)


def _raise_terminated(number: int, frame: FrameType | None) -> NoReturn:
    if number != signal.SIGTERM:
        # A closing terminal sends SIGHUP twice, and the second would cut the cleaning up short.
        signal.signal(number, signal.SIG_IGN)
    raise Terminated(number)


def with_exits(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        placed = files_placed()
        try:
            with installed_packages():
                command(**arguments)
        except PeopleError as error:
            _leave(f"Error: {error}", 2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            _leave(f"Interrupted. {_state_of_files(placed)}", 130)
        except Terminated as stop:
            _leave(f"Terminated. {_state_of_files(placed)}", 128 + stop.number)
        except BrokenPipeError:
            pass  # Rows on stdout, under `| head`. An unfinished file makes it a PeopleError.
        except OSError as error:
            if error.errno is None:
                raise
            place = f"{error.filename}: " if error.filename else ""
            _leave(f"Error: {place}{error.strerror}.", 1)

    return run


def _state_of_files(placed_before: int) -> str:
    if files_placed() == placed_before:
        return "Earlier files are unchanged."
    return "The files that were finished are in place, and no other was touched."


def _leave(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(status)


class _Messages(io.FileIO):
    """stdout or stderr, as `print` reaches it: once a write fails, text is dropped."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        if self.failure is None:
            try:
                return super().write(content)
            except OSError as error:
                self.failure = error
        return len(content)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Let work go on though nobody reads its messages, and fail at the end if results were lost."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # Take the closed number, or the next file opened would. Any use of it still fails.
            os.open(os.devnull, os.O_RDONLY if descriptor else os.O_WRONLY)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    out, err = _Messages(1, "w", closefd=False), _Messages(2, "w", closefd=False)
    sys.stdout, sys.stderr = _text_over(out, sys.stdout), _text_over(err, sys.stderr)
    on_terminal = out.isatty()
    try:
        yield
    finally:
        sys.stdout.flush()
        # A reader that quit, a closed stream and a terminal that hung up all want no more.
        if out.failure and not on_terminal and out.failure.errno not in (errno.EPIPE, errno.EBADF):
            print(f"Error: Cannot write to stdout: {out.failure.strerror}.", file=sys.stderr)
            raise SystemExit(1)


def _text_over(raw: _Messages, original: Any) -> Any:
    if os.name == "nt" and raw.isatty():  # A Windows console takes text by calls of its own.
        return original
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
    )
