"""What the report's plots share. An image holds no text from the data: the page writes that."""

import base64
import io
from dataclasses import dataclass, field

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from peoplecli.arrays import Floats
from peoplecli.forecasting.calendar import DAY
from peoplecli.messages import amount

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c00")
GUIDE = "#888888"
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
