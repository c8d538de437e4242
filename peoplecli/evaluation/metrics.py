"""Classification metrics. Importing scikit-learn's would add two seconds to every command."""

from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.evaluation.intervals import Interval, share, wilson, wilson_if_defined
from peoplecli.schema.columns import Target


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
    label: str
    rows: int
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    f1: float | None
    roc_auc: float | None


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """Precision, recall, F1 and AUC are the positive class's, or macro averages.

    A metric that these rows leave undefined is None. `confusion` has true classes as rows. The
    baseline is what always guessing these rows' commonest class would score.
    """

    name: str
    rows: int
    classes: list[str]
    positive: str | None
    accuracy: float
    accuracy_interval: Interval
    precision: float | None
    recall: float | None
    f1: float | None
    roc_auc: float | None
    log_loss: float
    confusion: list[list[int]]
    per_class: list[ClassMetrics]
    baseline_class: str
    baseline_accuracy: float


def measure(
    name: str,
    target: Target,
    labels: Integers,
    probabilities: Floats,
    threshold: float | None = None,
) -> Metrics:
    n_rows, n_classes = len(labels), len(target.classes)
    pairs = labels.astype(np.int64) * n_classes + target.decide(probabilities, threshold)
    confusion = np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)
    per_class = [
        _of_class(label, at, confusion, roc_auc(labels == at, probabilities[:, at]))
        for at, label in enumerate(target.classes)
    ]
    precision, recall, f1, auc = _headline(per_class, target.positive_index)
    shares = confusion.sum(axis=1) / n_rows
    correct = int(confusion.trace())
    return Metrics(
        name=name,
        rows=n_rows,
        classes=list(target.classes),
        positive=target.positive,
        accuracy=correct / n_rows,
        accuracy_interval=wilson(correct, n_rows),
        precision=precision,
        recall=recall,
        f1=f1,
        roc_auc=auc,
        log_loss=log_loss(labels, probabilities),
        confusion=confusion.tolist(),
        per_class=per_class,
        baseline_class=target.classes[int(shares.argmax())],
        baseline_accuracy=float(shares.max()),
    )


def log_loss(labels: Integers, probabilities: Floats) -> float:
    truth = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return abs(float(np.log(np.clip(truth, 1e-15, 1)).mean()))


def ranked_counts(truth: Flags, scores: Floats) -> tuple[Integers, Integers]:
    """True and false positives at each distinct threshold, from the highest down."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(truth[order])[ends]
    return hits, ends + 1 - hits


def roc_auc(truth: Flags, scores: Floats) -> float | None:
    if truth.all() or not truth.any():
        return None
    hits, false = (np.append(0, counts) for counts in ranked_counts(truth, scores))
    return float(np.trapezoid(hits / hits[-1], false / false[-1]))


def _of_class(label: str, at: int, confusion: Integers, auc: float | None) -> ClassMetrics:
    hits, true, predicted = (
        int(n.sum()) for n in (confusion[at, at], confusion[at], confusion[:, at])
    )
    return ClassMetrics(
        label=label,
        rows=true,
        precision=share(hits, predicted),
        precision_interval=wilson_if_defined(hits, predicted),
        recall=share(hits, true),
        recall_interval=wilson_if_defined(hits, true),
        f1=share(2 * hits, true + predicted),
        roc_auc=auc,
    )


def _headline(
    per_class: list[ClassMetrics], positive: int | None
) -> tuple[float | None, float | None, float | None, float | None]:
    if positive is not None:
        own = per_class[positive]
        return own.precision, own.recall, own.f1, own.roc_auc
    # A class that is never predicted counts as 0: leaving it out would reward ignoring it.
    seen = [each for each in per_class if each.f1 is not None]
    precision, recall, f1 = np.mean(
        [[c.precision or 0, c.recall or 0, c.f1 or 0] for c in seen], axis=0
    )
    aucs = [each.roc_auc for each in per_class if each.roc_auc is not None]
    return float(precision), float(recall), float(f1), float(np.mean(aucs)) if aucs else None
