"""From gathered results to an `Evaluation`."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.errors import ModelError
from peoplecli.evaluation.checks import check_copies, check_metrics
from peoplecli.evaluation.decisions import Choice, Cuts
from peoplecli.evaluation.degradation import measure_change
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
from peoplecli.evaluation.metrics import Metrics, measure, row_losses, scorer_of
from peoplecli.evaluation.segments import Segment, worst_segments
from peoplecli.evaluation.sources import Evidence
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, option, percent, quoted
from peoplecli.model.model import Results
from peoplecli.schema.schema import Schema
from peoplecli.tables.writer import Destination
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import MetricValues


def write_errors(
    destination: Destination, target: Target, evidence: Evidence, progress: Progress
) -> None:
    results = evidence.results
    typed = evidence.typed
    assert typed is not None
    losses = row_losses(target, results)
    answers = {"prediction": target.columns(results.outputs, None)["prediction"]}
    answers["loss"] = pl.Series(losses)
    columns = dict(typed.places)
    taken = {*typed.places, *answers, *typed.cells}
    for name, cells in typed.cells.items():
        if name in typed.places or name in answers:  # Prefixed, as in an export.
            while name in taken:
                name = f"input_{name}"
        columns[name] = cells
    columns |= answers
    order = np.argsort(-losses, kind="stable")
    frame = pl.DataFrame({name: cells.gather(order) for name, cells in columns.items()})
    escaped = destination.write(frame)
    text = f"Wrote {counted(len(frame), 'row')} to {destination.path}, the largest loss first."
    if escaped:
        text += f" An apostrophe keeps {counted(escaped, 'cell')} from being a formula."
    progress(Note(text))


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """A model's metrics on the rows that `source` describes.

    Attributes:
        threshold: Of two classes, the probability from which the positive one was predicted.
        rule: The decision rule that the metrics follow, as a sentence.
        weight: The column by which rows were weighted, if any.
        interval_note: Why intervals are left out, if they are.
        lift: Of two classes, what flagging the highest-scoring rows would find.
        deciles: For a regression, actual against predicted, by rising prediction.
        segments: Where the model does worst. None if the rows' features were not at hand.
        at_training: On new rows, each metric's value on the model's own test rows.
        worse: Whether the model does worse than it did there, by more than chance.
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
    """The evaluation under `target`, which carries the rule to follow, by the first grouping."""
    results = evidence.results
    examples = evidence.examples
    by = next(iter(evidence.groupings), None)
    target = target.with_prior(evidence.prior or target.prior)
    binary = target if isinstance(target, Classification) and target.positive is not None else None
    rule = target.describe_rule()
    if binary and evidence.flagging and evidence.flagging.threshold == binary.threshold:
        # The fit that scored these rows had another level, so the rule passes to it as a share.
        share = evidence.flagging.flagged
        target = binary.with_threshold(Cuts(binary, results).for_top(share))
        rule = f"{rule} That is the top {percent(share)}, as it is taken here, before the refit."
    metrics = measure(name, target, results)
    unrepeated = check_copies(name, target, evidence, progress)
    check_metrics(target, metrics, evidence, progress)
    groups = None
    if by is not None:
        groups = measure_groups(
            name, target, results_by(by, schema, results), evidence.groupings[by]
        )
    evaluation = Evaluation(
        **vars(metrics),
        source=evidence.source,
        threshold=binary.threshold if binary else None,
        rule=rule,
        weight=None if results.weights is None else schema.weight,
        interval_note=_interval_note(results),
        lift=Cuts(binary, results).choices() if binary else None,
        deciles=None if target.classes else deciles(results, metrics.quantile),
        segments=None if examples is None else worst_segments(schema, examples.rows, results),
        unrepeated=unrepeated,
        by=by,
        groups=groups,
        gaps=largest_gaps(groups) if groups else None,
    )
    if (held_out := evidence.held_out) is None:
        return evaluation
    remark = ""
    if held_out.relevelled is not None:
        held_out = replace(held_out, outputs=held_out.relevelled)
        remark = ", apart from a step in the level that the model has since learnt"
    worse, values = measure_change(target, results, held_out)
    values += remark
    note = f"These rows do not show that {name} does worse than at training: {values}."
    if worse:
        note = f"{name} does worse than at training, by more than chance: {values}."
    at_training = scorer_of(target, held_out)(held_out.row_weights)
    return replace(evaluation, at_training=at_training, worse=worse, worse_note=note)


def _interval_note(results: Results) -> str | None:
    if (n_units := count_units(results)) >= FEWEST_UNITS:
        return None
    if not is_clustered(results):
        return f"Most intervals are left out, because they need at least {FEWEST_UNITS} rows."
    unit = "period" if results.groups is None else "group"
    return (
        f"There are no intervals: these rows come from only {counted(n_units, unit)}. Rows of one "
        f"{unit} are not independent, so an interval needs at least {FEWEST_UNITS} {unit}s."
    )
