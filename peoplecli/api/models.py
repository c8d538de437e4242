"""`load`, `info`, `promote`, `export_onnx` and `sample`: the functions about files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from peoplecli.config import SampleLayout, TaskName, check_choice, whole_number
from peoplecli.display.blocks import displayed
from peoplecli.display.models import info_view
from peoplecli.errors import ModelError, UsageError, installed_packages
from peoplecli.events import ColumnSummary, Note, Progress, Reporter
from peoplecli.exporting.results import Export
from peoplecli.files.check import check_destination
from peoplecli.home import Home, StrPath
from peoplecli.inference.engines import saved_export
from peoplecli.inference.example import example_rows
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, worded
from peoplecli.model.card import Card
from peoplecli.model.command import train_command
from peoplecli.model.file import copy_model, is_superseded, open_model
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.tasks import Regression


@displayed(info_view, "name", "task", "target", "rows", "export")
@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The keys of `people info --json`. An export does not know how its model was trained.

    `export` is "current", "stale", "missing" or "damaged". `operators` is "standard" if the export
    uses only standard ONNX operators, and "onnxruntime" if it needs that runtime's own. `unit` is
    the target's, and `loss` the one that ran. `trained` is a time in UTC, which files of formats 1
    and 2 do not hold. `command` would train the model again. If only a `sample` of the table was
    used, `sampled_from` counts all its rows. `example` has three made-up rows, each with the
    `inputs` that the ONNX graph takes and the `outputs` that it gives. A model that has no graph
    yet, as an earlier release saved it, has none until it is exported.
    """

    name: str
    path: Path | None
    task: TaskName
    target: str
    unit: str | None = None
    classes: list[str]
    positive: str | None
    threshold: float | None
    costs: dict[str, float] | None
    rule: str | None
    network: str
    loss: str | None = None
    quantile: float | None = None
    exposure: str | None = None
    series: list[str] = field(default_factory=list)
    increasing: list[str] = field(default_factory=list)
    decreasing: list[str] = field(default_factory=list)
    recipe: str | None = None
    seed: int | None = None
    data: str | None = None
    sample: int | None = None
    sampled_from: int | None = None
    split: str | None = None
    folds: int | None = None
    ahead: int | None = None
    rows: int
    test_rows: int
    epochs: int | None = None
    best_epoch: int | None = None
    trained: str | None = None
    command: str | None = None
    fingerprint: str
    export: str = "current"
    operators: str
    columns: list[ColumnSummary]
    example: list[dict[str, dict[str, Any]]] | None = None


@installed_packages()
def load(model: StrPath, *, home: StrPath | None = None) -> Model:
    """Open a saved model.

    Args:
        model: Its name, or the path of its .safetensors file.
        home: The folder that holds models/ and exports/.
    """
    return open_model(model, home)


def list_models(*, home: StrPath | None = None) -> list[str]:
    """The names of the trained models, sorted, and without the previous ones.

    Args:
        home: The folder that holds models/ and exports/.
    """
    return Home.at(home).model_names()


@installed_packages()
def info(model: Model | StrPath, *, home: StrPath | None = None) -> ModelInfo:
    """Describe a model or an export.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        home: The folder that holds models/ and exports/.
    """
    predictor = Predictor(model, home=home)
    saved = predictor.model
    if saved is None:
        assert not isinstance(model, Model)
        described = _card_info(predictor.card, predictor.name, Path(model))
    else:
        described = _with_training_info(_card_info(saved.card, saved.name, saved.path), saved)
    has_graph = described.export == "current" or (saved and saved.graph)
    return replace(described, example=example_rows(predictor) if has_graph else None)


def _card_info(card: Card, name: str, path: Path | None) -> ModelInfo:
    """What both a model and its export know."""
    schema = card.schema
    target = schema.target
    card_info = ModelInfo(
        name=name,
        path=path,
        task=target.task,
        target=target.name,
        classes=list(target.classes),
        positive=target.positive,
        threshold=None,
        costs=None,
        rule=target.describe_rule(),
        network=card.network,
        quantile=target.quantile,
        exposure=schema.exposure,
        series=list(schema.series),
        increasing=list(schema.increasing),
        decreasing=list(schema.decreasing),
        rows=card.training_rows,
        test_rows=card.calibration.rows if card.calibration else 0,
        fingerprint=card.fingerprint,
        operators="onnxruntime" if schema.texts else "standard",
        columns=[replace(column, detail=worded(column.detail)) for column in schema.describe()],
    )
    if isinstance(target, Regression):
        return replace(card_info, unit=target.unit.name if target.unit else None, loss=target.loss)
    threshold = None if target.positive is None else target.threshold
    return replace(card_info, threshold=threshold, costs=target.costs or None)


