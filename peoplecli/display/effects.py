"""Partial dependence as curves, rows and sentences, for a plot in characters or on a page."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from peoplecli.messages import amount, counted, percent, quoted, shortened

if TYPE_CHECKING:
    from peoplecli.evaluation.effects import Effect, Effects

MISSING = "(missing)"
NO_VALUES = "These rows hold no value that is common enough to try."
# A curve whose range is at most this share of its size differs only by float32 rounding.
_FLAT_TOLERANCE = 2e-6
_MIN_WEEKDAY_IMPORTANCE_SHARE = 0.3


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
