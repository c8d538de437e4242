"""Train a model on a table, export it as one ONNX file, and score large files with it.

The names here, and those in `peoplecli.sklearn`, are the public API; every other module is
internal. They load on first use, so that importing the package, and `people --help`, stay quick.
"""

import ast
import os
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.4.0"

# onnxruntime reports usage to its makers unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from peoplecli.api.comparison import compare as compare
    from peoplecli.api.decisions import decide as decide
    from peoplecli.api.evaluation import effects as effects
    from peoplecli.api.evaluation import evaluate as evaluate
    from peoplecli.api.evaluation import report as report
    from peoplecli.api.forecasting import forecast as forecast
    from peoplecli.api.inference import explain as explain
    from peoplecli.api.inference import predict as predict
    from peoplecli.api.inference import score as score
    from peoplecli.api.inference import serve as serve
    from peoplecli.api.inspection import inspect as inspect
    from peoplecli.api.models import ModelInfo as ModelInfo
    from peoplecli.api.models import export_onnx as export_onnx
    from peoplecli.api.models import info as info
    from peoplecli.api.models import list_models as list_models
    from peoplecli.api.models import load as load
    from peoplecli.api.models import promote as promote
    from peoplecli.api.models import sample as sample
    from peoplecli.api.training import train as train
    from peoplecli.errors import DataError as DataError
    from peoplecli.errors import ModelError as ModelError
    from peoplecli.errors import PeopleError as PeopleError
    from peoplecli.errors import PeopleWarning as PeopleWarning
    from peoplecli.errors import RecordError as RecordError
    from peoplecli.errors import UsageError as UsageError
    from peoplecli.evaluation.comparison import Comparison as Comparison
    from peoplecli.evaluation.decisions import Decision as Decision
    from peoplecli.evaluation.effects import Effect as Effect
    from peoplecli.evaluation.effects import Effects as Effects
    from peoplecli.evaluation.evaluate import Evaluation as Evaluation
    from peoplecli.evaluation.groups import Decile as Decile
    from peoplecli.evaluation.segments import Segment as Segment
    from peoplecli.events import Advance as Advance
    from peoplecli.events import ColumnsFound as ColumnsFound
    from peoplecli.events import ColumnSummary as ColumnSummary
    from peoplecli.events import Epoch as Epoch
    from peoplecli.events import Event as Event
    from peoplecli.events import Note as Note
    from peoplecli.exporting.results import Export as Export
    from peoplecli.inference.predictor import Explanation as Explanation
    from peoplecli.inference.predictor import Predictor as Predictor
    from peoplecli.inspection.findings import Finding as Finding
    from peoplecli.inspection.findings import Inspection as Inspection
    from peoplecli.model.model import Model as Model
    from peoplecli.scoring.totals import DriftError as DriftError
    from peoplecli.scoring.totals import ScoreSummary as ScoreSummary
    from peoplecli.tables.options import ReadOptions as ReadOptions
    from peoplecli.tasks.predictions import Predictions as Predictions
else:
    # The imports above are the one list of public names: this maps each name to its module.
    _MODULES = {
        alias.name: node.module
        for node in ast.walk(ast.parse(__loader__.get_source(__name__)))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
