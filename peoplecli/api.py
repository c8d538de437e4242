"""The public functions. Each imports what it needs when called: scoring must not load torch."""

import os
from collections.abc import Sequence
from pathlib import Path

from peoplecli.choices import (
    EngineName,
    LossName,
    NetworkName,
    OnError,
    RecipeName,
    Split,
    check_choice,
)
from peoplecli.errors import UsageError, installed_packages
from peoplecli.evaluation.results import Evaluation
from peoplecli.events import Note, Progress, silent
from peoplecli.exporting.results import Export
from peoplecli.home import Home, StrPath
from peoplecli.machine import allowed_cores
from peoplecli.model.trained import Model, export_path_of
from peoplecli.prediction.results import Predictions
from peoplecli.scoring.exports import saved_export
from peoplecli.scoring.plan import make_plan
from peoplecli.scoring.run import ScoringRun
from peoplecli.scoring.runtime import Engine, OnnxEngine
from peoplecli.scoring.settings import Settings
from peoplecli.scoring.totals import ScoreSummary
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source


@installed_packages()
def train(
    name: str,
    data: Source | None = None,
    target: str | None = None,
    *,
    test: Source | None = None,
    holdout: float | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    positive: str | None = None,
    network: NetworkName | None = None,
    loss: LossName | None = None,
    recipe: RecipeName = "fast",
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train on a path or a pandas or polars frame, and save the model as `name` under `home`.

    "gender" and "politics" need no data or target. Without `test`, a stratified `holdout` share of
    the rows, 0.2 by default, is kept from training.
    """
    from peoplecli.training.request import Method, make_request

    request = make_request(
        name,
        data,
        target,
        test=test,
        holdout=holdout,
        ignore=_names(ignore),
        categorical=_names(categorical),
        numeric=_names(numeric),
        positive=None if positive is None else str(positive),
        options=options or ReadOptions(),
    )
    method = Method.chosen(request.preset, network, loss, recipe, epochs, lr, batch_size, seed)
    path = Home.at(home).model_path(name)

    from peoplecli.training.train import train_model

    return train_model(request, method, path, progress or silent)


@installed_packages()
def load(model: StrPath, *, home: StrPath | None = None) -> Model:
    """Open a saved model by its name, or by the path of its .safetensors file."""
    from peoplecli.model.file import load_model, load_named

    if os.fspath(model).endswith(".safetensors"):
        return load_model(Path(model))
    return load_named(os.fspath(model), Home.at(home))


@installed_packages()
def evaluate(
    model: Model | StrPath,
    data: Source | None = None,
    *,
    split: Split | None = None,
    threshold: float | None = None,
    by: str | None = None,
    options: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a model on `data`, or else on its own test (the default) or train `split`."""
    from peoplecli.evaluation.evaluate import evaluate_model

    return evaluate_model(
        _loaded(model),
        data,
        split=split,
        threshold=threshold,
        by=by,
        options=options or ReadOptions(),
        progress=progress or silent,
    )


@installed_packages()
def predict(
    model: Model | StrPath,
    data: Source,
    *,
    threshold: float | None = None,
    coverage: float | None = None,
    options: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Predictions:
    """Predict for every row of a frame or file, in memory. `score` streams instead."""
    from peoplecli.prediction.predict import Predictor

    predictor = Predictor(_loaded(model), threshold, coverage, progress or silent)
    return predictor.table(data, options or ReadOptions())


@installed_packages()
def export_onnx(
    model: Model | StrPath, path: StrPath | None = None, *, progress: Progress | None = None
) -> Export:
    """Write the model as one ONNX file, by default to its home's exports, if it passes parity."""
    from peoplecli.exporting.export import export_model

    model = _loaded(model)
    destination = export_path_of(model) if path is None else Path(path)
    if destination.suffix.lower() != ".onnx":
        raise UsageError(f"An export's name ends in .onnx, and {destination} does not.")
    return export_model(model, destination, progress or silent)


@installed_packages()
def score(
    model: Model | StrPath,
    data: Source | list[Source] | tuple[Source, ...],
    output: StrPath,
    *,
    keep: Sequence[str] = (),
    engine: EngineName = "onnx",
    threshold: float | None = None,
    coverage: float | None = None,
    on_error: OnError = "stop",
    rejects: StrPath | None = None,
    escape: bool = True,
    threads: int | None = None,
    skip_existing: bool = False,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> ScoreSummary:
    """Stream files through a model, a model's name or an .onnx file.

    `output` is a .tsv, .csv or .parquet file, a folder ending in "/", or "-" for stdout.
    """
    check_choice("--engine", engine, EngineName)
    if threads is not None and threads < 1:
        raise UsageError("--threads must be 1 or more.")
    if rejects is not None and on_error != "skip":
        raise UsageError("--rejects lists skipped rows, so it needs --on-error skip.")
    if cluster is not None and engine != "onnx":
        raise UsageError("--cluster scores with the export, so it cannot use --engine torch.")
    sources = list(data) if isinstance(data, list | tuple) else [data]
    plan = make_plan(
        sources, output, rejects, skip_existing=skip_existing, on_cluster=cluster is not None
    )
    settings = Settings(
        keep=_names(keep),
        threshold=threshold,
        coverage=coverage,
        on_error=on_error,
        escape=escape,
        options=options or ReadOptions(),
    )
    progress = progress or silent
    chosen = _engine(model, engine, settings, home, progress)
    run = ScoringRun(chosen, plan, settings, threads or allowed_cores(), progress)
    return run.run(skip_existing=skip_existing, cluster=cluster)


def _engine(
    model: Model | StrPath,
    name: EngineName,
    settings: Settings,
    home: StrPath | None,
    progress: Progress,
) -> Engine:
    if not isinstance(model, Model) and os.fspath(model).lower().endswith(".onnx"):
        if name == "torch":
            raise UsageError("--engine torch needs a model's name, not an .onnx file.")
        export = OnnxEngine.from_file(Path(model))
        settings.check(export.card)
        return export
    model = _loaded(model, home)
    settings.check(model.contents.card)
    if name == "onnx":
        return _current_export(model, progress)

    from peoplecli.networks.engine import TorchEngine

    return TorchEngine(model)


def _current_export(model: Model, progress: Progress) -> OnnxEngine:
    state, export = saved_export(model)
    if export:
        return export
    why = ", from an earlier training" if state == "stale" else ""
    progress(Note(f"{export_path_of(model)} is {state}{why}. Exporting first."))
    return OnnxEngine.from_file(export_onnx(model, progress=progress).path)


def _loaded(model: Model | StrPath, home: StrPath | None = None) -> Model:
    return model if isinstance(model, Model) else load(model, home=home)


def _names(names: Sequence[str]) -> list[str]:
    """A lone string is one name, not a sequence of letters."""
    return [names] if isinstance(names, str) else list(names)
