"""The report's plots, as SVG. They hold no text from the data: the page writes their legends."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.metrics import Metrics, ranked_counts
from peoplecli.figures import decimal, percent
from peoplecli.messages import shortened
from peoplecli.model.trained import Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c00")
_GUIDE = "#888888"
_CURVE_POINTS = 300


@dataclass(frozen=True)
class Plot:
    title: str
    source: str  # A data URL.
    text: str  # What the plot shows, for a reader who cannot see it.
    legend: list[tuple[str, str]]


def loss_plot(run: Run) -> Plot:
    figure, axes = _axes("epoch", f"loss ({run.loss})")
    epochs, (first, last) = [e.epoch for e in run.history], (run.history[0], run.history[-1])
    marker = "o" if len(epochs) < 3 else None
    axes.plot(epochs, [e.loss for e in run.history], color=_COLOURS[0], marker=marker)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend = [(_COLOURS[0], "training")]
    text = (
        f"Training loss went from {first.loss:.3f} at epoch {first.epoch} "
        f"to {last.loss:.3f} at epoch {last.epoch}."
    )
    if run.best_epoch is not None:
        validation = [e.validation_loss or 0 for e in run.history]
        axes.plot(epochs, validation, color=_COLOURS[1], marker=marker)
        axes.axvline(run.best_epoch, color=_GUIDE, linestyle=":")
        legend += [(_COLOURS[1], "validation"), (_GUIDE, "best epoch")]
        text += (
            f" The weights of epoch {run.best_epoch} did best on validation rows, and were kept."
        )
    return Plot("Loss while training", _source(figure), text, legend)


def ranking_plots(metrics: Metrics, labels: Integers, probabilities: Floats) -> list[Plot]:
    """ROC and precision-recall curves of the positive class, or of each against the rest."""
    defined = [at for at, each in enumerate(metrics.per_class) if each.roc_auc is not None]
    if metrics.positive is not None:
        defined = [at for at in defined if metrics.classes[at] == metrics.positive]
    shown = sorted(sorted(defined, key=lambda at: -metrics.per_class[at].rows)[: len(_COLOURS)])
    if not shown:
        return []
    roc_figure, roc = _unit_axes("false positive rate", "true positive rate", diagonal=True)
    recall_figure, by_recall = _unit_axes("recall", "precision", diagonal=False)
    roc_legend, recall_legend = [], []
    for colour, at in zip(_COLOURS, shown, strict=False):
        hits, false = ranked_counts(labels == at, probabilities[:, at])
        recall, precision = hits / hits[-1], hits / (hits + false)
        roc.plot(*_thinned(np.append(0, false / false[-1]), np.append(0, recall)), color=colour)
        by_recall.plot(*_thinned(recall, precision), color=colour, drawstyle="steps-pre")
        label, average = shortened(metrics.classes[at], 30), np.diff(recall, prepend=0) @ precision
        roc_legend.append((colour, f"{label} {decimal(metrics.per_class[at].roc_auc)}"))
        recall_legend.append((colour, f"{label} {decimal(average)}"))
    some = f" The {len(shown)} commonest classes are shown." if len(shown) < len(defined) else ""
    roc_text = f"Area under the curve, where 0.5 is chance and 1 is perfect: {_read(roc_legend)}."
    recall_text = f"Average precision, where 1 is perfect: {_read(recall_legend)}."
    return [
        Plot("ROC curve", _source(roc_figure), roc_text + some, roc_legend),
        Plot("Precision and recall", _source(recall_figure), recall_text + some, recall_legend),
    ]


def calibration_plot(metrics: Metrics, labels: Integers, probabilities: Floats) -> Plot:
    if metrics.positive is None:
        stated, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
        subject = "the likeliest class"
    else:
        at = metrics.classes.index(metrics.positive)
        stated, happened, subject = probabilities[:, at], labels == at, "the positive class"
    bins = np.array_split(np.argsort(stated), min(max(len(labels) // 20, 3), 10, len(labels)))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (stated, happened))
    figure, axes = _unit_axes(
        f"stated probability of {subject}", "how often it was true", diagonal=True
    )
    axes.plot(x, y, color=_COLOURS[0], marker="o")
    text = (
        f"Across {len(bins)} equal groups of rows, stated and observed frequency differ by "
        f"{percent(float(np.abs(x - y).mean()))} on average. On the dotted line they would agree."
    )
    return Plot("Calibration", _source(figure), text, [])


def _read(legend: Sequence[tuple[str, str]]) -> str:
    return "; ".join(text for _, text in legend)


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    kept = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).astype(int))
    return x[kept], y[kept]


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, 3.3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    return figure, axes


def _unit_axes(x_label: str, y_label: str, *, diagonal: bool) -> tuple[Figure, Axes]:
    figure, axes = _axes(x_label, y_label)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if diagonal:
        axes.plot([0, 1], [0, 1], color=_GUIDE, linestyle=":")
    return figure, axes


def _source(figure: Figure) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "people"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
