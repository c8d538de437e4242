"""Weighted metrics in NumPy. Importing scikit-learn's would add two seconds to every command.

A bootstrap only reweights the rows, so each set of metrics is a function of the weights, and
whatever needs sorting is sorted once.
"""

import math
from collections.abc import Callable

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers

# A metric that the rows leave undefined is None.
MetricValues = dict[str, float | None]


class Ranking:
    """Rows from the highest score down, with one cut after each distinct score."""

    def __init__(self, truth: Flags, scores: Floats) -> None:
        self._order = np.argsort(-scores)
        self._ends = np.append(np.flatnonzero(np.diff(scores[self._order])), len(scores) - 1)
        self._truth = truth[self._order]
        self.thresholds = scores[self._order][self._ends]

    def counts(self, weights: Floats) -> tuple[Floats, Floats]:
        """The relative weight of the true and of the false positives at each threshold."""
        ordered = weights[self._order] / weights.max()
        hits = ordered * self._truth
        return np.cumsum(hits)[self._ends], np.cumsum(ordered - hits)[self._ends]

    def areas(self, weights: Floats) -> tuple[float | None, float | None]:
        """The area under the ROC curve, and average precision."""
        hits, false = self.counts(weights)
        if not hits[-1] or not false[-1]:
            return None, None
        gained, lost = np.diff(hits, prepend=0), np.diff(false, prepend=0)
        auc = (lost / false[-1]) @ ((hits - gained / 2) / hits[-1])
        precision = hits / np.maximum(hits + false, 1e-300)
        return min(float(auc), 1), min(float((gained / hits[-1]) @ precision), 1)


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def log_losses(labels: Integers, probabilities: Floats) -> Floats:
    truth = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return np.abs(np.log(np.clip(truth, 1e-15, 1)))


def confusion_matrix(
    labels: Integers, predicted: Integers, n_classes: int, weights: Floats | None
) -> Floats:
    """True classes as rows. It holds whole counts if there are no weights."""
    pairs = labels.astype(np.int64) * n_classes + predicted
    return np.bincount(pairs, weights, n_classes**2).reshape(n_classes, n_classes)  # type: ignore[return-value]


def class_metrics(
    hits: Floats, true: Floats, predicted: Floats, positive: int | None
) -> MetricValues:
    """Precision, recall and F1 from each class's totals: the positive's, or macro averages."""
    ratios = {
        "precision": (hits, predicted),
        "recall": (hits, true),
        "f1": (2 * hits, true + predicted),
    }
    if positive is not None:
        return {name: share(a[positive], b[positive]) for name, (a, b) in ratios.items()}
    # A class that is never predicted counts as 0: leaving it out would reward ignoring it.
    seen = true + predicted > 0
    return {
        name: float(np.mean(a[seen] / np.maximum(b[seen], 1e-300)))
        for name, (a, b) in ratios.items()
    }


def classification_scorer(
    labels: Integers,
    probabilities: Floats,
    predicted: Integers,
    positive: int | None,
    costs: Floats | None,
) -> Callable[[Floats], MetricValues]:
    n_classes, correct = probabilities.shape[1], labels == predicted
    ranked = np.unique(labels) if positive is None else [positive]
    rankings = [Ranking(labels == at, probabilities[:, at]) for at in ranked]
    losses = log_losses(labels, probabilities)

    def scorer(weights: Floats) -> MetricValues:
        weights = weights / weights.max()
        total = weights.sum()
        hits, true, guessed = (
            np.bincount(classes, own, n_classes).astype(np.float64)
            for classes, own in (
                (labels, weights * correct),
                (labels, weights),
                (predicted, weights),
            )
        )
        areas = [pair for ranking in rankings if (pair := ranking.areas(weights))[0] is not None]
        auc, average = np.mean(np.array(areas), axis=0).tolist() if areas else (None, None)
        found = {
            "accuracy": share(hits.sum(), total),
            **class_metrics(hits, true, guessed, positive),
            "roc_auc": auc,
            "average_precision": average,
            "log_loss": share((weights * losses).sum(), total),
        }
        if costs is not None:
            found["expected_cost"] = share((costs * (true - hits)).sum(), total)
        return found

    return scorer


def regression_scorer(
    targets: Floats, predicted: Floats, mean: float, scale: float
) -> Callable[[Floats], MetricValues]:
    """`mean` and `scale` only keep the sums well within a float's range."""
    errors, centred = (predicted - targets) / scale, (targets - mean) / scale

    def scorer(weights: Floats) -> MetricValues:
        shares = weights / weights.sum()

        def average(values: Floats) -> float:
            return float(shares @ values)

        squared = average(np.square(errors))
        variance = average(np.square(centred - average(centred)))
        constant = not variance or np.ptp(centred[weights > 0]) == 0
        return {
            "mae": scale * average(np.abs(errors)),
            "rmse": scale * math.sqrt(squared),
            "r2": None if constant else 1 - squared / variance,
            "bias": scale * average(errors),
        }

    return scorer
