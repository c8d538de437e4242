"""From gathered results to an `Evaluation`, with a word on copies that flatter it."""

from dataclasses import dataclass, field

import numpy as np

from peoplecli.evaluation.decisions import Choice, Cuts
from peoplecli.evaluation.groups import Gap, GroupMetrics, largest_gaps, measure_groups
from peoplecli.evaluation.metrics import Metrics, count_repeats, measure
from peoplecli.evaluation.sources import Evidence
from peoplecli.events import Note, Progress
from peoplecli.messages import amount, counted, percent
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification, Target

_FEWEST_OTHERS = 30
# Copies flatter a model if its loss on the other rows is so many times its loss on all.
_FLATTERED = 1.1


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """A model's metrics on the rows that `source` describes.

    Attributes:
        threshold: Of two classes, the probability from which the positive one was predicted.
        rule: The decision rule that the figures follow, as a sentence.
        weight: The column by which rows were weighted, if any.
        lift: Of two classes, what flagging the highest-scoring rows would find.
        unrepeated: Where copies of training rows flatter the model, its metrics on the others.
        by: The column that `groups` and `gaps` are by, if one was asked for.
        warnings: Anything that bears on the figures.
    """

    source: str
    threshold: float | None
    rule: str | None = None
    weight: str | None = None
    lift: list[Choice] | None = None
    unrepeated: Metrics | None = None
    by: str | None = None
    groups: list[GroupMetrics] | None = None
    gaps: list[Gap] | None = None
    warnings: list[str] = field(default_factory=list)


def evaluate_evidence(
    name: str, schema: Schema, target: Target, evidence: Evidence, progress: Progress
) -> Evaluation:
    """`target` is the schema's, under the rule to follow. The first grouping, if any, is used."""
    results, by = evidence.results, next(iter(evidence.groupings), None)
    target = target.with_prior(evidence.prior or target.prior)
    metrics = measure(name, target, results)
    groups = None if by is None else measure_groups(name, target, results, evidence.groupings[by])
    binary = target if isinstance(target, Classification) and target.positive is not None else None
    return Evaluation(
        **vars(metrics),
        source=evidence.source,
        threshold=binary.threshold if binary else None,
        rule=target.describe_rule(),
        weight=None if results.weights is None else schema.weight,
        lift=Cuts(binary, results).choices() if binary else None,
        unrepeated=check_copies(name, target, evidence, progress),
        by=by,
        groups=groups,
        gaps=largest_gaps(groups) if groups else None,
    )


def check_copies(
    name: str, target: Target, evidence: Evidence, progress: Progress
) -> Metrics | None:
    """Says if rows repeat training rows beyond chance. If that flatters, measures the others."""
    results, count = evidence.results, count_repeats(evidence.results)
    if evidence.split == "train" or results.repeated is None or not count:
        return None
    if (share := count / len(results)) <= 2 * evidence.by_chance + 0.01:
        return None
    about = "About " if np.isnan(results.repeated).any() else ""
    text = f"{about}{count:,} of the {len(results):,} {evidence.source} ({percent(share)}) "
    text += f"are copies of rows that {name} was trained on"
    advice = f" {evidence.remedy}".rstrip()
    rest = results[np.flatnonzero((results.repeated == 0) & (results.row_weights > 0))]
    if len(rest) < _FEWEST_OTHERS and share > 0.5:
        text += ", so the figures may flatter it, and too few other rows remain to tell."
        progress(Note(text + advice, warning=True))
        return None
    metric = target.main_metric
    overall = target.figures(results.targets, results.outputs)(results.row_weights)[metric] or 0
    others = measure(name, target, rest) if len(rest) else None
    if others and getattr(others, metric) > _FLATTERED * overall:
        figures = f"{metric.replace('_', ' ')} is {amount(getattr(others, metric), 3)}"
        figures += f", not {amount(overall, 3)}"
        figures += f", and accuracy {percent(others.accuracy)}" if target.classes else ""
        text += f", which flatters it. On {counted(len(rest), 'other row')}, {figures}."
        progress(Note(text + advice, warning=True))
        return others
    if not evidence.split:
        progress(Note(f"{text}.", warning=share >= 0.2))
    return None
