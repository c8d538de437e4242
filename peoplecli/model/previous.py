"""Replaces a model, its export and their @previous copies as one step, or not at all.

Only one rename is atomic, so the steps are a transaction with an undo log. Each file's new and old
content is written beside it, then a journal, and only then is anything renamed. Removing the
journal commits. After an error the journal is undone at once, and after a kill by whoever next
opens a model in that folder. The command can then be run again, even a rollback, which is a swap.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from peoplecli import files
from peoplecli.home import Home, previous_path

_JOURNALS = ".*.safetensors.journal"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Shut out other writers of the models in `path`'s folder, and undo any killed one's work."""
    with files.folder_lock(path):
        for journal in path.parent.glob(_JOURNALS):
            _undo(journal.with_name(journal.stem[1:]))
        yield


def recover(path: Path) -> None:
    """Before a model is read: wait for a replacement that is under way, or undo a killed one."""
    if any(path.parent.glob(_JOURNALS)) and files.is_writable(path.parent):
        with locked(path):
            pass


def files_of_name(path: Path) -> list[Path]:
    """The previous model, its export, the model at `path` and its export, in the order replaced."""
    export = Home(path.parent.parent).export_path(path.stem)
    return [previous_path(path), previous_path(export), path, export]


def replace_together(path: Path, contents: Mapping[Path, bytes | None]) -> None:
    """Give some of `files_of_name(path)` new contents, or None to remove them. Hold the lock."""
    places = files_of_name(path)
    digests = {place: _digest(content) for place, content in contents.items()}
    changed = [p for p in places if p in contents and digests[p] != files.digest(p)]
    journal = {str(places.index(place)): digests[place] for place in changed}
    try:
        _discard_copies(path)
        for place in changed:
            # A private model stays private as the previous one.
            _write_copies(place, contents[place], mode_of=places[2 + places.index(place) % 2])
        files.write_bytes(_journal(path), json.dumps(journal).encode())
        for place in changed:
            with files.explained(place):
                if contents[place] is None:
                    _real(place).unlink()
                else:
                    files.put_in_place(_copy(place, "new"), _real(place))
        _journal(path).unlink()
    finally:
        with suppress(OSError):  # The journal then stays, for the next to try.
            _undo(path)


def _write_copies(place: Path, content: bytes | None, mode_of: Path) -> None:
    files.check_destination(place)
    with files.explained(place):
        if place.exists():
            files.write_copy(_copy(place, "old"), place.read_bytes(), mode_of=place)
        if content is not None:
            files.write_copy(_copy(place, "new"), content, mode_of=mode_of)


def _undo(path: Path) -> None:
    """Restore each file that still holds what an uncommitted replacement put there."""
    if (journal := _journal(path)).exists():
        places = files_of_name(path)
        for at, digest in reversed(json.loads(journal.read_bytes()).items()):
            if files.digest(place := places[int(at)]) != digest:
                continue
            if (old := _copy(place, "old")).exists():
                old.replace(_real(place))
            else:
                _real(place).unlink(missing_ok=True)
        journal.unlink()
    _discard_copies(path)


def _discard_copies(path: Path) -> None:
    for place in files_of_name(path):
        for copy in (_copy(place, "new"), _copy(place, "old")):
            if os.path.lexists(copy):
                copy.unlink()


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _journal(path: Path) -> Path:
    return path.with_name(f".{path.name}.journal")


def _real(place: Path) -> Path:
    """A link stays a link, and the file behind it is replaced."""
    return Path(os.path.realpath(place))


def _copy(place: Path, age: str) -> Path:
    return _real(place).with_name(f".{place.name}.{age}")
