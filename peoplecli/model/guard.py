"""The check that every output passes before any work: it may replace nothing that is being read."""

import os
import stat
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from peoplecli.errors import DataError, UsageError
from peoplecli.files.check import check_destination, file_digest
from peoplecli.home import Home
from peoplecli.model.export_file import ExportFile
from peoplecli.model.file import readable_model
from peoplecli.model.model import Model
from peoplecli.tables.reader import Source, files_of, path_of
from peoplecli.tables.text import STDIN


def check_outputs(outputs: Sequence[Path | None], inputs: Iterable[Source | Model | None]) -> None:
    """Refuse outputs that cannot be written, or that would overwrite an input or each other.

    Args:
        outputs: All that a command writes. None is stdout, which the shell may send to any file.
        inputs: All that it reads. A folder stands for its parts, "-" for the file behind stdin,
            and a `Model` for its file, its export and its training data. So does the path of
            an export. Frames are passed over.
    """
    role_by_path = _input_roles(inputs, outputs)
    role_by_file = {
        _file_identity(file): role for path, role in role_by_path.items() for file in _files(path)
    }
    input_folders = [Path(path) for path in role_by_path if os.path.isdir(path)]  # noqa: PTH112
    files_behind_descriptors = set()
    for output in outputs:
        target = 1 if output is None else check_destination(output)  # 1 is stdout's descriptor.
        identity = None if target is None else _file_identity(target)
        if target is None or identity is None:
            continue
        # Two descriptors can share a file, as under `> log 2>&1`: neither replaces it.
        is_shared = isinstance(target, int) and identity in files_behind_descriptors
        if identity in role_by_file and not is_shared:
            raise UsageError(
                f"{output or 'stdout'} is also {role_by_file[identity]}, and would be overwritten.",
                hint="Choose another name.",
            )
        role_by_file[identity] = "the output"
        if isinstance(target, int):
            files_behind_descriptors.add(identity)
            continue
        for folder in input_folders:
            if _would_be_read_with(target, folder):
                raise UsageError(
                    f"{output} lies in {folder}, and would be read as a part of that table.",
                    hint="Choose another folder.",
                )


def _is_export(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".onnx"


def _input_roles(
    inputs: Iterable[Source | Model | None], outputs: Sequence[Path | None]
) -> dict[str, str]:
    """Each input's path, and what a message calls it."""
    training_paths: list[str] = []
    read_paths: list[str] = []
    for source in inputs:
        if not isinstance(source, Model):
            path = path_of(source)
            if path is None:
                continue
            read_paths.append(path)
            if _is_export(Path(path)):
                export = ExportFile.read(Path(path))
                training_paths += [str(file) for file in outputs if _was_trained_on(export, file)]
                for model in _models_of(Path(path), export.card.fingerprint):
                    read_paths.append(str(model.path))
                    training_paths += _training_paths(model)
        elif source.path:
            read_paths.append(str(source.path))
            if not any(map(_is_export, outputs)):
                read_paths.append(str(source.export_path))
            training_paths += _training_paths(source)
    roles = dict.fromkeys(training_paths, "an input of the model's training")
    return roles | dict.fromkeys(read_paths, "an input")


def _training_paths(model: Model) -> list[str]:
    if not (model.path and model.origin):
        return []
    files = (*model.origin.data, *model.origin.test)
    return [str(model.path.parent / place) for file in files for place in file.places]


def _was_trained_on(export: ExportFile, path: Path | None) -> bool:
    """Whether a file holds the bytes of a training file. Only one of the same size is read."""
    sizes = export.training_files
    with suppress(OSError):
        if path and path.is_file() and path.stat().st_size in sizes.values():
            return file_digest(path) in sizes
    return False


def _models_of(export: Path, fingerprint: str) -> list[Model]:
    """The models that an export may have come from. The export itself holds no paths.

    They are those of its name or its fingerprint: beside it, in its home, or in the current home.
    """
    homes = (Home(export.resolve().parent.parent), Home.at())
    folders = {export.resolve().parent, *((home.folder / "models").resolve() for home in homes)}
    paths = [path for folder in folders for path in folder.glob("*.safetensors")]
    related = [path for path in paths if path.stem == export.stem or _mentions(path, fingerprint)]
    return [model for model in map(readable_model, related) if model]


def _mentions(model_file: Path, text: str) -> bool:
    """Whether a model's metadata holds some text. This is far quicker than loading the model."""
    with suppress(OSError, SafetensorError), safe_open(model_file, "numpy") as file:
        return any(text in value for value in (file.metadata() or {}).values())
    return False


def _files(path: str) -> list[int | Path]:
    if path == STDIN:
        return [0]  # Its descriptor.
    try:
        return [Path(part) for part in files_of(path)]
    except DataError:  # What cannot be read is refused by whoever reads it.
        return []


def _file_identity(file: int | Path) -> Hashable:
    """Equal for two names of one regular file, links included; None for a pipe or device."""
    try:
        status = os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        # The file does not exist yet. Compare names, ignoring case as Windows and macOS do.
        return str(file).casefold() if isinstance(file, Path) else None
    if not stat.S_ISREG(status.st_mode):
        return None
    if not status.st_ino and isinstance(file, Path):  # Some Windows shares have no inode numbers.
        return str(file.resolve()).casefold()
    return status.st_dev, status.st_ino


def _would_be_read_with(target: Path, folder: Path) -> bool:
    """Whether a file would lie among a folder's parts. Readers pass over `_name` and `.name`."""
    folder = folder.resolve()
    if not target.is_relative_to(folder):
        return False
    return not any(name.startswith(("_", ".")) for name in target.relative_to(folder).parts)
