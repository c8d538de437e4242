"""Nadeau and Bengio's corrected resampled t-test, with Bonferroni's adjustment."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from peoplecli.arrays import Floats
from peoplecli.evaluation.intervals import Interval

_ALPHA = 0.05
# Each metric, and the sign of a difference that favours the first candidate.
METRICS = {"accuracy": 1, "log_loss": -1}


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


def compare_pairs(scores: Mapping[str, Mapping[str, Floats]], n_folds: int) -> list[Pair]:
    """`scores[candidate][metric]` has one value for each fold of each repeat, in one order."""
    tests = list(itertools.product(itertools.combinations(scores, 2), METRICS))
    return [
        _test(a, b, metric, scores[a][metric] - scores[b][metric], n_folds, len(tests))
        for (a, b), metric in tests
    ]


def _test(a: str, b: str, metric: str, differences: Floats, n_folds: int, n_tests: int) -> Pair:
    mean, freedom = float(differences.mean()), len(differences) - 1
    # Folds share training rows, so the variance gains the ratio of test rows to training rows.
    error = math.sqrt((1 / len(differences) + 1 / (n_folds - 1)) * np.var(differences, ddof=1))
    t = abs(mean) / error if error else math.inf if mean else 0.0
    p_value = min(1.0, 2 * float(special.stdtr(freedom, -t)) * n_tests)
    half = float(special.stdtrit(freedom, 1 - _ALPHA / (2 * n_tests))) * error
    better = a if mean * METRICS[metric] > 0 else b
    return Pair(
        a=a,
        b=b,
        metric=metric,
        difference=mean,
        interval=(mean - half, mean + half),
        p_value=p_value,
        winner=better if p_value < _ALPHA else None,
    )
