"""What the terminal and the report both take from an effect: its curves, bars and words."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from peoplecli.messages import amount, counted, percent, quoted, shortened

if TYPE_CHECKING:
    from peoplecli.evaluation.effects import Effect, Effects

MISSING = "(missing)"
NO_VALUES = "These rows hold no value that is common enough to try."
_ROUNDING = 2e-6
_NOTABLE_SHARE = 0.3


class Level(NamedTuple):
    """One value of a column, with its rows and its prediction in each of the `curves`."""

    label: str
    rows: int
    predictions: list[float]


def outcome(effects: "Effects") -> str:
    if not effects.classes:
        return f"mean prediction of {quoted(effects.target)}"
    of = "each class" if effects.positive is None else quoted(effects.positive)
    return f"mean probability of {of}"


def source(effects: "Effects") -> str:
    rows = f"{effects.rows:,} {effects.source}"
    if effects.rows == 1:
        return rows.replace("rows", "row", 1)
    return rows if effects.sampled_rows == effects.rows else f"{effects.sampled_rows:,} of {rows}"


def written(effects: "Effects", prediction: float) -> str:
    if not effects.classes:
        return amount(prediction, 4)
    return f"{prediction:.2%}" if prediction < 0.01 else percent(prediction)


def strength(effects: "Effects", effect: "Effect") -> str:
    size = effect.importance
    moved = f"{amount(100 * size, 2)} points" if effects.classes else amount(size, 3)
    return f"moves a prediction by {moved} on average"


def parts(name: str, effect: "Effect") -> dict[str, "Effect"]:
    """What to plot of a column, by title: its effect, and that of its weekday if that matters."""
    title = shortened(name) or "(no name)"
    if effect.weekdays and effect.weekdays.importance > _NOTABLE_SHARE * effect.importance:
        return {title: effect, f"{title}, by weekday": effect.weekdays}
    return {title: effect}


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


def label(value: float | str) -> str:
    return value if isinstance(value, str) else amount(value)


def curves(effect: "Effect", most: int) -> dict[str, list[float]]:
    """The one curve, which has no name; or those of the classes that move most, in their order."""
    if not isinstance(by_class := effect.predictions, dict):
        return {"": _without_rounding(by_class)}
    reach = {
        name: max(curve, default=0) - min(curve, default=0) for name, curve in by_class.items()
    }
    kept = sorted(reach, key=lambda name: -reach[name])[:most]
    return {name: _without_rounding(curve) for name, curve in by_class.items() if name in kept}


def _without_rounding(curve: list[float]) -> list[float]:
    """On a scale to itself, the rounding errors of a flat curve would look like a shape."""
    flat = curve and max(curve) - min(curve) <= _ROUNDING * max(map(abs, curve))
    return [curve[0]] * len(curve) if flat else curve


def levels(effect: "Effect", most_curves: int, most: int) -> list[Level]:
    """The `most` commonest values in their order, and then the missing one."""
    shown = curves(effect, most_curves)
    commonest = sorted(range(len(effect.rows)), key=lambda at: -effect.rows[at])[:most]
    found = [
        Level(label(effect.values[at]), effect.rows[at], [curve[at] for curve in shown.values()])
        for at in sorted(commonest)
    ]
    if isinstance(empty := effect.missing, dict):
        return [*found, Level(MISSING, effect.missing_rows, [empty[name] for name in shown])]
    return found if empty is None else [*found, Level(MISSING, effect.missing_rows, [empty])]


def when_missing(effects: "Effects", effect: "Effect", most_curves: int) -> str:
    """A sentence for the rows that a curve has no place for. Empty if there are none."""
    if effect.missing is None:
        return ""
    pairs = zip(curves(effect, most_curves), levels(effect, most_curves, 0)[0][2], strict=True)
    values = ", ".join(f"{name} {written(effects, p)}".strip() for name, p in pairs)
    return f"When missing, as in {counted(effect.missing_rows, 'row')}: {values}."
