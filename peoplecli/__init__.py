"""Train a model on a table, export it as one ONNX file, and score large files with it.

The names here, and those in `peoplecli.sklearn`, are the public API; every other module is
internal. They load on first use, so that importing the package, and `people --help`, stay quick.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.2.0"

# onnxruntime reports usage to its makers unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from peoplecli.api.comparison import compare
    from peoplecli.api.decisions import decide
    from peoplecli.api.evaluation import evaluate
    from peoplecli.api.inference import explain, predict, score, serve
    from peoplecli.api.inspection import inspect
    from peoplecli.api.models import (
        ModelInfo,
        export_onnx,
        info,
        list_models,
        load,
        promote,
        sample,
    )
    from peoplecli.api.reporting import effects, report
    from peoplecli.api.training import train
    from peoplecli.errors import (
        DataError,
        ModelError,
        PeopleError,
        PeopleWarning,
        RecordError,
        UsageError,
    )
    from peoplecli.evaluation.comparison import Comparison
    from peoplecli.evaluation.deciles import Decile
    from peoplecli.evaluation.decisions import Decision
    from peoplecli.evaluation.effects import Effect, Effects
    from peoplecli.evaluation.evaluate import Evaluation
    from peoplecli.evaluation.segments import Segment
    from peoplecli.events import Advance, ColumnsFound, ColumnSummary, Epoch, Event, Note
    from peoplecli.exporting.results import Export
    from peoplecli.inference.predictor import Explanation, Predictor
    from peoplecli.inspection.findings import Finding, Inspection
    from peoplecli.model.model import Model
    from peoplecli.scoring.totals import DriftError, ScoreSummary
    from peoplecli.tables.options import ReadOptions
    from peoplecli.tasks.predictions import Predictions

__all__ = [
    "Advance",
    "ColumnSummary",
    "ColumnsFound",
    "Comparison",
    "DataError",
    "Decile",
    "Decision",
    "DriftError",
    "Effect",
    "Effects",
    "Epoch",
    "Evaluation",
    "Event",
    "Explanation",
    "Export",
    "Finding",
    "Inspection",
    "Model",
    "ModelError",
    "ModelInfo",
    "Note",
    "PeopleError",
    "PeopleWarning",
    "Predictions",
    "Predictor",
    "ReadOptions",
    "RecordError",
    "ScoreSummary",
    "Segment",
    "UsageError",
    "compare",
    "decide",
    "effects",
    "evaluate",
    "explain",
    "export_onnx",
    "info",
    "inspect",
    "list_models",
    "load",
    "predict",
    "promote",
    "report",
    "sample",
    "score",
    "serve",
    "train",
]

_NAMES = {
    "api.comparison": "compare",
    "api.decisions": "decide",
    "api.evaluation": "evaluate",
    "api.inference": "explain predict score serve",
    "api.inspection": "inspect",
    "api.models": "ModelInfo export_onnx info list_models load promote sample",
    "api.reporting": "effects report",
    "api.training": "train",
    "errors": "DataError ModelError PeopleError PeopleWarning RecordError UsageError",
    "evaluation.comparison": "Comparison",
    "evaluation.deciles": "Decile",
    "evaluation.decisions": "Decision",
    "evaluation.effects": "Effect Effects",
    "evaluation.evaluate": "Evaluation",
    "evaluation.segments": "Segment",
    "events": "Advance ColumnSummary ColumnsFound Epoch Event Note",
    "exporting.results": "Export",
    "inference.predictor": "Explanation Predictor",
    "inspection.findings": "Finding Inspection",
    "model.model": "Model",
    "scoring.totals": "DriftError ScoreSummary",
    "tables.options": "ReadOptions",
    "tasks.predictions": "Predictions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
