"""The report's plots of results, training and effects. No image holds text from the data."""

import base64
import io
from dataclasses import dataclass, field

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from peoplecli.arrays import Floats
from peoplecli.display import effects as views
from peoplecli.evaluation.effects import Effect, Effects
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.forecasting.calendar import DAY
from peoplecli.messages import amount, decimal, shortened
from peoplecli.model.model import Results, Run
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import Ranking

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c00")
GUIDE = "#888888"
INK = "#1c2430"
# Matplotlib draws dates of the years 1 to 9999, and needs room for its margins.
_DRAWABLE_DAYS = (-500_000, 2_500_000)


@dataclass(frozen=True)
class Plot:
    """An SVG image as a data URL, with a `text` for a reader who cannot see it.

    The `caption` replaces that text under the image. The `legend` pairs colours with words.
    """

    title: str
    source: str
    text: str
    legend: list[tuple[str, str]] = field(default_factory=list)
    caption: str | None = None


def new_axes(x_label: str, y_label: str, height: float = 3.3) -> Axes:
    figure = Figure(figsize=(4.2, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    return axes


def with_amounts(axes: Axes) -> Axes:
    """Give both axes a few ticks that are written in full, for quantities in the user's units."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: amount(value)))
    return axes


def along_time(axes: Axes, seconds: Floats) -> Floats:
    """Label the x axis with dates, and return the x coordinates of these times."""
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return (seconds / DAY).clip(*_DRAWABLE_DAYS)


def source_of(axes: Axes) -> str:
    """The figure as an SVG data URL. The same figure always gives the same bytes."""
    svg = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "people"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


_MAX_CLASSES = 4
_MAX_LEVELS = 12
_HISTOGRAM_COLOUR = "#c5ccd6"
_HISTOGRAM_BINS = 60
# The histogram's share of a plot's height, and the shortest bar's share of the histogram's.
_HISTOGRAM_HEIGHT = 0.16
_MIN_BAR_HEIGHT = 0.06


@dataclass(frozen=True)
class LevelChart:
    """The effect of a column of few values, which the page draws as a table."""

    title: str
    heading: str
    levels: list[views.LevelEffect]
    text: str
    legend: list[tuple[str, str]]


def effect_chart(effects: Effects, title: str, effect: Effect, promise: str) -> Plot | LevelChart:
    curves = views.curves(effect, _MAX_CLASSES)
    legend = [
        (colour, shortened(name, 30)) for colour, name in zip(COLOURS, curves, strict=False) if name
    ]
    text = f"It {views.describe_strength(effects, effect)}. {promise}".strip()
    if not views.is_curve(effect):
        levels = views.levels(effect, _MAX_CLASSES, _MAX_LEVELS)
        if len(effect.values) > _MAX_LEVELS:
            text += f" Only {_MAX_LEVELS} values are shown, and no other has more rows."
        heading = "word added" if effect.kind == "text" else "value"
        return LevelChart(title, heading, levels, text if levels else views.NO_VALUES, legend)
    caption = f"{text} {views.describe_missing(effects, effect, _MAX_CLASSES)}".strip()
    first_x = views.format_value(effect.values[0])
    last_x = views.format_value(effect.values[-1])
    ends = []
    for name, curve in curves.items():
        first_y = views.format_prediction(effects, curve[0])
        last_y = views.format_prediction(effects, curve[-1])
        ends.append(f"{name} {first_y} at {first_x}, and {last_y} at {last_x}".strip())
    axes = _draw_curves(effects, effect)
    return Plot(title, source_of(axes), f"{'; '.join(ends)}. {caption}", legend, caption)


def _draw_curves(effects: Effects, effect: Effect) -> Axes:
    axes = with_amounts(new_axes("", "probability" if effects.classes else "prediction", 2.5))
    x = np.array(views.positions(effect))
    if effect.kind == "date":
        x = along_time(axes, x)
    elif not (x % 1).any():
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    for colour, curve in zip(COLOURS, views.curves(effect, _MAX_CLASSES).values(), strict=False):
        axes.plot(x, curve, color=colour, marker="o", markersize=2.5)
    # Extend the y axis downwards for the histogram, with no ticks beside it.
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.set_ylim(low - 1.3 * _HISTOGRAM_HEIGHT * (high - low), high)
    if effects.classes:
        axes.yaxis.set_major_formatter(lambda share, _: f"{amount(100 * share)}%")
    _draw_histogram(axes, x, np.array(effect.rows))
    return axes


def _draw_histogram(axes: Axes, x: Floats, rows: Floats) -> None:
    bin_width = np.ptp(x) / _HISTOGRAM_BINS
    bins, bin_of_value = np.unique(np.round((x - x[0]) / bin_width), return_inverse=True)
    counts = np.bincount(bin_of_value, rows)
    heights = np.maximum(counts / counts.max(), _MIN_BAR_HEIGHT) * _HISTOGRAM_HEIGHT
    transform = axes.get_xaxis_transform()
    axes.vlines(x[0] + bins * bin_width, 0, heights, _HISTOGRAM_COLOUR, lw=3, transform=transform)


_MAX_CURVE_POINTS = 300
_MAX_SCATTER_POINTS = 1_500
# Below this recall, precision swings between 0 and 1, so it does not set the axis's scale.
_MIN_RECALL_FOR_SCALE = 0.05


def loss_plots(run: Run) -> list[Plot]:
    """The plot of training and validation loss by epoch, or none if there were no epochs."""
    if not run.history:
        return []
    axes = new_axes("epoch", "loss")
    first = run.history[0]
    last = run.history[-1]
    marker = "o" if len(run.history) < 3 else None
    epochs = [epoch.epoch for epoch in run.history]
    losses = [epoch.loss for epoch in run.history]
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
    """The plots of results that the summary does not show. A forecast has its own."""
    if isinstance(target, Classification):
        return [*_ranking_plots(target, metrics, results), _calibration_plot(target, results)]
    is_plain = results.series is None and suits_scatter(metrics, results)
    return [decile_plot(metrics)] if is_plain else []


def suits_scatter(metrics: Evaluation, results: Results) -> bool:
    """Whether each row's prediction is meant to lie near its target."""
    is_mostly_zero = np.mean(results.targets == 0) >= 0.5
    return metrics.quantile in (None, 0.5) and not metrics.exposure and not is_mostly_zero


def _ranking_plots(target: Classification, metrics: Evaluation, results: Results) -> list[Plot]:
    """ROC and precision-recall curves of the positive class, or of each against the rest."""
    per_class = metrics.per_class
    classes = range(len(per_class)) if target.positive_index is None else [target.positive_index]
    defined = [index for index in classes if per_class[index].roc_auc is not None]
    commonest = sorted(defined, key=lambda index: -per_class[index].rows)[: len(COLOURS)]
    if not commonest:
        return []
    note = f" Only {len(commonest)} classes are shown." if len(commonest) < len(defined) else ""
    roc_axes = new_axes("false positive rate", "true positive rate")
    roc_axes.plot([0, 1], [0, 1], color=GUIDE, linestyle=":")
    axes = new_axes("recall", "precision")
    roc_legend = []
    legend = []
    highest = 0.0
    for colour, index in zip(COLOURS, sorted(commonest), strict=False):
        ranking = Ranking(results.targets == index, results.outputs[:, index])
        true_positives, false_positives = ranking.counts(results.row_weights)
        false_positive_rate = false_positives / false_positives[-1]
        recall = true_positives / true_positives[-1]
        precision = true_positives / np.maximum(true_positives + false_positives, 1e-300)
        roc_axes.plot(*_thinned(np.append(0, false_positive_rate), np.append(0, recall)), c=colour)
        axes.plot(*_thinned(recall, precision), color=colour, drawstyle="steps-pre")
        highest = max(highest, precision[recall >= _MIN_RECALL_FOR_SCALE].max())
        label = shortened(per_class[index].label, 30)
        roc_legend.append((colour, f"{label} {decimal(per_class[index].roc_auc)}"))
        legend.append((colour, f"{label} {decimal(per_class[index].average_precision)}"))
    if target.positive is not None:
        axes.axhline(precision[-1], color=GUIDE, linestyle=":")
        note = " The dotted line is chance."
        cut = np.count_nonzero(ranking.thresholds >= target.threshold) - 1
        if cut >= 0:
            roc_axes.plot(false_positive_rate[cut], recall[cut], "o", color=COLOURS[1])
            axes.plot(recall[cut], precision[cut], "o", color=COLOURS[1])
            note += " The dot is the rule in force."
    axes.set(xlim=(-0.02, 1.02), ylim=(0, min(1.4 * highest, 1.02)))
    roc_text = "The legend gives the area under the curve: 0.5 is chance, and 1 is perfect."
    text = "The legend gives the average precision, where 1 is perfect."
    return [
        Plot("ROC curve", source_of(roc_axes), roc_text + note, roc_legend),
        Plot("Precision and recall", source_of(axes), text + note, legend),
    ]


def _calibration_plot(target: Classification, results: Results) -> Plot:
    positive = target.positive_index
    if positive is None:
        stated = results.outputs.max(axis=1)
        happened = results.outputs.argmax(axis=1) == results.targets
        subject = "the likeliest class"
    else:
        stated = results.outputs[:, positive]
        happened = results.targets == positive
        subject = f'"{shortened(target.classes[positive], 30)}"'
    weights = results.row_weights
    order = np.argsort(stated)
    order = order[weights[order] > 0]
    bins = np.array_split(order, min(max(len(order) // 20, 3), 10, len(order)))
    x = np.array([np.average(stated[rows], weights=weights[rows]) for rows in bins])
    y = np.array([np.average(happened[rows], weights=weights[rows]) for rows in bins])
    axes = new_axes("stated probability", "how often it was true")
    padding = 0.08 * max(np.ptp([x, y]), 0.01)
    low = max(min(*x, *y) - padding, -0.01)
    high = min(max(*x, *y) + padding, 1.02)
    axes.set(xlim=(low, high), ylim=(low, high))
    axes.plot([low, high], [low, high], color=GUIDE, linestyle=":")
    axes.plot(x, y, color=COLOURS[0], marker="o")
    text = (
        f"Across {len(x)} equal groups of rows, the stated and the observed frequency of {subject} "
        f"differ by {100 * np.abs(x - y).mean():.1f} points on average. On the dotted line they "
        "would agree."
    )
    return Plot("Calibration", source_of(axes), text)


def decile_plot(metrics: Evaluation) -> Plot:
    deciles = metrics.deciles or []
    statistic = "rate" if metrics.exposure else "mean"
    x = range(1, len(deciles) + 1)
    axes = with_amounts(new_axes("tenth of the rows, by rising prediction", statistic))
    if metrics.quantile is None:
        axes.plot(x, [decile.predicted for decile in deciles], color=COLOURS[0])
        axes.plot(x, [decile.actual for decile in deciles], "o", color=COLOURS[1])
        legend = [(COLOURS[0], "predicted"), (COLOURS[1], "actual")]
        text = (
            f"The actual {statistic} in each tenth of the rows should lie near the predicted one."
        )
    else:
        axes.axhline(metrics.quantile, color=COLOURS[0])
        axes.plot(x, [decile.share_below or 0 for decile in deciles], "o", color=COLOURS[1])
        axes.set(ylim=(-0.03, 1.03), ylabel="share at or below the prediction")
        legend = [(COLOURS[0], "intended"), (COLOURS[1], "actual")]
        text = f"In each tenth of the rows, that share should be near {metrics.quantile:g}."
    axes.set_xticks(x)
    return Plot("Actual against predicted, in ten groups", source_of(axes), text, legend)


def scatter_plot(results: Results) -> Plot:
    predicted = results.outputs[:, 0]
    shown = np.random.default_rng(0).permutation(len(predicted))[:_MAX_SCATTER_POINTS]
    axes = with_amounts(new_axes("predicted", "actual"))
    axes.scatter(predicted[shown], results.targets[shown], s=9, alpha=0.35, c=COLOURS[0], lw=0)
    axes.axline((predicted.mean(), predicted.mean()), slope=1, color=GUIDE, linestyle=":")
    text = "Each dot is a row. On the dotted line, its prediction would be exact."
    return Plot("Actual against predicted", source_of(axes), text)


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    kept = np.unique(np.linspace(0, len(x) - 1, _MAX_CURVE_POINTS).astype(int))
    return x[kept], y[kept]
