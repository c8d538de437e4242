"""Two saved models on the same rows."""

from collections.abc import Sequence
from dataclasses import replace

from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.checks import check_copies
from peoplecli.evaluation.comparison import (
    Candidate,
    Comparison,
    candidate_metrics,
    common_objective,
    compare_rows,
    judged_by,
    judged_metrics,
)
from peoplecli.evaluation.metrics import count_repeats
from peoplecli.evaluation.sources import gather_evidence
from peoplecli.evaluation.units import can_pair
from peoplecli.events import Progress
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.model import Results
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import STDIN, Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Target

_WARM_UP_ROWS = 256


def compare_models(
    pair: Sequence[Predictor],
    sources: Sequence[Source],
    options: ReadOptions,
    progress: Progress,
    sample: Sample,
) -> Comparison:
    if not sources or STDIN in map(path_of, sources):
        hint = f"Give {option('data', metavar='FILE')}."
        raise UsageError("Two models are compared on a file that both can read.", hint=hint)
    targets = [predictor.schema.target for predictor in pair]
    _check_alike(*targets)
    judge = common_objective(targets)
    names = [predictor.name for predictor in pair]
    names = names if names[0] != names[1] else [f"{names[0]} (first)", f"{names[1]} (second)"]
    found = []
    for name, predictor in zip(names, _warmed_up(pair), strict=True):
        found.append(
            gather_evidence(
                predictor, sources, None, sample=sample, options=options, progress=progress
            )
        )
        check_copies(name, predictor.schema.target, found[-1], progress)
    shared = _shared(*(each.results for each in found))
    candidates = []
    scores = {}
    for name, target, evidence in zip(names, targets, found, strict=True):
        results = replace(evidence.results, weights=shared.weights)
        metrics = candidate_metrics(target, judge, results)
        candidates.append(Candidate(name=name, seconds=evidence.seconds, **metrics))
        of_rows = judged_by(target, judge).row_metrics(results.targets, results.outputs)
        scores[name] = {metric: of_rows[metric] for metric in judged_metrics(judge)}
    repeats = [count for each in found if (count := count_repeats(each.results)) is not None]
    return Comparison(
        rows=len(shared),
        folds=None,
        repeats=None,
        repeated_rows=max(repeats, default=None),
        candidates=candidates,
        pairs=compare_rows(scores, shared),
        loss=judge.objective.name if judge.objective else None,
        loss_title=judge.objective.title if judge.objective else None,
    )


def _check_alike(a: Target, b: Target) -> None:
    # The median is also what the absolute error asks for, and MAE judges that.
    aims = [
        f" at the {q:g} quantile" if q not in (None, 0.5) else "" for q in (a.quantile, b.quantile)
    ]
    if normalize(a.name) != normalize(b.name) or a.task != b.task or aims[0] != aims[1]:
        raise UsageError(
            f"The models predict different things: {quoted(a.name)} by {a.task}{aims[0]}, and "
            f"{quoted(b.name)} by {b.task}{aims[1]}."
        )


def _warmed_up(pair: Sequence[Predictor]) -> Sequence[Predictor]:
    """The models in one engine where they can be, and past start-up, so that times compare."""
    exported = {isinstance(predictor.engine, OnnxEngine) for predictor in pair}
    if len(exported) > 1 and all(predictor.model for predictor in pair):
        pair = [Predictor(each.model, engine="torch") for each in pair if each.model]
    for predictor in pair:
        predictor.outputs(predictor.schema.background(_WARM_UP_ROWS))
    return pair


def _shared(a: Results, b: Results) -> Results:
    """The rows, with the weights, groups and series that either model knows of."""
    if len(a) != len(b):
        raise DataError(
            "The two models read different rows of this file, so they cannot be paired."
        )
    shared = replace(
        a,
        weights=b.weights if a.weights is None else a.weights,
        groups=b.groups if a.groups is None else a.groups,
        series=b.series if a.series is None else a.series,
        times=b.times if a.series is None else a.times,
    )
    if not can_pair(shared, fewest_units=2):
        cause = "One row, one group or one period is too little to compare models on."
        raise DataError(cause, hint="Give more.")
    return shared
