"""What a view is made of, and how a notebook shows it. The terminal prints the same blocks."""

import html
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from peoplecli.messages import printable, shortened, worded

_Result = TypeVar("_Result")

_MAX_ITEMS = 3
_CSS = {
    "": "",
    "bold": "font-weight: bold",
    "dim": "opacity: 0.7",
    "green": "color: #2e8b57",
    "yellow": "color: #b8730b",
    "red": "color: #d1495b",
    "cyan": "color: #1f8fb5",
}


class Styled(NamedTuple):
    """A paragraph, or a table's cell. One that may be copied, such as a command, does not wrap."""

    text: str
    style: str = ""
    wrap: bool = True


class TextTable(NamedTuple):
    """Its first row holds the headings. `align` has `l` or `r` for each; the last one repeats."""

    rows: Sequence[Sequence[str | Styled]]
    align: str


class TextPlot(NamedTuple):
    """A plot in characters, each line of which is a label and then marks."""

    lines: list[tuple[str, Styled]]


Blocks = Iterator[Styled | TextTable | TextPlot]


def bar(share: float, style: str, width: int = 30) -> Styled:
    return Styled("█" * round(share * width), style)


def displayed(
    view: Callable[[Any], Blocks] | None, *attributes: str
) -> Callable[[type[_Result]], type[_Result]]:
    """Give a result a `repr` of these attributes only, and its `view` in a notebook."""

    def short_repr(result: object) -> str:
        values = {name: getattr(result, name) for name in attributes}
        parts = [f"{name}={_short(value)}" for name, value in values.items() if value is not None]
        return f"{type(result).__name__}({', '.join(parts)})"

    def notebook_html(result: object) -> str | None:
        if view is None:
            return None
        warnings = [
            Styled(f"Warning: {text}", "yellow") for text in getattr(result, "warnings", ())
        ]
        return _to_html([*view(result), *warnings])

    def decorate(result_class: type[_Result]) -> type[_Result]:
        result_class.__repr__ = short_repr  # type: ignore[method-assign]
        result_class._repr_html_ = notebook_html  # type: ignore[attr-defined]
        return result_class

    return decorate


def _short(value: Any) -> str:
    """A value's `repr`, with rounded numbers and only the first items, or keys, of a collection."""
    if hasattr(value, "item") and not value.shape:  # A NumPy scalar.
        value = value.item()
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, str | PurePath):
        return repr(shortened(str(value)))
    if not isinstance(value, Collection):
        return repr(value)
    items = [_short(item) for item in itertools.islice(value, _MAX_ITEMS)]
    if len(value) > len(items):
        items.append("...")
    return f"[{', '.join(items)}]"


def _to_html(blocks: Iterable[Styled | TextTable | TextPlot]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, TextTable):
            parts.append(_table_html(block))
        elif isinstance(block, TextPlot):
            lines = "\n".join(_span(label) + _span(marks) for label, marks in block.lines)
            parts.append(f'<pre style="line-height: 1.1">{lines}</pre>')
        elif block.text:
            parts.append(f"<p>{_span(block)}</p>")
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table_html(table: TextTable) -> str:
    sides = table.align.ljust(len(table.rows[0]), table.align[-1])

    def row_html(row: Sequence[str | Styled], tag: str) -> str:
        cells = [
            f'<{tag} style="text-align: {"left" if side == "l" else "right"}">{_span(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=False)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row_html(row, "td") for row in table.rows[1:])
    return f"<table><thead>{row_html(table.rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _span(cell: str | Styled) -> str:
    cell = Styled(cell) if isinstance(cell, str) else cell
    text = html.escape(printable(worded(cell.text)))
    return f'<span style="{_CSS[cell.style]}">{text}</span>' if cell.style else text
