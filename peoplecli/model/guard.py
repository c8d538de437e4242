"""The check that every output passes before any work: it may replace nothing that is being read."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from peoplecli.errors import DataError, UsageError
from peoplecli.files import check_destination
from peoplecli.model.model import Model
from peoplecli.tables.reader import STDIN, Source, files_of, path_of

_HINT = "Choose another name."


def check_outputs(outputs: Sequence[Path | None], inputs: Iterable[Source | Model | None]) -> None:
    """Refuse outputs that cannot be written, or that would overwrite an input or each other.

    Args:
        outputs: All that a command writes. None is stdout, which the shell may send to any file.
        inputs: All that it reads. A folder stands for its parts, "-" for the file behind stdin,
            and a `Model` for its file, its export and its training data. Frames are passed over.
    """
    paths = dict(_roles(inputs, is_exporting=any(_is_export(path) for path in outputs)))
    taken = {_identity(file): role for path, role in paths.items() for file in _files(path)}
    folders = [Path(path) for path in paths if os.path.isdir(path)]  # noqa: PTH112
    descriptors = set()
    for output in outputs:
        target = 1 if output is None else check_destination(output)
        if target is None or (identity := _identity(target)) is None:
            continue
        # Two descriptors can share a file, as under `> log 2>&1`: neither replaces it.
        if identity in taken and not (isinstance(target, int) and identity in descriptors):
            cause = f"{output or 'stdout'} is also {taken[identity]}, and would be overwritten."
            raise UsageError(cause, hint=_HINT)
        taken[identity] = "the output"
        if isinstance(target, int):
            descriptors.add(identity)
        elif folder := next((each for each in folders if _would_join(target, each)), None):
            cause = f"{output} lies in {folder}, and would be read as a part of that table."
            raise UsageError(cause, hint="Choose another folder.")


def _is_export(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".onnx"


def _roles(
    inputs: Iterable[Source | Model | None], *, is_exporting: bool
) -> Iterator[tuple[str, str]]:
    """Each input's path, and what a message calls it."""
    paths = []
    for each in inputs:
        if not isinstance(each, Model):
            paths.append(path_of(each))
        elif each.path:
            for file in (*each.origin.data, *each.origin.test) if each.origin else ():
                for place in file.places:
                    yield str(each.path.parent / place), "an input of the model's training"
            paths += [str(each.path), None if is_exporting else str(each.export_path)]
    yield from ((path, "an input") for path in paths if path is not None)


def _files(path: str) -> list[int | Path]:
    if path == STDIN:
        return [0]
    with suppress(DataError):  # What cannot be read is refused by whoever reads it.
        return list(map(Path, files_of(path)))
    return []


def _identity(file: int | Path) -> object:
    """Equal for two names of one regular file, links included; None for a pipe or device."""
    try:
        status = os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        # A file that is yet to be made, in any case, as on Windows and macOS.
        return str(file).casefold() if isinstance(file, Path) else None
    if not stat.S_ISREG(status.st_mode):
        return None
    if not status.st_ino and isinstance(file, Path):  # Some of Windows' shares number no file.
        return str(file.resolve()).casefold()
    return status.st_dev, status.st_ino


def _would_join(target: Path, folder: Path) -> bool:
    """Whether a file would lie among a folder's parts. Readers pass over `_name` and `.name`."""
    folder = folder.resolve()
    if not target.is_relative_to(folder):
        return False
    return not any(name.startswith(("_", ".")) for name in target.relative_to(folder).parts)
