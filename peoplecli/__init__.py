"""Train a classifier on a table, export it as one ONNX file, and score large files with it.

The names here are the public API; every other module is internal. They load on first use, so that
importing the package, and `people --help`, stay quick.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.0.0"

# onnxruntime reports usage to its makers unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from peoplecli.api import evaluate, export_onnx, load, predict, score, train
    from peoplecli.errors import PeopleError
    from peoplecli.evaluation.results import Evaluation
    from peoplecli.events import Event
    from peoplecli.exporting.results import Export
    from peoplecli.model.trained import Model
    from peoplecli.prediction.results import Predictions
    from peoplecli.scoring.totals import ScoreSummary
    from peoplecli.tables.options import ReadOptions

__all__ = [
    "Evaluation",
    "Event",
    "Export",
    "Model",
    "PeopleError",
    "Predictions",
    "ReadOptions",
    "ScoreSummary",
    "evaluate",
    "export_onnx",
    "load",
    "predict",
    "score",
    "train",
]

_MODULES = {
    "Evaluation": "evaluation.results",
    "Event": "events",
    "Export": "exporting.results",
    "Model": "model.trained",
    "PeopleError": "errors",
    "Predictions": "prediction.results",
    "ReadOptions": "tables.options",
    "ScoreSummary": "scoring.totals",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
