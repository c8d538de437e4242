"""Whether a model's saved export still belongs to it."""

from typing import Literal

from peoplecli.model.trained import Model, export_path_of
from peoplecli.scoring.runtime import OnnxEngine


def saved_export(model: Model) -> tuple[Literal["current", "stale", "missing"], OnnxEngine | None]:
    """The export's state, and the export itself only if it is current."""
    path = export_path_of(model)
    if not path.exists():
        return "missing", None
    export = OnnxEngine.from_file(path)
    if export.card.fingerprint != model.contents.card.fingerprint:
        return "stale", None
    return "current", export
