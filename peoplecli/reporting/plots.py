"""The report's plots, as SVG. They hold no text from the data: the page writes their legends."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from peoplecli.arrays import Array, Floats
from peoplecli.evaluation.metrics import Metrics
from peoplecli.messages import amount, decimal, percent, shortened
from peoplecli.model.model import Results, Run
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import Ranking

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c00")
_GUIDE = "#888888"
_CURVE_POINTS = 300
_SCATTERED = 1_500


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
        validation = [
            np.nan if e.validation_loss is None else e.validation_loss for e in run.history
        ]
        axes.plot(epochs, validation, color=_COLOURS[1], marker=marker)
        axes.axvline(run.best_epoch, color=_GUIDE, linestyle=":")
        legend += [(_COLOURS[1], "validation"), (_GUIDE, "best epoch")]
        text += (
            f" The weights of epoch {run.best_epoch} did best on validation rows, and were kept."
        )
    return Plot("Loss while training", _source(figure), text, legend)


def result_plots(target: Target, metrics: Metrics, results: Results) -> list[Plot]:
    if isinstance(target, Classification):
        return [*_ranking_plots(target, metrics, results), _calibration_plot(target, results)]
    return _regression_plots(metrics, results)


def _ranking_plots(target: Classification, metrics: Metrics, results: Results) -> list[Plot]:
    """ROC and precision-recall curves of the positive class, or of each against the rest."""
    defined = [at for at, each in enumerate(metrics.per_class) if each.roc_auc is not None]
    defined = [at for at in defined if target.positive_index in (None, at)]
    shown = sorted(sorted(defined, key=lambda at: -metrics.per_class[at].rows)[: len(_COLOURS)])
    if not shown:
        return []
    roc_figure, roc = _unit_axes("false positive rate", "true positive rate")
    recall_figure, by_recall = _axes("recall", "precision")
    roc_legend, recall_legend, highest = [], [], 0.0
    for colour, at in zip(_COLOURS, shown, strict=False):
        ranking = Ranking(results.targets == at, results.outputs[:, at])
        hits, false = ranking.counts(results.row_weights)
        recall, precision = hits / hits[-1], hits / np.maximum(hits + false, 1e-300)
        roc.plot(*_thinned(np.append(0, false / false[-1]), np.append(0, recall)), color=colour)
        by_recall.plot(*_thinned(recall, precision), color=colour, drawstyle="steps-pre")
        # The first few rows swing between 0 and 1, and should not set the scale.
        highest = max(highest, precision[recall >= 0.05].max())
        label, own = shortened(target.classes[at], 30), metrics.per_class[at]
        roc_legend.append((colour, f"{label} {decimal(own.roc_auc)}"))
        recall_legend.append((colour, f"{label} {decimal(own.average_precision)}"))
    by_recall.set(xlim=(-0.02, 1.02), ylim=(0, min(1.4 * highest, 1.02)))
    roc_text = f"Area under the curve, where 0.5 is chance and 1 is perfect: {_read(roc_legend)}."
    recall_text = f"Average precision, where 1 is perfect: {_read(recall_legend)}."
    more = f" The {len(shown)} commonest classes are shown." if len(shown) < len(defined) else ""
    if target.positive is not None:
        by_recall.axhline(precision[-1], color=_GUIDE, linestyle=":")
        recall_text += f" The dotted line is chance, {decimal(precision[-1])}."
        if (cut := np.count_nonzero(ranking.thresholds >= target.threshold) - 1) >= 0:
            roc.plot(false[cut] / false[-1], recall[cut], "o", color=_COLOURS[1])
            by_recall.plot(recall[cut], precision[cut], "o", color=_COLOURS[1])
            more = " The dot is the rule in force."
    return [
        Plot("ROC curve", _source(roc_figure), roc_text + more, roc_legend),
        Plot("Precision and recall", _source(recall_figure), recall_text + more, recall_legend),
    ]


def _calibration_plot(target: Classification, results: Results) -> Plot:
    labels, probabilities = results.targets, results.outputs
    if (at := target.positive_index) is None:
        stated, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
        subject = "the likeliest class"
    else:
        stated, happened = probabilities[:, at], labels == at
        subject = f'"{shortened(target.classes[at], 30)}"'
    x, y = _binned_means(stated, happened, results.row_weights)
    figure, axes = _axes("stated probability", "how often it was true")
    reach = 0.08 * max(np.ptp([x, y]), 0.01)
    ends = max(min(*x, *y) - reach, -0.01), min(max(*x, *y) + reach, 1.02)
    axes.set(xlim=ends, ylim=ends)
    axes.plot(ends, ends, color=_GUIDE, linestyle=":")
    axes.plot(x, y, color=_COLOURS[0], marker="o")
    text = (
        f"Across {len(x)} equal groups of rows, the stated and the observed frequency of {subject} "
        f"differ by {percent(float(np.abs(x - y).mean()))} on average. On the dotted line they "
        "would agree."
    )
    return Plot("Calibration", _source(figure), text, [])


def _regression_plots(metrics: Metrics, results: Results) -> list[Plot]:
    actual, predicted = results.targets, results.outputs[:, 0]
    shown = np.random.default_rng(0).permutation(len(actual))[:_SCATTERED]
    dots: dict[str, Any] = {"s": 9, "alpha": 0.35, "color": _COLOURS[0], "linewidths": 0}
    fit_figure, fit = _axes("predicted", "actual")
    fit.scatter(predicted[shown], actual[shown], **dots)
    ends = [predicted[shown].min(), predicted[shown].max()]
    fit.plot(ends, ends, color=_GUIDE, linestyle=":")
    residual_figure, residuals = _axes("predicted", "actual minus predicted")
    residuals.scatter(predicted[shown], (actual - predicted)[shown], **dots)
    residuals.axhline(0, color=_GUIDE, linestyle=":")
    means = _binned_means(predicted, actual - predicted, results.row_weights)
    residuals.plot(*means, color=_COLOURS[1], marker="o", markersize=4)
    for axes in (fit, residuals):
        axes.locator_params(nbins=5)
    fit_text = (
        f"Each dot is one of {len(shown):,} rows, and on the dotted line its prediction would be "
        f"exact. R² is {decimal(metrics.r2)}."
    )
    residual_text = (
        "The line is the mean error in equal groups of rows. Over all rows, prediction minus "
        f"truth averages {amount(metrics.bias, 3)}."
    )
    return [
        Plot("Predicted against actual", _source(fit_figure), fit_text, []),
        Plot("Residuals", _source(residual_figure), residual_text, []),
    ]


def _binned_means(x: Array, y: Array, weights: Floats) -> tuple[Floats, Floats]:
    """The means of both, in up to ten equal groups of rows along `x`."""
    order = np.argsort(x)
    order = order[weights[order] > 0]
    bins = np.array_split(order, min(max(len(order) // 20, 3), 10, len(order)))
    means = np.array(
        [[np.average(v[rows], weights=weights[rows]) for rows in bins] for v in (x, y)]
    )
    return means[0], means[1]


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


def _unit_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure, axes = _axes(x_label, y_label)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.plot([0, 1], [0, 1], color=_GUIDE, linestyle=":")
    return figure, axes


def _source(figure: Figure) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "people"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
