"""Where a model's rows came from, so that they can be found again and proved unchanged."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from peoplecli.errors import DataError
from peoplecli.files.check import file_digest
from peoplecli.messages import option
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, files_of, path_of
from peoplecli.tables.text import STDIN


@dataclass(frozen=True)
class DataFile:
    """A file that a model's rows came from.

    `places` are the paths at which to look for it, relative to the models folder or absolute.
    A file that comes with the package has none, and `bundled` is its name.
    `digest` is None for a stream or a frame, which cannot be read again. `size` counts the bytes
    of a single file, from format 5 on.
    """

    label: str
    digest: str | None
    places: list[str]
    bundled: str | None = None
    size: int | None = None

    @classmethod
    def of(cls, source: Source, models_folder: Path) -> "DataFile":
        label = label_of([source])
        given_path = path_of(source)
        if given_path is None or given_path == STDIN:
            return cls(label, digest=None, places=[])
        name = Path(given_path).name
        if given_path == bundled_path(name):
            return cls(label, digest_of(given_path), places=[], bundled=name)
        # The relative path survives a move of the whole project, and the absolute path a move of
        # the model alone.
        path = Path(given_path).resolve()
        models_folder = models_folder.resolve()
        places = [str(path)]
        if path.drive == models_folder.drive:
            places.insert(0, Path(os.path.relpath(path, models_folder)).as_posix())
        size = path.stat().st_size if path.is_file() else None
        return cls(label, digest_of(given_path), places, size=size)

    def as_argument(self, models_folder: Path) -> str:
        """What `--data` would be given for it, from the current folder."""
        if not self.places:
            return "-" if self.label == "stdin" else "FILE"
        candidates = [(models_folder / place).resolve() for place in self.places]
        path = next((path for path in candidates if path.exists()), candidates[-1])
        if Path.cwd() in path.parents:
            path = path.relative_to(Path.cwd())
        return str(path)

    def find(self, models_folder: Path) -> str:
        """The file's path, if it still holds the bytes that it held at training."""
        if self.digest is None:
            raise DataError(
                f"The model's rows came from {self.label}, which cannot be read again.",
                hint=f"Give the rows with {option('data', metavar='FILE')}.",
            )
        places = [bundled_path(self.bundled)] if self.bundled else self.places
        candidates = [(models_folder / place).resolve() for place in places]
        existing = [path for path in candidates if path.exists()]
        for path in existing:
            if digest_of(path) == self.digest:
                return str(path)
        if existing:
            cause = f"{existing[0]} has changed since training"
        else:
            cause = f"{places[-1]} is gone, and was used in training"
        raise DataError(
            f"{cause}, so its training and test rows can no longer be told apart.",
            hint="Restore the file, retrain, or give other rows with "
            f"{option('data', metavar='FILE')}.",
        )


@dataclass(frozen=True)
class Origin:
    """A model's data files, and how they were read.

    With no `test` files, the test rows are those of `data` that the model's holdout marks.
    `new_columns` were ignored only because the earlier model, as of `--like`, lacked them.
    `sampled_from` counts the rows of `data`, if only a sample of them was used.
    """

    data: list[DataFile]
    test: list[DataFile]
    options: ReadOptions
    new_columns: list[str] = field(default_factory=list)
    sampled_from: int | None = None

    @property
    def sizes_by_digest(self) -> dict[str, int]:
        """All that an export says of these files: enough to know one again, and no path."""
        sources = (*self.data, *self.test)
        return {file.digest: file.size for file in sources if file.digest and file.size}


def bundled_path(name: str) -> str:
    """The path of a data file that comes with the package, or "" if those are not installed."""
    try:
        return str(files("peoplecli.data") / name)
    except ModuleNotFoundError:
        return ""


def digest_of(source: Source) -> str | None:
    """The SHA-256 of a file or of a folder's parts; None for what cannot be read twice."""
    path = path_of(source)
    if path is None or path == STDIN:
        return None
    if not Path(path).is_dir():
        return file_digest(Path(path))
    parts = [Path(part) for part in files_of(path)]
    lines = [f"{part.relative_to(path).as_posix()} {file_digest(part)}" for part in parts]
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def is_pipe(source: Source) -> bool:
    """Whether a source can be read only once."""
    path = path_of(source)
    if path is None:
        return False
    return path == STDIN or not (Path(path).is_file() or Path(path).is_dir())


def are_same(sources: Sequence[Source], known: Sequence[DataFile]) -> bool:
    """Whether the sources hold the same bytes as the `known` files, in the same order."""
    known_digests = [file.digest for file in known]
    return None not in known_digests and list(map(digest_of, sources)) == known_digests


def label_of(sources: Sequence[Source | DataFile]) -> str:
    """A short name for the sources, without folders, such as "march.csv and 2 more"."""
    label = _label(sources[0])
    return label if len(sources) == 1 else f"{label} and {len(sources) - 1} more"


def _label(source: Source | DataFile) -> str:
    if isinstance(source, DataFile):
        return source.label
    path = path_of(source)
    if path is None:
        return "a frame"
    if path == STDIN:
        return "stdin"
    name = Path(path).absolute().name
    return "the bundled sample" if path == bundled_path(name) else name
