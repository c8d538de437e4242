"""Where a model's rows came from, so that they can be found again and proved unchanged."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from peoplecli.choices import Split
from peoplecli.errors import DataError
from peoplecli.files import digest
from peoplecli.presets import sample_path
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.stream import STDIN

SAMPLE_LABEL = "the bundled sample"


@dataclass(frozen=True)
class DataFile:
    """`places` are paths to try, from the models folder. `digest` is None for a stream or frame."""

    label: str
    digest: str | None
    places: list[str]
    sample: Split | None = None

    @staticmethod
    def label_of(source: Source) -> str:
        given = path_of(source)
        return "a frame" if given is None else "stdin" if given == STDIN else Path(given).name

    @classmethod
    def of(cls, source: Source, folder: Path) -> "DataFile":
        given = path_of(source)
        if given is None or given == STDIN:
            return cls(cls.label_of(source), None, [])
        for split in get_args(Split):
            if given == sample_path(split):
                return cls(SAMPLE_LABEL, digest(Path(given)), [], split)
        path = Path(given).resolve()
        # The relative path survives a move of the whole project; the absolute, of the model.
        same_drive = path.drive == folder.resolve().drive
        relative = [Path(os.path.relpath(path, folder.resolve())).as_posix()] if same_drive else []
        return cls(cls.label_of(source), digest(path), [*relative, str(path)])

    def find(self, folder: Path) -> str:
        """The file's path, if it still holds the bytes that it held at training."""
        if self.digest is None:
            raise DataError(
                f"The model's rows came from {self.label}, which cannot be read again. "
                "Give the rows with --data FILE."
            )
        places = [sample_path(self.sample)] if self.sample else self.places
        paths = [path for place in places if (path := (folder / place).resolve()).exists()]
        for path in paths:
            if digest(path) == self.digest:
                return str(path)
        what = (
            f"{paths[0]} has changed since" if paths else f"{places[-1]} is gone, and was used in"
        )
        raise DataError(
            f"{what} training, so its training and test rows can no longer be told apart. "
            "Restore the file, retrain, or give other rows with --data FILE."
        )


@dataclass(frozen=True, kw_only=True)
class Origin:
    """With no `test` file, the test rows are those of `data` that the model's holdout marks."""

    data: DataFile
    test: DataFile | None
    options: ReadOptions
    ignore: list[str]
    categorical: list[str]
    numeric: list[str]
    holdout: float

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Origin":
        parts: dict[str, Any] = {
            "data": DataFile(**stored["data"]),
            "test": stored["test"] and DataFile(**stored["test"]),
            "options": ReadOptions(**stored["options"]),
        }
        return cls(**(stored | parts))
