"""Turns `Evidence` into an `Evaluation`, and into the file of each row's loss."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.display.blocks import displayed
from peoplecli.display.judging import evaluation_view
from peoplecli.errors import ModelError
from peoplecli.evaluation.checks import check_copies, check_metrics
from peoplecli.evaluation.decisions import Choice, ThresholdCurve
from peoplecli.evaluation.degradation import measure_change
from peoplecli.evaluation.evidence import Evidence
from peoplecli.evaluation.groups import (
    Decile,
    Gap,
    GroupMetrics,
    deciles,
    largest_gaps,
    measure_groups,
    results_by,
)
from peoplecli.evaluation.intervals import FEWEST_UNITS, count_units, is_clustered
from peoplecli.evaluation.metrics import HEADLINE_FIELDS, Metrics, measure, row_losses, scorer_of
from peoplecli.evaluation.segments import Segment, worst_segments
from peoplecli.evaluation.sources import model_columns
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, option, percent, quoted
from peoplecli.model.model import Results
from peoplecli.schema.read import notations_by_name
from peoplecli.schema.schema import Schema
from peoplecli.tables.workbook import SheetSettings
from peoplecli.tables.writer import Destination
from peoplecli.tasks import Target
from peoplecli.tasks.metrics import MetricValues


@displayed(evaluation_view, "name", *HEADLINE_FIELDS)
@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """A model's metrics on the rows that `source` describes.

    Attributes:
        threshold: With two classes, the least probability at which the positive one is predicted.
        rule: The decision rule that the metrics follow, as a sentence.
        weight: The column by which rows were weighted, if any.
        interval_note: Why intervals are left out, if they are.
        lift: With two classes, what flagging the highest-scoring rows would find.
        deciles: For a regression, actual against predicted, by rising prediction.
        segments: Where the model does worst. None if the rows' features were not at hand.
        at_training: On new rows, each metric's value on the model's own test rows.
        worse: Whether the model does significantly worse than it did there.
        worse_note: That verdict as a sentence, with the values that it rests on.
        unrepeated: Where copies of training rows flatter the model, its metrics on the others.
        by: The column that `groups` and `gaps` are by, if one was asked for.
        warnings: Anything that bears on the metrics.
    """

    source: str
    threshold: float | None
    rule: str | None = None
    weight: str | None = None
    interval_note: str | None = None
    lift: list[Choice] | None = None
    deciles: list[Decile] | None = None
    segments: list[Segment] | None = None
    at_training: MetricValues | None = None
    worse: bool | None = None
    worse_note: str | None = None
    unrepeated: Metrics | None = None
    by: str | None = None
    groups: list[GroupMetrics] | None = None
    gaps: list[Gap] | None = None
    warnings: list[str] = field(default_factory=list)

    def raise_if_worse(self) -> None:
        """Raise `ModelError` if the model is `worse`, or if there is nothing to compare it with."""
        if self.worse is None:
            raise ModelError(
                f"{option('fail_if_worse', True)} needs the results on held-out rows, and "
                f"{quoted(self.name)} keeps none.",
                hint=f"Use a model that was trained with {option('holdout', 0.2)}, not its export.",
            )
        if self.worse:
            raise ModelError(self.worse_note or "", hint="Consider retraining it on newer rows.")


def evaluate_evidence(
    name: str, schema: Schema, target: Target, evidence: Evidence, progress: Progress
) -> Evaluation:
    """The evaluation under the rule of `target`, with groups by the first grouping if any."""
    results = evidence.results
    examples = evidence.examples
    tested_target, rule = rule_for_results(target, evidence)
    metrics = measure(name, tested_target, results)
    unrepeated = check_copies(name, tested_target, evidence, progress)
    check_metrics(tested_target, metrics, evidence, progress)
    by = next(iter(evidence.groupings), None)
    groups = None
    if by is not None:
        grouped_results = results_by(by, schema, results)
        groups = measure_groups(name, tested_target, grouped_results, evidence.groupings[by])
    evaluation = Evaluation(
        **vars(metrics),
        source=evidence.source,
        threshold=None if target.positive is None else target.threshold,
        rule=rule,
        weight=None if results.weights is None else schema.weight,
        interval_note=_interval_note(results),
        lift=None if target.positive is None else ThresholdCurve(target, results).choices(),
        deciles=None if target.classes else deciles(results, metrics.quantile),
        segments=None if examples is None else worst_segments(schema, examples.rows, results),
        unrepeated=unrepeated,
        by=by,
        groups=groups,
        gaps=largest_gaps(groups) if groups else None,
    )
    if evidence.held_out is None:
        return evaluation
    return _with_change_since_training(evaluation, tested_target, results, evidence.held_out)


def rule_for_results(target: Target, evidence: Evidence) -> tuple[Target, str | None]:
    """The target with the prior and threshold that suit these results, and its rule as a sentence.

    A threshold that was set after a refit does not suit the scores of the earlier fit, which have
    another level. It is replaced by the threshold that flags the same share of the rows.
    """
    target = evidence.with_tested_prior(target)
    rule = target.describe_rule()
    choice = evidence.choice_after_refit
    if target.positive is None or choice is None or choice.threshold != target.threshold:
        return target, rule
    threshold = ThresholdCurve(target, evidence.results).for_top(choice.flagged)
    remark = f"That flags the top {percent(choice.flagged)}, so these figures flag that share too."
    return target.with_threshold(threshold), f"{rule} {remark}"


def _with_change_since_training(
    evaluation: Evaluation, target: Target, results: Results, held_out: Results
) -> Evaluation:
    """Adds the comparison of `results` on new rows with those on the model's own test rows."""
    remark = ""
    if held_out.relevelled is not None:
        held_out = replace(held_out, outputs=held_out.relevelled)
        remark = " (leaving out a jump in the level, which the model has since learnt)"
    change = measure_change(target, results, held_out)
    if change.worse:
        verdict = f"{evaluation.name} does worse than at training, by more than chance"
    else:
        verdict = "No significant decline since training"
    return replace(
        evaluation,
        at_training=scorer_of(target, held_out)(held_out.row_weights),
        worse=change.worse,
        worse_note=f"{verdict}: {change.values}{remark}.",
    )


