"""Replaces a model, its export and their @previous copies as one step, or not at all.

Only one rename is atomic, so the steps are a transaction with an undo log. Each file's new and old
content is written beside it, then a journal, and only then is anything renamed. Removing the
journal commits. After an error the journal is undone at once, and after a kill by whoever next
opens a model in that folder. The command can then be run again, even a rollback, which is a swap.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from peoplecli.files.check import check_destination, explain_write_errors, file_digest, is_writable
from peoplecli.files.replace import put_in_place, write_bytes
from peoplecli.home import Home, previous_path

_JOURNAL_PATTERN = ".*.safetensors.journal"


class ModelFiles(NamedTuple):
    """The files of one model's name, in the order of replacing. A journal lists their indices."""

    previous_model: Path
    previous_export: Path
    model: Path
    export: Path

    @classmethod
    def of(cls, model_path: Path) -> "ModelFiles":
        export_path = Home(model_path.parent.parent).export_path(model_path.stem)
        return cls(previous_path(model_path), previous_path(export_path), model_path, export_path)

    def current_version(self, path: Path) -> Path:
        """`model` for either model file, and `export` for either export."""
        return self.model if path in (self.model, self.previous_model) else self.export


@contextmanager
def locked(model_path: Path) -> Iterator[None]:
    """Shut out other writers of the models in this folder, and undo any killed one's work."""
    from filelock import FileLock  # Not at the top: only writers need it.

    lock_path = model_path.with_name(".people.lock")
    with explain_write_errors(model_path):
        # Such a lock file is left when another user has copied the folder here.
        if lock_path.exists() and not is_writable(lock_path):
            lock_path.unlink(missing_ok=True)
        # The folder's permissions decide who may work in it, so the lock is open to all. It is
        # released when its process dies.
        with FileLock(lock_path, mode=0o666):
            for journal_path in model_path.parent.glob(_JOURNAL_PATTERN):
                _undo(journal_path.with_name(journal_path.stem.removeprefix(".")))
            yield


def recover(model_path: Path) -> None:
    """Before a model is read: wait for a replacement that is under way, or undo a killed one."""
    if any(model_path.parent.glob(_JOURNAL_PATTERN)) and is_writable(model_path.parent):
        with locked(model_path):
            pass


def replace_together(model_path: Path, contents: Mapping[Path, bytes | None]) -> None:
    """Give some `ModelFiles` new contents, or None to remove them. The caller holds the lock."""
    paths = ModelFiles.of(model_path)
    digests = {path: _digest(content) for path, content in contents.items()}
    changed = [path for path in paths if path in contents and digests[path] != file_digest(path)]
    journal = {str(paths.index(path)): digests[path] for path in changed}
    try:
        _discard_copies(model_path)
        for path in changed:
            # A private model stays private when it becomes the previous one.
            _write_copies(path, contents[path], mode_of=paths.current_version(path))
        write_bytes(_journal_path(model_path), json.dumps(journal).encode())
        for path in changed:
            with explain_write_errors(path):
                if contents[path] is None:
                    _real_path(path).unlink()
                else:
                    put_in_place(_copy_path(path, "new"), _real_path(path))
        _journal_path(model_path).unlink()
    finally:
        with suppress(OSError):  # The journal then stays, and the next process tries again.
            _undo(model_path)


def _write_copies(path: Path, content: bytes | None, mode_of: Path) -> None:
    check_destination(path)
    with explain_write_errors(path):
        if path.exists():
            _write_copy(_copy_path(path, "old"), path.read_bytes(), mode_of=path)
        if content is not None:
            _write_copy(_copy_path(path, "new"), content, mode_of=mode_of)


def _write_copy(path: Path, content: bytes, mode_of: Path) -> None:
    """Write a new file through to the disk, with the permissions of `mode_of` if that exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        with suppress(FileNotFoundError):
            shutil.copymode(mode_of, path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _undo(model_path: Path) -> None:
    """Restore each file that still holds what an uncommitted replacement put there."""
    journal_path = _journal_path(model_path)
    if journal_path.exists():
        paths = ModelFiles.of(model_path)
        journal = json.loads(journal_path.read_bytes())
        for index, new_digest in reversed(journal.items()):
            path = paths[int(index)]
            if file_digest(path) != new_digest:
                continue
            old_copy = _copy_path(path, "old")
            if old_copy.exists():
                old_copy.replace(_real_path(path))
            else:
                _real_path(path).unlink(missing_ok=True)
        journal_path.unlink()
    _discard_copies(model_path)


def _discard_copies(model_path: Path) -> None:
    for path in ModelFiles.of(model_path):
        for copy in (_copy_path(path, "new"), _copy_path(path, "old")):
            if os.path.lexists(copy):
                copy.unlink()


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _journal_path(model_path: Path) -> Path:
    return model_path.with_name(f".{model_path.name}.journal")


def _real_path(path: Path) -> Path:
    """The file behind any links. That is what gets replaced, so a link stays a link."""
    return Path(os.path.realpath(path))


def _copy_path(path: Path, version: Literal["new", "old"]) -> Path:
    return _real_path(path).with_name(f".{path.name}.{version}")
