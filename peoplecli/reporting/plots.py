"""The plots of a model's results on labelled rows, and of its training."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from peoplecli.arrays import Array, Floats
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.messages import amount, decimal, percent, shortened
from peoplecli.model.model import Results, Run
from peoplecli.reporting.drawing import COLOURS, GUIDE, Plot, new_axes, source_of, with_amounts
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import Ranking

_CURVE_POINTS = 300
_SCATTERED = 1_500


def loss_plots(run: Run) -> list[Plot]:
    """One plot of whatever the history holds, or none if it is empty."""
    if not run.history:
        return []
    axes = new_axes("epoch", "loss")
    first = run.history[0]
    last = run.history[-1]
    marker = "o" if len(run.history) < 3 else None
    epochs, losses = zip(*((e.epoch, e.loss) for e in run.history), strict=True)
    axes.plot(epochs, losses, color=COLOURS[0], marker=marker)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend = [(COLOURS[0], "training")]
    text = (
        f"Training loss went from {amount(first.loss, 3)} at epoch {first.epoch} "
        f"to {amount(last.loss, 3)} at epoch {last.epoch}."
    )
    validated = {e.epoch: e.validation_loss for e in run.history if e.validation_loss is not None}
    if validated:
        axes.plot(list(validated), list(validated.values()), color=COLOURS[1], marker=marker)
        legend.append((COLOURS[1], "validation"))
    if run.best_epoch is not None and run.best_epoch in validated:
        axes.axvline(run.best_epoch, color=GUIDE, linestyle=":")
        legend.append((GUIDE, "best epoch"))
        text += f" Epoch {run.best_epoch} did best on validation rows."
    return [Plot("Loss while training", source_of(axes), text, legend)]


def result_plots(target: Target, metrics: Evaluation, results: Results) -> list[Plot]:
    if isinstance(target, Classification):
        return [*_ranking_plots(target, metrics, results), _calibration_plot(target, results)]
    # Rows scattered round the diagonal say little of a quantile, or of a target that is mostly 0.
    scattered = target.quantile is None and np.mean(results.targets == 0) < 0.5
    return [_decile_plot(metrics), *(_scatter_plots(metrics, results) if scattered else ())]


def _ranking_plots(target: Classification, metrics: Evaluation, results: Results) -> list[Plot]:
    """ROC and precision-recall curves of the positive class, or of each against the rest."""
    defined = [at for at, each in enumerate(metrics.per_class) if each.roc_auc is not None]
    defined = [at for at in defined if target.positive_index in (None, at)]
    shown = sorted(sorted(defined, key=lambda at: -metrics.per_class[at].rows)[: len(COLOURS)])
    if not shown:
        return []
    roc = new_axes("false positive rate", "true positive rate")
    roc.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    roc.plot([0, 1], [0, 1], color=GUIDE, linestyle=":")
    by_recall = new_axes("recall", "precision")
    roc_legend = []
    recall_legend = []
    highest = 0.0
    for colour, at in zip(COLOURS, shown, strict=False):
        ranking = Ranking(results.targets == at, results.outputs[:, at])
        hits, false = ranking.counts(results.row_weights)
        recall = hits / hits[-1]
        precision = hits / np.maximum(hits + false, 1e-300)
        roc.plot(*_thinned(np.append(0, false / false[-1]), np.append(0, recall)), color=colour)
        by_recall.plot(*_thinned(recall, precision), color=colour, drawstyle="steps-pre")
        # The first few rows swing between 0 and 1, and should not set the scale.
        highest = max(highest, precision[recall >= 0.05].max())
        label = shortened(target.classes[at], 30)
        roc_legend.append((colour, f"{label} {decimal(metrics.per_class[at].roc_auc)}"))
        recall_legend.append(
            (colour, f"{label} {decimal(metrics.per_class[at].average_precision)}")
        )
    by_recall.set(xlim=(-0.02, 1.02), ylim=(0, min(1.4 * highest, 1.02)))
    roc_text = "Area under the curve, where 0.5 is chance and 1 is perfect"
    recall_text = "Average precision, where 1 is perfect"
    chance = ""
    more = f" The {len(shown)} commonest classes are shown." if len(shown) < len(defined) else ""
    if target.positive is not None:
        by_recall.axhline(precision[-1], color=GUIDE, linestyle=":")
        chance = f" The dotted line is chance, {decimal(precision[-1])}."
        if (cut := np.count_nonzero(ranking.thresholds >= target.threshold) - 1) >= 0:
            roc.plot(false[cut] / false[-1], recall[cut], "o", color=COLOURS[1])
            by_recall.plot(recall[cut], precision[cut], "o", color=COLOURS[1])
            more = " The dot is the rule in force."
    return [
        _by_class("ROC curve", roc, roc_text, roc_legend, more),
        _by_class("Precision and recall", by_recall, recall_text, recall_legend, chance + more),
    ]


def _calibration_plot(target: Classification, results: Results) -> Plot:
    labels = results.targets
    probabilities = results.outputs
    if (at := target.positive_index) is None:
        stated = probabilities.max(axis=1)
        happened = probabilities.argmax(axis=1) == labels
        subject = "the likeliest class"
    else:
        stated = probabilities[:, at]
        happened = labels == at
        subject = f'"{shortened(target.classes[at], 30)}"'
    x, y = _binned_means(stated, happened, results.row_weights)
    axes = new_axes("stated probability", "how often it was true")
    reach = 0.08 * max(np.ptp([x, y]), 0.01)
    ends = max(min(*x, *y) - reach, -0.01), min(max(*x, *y) + reach, 1.02)
    axes.set(xlim=ends, ylim=ends)
    axes.plot(ends, ends, color=GUIDE, linestyle=":")
    axes.plot(x, y, color=COLOURS[0], marker="o")
    text = (
        f"Across {len(x)} equal groups of rows, the stated and the observed frequency of {subject} "
        f"differ by {percent(float(np.abs(x - y).mean()))} on average. On the dotted line they "
        "would agree."
    )
    return Plot("Calibration", source_of(axes), text)


def _decile_plot(metrics: Evaluation) -> Plot:
    deciles = metrics.deciles or []
    rate = "rate" if metrics.exposure else "mean"
    places = range(1, len(deciles) + 1)
    axes = with_amounts(new_axes("tenth of the rows, by rising prediction", rate))
    if metrics.quantile is None:
        axes.plot(places, [each.predicted for each in deciles], color=COLOURS[0])
        axes.plot(places, [each.actual for each in deciles], "o", color=COLOURS[1])
        legend = [(COLOURS[0], "predicted"), (COLOURS[1], "actual")]
        text = f"The actual {rate} in each tenth of the rows should lie near the predicted one."
    else:
        axes.axhline(metrics.quantile, color=COLOURS[0])
        axes.plot(places, [each.share_below or 0 for each in deciles], "o", color=COLOURS[1])
        axes.set(ylim=(-0.03, 1.03), ylabel="share at or below the prediction")
        legend = [(COLOURS[0], "intended"), (COLOURS[1], "actual")]
        text = f"In each tenth of the rows, that share should be near {metrics.quantile:g}."
    axes.set_xticks(places)
    return Plot("Actual against predicted, by decile", source_of(axes), text, legend)


def _scatter_plots(metrics: Evaluation, results: Results) -> list[Plot]:
    actual = results.targets
    predicted = results.outputs[:, 0]
    shown = np.random.default_rng(0).permutation(len(actual))[:_SCATTERED]
    dots: dict[str, Any] = {"s": 9, "alpha": 0.35, "color": COLOURS[0], "linewidths": 0}
    fit = new_axes("predicted", "actual")
    fit.scatter(predicted[shown], actual[shown], **dots)
    ends = [predicted[shown].min(), predicted[shown].max()]
    fit.plot(ends, ends, color=GUIDE, linestyle=":")
    residuals = new_axes("predicted", "actual minus predicted")
    residuals.scatter(predicted[shown], (actual - predicted)[shown], **dots)
    residuals.axhline(0, color=GUIDE, linestyle=":")
    means = _binned_means(predicted, actual - predicted, results.row_weights)
    residuals.plot(*means, color=COLOURS[1], marker="o", markersize=4)
    for axes in (fit, residuals):
        with_amounts(axes)
    fit_text = (
        f"Each dot is one of {len(shown):,} rows, and on the dotted line its prediction would be "
        f"exact. R² is {decimal(metrics.r2)}."
    )
    residual_text = (
        "The line is the mean error in equal groups of rows. Over all rows, prediction minus "
        f"truth averages {amount(metrics.bias, 3)}."
    )
    return [
        Plot("Predicted against actual", source_of(fit), fit_text),
        Plot("Residuals", source_of(residuals), residual_text),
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


def _by_class(title: str, axes: Axes, what: str, legend: list[tuple[str, str]], more: str) -> Plot:
    text = f"{what}: {'; '.join(words for _, words in legend)}.{more}"
    caption = f"{what}, is beside each class.{more}" if len(legend) > 3 else None
    return Plot(title, source_of(axes), text, legend, caption)


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    kept = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).astype(int))
    return x[kept], y[kept]
