"""Effects as small plots, drawn in characters."""

import bisect
from collections.abc import Sequence

from rich.text import Text

import peoplecli
from peoplecli.cli.terminal import bar, console, say, show, table
from peoplecli.display import effects as views
from peoplecli.messages import counted, listed, quoted, shortened

_WIDEST = 56
_NARROWEST = 20
_BAR_WIDTH = 24
_HEIGHT = 4
_HEIGHT_OF_A_CLASS = 2
_MOST_CLASSES = 3
_MOST_LEVELS = 12
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = " ___--==#"


def show_effects(effects: "peoplecli.Effects", most: int | None) -> None:
    """Plots the first `most` columns, or in full, all of them."""
    say(f"{effects.name}: the {views.outcome(effects)} as each column varies", "bold", wrap=True)
    say(f"On {views.source(effects)}. Each plot has its own scale.", "dim", wrap=True)
    say("")
    names = list(effects)
    plotted = [part for name in names[:most] for part in views.parts(name, effects[name]).items()]
    for title, effect in plotted:
        say(f"{title}: {views.strength(effects, effect)}", "bold")
        if views.is_curve(effect):
            _show_curves(effects, effect)
        elif effect.values or effect.missing_rows:
            _show_levels(effects, effect, len(effect.values) if most is None else _MOST_LEVELS)
        else:
            say(views.NO_VALUES, "dim", wrap=True)
            say("")
    if most is not None and (rest := names[most:]):
        text = f"{counted(len(rest), 'weaker column')}: {listed(rest)}. Name any to see it."
        say(text, "dim", wrap=True)


def _show_levels(effects: "peoplecli.Effects", effect: "peoplecli.Effect", most: int) -> None:
    levels = views.levels(effect, _MOST_CLASSES, most)
    names = views.curves(effect, _MOST_CLASSES)
    headings = [shortened(name, 20) for name in names]
    rows: list[list[str | Text]] = [
        [
            shortened(level.label, 30),
            f"{level.rows:,}",
            *(views.written(effects, each) for each in level.predictions),
        ]
        for level in levels
    ]
    if len(names) == 1:
        headings = ["probability" if effects.classes else "prediction", ""]
        values = [level.predictions[0] for level in levels]
        low = min(values)
        high = max(values)
        for row, value in zip(rows, values, strict=True):
            share = (value - low) / (high - low or 1)
            row.append(bar(0.05 + 0.95 * share, "cyan", _BAR_WIDTH))
    if (hidden := len(effect.values) - most) > 0:
        rows.append([Text(f"{hidden:,} more", "dim")])
    first = "word added" if effect.kind == "text" else "value"
    show(table([first, "rows", *headings], rows, "lrrl" if len(names) == 1 else "lr"))


def _show_curves(effects: "peoplecli.Effects", effect: "peoplecli.Effect") -> None:
    curves = views.curves(effect, _MOST_CLASSES)
    positions = views.positions(effect)
    ends = {
        name: [views.written(effects, f(curve)) for f in (max, min)]
        for name, curve in curves.items()
    }
    margin = max(len("rows"), *(len(label) for pair in ends.values() for label in pair))
    width = min(max(console().width - margin - 2, _NARROWEST), _WIDEST)
    span = positions[-1] - positions[0]
    places = [(position - positions[0]) / span * (width - 1) for position in positions]
    for name, curve in curves.items():
        if name:
            say(f"{'':{margin}} {quoted(name)}")
        height = _HEIGHT_OF_A_CLASS if name else _HEIGHT
        low = min(curve)
        high = max(curve)
        shares = [(y - low) / (high - low or 1) for y in _interpolated(places, curve, width)]
        labels = [ends[name][0], *[""] * (height - 2), ends[name][1]]
        for label, line in zip(labels, _filled(shares, height), strict=True):
            _line(f"{label:>{margin}} ", line, "cyan")
    first, last = (views.label(effect.values[at]) for at in (0, -1))
    say(f"{'':{margin}} {first} {last:>{max(width - len(first) - 1, 0)}}")
    _line(f"{'rows':>{margin}} ", _rug(places, effect.rows, width), "dim")
    if missing := views.when_missing(effects, effect, _MOST_CLASSES):
        say(missing, "dim", wrap=True)
    say("")


def _line(label: str, blocks: str, style: str) -> None:
    console().print(Text.assemble(label, (blocks.rstrip(), style)), soft_wrap=True)


def _interpolated(places: Sequence[float], values: Sequence[float], width: int) -> list[float]:
    found = []
    for cell in range(width):
        at = min(max(bisect.bisect_left(places, cell), 1), len(places) - 1)
        along = (cell - places[at - 1]) / (places[at] - places[at - 1] or 1)
        found.append(values[at - 1] + along * (values[at] - values[at - 1]))
    return found


def _filled(shares: Sequence[float | None], height: int) -> list[str]:
    """Columns of blocks, top line first. A share of 0 is the thinnest block, and None is blank."""
    blocks = _ASCII_BLOCKS if console().options.ascii_only else _BLOCKS
    eighths = [0 if share is None else 1 + round(share * (8 * height - 1)) for share in shares]
    return [
        "".join(blocks[min(max(each - 8 * line, 0), 8)] for each in eighths)
        for line in reversed(range(height))
    ]


def _rug(places: Sequence[float], rows: Sequence[int], width: int) -> str:
    counts = [0] * width
    for place, count in zip(places, rows, strict=True):
        counts[round(place)] += count
    return _filled([count / max(counts) if count else None for count in counts], 1)[0]
