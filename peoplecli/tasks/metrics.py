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
# A function from the rows' weights to the value of each metric.
Scorer = Callable[[Floats], MetricValues]

# Probabilities are raised to this before their logarithm is taken.
LEAST_PROBABILITY = 1e-15
# Stands in for a denominator of 0, where the numerator is 0 too.
_TINY = 1e-300


class Ranking:
    """Rows from the highest score down, with one threshold at each distinct score."""

    def __init__(self, is_positive: Flags, scores: Floats) -> None:
        self._order = np.argsort(-scores)
        sorted_scores = scores[self._order]
        self._last_of_ties = np.append(np.flatnonzero(np.diff(sorted_scores)), len(scores) - 1)
        self._is_positive = is_positive[self._order]
        self.thresholds = sorted_scores[self._last_of_ties]

    def counts(self, weights: Floats) -> tuple[Floats, Floats]:
        """The relative weight of the true and of the false positives at each threshold."""
        sorted_weights = weights[self._order] / weights.max()
        positive_weights = sorted_weights * self._is_positive
        true_positives = np.cumsum(positive_weights)[self._last_of_ties]
        false_positives = np.cumsum(sorted_weights - positive_weights)[self._last_of_ties]
        return true_positives, false_positives

    def areas(self, weights: Floats) -> tuple[float | None, float | None]:
        """The area under the ROC curve, by the trapezoidal rule, and average precision."""
        true_positives, false_positives = self.counts(weights)
        positives = true_positives[-1]
        negatives = false_positives[-1]
        if not positives or not negatives:
            return None, None
        true_steps = np.diff(true_positives, prepend=0)
        false_steps = np.diff(false_positives, prepend=0)
        auc = (false_steps / negatives) @ ((true_positives - true_steps / 2) / positives)
        precisions = true_positives / np.maximum(true_positives + false_positives, _TINY)
        average_precision = (true_steps / positives) @ precisions
        return min(float(auc), 1), min(float(average_precision), 1)


def share(part: float, whole: float) -> float | None:
    """`part / whole`, or None if `whole` is 0."""
    return float(part / whole) if whole else None


def log_losses(labels: Integers, probabilities: Floats) -> Floats:
    """Each row's -log(probability of its true class)."""
    of_true_class = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return np.abs(np.log(np.clip(of_true_class, LEAST_PROBABILITY, 1)))


def confusion_matrix(
    labels: Integers, predicted: Integers, n_classes: int, weights: Floats | None
) -> Floats:
    """`[true class, predicted class]` totals, which are whole counts if there are no weights."""
    pairs = labels.astype(np.int64) * n_classes + predicted
    return np.bincount(pairs, weights, n_classes**2).reshape(n_classes, n_classes)  # type: ignore[return-value]


def precision_recall_f1(
    true_positives: Floats, actual: Floats, predicted: Floats, positive: int | None
) -> MetricValues:
    """The positive class's metrics, or macro averages, from three totals for each class."""
    ratios = {
        "precision": (true_positives, predicted),
        "recall": (true_positives, actual),
        "f1": (2 * true_positives, actual + predicted),
    }
    if positive is not None:
        return {
            metric: share(numerators[positive], denominators[positive])
            for metric, (numerators, denominators) in ratios.items()
        }
    # A class that is never predicted counts as 0: leaving it out would reward ignoring it.
    occurs = actual + predicted > 0
    return {
        metric: float(np.mean(numerators[occurs] / np.maximum(denominators[occurs], _TINY)))
        for metric, (numerators, denominators) in ratios.items()
    }


def classification_scorer(
    labels: Integers,
    probabilities: Floats,
    predicted: Integers,
    positive: int | None,
    costs: Floats | None,
) -> Scorer:
    """The metrics of a classifier. With no `positive` class, areas are one-vs-rest averages."""
    n_classes = probabilities.shape[1]
    is_correct = labels == predicted
    ranked_classes = np.unique(labels) if positive is None else [positive]
    rankings = [Ranking(labels == index, probabilities[:, index]) for index in ranked_classes]
    losses = log_losses(labels, probabilities)

    def class_totals(classes: Integers, weights: Floats) -> Floats:
        return np.bincount(classes, weights, n_classes).astype(np.float64)

    def scorer(weights: Floats) -> MetricValues:
        weights = weights / weights.max()
        total = weights.sum()
        true_positives = class_totals(labels, weights * is_correct)
        actual = class_totals(labels, weights)
        auc, average_precision = _mean_areas(rankings, weights)
        values = {
            "accuracy": share(true_positives.sum(), total),
            **precision_recall_f1(
                true_positives, actual, class_totals(predicted, weights), positive
            ),
            "roc_auc": auc,
            "average_precision": average_precision,
            "log_loss": share((weights * losses).sum(), total),
        }
        if costs is not None:
            values["expected_cost"] = share((costs * (actual - true_positives)).sum(), total)
        return values

    return scorer


def _mean_areas(rankings: list[Ranking], weights: Floats) -> tuple[float | None, float | None]:
    """ROC AUC and average precision, averaged over the classes for which they are defined."""
    areas = [ranking.areas(weights) for ranking in rankings]
    defined = [pair for pair in areas if pair[0] is not None]
    if not defined:
        return None, None
    auc, average_precision = np.mean(np.array(defined), axis=0).tolist()
    return auc, average_precision


def regression_scorer(targets: Floats, predicted: Floats, mean: float, scale: float) -> Scorer:
    """MAE, RMSE, R2 and bias. `mean` and `scale` only keep the sums within a float's range."""
    errors = (predicted - targets) / scale
    standardised = (targets - mean) / scale

    def scorer(weights: Floats) -> MetricValues:
        shares = weights / weights.sum()

        def average(values: Floats) -> float:
            return float(shares @ values)

        mean_squared_error = average(np.square(errors))
        variance = average(np.square(standardised - average(standardised)))
        is_constant = not variance or np.ptp(standardised[weights > 0]) == 0
        return {
            "mae": scale * average(np.abs(errors)),
            "rmse": scale * math.sqrt(mean_squared_error),
            "r2": None if is_constant else 1 - mean_squared_error / variance,
            "bias": scale * average(errors),
        }

    return scorer