def _with_training_info(card_info: ModelInfo, model: Model) -> ModelInfo:
    config = model.config
    export_state, _ = saved_export(model)
    return replace(
        card_info,
        loss=model.run.loss,
        recipe=config.recipe,
        seed=config.seed,
        data=label_of(model.origin.data) if model.origin else None,
        sample=config.sample,
        sampled_from=model.origin.sampled_from if model.origin else None,
        command=_retraining_command(model),
        split=_describe_split(model),
        folds=config.folds,
        ahead=config.ahead,
        trained=model.trained,
        test_rows=model.run.test_rows,
        epochs=model.run.epochs,
        best_epoch=model.run.best_epoch,
        export=export_state,
    )


def _describe_split(model: Model) -> str:
    config = model.config
    if config.split_time is not None:
        split = f"by time: {config.split_time}"
    elif config.split_group is not None:
        split = f"by group: {config.split_group}"
    else:
        split = "random"
    if model.card.holdout.refitted and not config.folds:
        split += ", then refitted on all rows"
    return split


def _retraining_command(model: Model) -> str | None:
    if model.origin is None or model.path is None:
        return None
    folder = model.path.parent
    data = [file.as_argument(folder) for file in model.origin.data if not file.bundled]
    test = [file.as_argument(folder) for file in model.origin.test if not file.bundled]
    return train_command(model, data, test)


@installed_packages()
def promote(
    model: Model | StrPath,
    to: str,
    *,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Model:
    """Make a copy of a model the model `to`, with its decision and any current export.

    The model that it replaces is kept, so `promote("churn@previous", "churn")` rolls back.

    Args:
        model: A `Model`, its name or its path.
        to: The name that the copy takes.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    path = Home.at(home).new_model_path(str(to))
    check_destination(path)
    model = open_model(model, home)
    reporter = Reporter(progress)
    if model.path and model.path.resolve() == path.resolve() and not is_superseded(model):
        raise UsageError(f"This is the model {quoted(to)} already.", hint="Name another.")
    copy = copy_model(model, path)
    export_state, _ = saved_export(copy)
    if export_state in ("stale", "damaged"):
        text = f"{copy.export_path} is not the export of the model that is now {quoted(to)}."
        reporter(Note(text, warning=True, hint=f"Before you ship it, run: people export {to}"))
    return replace(copy, warnings=reporter.warnings)


@installed_packages()
def export_onnx(
    model: Model | StrPath,
    path: StrPath | None = None,
    *,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Export:
    """Write the model as one ONNX file, if that agrees with PyTorch within 1e-4.

    Args:
        model: A `Model`, its name or its path.
        path: The .onnx file. By default, exports/NAME.onnx in the model's home.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    from peoplecli.exporting.export import export_model

    model = open_model(model, home)
    reporter = Reporter(progress)
    destination = model.export_path if path is None else Path(path)
    if destination is None or destination.suffix.lower() != ".onnx":
        raise UsageError(f"An export's name ends in .onnx, and {destination} does not.")
    if path is None and is_superseded(model) and model.path and model.path.exists():
        raise ModelError(
            f"{model.path} holds another training now, so {destination} was left to it.",
            hint="To export this one, give a path.",
        )
    export = export_model(model, destination, reporter, reuse_graph=False)
    return replace(export, warnings=reporter.warnings)


def sample(
    rows: int, output: StrPath = "-", *, seed: int = 0, layout: SampleLayout = "encoded"
) -> None:
    """Write made-up People rows from our own generator.

    Args:
        rows: How many.
        output: A text or Parquet file, or "-" for stdout.
        seed: One seed gives one sequence of rows.
        layout: "encoded" for the articles' nine numbers a row, or "table" for headers and words.
    """
    from peoplecli.presets.sample import write_sample

    check_choice(option("layout"), layout, SampleLayout)
    rows = whole_number(option("rows"), rows, least=0)
    seed = whole_number(option("seed"), seed, least=0)
    write_sample(rows, seed, layout, None if output == "-" else Path(output))
