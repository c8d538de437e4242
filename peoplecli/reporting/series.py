"""The report's plots of a model of series: its error by period, and a few of its series."""

import math

import numpy as np
from matplotlib.axes import Axes

from peoplecli.arrays import Floats
from peoplecli.forecasting import baselines
from peoplecli.forecasting.panel import key_names
from peoplecli.messages import amount, shortened
from peoplecli.model.model import Results
from peoplecli.reporting.plots import (
    COLOURS,
    INK,
    Plot,
    along_time,
    new_axes,
    source_of,
    with_amounts,
)
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.schema import Schema

_MAX_POINTS = 120
_MAX_MARKED_POINTS = 24
_NAIVE_COLOURS = dict(zip(baselines.TITLES, (COLOURS[4], COLOURS[2], COLOURS[3]), strict=True))

# Each line's value for each row, by its colour and label.
_Lines = dict[tuple[str, str], Floats]


def series_plots(schema: Schema, results: Results) -> list[Plot]:
    """The error by period, and a few series against their forecasts. Empty for other models."""
    if results.series is None or results.times is None:
        return []
    results = results[np.flatnonzero(np.isfinite(results.times) & (results.row_weights > 0))]
    if not len(results):
        return []
    dated = any(
        isinstance(column, DateColumn) and column.name == schema.time for column in schema.numbers
    )
    forecasts = _forecast_lines(results)
    errors = {line: np.abs(values - results.targets) for line, values in forecasts.items()}
    axes = _plot_over_time(results, errors, "MAE", dated=dated)
    axes.set_ylim(bottom=0)
    text = "The mean size of an error in each period, over all the series."
    plots = [Plot("Error by period", source_of(axes), text, list(errors))]
    for key, description in _chosen_series(results).items():
        series = results[np.flatnonzero(results.series == key)]
        lines = _forecast_lines(series) | {(INK, "actual"): series.targets}
        mae = np.average(np.abs(series.outputs[:, 0] - series.targets), weights=series.weights)
        text = f"Actual against predicted for {description}. Its MAE is {amount(float(mae), 4)}."
        source = source_of(_plot_over_time(series, lines, "target", dated=dated))
        (name,) = key_names(schema, np.array([key]))
        plots.append(Plot(shortened(name), source, text, list(lines)))
    return plots


def _forecast_lines(results: Results) -> _Lines:
    """A line for each naive forecast, and one for the model's."""
    lines = {
        (_NAIVE_COLOURS[name], baselines.TITLES[name]): values
        for name, values in baselines.of(results).items()
    }
    lines[COLOURS[0], "this model"] = results.outputs[:, 0]
    return lines


def _chosen_series(results: Results) -> dict[int, str]:
    """The keys of the series to plot, each with its description.

    They are chosen by rule, so that the plots neither flatter the model nor hide its worst case.
    """
    assert results.series is not None
    keys, series = np.unique(results.series, return_inverse=True)
    weights = results.row_weights
    sizes = np.bincount(series, weights * np.abs(results.targets))
    errors = np.bincount(series, weights * np.abs(results.targets - results.outputs[:, 0]))
    relative_errors = errors / np.maximum(sizes + errors, np.finfo(float).tiny)
    ranked = keys[np.argsort(relative_errors)].tolist()
    chosen = {int(keys[sizes.argmax()]): "the largest series"}
    chosen.setdefault(ranked[len(ranked) // 2], "the series with the median error for its size")
    chosen.setdefault(ranked[-1], "the series with the largest error for its size")
    return chosen


def _plot_over_time(results: Results, lines: _Lines, label: str, *, dated: bool) -> Axes:
    """Plots each line's mean at each time, or over neighbouring times where there are very many."""
    assert results.times is not None
    times, time_numbers = np.unique(results.times, return_inverse=True)
    points = time_numbers // math.ceil(len(times) / _MAX_POINTS)
    point_weights = np.bincount(points, results.row_weights)

    def means(values: Floats) -> Floats:
        return np.asarray(np.bincount(points, results.row_weights * values) / point_weights)

    axes = with_amounts(new_axes("" if dated else "period", label, 2.8))
    x_values = along_time(axes, means(results.times)) if dated else means(results.times)
    marker = "o" if len(x_values) <= _MAX_MARKED_POINTS else None
    for (colour, _), values in lines.items():
        style = "--" if colour in _NAIVE_COLOURS.values() else "-"
        axes.plot(x_values, means(values), style, c=colour, marker=marker, ms=3)
    return axes
