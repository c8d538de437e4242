"""The one place where errors and signals become messages and exit statuses."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import typer

from peoplecli.errors import PeopleError, UsageError, installed_packages
from peoplecli.messages import printable


class Terminated(BaseException):
    """SIGTERM, raised like KeyboardInterrupt so that unfinished files are removed."""


def raise_terminated(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated


def with_exits(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with installed_packages():
                command(**arguments)
            sys.stdout.flush()
        except PeopleError as error:
            _leave(f"Error: {error}", 2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            _leave("Interrupted. Earlier files are unchanged.", 130)
        except Terminated:
            _leave("Terminated. Earlier files are unchanged.", 143)
        except BrokenPipeError:
            # As under `| head`. Python's own last flush must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            if error.errno is None:
                raise
            place = f"{error.filename}: " if error.filename else ""
            _leave(f"Error: {place}{error.strerror}.", 1)

    return run


def _leave(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(status)