def _interval_note(results: Results) -> str | None:
    n_units = count_units(results)
    if n_units >= FEWEST_UNITS:
        return None
    if not is_clustered(results):
        return f"Most intervals are left out, because they need at least {FEWEST_UNITS} rows."
    unit = "period" if results.groups is None else "group"
    return (
        f"There are no intervals: these rows come from only {counted(n_units, unit)}. Rows of one "
        f"{unit} are not independent, so an interval needs at least {FEWEST_UNITS} {unit}s."
    )


def write_errors(
    destination: Destination, schema: Schema, target: Target, evidence: Evidence, progress: Progress
) -> None:
    """Writes each row's place, cells, prediction and loss, from the largest loss down."""
    assert evidence.cells is not None
    target, _ = rule_for_results(target, evidence)
    losses = row_losses(target, evidence.results)
    locations = evidence.cells.locations()
    inputs = {name: evidence.cells.columns[name] for name in model_columns(schema)}
    answers = {
        "prediction": target.columns(evidence.results.outputs, None)["prediction"],
        "loss": pl.Series(losses),
    }
    columns = locations | _renamed_around(inputs, {*locations, *answers}) | answers
    order = np.argsort(-losses, kind="stable")
    frame = pl.DataFrame({name: cells.gather(order) for name, cells in columns.items()})
    n_escaped = destination.write(frame, SheetSettings(notations=notations_by_name(schema)))
    text = f"Wrote {counted(len(frame), 'row')} to {destination.path}, the largest loss first."
    if n_escaped:
        text += f" An apostrophe keeps {counted(n_escaped, 'cell')} from being a formula."
    progress(Note(text))


def _renamed_around(inputs: dict[str, pl.Series], reserved: set[str]) -> dict[str, pl.Series]:
    """The columns, with `input_` put before any name that is reserved, as in an export."""
    renamed = {}
    for name, cells in inputs.items():
        if name in reserved:
            while name in reserved or name in inputs:
                name = f"input_{name}"
        renamed[name] = cells
    return renamed
