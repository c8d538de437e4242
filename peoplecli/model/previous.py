"""Atomic replacement of a model's file, which keeps the one before it as NAME@previous.

Two files change, and only one rename is atomic. So the outgoing model is first copied to a hidden
file, the rename of the new model is the commit, and the copy then takes its place as the previous
one. After a kill, whoever comes next finishes that last step, or discards the copy.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peoplecli.files import folder_lock, replacing, write_bytes
from peoplecli.home import previous_path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Shut out other writers of the models in `path`'s folder, and finish any killed one."""
    with folder_lock(path):
        for outgoing in path.parent.glob(".*.safetensors.outgoing"):
            _settle(outgoing.with_name(outgoing.stem[1:]))
        yield


def replace_keeping_previous(path: Path, content: bytes) -> None:
    """The caller holds the lock."""
    try:
        with replacing(_outgoing(path)) as file:
            shutil.copymode(path, file.name)
            file.write(path.read_bytes())
        write_bytes(path, content)
    finally:
        _settle(path)


def finish_replacements(path: Path) -> None:
    """Bring a previous model up to date, if a run was killed while it replaced a model there."""
    if any(path.parent.glob(".*.safetensors.outgoing")):
        with locked(path):
            pass


def _outgoing(path: Path) -> Path:
    return path.with_name(f".{path.name}.outgoing")


def _settle(path: Path) -> None:
    if not (outgoing := _outgoing(path)).exists():
        return
    if path.exists() and outgoing.read_bytes() == path.read_bytes():
        outgoing.unlink()
    else:
        outgoing.replace(previous_path(path))
