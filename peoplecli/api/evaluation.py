"""`evaluate`: a model's metrics on rows with known answers."""

from dataclasses import replace
from pathlib import Path

from peoplecli.api import Data, sources_of
from peoplecli.config import SplitName, check_choice, column_names
from peoplecli.errors import UsageError, installed_packages
from peoplecli.evaluation.evaluate import Evaluation, evaluate_evidence, write_errors
from peoplecli.evaluation.sources import gather_evidence, sample_for
from peoplecli.events import Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option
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
