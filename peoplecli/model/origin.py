"""Where a model's rows came from, so that they can be found again and proved unchanged."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from peoplecli.errors import DataError
from peoplecli.files import digest
from peoplecli.messages import option
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, files_of, path_of
from peoplecli.tables.text import STDIN


@dataclass(frozen=True)
class DataFile:
    """A file that a model's rows came from.

    `places` are paths to try, from the models folder, unless it is `bundled` with the package.
    `digest` is None for a stream or a frame, which cannot be read again.
    """

    label: str
    digest: str | None
    places: list[str]
    bundled: str | None = None

    @classmethod
    def of(cls, source: Source, folder: Path) -> "DataFile":
        given = path_of(source)
        if given is None or given == STDIN:
            return cls(label_of([source]), None, [])
        if given == bundled_path(Path(given).name):
            return cls(label_of([source]), digest_of(given), [], Path(given).name)
        path = Path(given).resolve()
        # The relative path survives a move of the whole project; the absolute, of the model.
        same_drive = path.drive == folder.resolve().drive
        relative = [Path(os.path.relpath(path, folder.resolve())).as_posix()] if same_drive else []
        return cls(label_of([source]), digest_of(given), [*relative, str(path)])

    def as_argument(self, folder: Path) -> str:
        """What `--data` would be given for it, from the current folder."""
        if not self.places:
            return "-" if self.label == "stdin" else "FILE"
        paths = [(folder / place).resolve() for place in self.places]
        path = next((each for each in paths if each.exists()), paths[-1])
        return str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)

    def find(self, folder: Path) -> str:
        """The file's path, if it still holds the bytes that it held at training."""
        if self.digest is None:
            raise DataError(
                f"The model's rows came from {self.label}, which cannot be read again.",
                hint=f"Give the rows with {option('data', metavar='FILE')}.",
            )
        places = [bundled_path(self.bundled)] if self.bundled else self.places
        paths = [path for place in places if (path := (folder / place).resolve()).exists()]
        for path in paths:
            if digest_of(path) == self.digest:
                return str(path)
        what = (
            f"{paths[0]} has changed since" if paths else f"{places[-1]} is gone, and was used in"
        )
        raise DataError(
            f"{what} training, so its training and test rows can no longer be told apart.",
            hint="Restore the file, retrain, or give other rows with "
            f"{option('data', metavar='FILE')}.",
        )


@dataclass(frozen=True)
class Origin:
    """A model's data files, and how they were read.

    With no `test` files, the test rows are those of `data` that the model's holdout marks.
    `new_columns` were ignored only because the model that this one is like lacked them.
    `sampled_from` counts the rows of `data`, if only a sample of them was used.
    """

    data: list[DataFile]
    test: list[DataFile]
    options: ReadOptions
    new_columns: list[str] = field(default_factory=list)
    sampled_from: int | None = None


def bundled_path(name: str) -> str:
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
        return digest(Path(path))
    parts = [f"{Path(p).relative_to(path).as_posix()} {digest(Path(p))}" for p in files_of(path)]
    return hashlib.sha256(os.fsencode("\n".join(parts))).hexdigest()


def is_pipe(source: Source) -> bool:
    """Whether it can be read only once."""
    path = path_of(source)
    return path is not None and (path == STDIN or not (Path(path).is_file() or Path(path).is_dir()))


def are_same(sources: Sequence[Source], known: Sequence[DataFile]) -> bool:
    digests = [each.digest for each in known]
    return None not in digests and list(map(digest_of, sources)) == digests


def label_of(sources: Sequence[Source | DataFile]) -> str:
    """A name for some rows that holds no folder."""
    first, more = sources[0], f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    if isinstance(first, DataFile):
        return first.label + more
    path = path_of(first)
    if path is None or path == STDIN:
        return ("a frame" if path is None else "stdin") + more
    name = Path(path).absolute().name
    return ("the bundled sample" if path == bundled_path(name) else name) + more
