"""Effects for the page: a curve over a histogram of the rows, or a list of values with dots."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from peoplecli.arrays import Floats
from peoplecli.display import effects as views
from peoplecli.evaluation.effects import Effect, Effects
from peoplecli.messages import amount, shortened
from peoplecli.reporting.drawing import COLOURS, Plot, along_time, new_axes, source_of, with_amounts

_MOST_CLASSES = 4
_MOST_LEVELS = 12
_ROWS_COLOUR = "#c5ccd6"
# The histogram takes this share of a plot's height.
_ROWS_HEIGHT = 0.16


@dataclass(frozen=True)
class LevelRow:
    """A value, its rows as a share of the commonest's, and each dot's prediction and place."""

    label: str
    rows: int
    share: float
    predictions: list[str]
    places: list[float]


@dataclass(frozen=True)
class LevelChart:
    title: str
    heading: str
    rows: list[LevelRow]
    text: str
    legend: list[tuple[str, str]]


def effect_chart(effects: Effects, title: str, effect: Effect, promise: str) -> Plot | LevelChart:
    names = views.curves(effect, _MOST_CLASSES)
    legend = [(c, shortened(name, 30)) for c, name in zip(COLOURS, names, strict=False) if name]
    text = f"It {views.strength(effects, effect)}. {promise}".strip()
    if not views.is_curve(effect):
        return _level_chart(effects, effect, title, text, legend)
    caption = f"{text} {views.when_missing(effects, effect, _MOST_CLASSES)}".strip()
    ends = "; ".join(
        f"{name} {views.written(effects, curve[0])} at {views.label(effect.values[0])}, and "
        f"{views.written(effects, curve[-1])} at {views.label(effect.values[-1])}".strip()
        for name, curve in names.items()
    )
    return Plot(title, source_of(_curves(effects, effect)), f"{ends}. {caption}", legend, caption)


def _curves(effects: Effects, effect: Effect) -> Axes:
    axes = with_amounts(new_axes("", "probability" if effects.classes else "prediction", 2.5))
    places = np.array(views.positions(effect))
    if effect.kind == "date":
        places = along_time(axes, places)
    elif not (places % 1).any():
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    for colour, curve in zip(COLOURS, views.curves(effect, _MOST_CLASSES).values(), strict=False):
        axes.plot(places, curve, color=colour, marker="o", markersize=2.5)
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.set_ylim(low - 1.3 * _ROWS_HEIGHT * (high - low), high)
    if effects.classes:
        axes.yaxis.set_major_formatter(lambda share, _: f"{amount(100 * share)}%")
    _mark_rows(axes, places, np.array(effect.rows))
    return axes


def _mark_rows(axes: Axes, places: Floats, rows: Floats) -> None:
    """Values that are too close to draw apart share a bar."""
    width = np.ptp(places) / 60
    slots, slot_of = np.unique(np.round((places - places[0]) / width), return_inverse=True)
    heights = np.bincount(slot_of, rows)
    heights = np.maximum(heights / heights.max(), 0.06) * _ROWS_HEIGHT
    transform = axes.get_xaxis_transform()
    axes.vlines(places[0] + slots * width, 0, heights, _ROWS_COLOUR, lw=3, transform=transform)


def _level_chart(
    effects: Effects, effect: Effect, title: str, text: str, legend: list[tuple[str, str]]
) -> LevelChart:
    levels = views.levels(effect, _MOST_CLASSES, _MOST_LEVELS)
    predictions = [each for level in levels for each in level.predictions] or [0]
    low = min(predictions)
    reach = max(predictions) - low
    most = max((level.rows for level in levels), default=0)
    rows = [
        LevelRow(
            shortened(level.label, 30),
            level.rows,
            level.rows / max(most, 1),
            [views.written(effects, each) for each in level.predictions],
            [(each - low) / reach if reach else 0.5 for each in level.predictions],
        )
        for level in levels
    ]
    if len(effect.values) > _MOST_LEVELS:
        text += f" Its {_MOST_LEVELS} commonest values are shown."
    heading = "word added" if effect.kind == "text" else "value"
    return LevelChart(title, heading, rows, text if rows else views.NO_VALUES, legend)
