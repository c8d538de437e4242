"""Two saved models on the same rows."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.checks import check_copies
from peoplecli.evaluation.intervals import Estimate, Interval, can_pair, paired_difference
from peoplecli.evaluation.metrics import count_repeats
from peoplecli.evaluation.sources import gather_evidence
from peoplecli.events import Progress
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.model import Results
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import STDIN, Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Regression, Target

_ALPHA = 0.05
# Each metric, and the sign of a difference that favours the first candidate.
_BETTER = {"accuracy": 1, "log_loss": -1, "mae": -1, "rmse": -1, "loss_value": -1}

# For each candidate and metric, one value for each fold or row, always in one order.
Scores = Mapping[str, Mapping[str, Floats]]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A candidate's means over all folds, or rows.

    `seconds` is the median time of one fit, or the time to score the rows. Neither counts start-up.
    """

    name: str
    accuracy: float | None = None
    log_loss: float | None = None
    mae: float | None = None
    rmse: float | None = None
    loss_value: float | None = None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Pair:
    """A test of `a` minus `b` in one metric. The interval and p-value allow for every test made."""

    a: str
    b: str
    metric: str
    difference: float
    interval: Interval
    p_value: float
    winner: str | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Candidates, and the tests between them.

    `folds` and `repeats` are None where saved models were compared on the same rows. `loss` is the
    one objective under which every candidate's `loss_value` is measured.
    `repeated_rows` estimates how many of the rows a candidate had been trained on.
    """

    rows: int
    folds: int | None
    repeats: int | None
    repeated_rows: int | None
    candidates: list[Candidate]
    pairs: list[Pair]
    loss: str | None = None
    loss_title: str | None = None
    warnings: list[str] = field(default_factory=list)


def common_objective(targets: Sequence[Target]) -> Target:
    """The target under whose objective all of these candidates can be judged fairly.

    That is theirs if they share it. A deviance is infinite for a prediction of 0, so it judges
    only candidates that keep above that. Any other mixture gets MAE and RMSE.
    """
    numbers = [target for target in targets if isinstance(target, Regression)]
    if any(each.chosen for each in numbers):
        return numbers[0].with_objective("mse", None)
    if len({(each.loss, each.quantile) for each in numbers}) < 2:
        return targets[0]
    if all(each.objective.positive for each in numbers):
        return numbers[0]
    return numbers[0].with_objective("mse", None)


def judged_metrics(judge: Target) -> tuple[str, ...]:
    """The metrics that may name a winner."""
    if judge.objective is None:
        return "accuracy", "log_loss"
    return {"mse": ("mae", "rmse"), "mae": ("mae",)}.get(judge.objective.name, ("loss_value",))


def judged_by(target: Target, judge: Target) -> Target:
    """A candidate's target, under the judge's objective."""
    if isinstance(target, Regression) and judge.objective:
        return target.with_objective(judge.objective.name, judge.quantile)
    return target


def candidate_metrics(target: Target, judge: Target, results: Results) -> dict[str, float]:
    """The metrics of a `Candidate`, on one fold or file."""
    scorer = judged_by(target, judge).scorer(results.targets, results.outputs)
    values = scorer(results.row_weights)
    return {name: values[name] or 0.0 for name in _BETTER if name in values}


def judge_folds(
    scores: Scores, test_ratio: float, judge: Target
) -> tuple[list[Candidate], list[Pair]]:
    """Candidates and their tests, from each fold's `candidate_metrics` and "seconds"."""
    candidates = [
        Candidate(
            name=name,
            # The first fit in each process pays for its start-up.
            seconds=float(statistics.median_low(by_metric["seconds"])),
            **{name: float(by_metric[name].mean()) for name in _BETTER if name in by_metric},
        )
        for name, by_metric in scores.items()
    ]
    judged = {name: {m: scores[name][m] for m in judged_metrics(judge)} for name in scores}
    return candidates, compare_folds(judged, test_ratio)


def compare_folds(scores: Scores, test_ratio: float) -> list[Pair]:
    """Nadeau and Bengio's corrected resampled t-test.

    Folds share training rows, so the variance gains the ratio of test rows to training rows.
    """
    tests = _tests(scores)
    pairs = []
    for a, b, metric in tests:
        differences = scores[a][metric] - scores[b][metric]
        error = math.sqrt(1 / len(differences) + test_ratio) * float(np.std(differences, ddof=1))
        difference = Estimate(float(differences.mean()), error, len(differences) - 1)
        pairs.append(_pair(a, b, metric, difference, len(tests)))
    return pairs


def compare_rows(scores: Scores, results: Results) -> list[Pair]:
    """A paired t-test on the effective number of rows, or of their groups, periods or series."""
    weights = results.row_weights / results.row_weights.sum()
    tests = _tests(scores)
    pairs = []
    for a, b, metric in tests:
        scale = 1.0
        if metric == "rmse":  # A difference of squares is that of the roots, times their sum.
            scale = sum(math.sqrt(weights @ scores[each][metric]) for each in (a, b)) or 1
        difference = paired_difference(
            scores[a][metric] / scale, scores[b][metric] / scale, results
        )
        pairs.append(_pair(a, b, metric, difference, len(tests)))
    return pairs


def _tests(scores: Scores) -> list[tuple[str, str, str]]:
    couples = itertools.combinations(scores, 2)
    return [(a, b, metric) for a, b in couples for metric in _BETTER if metric in scores[a]]


def _pair(a: str, b: str, metric: str, difference: Estimate, n_tests: int) -> Pair:
    from scipy import special  # Here, so that the result types load without it.

    mean, error, degrees_of_freedom = astuple(difference)
    t = abs(mean) / error if error else math.inf if mean else 0.0
    p_value = min(1.0, 2 * float(special.stdtr(degrees_of_freedom, -t)) * n_tests)
    half = float(special.stdtrit(degrees_of_freedom, 1 - _ALPHA / (2 * n_tests))) * error
    better = a if mean * _BETTER[metric] > 0 else b
    return Pair(
        a=a,
        b=b,
        metric=metric,
        difference=mean,
        interval=(mean - half, mean + half),
        p_value=p_value,
        winner=better if p_value < _ALPHA else None,
    )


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
