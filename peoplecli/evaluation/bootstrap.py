"""Intervals for the metrics that are not plain shares."""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.intervals import Interval
from peoplecli.evaluation.metrics import measure
from peoplecli.schema.columns import Target

_METRICS = ("precision", "recall", "f1", "roc_auc", "log_loss")
_MOST_CELLS = 30_000_000


def bootstrap_intervals(
    target: Target, labels: Integers, probabilities: Floats
) -> dict[str, Interval]:
    """Seeded 95% percentile intervals, for each metric that most resamples define."""
    random = np.random.default_rng(0)
    n_resamples = int(np.clip(_MOST_CELLS // probabilities.size, 100, 1_000))
    draws = np.empty((n_resamples, len(_METRICS)))
    for draw in draws:
        rows = random.integers(len(labels), size=len(labels))
        metrics = measure("", target, labels[rows], probabilities[rows])
        draw[:] = np.array([getattr(metrics, name) for name in _METRICS], dtype=float)
    return {
        name: (float(np.nanquantile(values, 0.025)), float(np.nanquantile(values, 0.975)))
        for name, values in zip(_METRICS, draws.T, strict=True)
        if np.isnan(values).mean() < 0.5
    }
