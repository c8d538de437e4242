"""Whether one candidate is better than another: paired t-tests with Bonferroni's adjustment."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation.intervals import Interval
from peoplecli.model.model import Results

_ALPHA = 0.05
# Each metric, and the sign of a difference that favours the first candidate.
_BETTER = {"accuracy": 1, "log_loss": -1, "mae": -1, "rmse": -1}

# For each candidate and metric, one value for each fold or row, always in one order.
Scores = Mapping[str, Mapping[str, Floats]]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """Means over all folds, or rows. `seconds` is the time of one fit, or of scoring the rows."""

    name: str
    accuracy: float | None = None
    log_loss: float | None = None
    mae: float | None = None
    rmse: float | None = None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Pair:
    """`difference` is `a` minus `b`. The interval and p-value allow for every test made."""

    a: str
    b: str
    metric: str
    difference: float
    interval: Interval
    p_value: float
    winner: str | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`folds` and `repeats` are None where saved models were compared on the same rows.

    `repeated_rows` estimates how many of the rows a candidate had been trained on.
    """

    rows: int
    folds: int | None
    repeats: int | None
    repeated_rows: int | None
    candidates: list[Candidate]
    pairs: list[Pair]
    warnings: list[str] = field(default_factory=list)


def compare_folds(scores: Scores, test_ratio: float) -> list[Pair]:
    """Nadeau and Bengio's corrected resampled t-test.

    Folds share training rows, so the variance gains the ratio of test rows to training rows.
    """
    tests, pairs = _tests(scores), []
    for a, b, metric in tests:
        differences = scores[a][metric] - scores[b][metric]
        error = math.sqrt(1 / len(differences) + test_ratio) * float(np.std(differences, ddof=1))
        mean = float(differences.mean())
        pairs.append(_pair(a, b, metric, mean, error, len(differences) - 1, len(tests)))
    return pairs


def compare_rows(scores: Scores, results: Results) -> list[Pair]:
    """A paired t-test on weighted rows, in which a group of rows counts as one observation."""
    weights = results.row_weights / results.row_weights.sum()
    units = np.arange(len(weights)) if results.groups is None else results.groups
    tests, n_units, pairs = _tests(scores), len(np.unique(units)), []
    for a, b, metric in tests:
        differences = scores[a][metric] - scores[b][metric]
        if metric == "rmse":  # A difference of squares is that of the roots, times their sum.
            roots = sum(math.sqrt(weights @ scores[each][metric]) for each in (a, b))
            differences = differences / (roots or 1)
        mean = float(weights @ differences)
        spread = float(np.linalg.norm(np.bincount(units, weights * (differences - mean))))
        error = spread * math.sqrt(n_units / (n_units - 1))
        pairs.append(_pair(a, b, metric, mean, error, n_units - 1, len(tests)))
    return pairs


def _tests(scores: Scores) -> list[tuple[str, str, str]]:
    couples = itertools.combinations(scores, 2)
    return [(a, b, metric) for a, b in couples for metric in _BETTER if metric in scores[a]]


def _pair(
    a: str, b: str, metric: str, mean: float, error: float, freedom: int, n_tests: int
) -> Pair:
    from scipy import special  # Here, so that the result types load without it.

    t = abs(mean) / error if error else math.inf if mean else 0.0
    p_value = min(1.0, 2 * float(special.stdtr(freedom, -t)) * n_tests)
    half = float(special.stdtrit(freedom, 1 - _ALPHA / (2 * n_tests))) * error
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
