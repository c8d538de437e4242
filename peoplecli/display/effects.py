"""Partial dependence as curves, rows and sentences, for a plot in characters or on a page."""

import bisect
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from peoplecli.display.blocks import Blocks, Styled, TextPlot, TextTable, bar
from peoplecli.messages import amount, counted, listed, percent, quoted, shortened

if TYPE_CHECKING:
    from peoplecli.evaluation.effects import Effect, Effects

MISSING = "(missing)"
NO_VALUES = "These rows hold no value that is common enough to try."
# A curve whose range is at most this share of its size differs only by float32 rounding.
_FLAT_TOLERANCE = 2e-6
_MIN_WEEKDAY_IMPORTANCE_SHARE = 0.3
_PLOTTED_COLUMNS = 10
_MAX_CLASSES = 3
_MAX_LEVELS = 12
# Sizes in characters and lines.
_MIN_PLOT_WIDTH = 20
_MAX_PLOT_WIDTH = 56
_BAR_WIDTH = 24
_PLOT_HEIGHT = 4
_CLASS_PLOT_HEIGHT = 2
_BLOCKS = " ▁▂▃▄▅▆▇█"


class LevelEffect(NamedTuple):
    """One value of a column, with its rows and its prediction in each of the `curves`."""

    label: str
    rows: int
    predictions: list[float]


def describe_outcome(effects: "Effects") -> str:
    if not effects.classes:
        return f"mean prediction of {quoted(effects.target)}"
    subject = "each class" if effects.positive is None else quoted(effects.positive)
    return f"mean probability of {subject}"


def describe_rows(effects: "Effects") -> str:
    """The rows that were averaged over, such as "500 of 8,000 training rows"."""
    rows = f"{effects.rows:,} {effects.source}"
    if effects.rows == 1:
        return rows.replace("rows", "row", 1)
    return rows if effects.sampled_rows == effects.rows else f"{effects.sampled_rows:,} of {rows}"


def format_prediction(effects: "Effects", prediction: float) -> str:
    if not effects.classes:
        return amount(prediction, 4)
    return f"{prediction:.2%}" if prediction < 0.01 else percent(prediction)


def describe_strength(effects: "Effects", effect: "Effect") -> str:
    size = effect.importance
    change = f"{amount(100 * size, 2)} points" if effects.classes else amount(size, 3)
    return f"moves a prediction by {change} on average"


def plots_by_title(name: str, effect: "Effect") -> dict[str, "Effect"]:
    """What to plot of a column: its effect, and that of its weekday if that matters."""
    title = shortened(name) or "(no name)"
    plots = {title: effect}
    weekdays = effect.weekdays
    if weekdays and weekdays.importance > _MIN_WEEKDAY_IMPORTANCE_SHARE * effect.importance:
        plots[f"{title}, by weekday"] = weekdays
    return plots


def is_curve(effect: "Effect") -> bool:
    """Whether its values lie along an axis, and are too many to list."""
    return effect.kind not in ("category", "boolean", "text") and len(effect.values) > 3


def positions(effect: "Effect") -> list[float]:
    """A curve's values along its axis, with dates as seconds since 1970."""
    return [
        datetime.fromisoformat(value).replace(tzinfo=UTC).timestamp()
        if isinstance(value, str)
        else value
        for value in effect.values
    ]


def format_value(value: float | str) -> str:
    return value if isinstance(value, str) else amount(value)


def curves(effect: "Effect", max_curves: int) -> dict[str, list[float]]:
    """The curves of the classes that vary most, in class order; or one curve, named ""."""
    predictions = effect.predictions
    if not isinstance(predictions, dict):
        return {"": _without_rounding(predictions)}
    ranges = {
        name: max(curve, default=0) - min(curve, default=0) for name, curve in predictions.items()
    }
    kept = sorted(ranges, key=lambda name: -ranges[name])[:max_curves]
    return {name: _without_rounding(curve) for name, curve in predictions.items() if name in kept}


