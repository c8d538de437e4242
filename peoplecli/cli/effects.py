"""`people effects`, and its plots, which are drawn in characters."""

import bisect
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.text import Text

import peoplecli
from peoplecli.cli import options as shared
from peoplecli.cli.options import Flags, option
from peoplecli.cli.progress import shown_progress
from peoplecli.cli.terminal import bar, console, print_json, say, show, table
from peoplecli.display import effects as views
from peoplecli.messages import counted, listed, quoted, shortened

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
_ASCII_BLOCKS = " ___--==#"


@shared.with_flags(reading=shared.READING_FLAGS)
def effects(
    name: shared.NameOrExport,
    columns_: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COLUMN]...", help="The columns to vary; by default, all."),
    ] = None,
    *,
    data: Annotated[
        list[str] | None,
        option("FILE", "Rows, which need no target; by default, the training rows. Repeatable."),
    ] = None,
    sample: shared.Sample = None,
    as_json: shared.Json = False,
    home: shared.HomeFolder = None,
    reading: Flags,
) -> None:
    """Show how the prediction moves with each column, most important first."""
    with shown_progress() as progress:
        result = peoplecli.effects(
            name,
            columns_ or (),
            data=list(data) if data else None,
            sample=sample,
            options=peoplecli.ReadOptions(**reading),
            home=home,
            progress=progress,
        )
    if as_json:
        print_json({column: _as_json(effect) for column, effect in result.items()})
    else:
        _show_effects(result, None if columns_ else _PLOTTED_COLUMNS)


def _as_json(effect: "peoplecli.Effect") -> dict[str, object]:
    fields = {key: getattr(effect, key) for key in ("values", "predictions", "rows")}
    if effect.weekdays is not None:
        fields["weekdays"] = _as_json(effect.weekdays)
    return fields


def _show_effects(effects: "peoplecli.Effects", max_columns: int | None) -> None:
    """Plot the first `max_columns` columns. With None, plot every column with all its values."""
    outcome = views.describe_outcome(effects)
    say(f"{effects.name}: the {outcome} as each column varies", "bold", wrap=True)
    say(f"On {views.describe_rows(effects)}. Each plot has its own scale.", "dim", wrap=True)
    say("")
    names = list(effects)
    plotted = names[:max_columns]
    for name in plotted:
        for title, effect in views.plots_by_title(name, effects[name]).items():
            say(f"{title}: {views.describe_strength(effects, effect)}", "bold")
            if views.is_curve(effect):
                _show_curves(effects, effect)
            elif effect.values or effect.missing_rows:
                max_levels = len(effect.values) if max_columns is None else _MAX_LEVELS
                _show_levels(effects, effect, max_levels)
            else:
                say(views.NO_VALUES, "dim", wrap=True)
                say("")
    omitted = names[len(plotted) :]
    if omitted:
        text = f"{counted(len(omitted), 'weaker column')}: {listed(omitted)}. Name any to see it."
        say(text, "dim", wrap=True)


def _show_levels(effects: "peoplecli.Effects", effect: "peoplecli.Effect", max_levels: int) -> None:
    """A table of values and predictions, with bars if there is only one curve."""
    levels = views.levels(effect, _MAX_CLASSES, max_levels)
    curve_names = list(views.curves(effect, _MAX_CLASSES))
    rows: list[list[str | Text]] = []
    for level in levels:
        predictions = [views.format_prediction(effects, value) for value in level.predictions]
        rows.append([shortened(level.label, 30), f"{level.rows:,}", *predictions])
    if len(curve_names) == 1:
        headings = ["probability" if effects.classes else "prediction", ""]
        align = "lrrl"
        values = [level.predictions[0] for level in levels]
        for row, share in zip(rows, _rescaled(values, values), strict=True):
            row.append(bar(0.05 + 0.95 * share, "cyan", _BAR_WIDTH))  # The lowest gets a stub.
    else:
        headings = [shortened(name, 20) for name in curve_names]
        align = "lr"
    n_hidden = len(effect.values) - max_levels
    if n_hidden > 0:
        rows.append([Text(f"{n_hidden:,} more", "dim")])
    value_heading = "word added" if effect.kind == "text" else "value"
    show(table([value_heading, "rows", *headings], rows, align))


def _show_curves(effects: "peoplecli.Effects", effect: "peoplecli.Effect") -> None:
    """An area plot for each curve, above one x axis and a histogram of the rows."""
    curves = views.curves(effect, _MAX_CLASSES)
    tops = {name: views.format_prediction(effects, max(y)) for name, y in curves.items()}
    bottoms = {name: views.format_prediction(effects, min(y)) for name, y in curves.items()}
    margin = max(len(label) for label in ["rows", *tops.values(), *bottoms.values()])
    width = min(max(console().width - margin - 2, _MIN_PLOT_WIDTH), _MAX_PLOT_WIDTH)
    positions = views.positions(effect)
    span = positions[-1] - positions[0]
    x = [(position - positions[0]) / span * (width - 1) for position in positions]
    for name, y in curves.items():
        if name:
            say(f"{'':{margin}} {quoted(name)}")
        height = _CLASS_PLOT_HEIGHT if name else _PLOT_HEIGHT
        lines = _block_lines(_rescaled(_interpolated(x, y, width), y), height)
        y_labels = {0: tops[name], height - 1: bottoms[name]}
        for index, line in enumerate(lines):
            _print_blocks(y_labels.get(index, "").rjust(margin), line, "cyan")
    first = views.format_value(effect.values[0])
    last = views.format_value(effect.values[-1])
    say(f"{'':{margin}} {first} {last.rjust(width - len(first) - 1)}")
    _print_blocks("rows".rjust(margin), _histogram_line(x, effect.rows, width), "dim")
    missing = views.describe_missing(effects, effect, _MAX_CLASSES)
    if missing:
        say(missing, "dim", wrap=True)
    say("")


def _print_blocks(label: str, blocks: str, style: str) -> None:
    console().print(Text.assemble(f"{label} ", (blocks.rstrip(), style)), soft_wrap=True)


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
    blocks = _ASCII_BLOCKS if console().options.ascii_only else _BLOCKS
    bar_eighths = [0 if share is None else 1 + round(share * (8 * height - 1)) for share in shares]
    return [
        "".join(blocks[min(max(eighths - 8 * line, 0), 8)] for eighths in bar_eighths)
        for line in reversed(range(height))
    ]


def _histogram_line(x: Sequence[float], rows: Sequence[int], width: int) -> str:
    counts = [0] * width
    for position, n_rows in zip(x, rows, strict=True):
        counts[round(position)] += n_rows
    shares = [count / max(counts) if count else None for count in counts]
    return _block_lines(shares, 1)[0]
