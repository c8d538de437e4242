"""The report's charts of partial dependence: a curve over a histogram, or a table of values."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from peoplecli.arrays import Floats
from peoplecli.display import effects as views
from peoplecli.evaluation.effects import Effect, Effects
from peoplecli.messages import amount, shortened
from peoplecli.reporting.drawing import COLOURS, Plot, along_time, new_axes, source_of, with_amounts

_MAX_CLASSES = 4
_MAX_LEVELS = 12
_HISTOGRAM_COLOUR = "#c5ccd6"
_HISTOGRAM_BINS = 60
# The histogram's share of a plot's height, and the shortest bar's share of the histogram's.
_HISTOGRAM_HEIGHT = 0.16
_MIN_BAR_HEIGHT = 0.06


@dataclass(frozen=True)
class LevelRow:
    """One value of a column, with a prediction for each curve.

    `share` is its rows over those of the commonest value. `positions` place the predictions from 0,
    the chart's lowest, to 1, its highest.
    """

    label: str
    rows: int
    share: float
    predictions: list[str]
    positions: list[float]


@dataclass(frozen=True)
class LevelChart:
    """The effect of a column of few values, which the page draws as a table."""

    title: str
    heading: str
    rows: list[LevelRow]
    text: str
    legend: list[tuple[str, str]]


def effect_chart(effects: Effects, title: str, effect: Effect, promise: str) -> Plot | LevelChart:
    curves = views.curves(effect, _MAX_CLASSES)
    legend = [
        (colour, shortened(name, 30)) for colour, name in zip(COLOURS, curves, strict=False) if name
    ]
    text = f"It {views.describe_strength(effects, effect)}. {promise}".strip()
    if not views.is_curve(effect):
        return _level_chart(effects, effect, title, text, legend)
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


def _level_chart(
    effects: Effects, effect: Effect, title: str, text: str, legend: list[tuple[str, str]]
) -> LevelChart:
    levels = views.levels(effect, _MAX_CLASSES, _MAX_LEVELS)
    predictions = [value for level in levels for value in level.predictions] or [0]
    low = min(predictions)
    span = max(predictions) - low
    max_rows = max((level.rows for level in levels), default=0)
    rows = [
        LevelRow(
            label=shortened(level.label, 30),
            rows=level.rows,
            share=level.rows / max(max_rows, 1),
            predictions=[views.format_prediction(effects, value) for value in level.predictions],
            positions=[(value - low) / span if span else 0.5 for value in level.predictions],
        )
        for level in levels
    ]
    if len(effect.values) > _MAX_LEVELS:
        text += f" Its {_MAX_LEVELS} commonest values are shown."
    heading = "word added" if effect.kind == "text" else "value"
    return LevelChart(title, heading, rows, text if rows else views.NO_VALUES, legend)