def _without_rounding(curve: list[float]) -> list[float]:
    """A nearly flat curve made constant, as its own scale would magnify its rounding errors."""
    is_flat = curve and max(curve) - min(curve) <= _FLAT_TOLERANCE * max(map(abs, curve))
    return [curve[0]] * len(curve) if is_flat else curve


def levels(effect: "Effect", max_curves: int, max_levels: int) -> list[LevelEffect]:
    """The commonest values in their original order, and then the missing value if it occurs."""
    shown = curves(effect, max_curves)
    by_frequency = sorted(range(len(effect.rows)), key=lambda index: -effect.rows[index])
    rows = []
    for index in sorted(by_frequency[:max_levels]):
        label = format_value(effect.values[index])
        predictions = [curve[index] for curve in shown.values()]
        rows.append(LevelEffect(label, effect.rows[index], predictions))
    if effect.missing is not None:
        predictions = list(_predictions_if_missing(effect, max_curves).values())
        rows.append(LevelEffect(MISSING, effect.missing_rows, predictions))
    return rows


def describe_missing(effects: "Effects", effect: "Effect", max_curves: int) -> str:
    """A sentence that gives the prediction for a missing value. Empty if no row lacks one."""
    if effect.missing is None:
        return ""
    predictions = ", ".join(
        f"{name} {format_prediction(effects, prediction)}".strip()
        for name, prediction in _predictions_if_missing(effect, max_curves).items()
    )
    return f"When missing, as in {counted(effect.missing_rows, 'row')}: {predictions}."


def _predictions_if_missing(effect: "Effect", max_curves: int) -> dict[str, float]:
    """The prediction for a missing value, under the name of each of the `curves`."""
    if isinstance(effect.missing, dict):
        return {name: effect.missing[name] for name in curves(effect, max_curves)}
    return {} if effect.missing is None else {"": effect.missing}


# Plots in characters.


def effects_view(effects: "Effects", *, in_full: bool = False, width: int = 80) -> Blocks:
    """The strongest columns and their commonest values, or `in_full`, all of both."""
    yield Styled(f"{effects.name}: the {describe_outcome(effects)} as each column varies", "bold")
    yield Styled(f"On {describe_rows(effects)}. Each plot has its own scale.", "dim")
    yield Styled("")
    names = list(effects)
    plotted = names if in_full else names[:_PLOTTED_COLUMNS]
    for name in plotted:
        for title, effect in plots_by_title(name, effects[name]).items():
            yield Styled(f"{title}: {describe_strength(effects, effect)}", "bold", wrap=False)
            if is_curve(effect):
                yield from _curves_view(effects, effect, width)
            elif effect.values or effect.missing_rows:
                yield _levels_table(effects, effect, len(effect.values) if in_full else _MAX_LEVELS)
            else:
                yield Styled(NO_VALUES, "dim")
                yield Styled("")
    omitted = names[len(plotted) :]
    if omitted:
        text = f"{counted(len(omitted), 'weaker column')}: {listed(omitted)}. Name any to see it."
        yield Styled(text, "dim")


def effect_view(effect: "Effect") -> Blocks:
    """One column's predictions as plain numbers, since an `Effect` does not know its target."""
    rows = [["value", "rows", *(name or "prediction" for name in curves(effect, _MAX_CLASSES))]]
    for level in levels(effect, _MAX_CLASSES, len(effect.values)):
        predictions = [amount(value, 4) for value in level.predictions]
        rows.append([shortened(level.label), f"{level.rows:,}", *predictions])
    yield TextTable(rows, "lr")


