"""`predict`, `explain`, `score` and `serve`: the functions that answer for rows."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from peoplecli.api import Data, sources_of
from peoplecli.config import EngineName, OnError, column_names, real_number, whole_number
from peoplecli.cores import allowed_cores
from peoplecli.errors import ModelError, UsageError, installed_packages
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference.engines import ExportEngine, saved_export
from peoplecli.inference.predictor import Explanation, Predictor, open_model_or_export
from peoplecli.inference.records import Record
from peoplecli.messages import option, quoted
from peoplecli.model.file import is_superseded
from peoplecli.model.model import Model
from peoplecli.scoring.run import make_plan, run_plan
from peoplecli.scoring.stream import Scorer, ScoreSettings
from peoplecli.scoring.totals import ScoreSummary
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tasks.predictions import Predictions


def predict(
    model: Model | StrPath,
    data: Record | Sequence[Record] | Source,
    *,
    threshold: float | None = None,
    coverage: float | None = None,
    reasons: int = 0,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Predictions:
    """Open a model and predict for every row, in memory. For many calls, keep a `Predictor`.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        data: A dictionary of column to value, a list of them, a frame, or a path.
        threshold: Of two classes, overrides the stored rule.
        coverage: Adds conformal sets or intervals that hold the truth for this share of rows.
        reasons: How many of each row's strongest columns to name.
        options: How to read the values, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    return Predictor(model, home=home).predict(
        data,
        threshold=threshold,
        coverage=coverage,
        reasons=reasons,
        options=options,
        progress=progress,
    )


def explain(
    model: Model | StrPath,
    record: Record,
    *,
    threshold: float | None = None,
    coverage: float | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """Predict for one record, and say what each column adds.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        record: A dictionary of column to value.
        threshold: Of two classes, overrides the stored rule.
        coverage: Adds a conformal set or interval that holds the truth this often.
        options: How to read the values, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    return Predictor(model, home=home).explain(
        record, threshold=threshold, coverage=coverage, options=options, progress=progress
    )


@installed_packages()
def score(
    model: Model | StrPath,
    data: Data,
    output: StrPath,
    *,
    keep: Sequence[str] = (),
    keep_all: bool = False,
    engine: EngineName = "onnx",
    threshold: float | None = None,
    coverage: float | None = None,
    reasons: int = 0,
    stamp: bool = False,
    on_error: OnError = "stop",
    rejects: StrPath | None = None,
    fail_on_drift: bool = False,
    escape: bool = True,
    threads: int | None = None,
    skip_existing: bool = False,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> ScoreSummary:
    """Stream tables of any length through a model, exporting it first if need be.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        data: A path, a frame, or a list of those.
        output: A .tsv, .csv, .xlsx, .jsonl or .parquet file, a folder ending in "/", or "-" for
            stdout.
        keep: Columns to copy to the output as they were typed.
        keep_all: Copy every column.
        engine: "onnx" or "torch".
        threshold: Of two classes, overrides the stored rule.
        coverage: Adds conformal sets or intervals that hold the truth for this share of rows.
        reasons: How many of each row's strongest columns to name.
        stamp: Write the model's fingerprint in a last column, "model".
        on_error: "stop" at a bad row, or "skip" it.
        rejects: A file in which to list the skipped rows.
        fail_on_drift: On drift, or an output with no rows, raise `DriftError` and leave any
            earlier output as it is.
        escape: Put an apostrophe before text that a spreadsheet would run as a formula.
        threads: The most cores to use. By default, all.
        skip_existing: Keep outputs that are still up to date.
        cluster: The address of a Dask scheduler.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    if threads is None:
        threads = allowed_cores()
    threads = whole_number(option("threads"), threads, least=1)
    if rejects is not None and on_error != "skip":
        raise UsageError(
            f"{option('rejects')} lists skipped rows, "
            f"so it needs {option('on_error', choice='skip')}."
        )
    if cluster is not None and engine != "onnx":
        raise UsageError(
            f"{option('cluster')} scores with the export, "
            f"so it cannot use {option('engine', choice='torch')}."
        )
    opened = open_model_or_export(model, engine, home)
    plan = make_plan(
        opened if isinstance(opened, Model) else model,
        sources_of(data),
        output,
        rejects,
        skip_existing=skip_existing,
        cluster=cluster,
    )
    settings = ScoreSettings(
        keep=column_names(keep),
        keep_all=bool(keep_all),
        threshold=None if threshold is None else real_number(option("threshold"), threshold),
        coverage=None if coverage is None else real_number(option("coverage"), coverage),
        reasons=whole_number(option("reasons"), reasons, least=0),
        stamp=bool(stamp),
        on_error=on_error,
        escape=bool(escape),
        options=options or ReadOptions(),
    )
    settings.check(opened.card)  # Before any time goes into exporting.
    reporter = Reporter(progress)
    opened.card.warn_of_uncovered(opened.card.cutoffs(coverage), reporter)
    if engine == "onnx":
        opened = _current_export(opened, reporter)
    has_export = isinstance(opened, ExportEngine)
    if cluster is not None and not has_export:
        raise ModelError(f"{option('cluster')} scores with the export, and this model has none.")
    scorer = Scorer(Predictor(opened, engine="onnx" if has_export else "torch"), settings)
    return run_plan(plan, scorer, threads=threads, fail_on_drift=fail_on_drift, reporter=reporter)


@installed_packages()
def serve(
    model: Model | StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    threshold: float | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> None:
    """Answer HTTP requests with a model's export until a signal comes. There is no authentication.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        host: The address to listen on.
        port: The port, or 0 for any free one.
        threshold: Of two classes, overrides the stored rule.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    from peoplecli.serving.server import run_server

    opened = open_model_or_export(model, "onnx", home)
    opened.card.schema.target.with_threshold(threshold)  # Refuses a bad one before exporting.
    reporter = Reporter(progress)
    # The export answers, and the model file adds what an export lacks: a series' history.
    predictor = Predictor(opened)
    predictor.engine = Predictor(_current_export(opened, reporter)).engine
    run_server(predictor, host, port, threshold, reporter)


def _current_export(model: Model | ExportEngine, progress: Progress) -> Model | ExportEngine:
    """The engine of a model's export. One that is missing or stale is written first.

    A model whose graph failed parity in training has no export, and stands for itself.
    """
    if isinstance(model, ExportEngine):
        return model
    if model.run.failed_parity:
        progress(Note(f"{quoted(model.name)} failed parity in training, so PyTorch runs it."))
        return model
    state, engine_or_error = saved_export(model)
    if isinstance(engine_or_error, ModelError):
        raise engine_or_error
    if engine_or_error is not None:
        return engine_or_error

    from peoplecli.exporting.export import export_model

    # The export's path belongs to the training that is saved there now.
    if model.export_path is None or is_superseded(model):
        with TemporaryDirectory() as folder:
            path = Path(folder, f"{model.name}.onnx")
            export_model(model, path, progress, reuse_graph=True)
            return ExportEngine.open(path)
    detail = ", from an earlier training or decision" if state == "stale" else ""
    progress(Note(f"{model.export_path} is {state}{detail}. Exporting first."))
    export_model(model, model.export_path, progress, reuse_graph=True)
    engine = ExportEngine.open(model.export_path)
    if engine.card.fingerprint != model.card.fingerprint:
        raise ModelError(f"{model.path} changed while it was exported.", hint="Try again.")
    return engine
