"""From gathered results to an `Evaluation`."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from peoplecli.errors import ModelError
from peoplecli.evaluation.checks import check_copies, check_metrics
from peoplecli.evaluation.deciles import Decile, deciles
from peoplecli.evaluation.decisions import Choice, Cuts
from peoplecli.evaluation.groups import Gap, GroupMetrics, largest_gaps, measure_groups
from peoplecli.evaluation.intervals import FEWEST_UNITS, count_units
from peoplecli.evaluation.metrics import Metrics, mean_loss, measure
from peoplecli.evaluation.segments import Segment, worst_segments
from peoplecli.evaluation.sources import Evidence
from peoplecli.events import Progress
from peoplecli.messages import counted, format_metric, metric_title, option, quoted
from peoplecli.model.model import Results
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.metrics import Figures


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """A model's metrics on the rows that `source` describes.

    Attributes:
        threshold: Of two classes, the probability from which the positive one was predicted.
        rule: The decision rule that the figures follow, as a sentence.
        weight: The column by which rows were weighted, if any.
        interval_note: Why intervals are left out, if they are.
        lift: Of two classes, what flagging the highest-scoring rows would find.
        deciles: For a regression, actual against predicted, by rising prediction.
        segments: Where the model does worst. None if the rows' features were not at hand.
        at_training: On new rows, each metric's value on the model's own test rows.
        worse: Whether the loss is higher than it was there, by more than chance.
        unrepeated: Where copies of training rows flatter the model, its metrics on the others.
        by: The column that `groups` and `gaps` are by, if one was asked for.
        warnings: Anything that bears on the figures.
    """

    source: str
    threshold: float | None
    rule: str | None = None
    weight: str | None = None
    interval_note: str | None = None
    lift: list[Choice] | None = None
    deciles: list[Decile] | None = None
    segments: list[Segment] | None = None
    at_training: Figures | None = None
    worse: bool | None = None
    unrepeated: Metrics | None = None
    by: str | None = None
    groups: list[GroupMetrics] | None = None
    gaps: list[Gap] | None = None
    warnings: list[str] = field(default_factory=list)

    def describe_change(self) -> str:
        """A sentence on how the main metric compares with its value at training."""
        metric = self.main_metric
        now = format_metric(metric, getattr(self, metric))
        before = format_metric(metric, (self.at_training or {}).get(metric))
        values = f"{metric_title(metric, self.loss_title)} is {now}, and was {before}"
        if self.worse:
            return f"{self.name} does worse than at training, by more than chance: {values}."
        return f"These rows do not show that {self.name} does worse than at training: {values}."

    def raise_if_worse(self) -> None:
        """Raise `ModelError` if the loss is `worse`, or if there is nothing to compare it with."""
        if self.worse is None:
            raise ModelError(
                f"{option('fail_if_worse', True)} needs the results on held-out rows, and "
                f"{quoted(self.name)} keeps none.",
                hint=f"Use a model that was trained with {option('holdout', 0.2)}, not its export.",
            )
        if self.worse:
            raise ModelError(self.describe_change(), hint="Consider retraining it on newer rows.")


def evaluate_evidence(
    name: str, schema: Schema, target: Target, evidence: Evidence, progress: Progress
) -> Evaluation:
    """The evaluation under `target`, which carries the rule to follow, by the first grouping."""
    results, by = evidence.results, next(iter(evidence.groupings), None)
    examples, held_out = evidence.examples, evidence.held_out
    target = target.with_prior(evidence.prior or target.prior)
    metrics = measure(name, target, results)
    unrepeated = check_copies(name, target, evidence, progress)
    check_metrics(target, metrics, evidence, progress)
    groups = None if by is None else measure_groups(name, target, results, evidence.groupings[by])
    binary = target if isinstance(target, Classification) and target.positive is not None else None
    evaluation = Evaluation(
        **vars(metrics),
        source=evidence.source,
        threshold=binary.threshold if binary else None,
        rule=target.describe_rule(),
        weight=None if results.weights is None else schema.weight,
        interval_note=_interval_note(results),
        lift=Cuts(binary, results).choices() if binary else None,
        deciles=deciles(target, results) if isinstance(target, Regression) else None,
        segments=None if examples is None else worst_segments(schema, examples.rows, results),
        unrepeated=unrepeated,
        by=by,
        groups=groups,
        gaps=largest_gaps(groups) if groups else None,
    )
    if held_out is None:
        return evaluation
    before = target.figures(held_out.targets, held_out.outputs)(held_out.row_weights)
    return replace(evaluation, at_training=before, worse=is_worse(target, results, held_out))


def is_worse(target: Target, now: Results, before: Results) -> bool:
    """Whether the 95% interval of the rise in mean loss, from both losses' own, lies above 0."""
    if min(np.count_nonzero(each.row_weights) for each in (now, before)) < 2:
        return False
    (later, (least, _)), (earlier, (_, most)) = mean_loss(target, now), mean_loss(target, before)
    if not least or not earlier:
        return least > most
    return math.log(later / earlier) > math.hypot(math.log(later / least), math.log(most / earlier))


def _interval_note(results: Results) -> str | None:
    if (n_units := count_units(results)) >= FEWEST_UNITS:
        return None
    if results.groups is None and results.series is None:
        return f"Most intervals are left out, because they need at least {FEWEST_UNITS} rows."
    one, several = ("series", "series") if results.groups is None else ("group", "groups")
    return (
        f"There are no intervals: these rows come from only {counted(n_units, one, several)}. Rows "
        f"of one {one} are not independent, so an interval needs at least {FEWEST_UNITS} {several}."
    )