def _levels_table(effects: "Effects", effect: "Effect", max_levels: int) -> TextTable:
    """A table of values and predictions, with bars if there is only one curve."""
    shown = levels(effect, _MAX_CLASSES, max_levels)
    curve_names = list(curves(effect, _MAX_CLASSES))
    rows: list[list[str | Styled]] = []
    for level in shown:
        predictions = [format_prediction(effects, value) for value in level.predictions]
        rows.append([shortened(level.label, 30), f"{level.rows:,}", *predictions])
    if len(curve_names) == 1:
        headings = ["probability" if effects.classes else "prediction", ""]
        align = "lrrl"
        values = [level.predictions[0] for level in shown]
        for row, share in zip(rows, _rescaled(values, values), strict=True):
            row.append(bar(0.05 + 0.95 * share, "cyan", _BAR_WIDTH))  # The lowest gets a stub.
    else:
        headings = [shortened(name, 20) for name in curve_names]
        align = "lr"
    n_hidden = len(effect.values) - max_levels
    if n_hidden > 0:
        rows.append([Styled(f"{n_hidden:,} more", "dim")])
    value_heading = "word added" if effect.kind == "text" else "value"
    return TextTable([[value_heading, "rows", *headings], *rows], align)


def _curves_view(effects: "Effects", effect: "Effect", max_width: int) -> Blocks:
    """An area plot for each curve, above one x axis and a histogram of the rows."""
    shown = curves(effect, _MAX_CLASSES)
    tops = {name: format_prediction(effects, max(y)) for name, y in shown.items()}
    bottoms = {name: format_prediction(effects, min(y)) for name, y in shown.items()}
    margin = max(len(label) for label in ["rows", *tops.values(), *bottoms.values()])
    width = min(max(max_width - margin - 2, _MIN_PLOT_WIDTH), _MAX_PLOT_WIDTH)
    values = positions(effect)
    x = [share * (width - 1) for share in _rescaled(values, values)]
    lines = []
    for name, y in shown.items():
        if name:
            lines.append(("", Styled(quoted(name))))
        height = _CLASS_PLOT_HEIGHT if name else _PLOT_HEIGHT
        y_labels = {0: tops[name], height - 1: bottoms[name]}
        for index, line in enumerate(
            _block_lines(_rescaled(_interpolated(x, y, width), y), height)
        ):
            lines.append((y_labels.get(index, ""), Styled(line, "cyan")))
    first = format_value(effect.values[0])
    last = format_value(effect.values[-1])
    lines.append(("", Styled(f"{first} {last.rjust(width - len(first) - 1)}")))
    lines.append(("rows", Styled(_histogram_line(x, effect.rows, width), "dim")))
    yield TextPlot([(f"{label:>{margin}} ", marks) for label, marks in lines])
    if effect.missing is not None:
        yield Styled(describe_missing(effects, effect, _MAX_CLASSES), "dim")
    yield Styled("")


def _rescaled(values: Sequence[float], reference: Sequence[float]) -> list[float]:
    """The values on a scale from 0 at the minimum of `reference` to 1 at its maximum."""
    low = min(reference)
    span = max(reference) - low or 1
    return [(value - low) / span for value in values]


def _interpolated(x: Sequence[float], y: Sequence[float], width: int) -> list[float]:
    """Linear interpolation of `y` at x = 0, 1, ..., `width - 1`."""
    values = []
    for cell in range(width):
        right = min(max(bisect.bisect_left(x, cell), 1), len(x) - 1)
        left = right - 1
        fraction = (cell - x[left]) / (x[right] - x[left] or 1)
        values.append(y[left] + fraction * (y[right] - y[left]))
    return values


def _block_lines(shares: Sequence[float | None], height: int) -> list[str]:
    """Vertical bars as lines, top first. A share of 0 is the thinnest block, and None is blank."""
    bar_eighths = [0 if share is None else 1 + round(share * (8 * height - 1)) for share in shares]
    return [
        "".join(_BLOCKS[min(max(eighths - 8 * line, 0), 8)] for eighths in bar_eighths).rstrip()
        for line in reversed(range(height))
    ]


def _histogram_line(x: Sequence[float], rows: Sequence[int], width: int) -> str:
    counts = [0] * width
    for position, n_rows in zip(x, rows, strict=True):
        counts[round(position)] += n_rows
    shares = [count / max(counts) if count else None for count in counts]
    return _block_lines(shares, 1)[0]
