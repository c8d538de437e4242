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
from peoplecli.files.replace import files_placed
from peoplecli.messages import printable


class Terminated(BaseException):
    """SIGTERM or SIGHUP, raised like KeyboardInterrupt so that unfinished files are removed."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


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
    """Wrap a command so that a user's error or a signal prints one message and sets the status."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        placed = files_placed()
        try:
            with installed_packages():
                command(**arguments)
        except PeopleError as error:
            _exit_with(f"Error: {error}", 2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            _exit_with(f"Interrupted. {_state_of_files(placed)}", 130)
        except Terminated as stop:
            _exit_with(f"Terminated. {_state_of_files(placed)}", 128 + stop.signal_number)
        except BrokenPipeError:
            # The reader of stdout has quit, as `| head` does. Had that left an output file
            # unfinished, the error would be a PeopleError.
            pass
        except OSError as error:
            if error.errno is None:
                raise
            place = f"{error.filename}: " if error.filename else ""
            _exit_with(f"Error: {place}{error.strerror}.", 1)

    return run


def _state_of_files(placed_before: int) -> str:
    if files_placed() == placed_before:
        return "Earlier files are unchanged."
    return "The files that were finished are in place, and no other was touched."


def _exit_with(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(status)


class _BestEffortStream(io.FileIO):
    """stdout or stderr, which records its first failed write and then discards all text."""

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
    """Keep working if stdout or stderr fails, and exit with 1 at the end if results were lost."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # Reserve a closed descriptor, or the next file opened would take it. It is opened in
            # the wrong direction, so that using the stream still fails.
            os.open(os.devnull, os.O_RDONLY if descriptor else os.O_WRONLY)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)))
    raw_stdout = _BestEffortStream(1, "w", closefd=False)
    raw_stderr = _BestEffortStream(2, "w", closefd=False)
    sys.stdout = _text_stream(raw_stdout, sys.stdout)
    sys.stderr = _text_stream(raw_stderr, sys.stderr)
    on_terminal = raw_stdout.isatty()
    try:
        yield
    finally:
        sys.stdout.flush()
        failure = raw_stdout.failure
        # It is no error if the terminal hung up, the reader quit or the stream was closed.
        if failure and not on_terminal and failure.errno not in (errno.EPIPE, errno.EBADF):
            print(f"Error: Cannot write to stdout: {failure.strerror}.", file=sys.stderr)
            raise SystemExit(1)


def _text_stream(raw: _BestEffortStream, original: Any) -> Any:
    if os.name == "nt" and raw.isatty():  # A Windows console has its own text API.
        return original
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(
        io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True
    )
