"""Where models and exports live."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from peoplecli.errors import ModelError
from peoplecli.messages import quoted

StrPath = str | os.PathLike[str]

_NAME = re.compile(r"\w[\w.\- ]{0,59}")


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def at(cls, folder: StrPath | None = None) -> "Home":
        return cls(Path(folder or os.environ.get("PEOPLE_HOME") or ".").expanduser())

    def model_path(self, name: str) -> Path:
        return self.folder / "models" / f"{_checked(name)}.safetensors"

    def export_path(self, name: str) -> Path:
        return self.folder / "exports" / f"{_checked(name)}.onnx"

    def model_names(self) -> list[str]:
        paths = (self.folder / "models").glob("*.safetensors")
        return sorted(path.stem for path in paths if _NAME.fullmatch(path.stem))


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name) or name.lower().endswith((".onnx", ".safetensors")):
        raise ModelError(
            f"{quoted(name)} is not a model name. Use up to 60 letters, digits, dots, dashes and "
            "underscores, with no folder or file extension; --home chooses the folder."
        )
    return name
