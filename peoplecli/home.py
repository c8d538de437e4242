"""Where models and exports live."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from peoplecli.errors import ModelError, UsageError
from peoplecli.messages import option, quoted

StrPath = str | os.PathLike[str]

PREVIOUS = "@previous"
_NAME_PATTERN = re.compile(r"\w[\w.\- ]{0,59}")


@dataclass(frozen=True)
class Home:
    """The folder that holds models/ and exports/."""

    folder: Path

    @classmethod
    def at(cls, folder: StrPath | None = None) -> "Home":
        """The given folder, or else $PEOPLE_HOME, or else the current folder."""
        return cls(Path(folder or os.environ.get("PEOPLE_HOME") or ".").expanduser())

    def model_path(self, name: str) -> Path:
        return self.folder / "models" / f"{_checked_name(name)}.safetensors"

    def new_model_path(self, name: str) -> Path:
        """Where to save a model under this name."""
        if name.endswith(PREVIOUS):
            raise UsageError(
                f"{quoted(name)} is kept for the model that the last replacement displaced.",
                hint=f"Choose a name without {PREVIOUS}.",
            )
        return self.model_path(name)

    def export_path(self, name: str) -> Path:
        return self.folder / "exports" / f"{_checked_name(name)}.onnx"

    def model_names(self) -> list[str]:
        """The names of the saved models, sorted, and without the previous ones."""
        paths = (self.folder / "models").glob("*.safetensors")
        return sorted(path.stem for path in paths if _NAME_PATTERN.fullmatch(path.stem))


def previous_path(path: Path) -> Path:
    """Where the model or export that came before this one is kept."""
    return path.with_stem(path.stem + PREVIOUS)


def _checked_name(name: str) -> str:
    base_name = name.removesuffix(PREVIOUS)
    if not _NAME_PATTERN.fullmatch(base_name) or base_name.lower().endswith(
        (".onnx", ".safetensors")
    ):
        raise ModelError(
            f"{quoted(name)} is not a model name.",
            hint="Use up to 60 letters, digits, dots, dashes and underscores, with no folder or "
            f"file extension; {option('home')} chooses the folder.",
        )
    return name
