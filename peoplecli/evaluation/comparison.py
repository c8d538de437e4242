"""Whether one candidate is better than another: paired t-tests with Bonferroni's adjustment."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation.intervals import Interval
from peoplecli.evaluation.units import Estimate, paired_difference
from peoplecli.model.model import Results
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
