"""Holds finished files back until their caller has accepted them."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from peoplecli.files.check import check_destination, explain_write_errors
from peoplecli.files.replace import finish_replacement, partial_path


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
