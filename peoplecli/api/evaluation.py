"""`evaluate`, `report` and `effects`: how good a model is, and what it learnt."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from peoplecli.api import Data, sources_of
from peoplecli.config import SplitName, check_choice, column_names
from peoplecli.errors import UsageError, installed_packages
from peoplecli.evaluation.effects import Effects, find_columns, partial_dependence
from peoplecli.evaluation.evaluate import Evaluation, evaluate_evidence, write_errors
from peoplecli.evaluation.evidence import gather_evidence
from peoplecli.evaluation.population import given_population, training_population
from peoplecli.evaluation.sources import sample_for
from peoplecli.events import Progress, Reporter
from peoplecli.files.replace import write_bytes
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option
from peoplecli.model.file import open_model
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.writer import Destination


@installed_packages()
def evaluate(
    model: Model | StrPath,
    data: Data | None = None,
    *,
    split: SplitName | None = None,
    threshold: float | None = None,
    by: str | None = None,
    errors: StrPath | None = None,
    fail_if_worse: bool = False,
    segments: bool = True,
    sample: int | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measure a model on rows with known answers.

    Args:
        model: A `Model`, its name or path, or with `data`, an .onnx file.
        data: A path, a frame, or a list of those. By default, the model's own rows.
        split: Which of its own rows: "test" (the default) or "train".
        threshold: With two classes, overrides the stored rule.
        by: Also measure each group in this column.
        errors: A file to write the rows to, from the largest loss down.
        fail_if_worse: Raise `ModelError` if the loss on `data` is worse than on the model's own
            test rows, by more than chance.
        segments: Look for the segments where the model does worst. Without that, the stored test
            results are enough, and the model's file of rows is not parsed again.
        sample: Use about so many rows; by default, all that fit in memory.
        options: How to read `data`, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    check_choice(option("split"), split, SplitName)
    if len(column_names(by)) > 1:
        raise UsageError(f"{option('by')} takes one column here.", hint="A report takes several.")
    if fail_if_worse and data is None:
        raise UsageError(
            f"{option('fail_if_worse', True)} compares new rows with the held-out ones.",
            hint=f"Give {option('data', metavar='FILE')}.",
        )
    predictor = Predictor(model, home=home)
    reporter = Reporter(progress)
    sources = sources_of(data)
    target = predictor.schema.target.with_threshold(threshold)
    errors_file = None
    if errors is not None:
        errors_file = Destination(Path(errors))
        check_outputs([Path(errors)], [*sources, predictor.model or model])
    evidence = gather_evidence(
        predictor,
        sources,
        split,
        by=column_names(by),
        with_rows=segments,
        with_cells=errors_file is not None,
        sample=sample_for(predictor.schema, sample),
        options=options or ReadOptions(),
        progress=reporter,
    )
    if not segments:
        evidence = replace(evidence, examples=None)
    result = evaluate_evidence(predictor.name, predictor.schema, target, evidence, reporter)
    if errors_file is not None:
        write_errors(errors_file, predictor.schema, target, evidence, reporter)
    if fail_if_worse:
        result.raise_if_worse()
    return replace(result, warnings=reporter.warnings)


@installed_packages()
def effects(
    model: Model | StrPath,
    columns: Sequence[str] = (),
    *,
    data: Data | None = None,
    sample: int | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Effects:
    """Find how the mean prediction moves with each column: its partial dependence.

    Args:
        model: A `Model`, its name or path, or an .onnx file.
        columns: The columns to vary. By default, all.
        data: The rows to average over, which need no target. By default, the training rows.
        sample: Use about so many rows; by default, all that fit in memory.
        options: How to read `data`, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    predictor = Predictor(model, home=home)
    reporter = Reporter(progress)
    chosen = find_columns(predictor.schema, column_names(columns))
    sampling = sample_for(predictor.schema, sample)
    sources = sources_of(data)
    if sources:
        options = options or ReadOptions()
        population = given_population(predictor, sources, options, sampling, reporter)
    else:
        population = training_population(predictor, sampling, reporter)
    result = partial_dependence(predictor, population, chosen, reporter)
    return replace(result, warnings=reporter.warnings)


@installed_packages()
def report(
    model: Model | StrPath,
    output: StrPath | None = None,
    *,
    data: Data | None = None,
    by: Sequence[str] = (),
    threshold: float | None = None,
    notes: StrPath | None = None,
    sample: int | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write one self-contained HTML page about a model, warnings included, and return its path.

    Args:
        model: A `Model`, its name or its path.
        output: The .html file. By default, NAME.html in the current folder.
        data: Labelled rows to report on. By default, the test rows.
        by: Columns to group by. By default, the most important ones.
        threshold: With two classes, overrides the stored rule.
        notes: A text file of the owner, intended use and limits, which the page shows as text.
        sample: Use about so many rows; by default, all that fit in memory.
        options: How to read `data`, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    from peoplecli.reporting.page import render_report
    from peoplecli.reporting.provenance import read_notes

    model = open_model(model, home)
    reporter = Reporter(progress)
    path = Path(f"{model.name}.html" if output is None else output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A report's name ends in .html, and {path} does not.")
    check_outputs([path], [model, notes, *sources_of(data)])
    note_lines = [] if notes is None else read_notes(os.fspath(notes), reporter)
    page = render_report(
        model,
        sources_of(data),
        by=column_names(by),
        threshold=threshold,
        notes=note_lines,
        sample=sample_for(model.card.schema, sample),
        options=options or ReadOptions(),
        progress=reporter,
    )
    write_bytes(path, page.encode())
    return path
