"""The plots of a model of series: its error by period, and a few series against their forecasts."""

import numpy as np
from matplotlib.axes import Axes

from peoplecli.arrays import Floats
from peoplecli.evaluation import baselines
from peoplecli.messages import amount, shortened
from peoplecli.model.model import Results
from peoplecli.reporting.drawing import COLOURS, Plot, along_time, new_axes, source_of, with_amounts
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.panel import series_name
from peoplecli.schema.schema import Schema

_MOST_POINTS = 120
_INK = "#1c2430"
_NAIVE_COLOURS = dict(zip(baselines.TITLES, (COLOURS[4], COLOURS[2]), strict=True))

# Each line's colour and words, with its figure for each row.
_Lines = dict[tuple[str, str], Floats]


def series_plots(schema: Schema, results: Results) -> list[Plot]:
    """Empty for any other model."""
    if results.series is None or results.times is None:
        return []
    results = results[np.flatnonzero(np.isfinite(results.times) & (results.row_weights > 0))]
    if not len(results):
        return []
    dated = any(isinstance(c, DateColumn) and c.name == schema.time for c in schema.numbers)
    errors = {line: np.abs(own - results.targets) for line, own in _forecasts(results).items()}
    axes = _over_time(results, errors, "MAE", dated=dated)
    axes.set_ylim(bottom=0)
    text = "The mean size of an error in each period, over all the series."
    plots = [Plot("Error by period", source_of(axes), text, list(errors))]
    for key, why in _chosen_series(results).items():
        own = results[np.flatnonzero(results.series == key)]
        lines = _forecasts(own) | {(_INK, "actual"): own.targets}
        error = np.average(np.abs(own.outputs[:, 0] - own.targets), weights=own.weights)
        text = f"Actual against predicted for {why}. Its MAE is {amount(float(error), 4)}."
        source = source_of(_over_time(own, lines, "target", dated=dated))
        plots.append(Plot(shortened(series_name(schema, key)), source, text, list(lines)))
    return plots


def _forecasts(results: Results) -> _Lines:
    naive = baselines.of(results).items()
    lines = {(_NAIVE_COLOURS[name], baselines.TITLES[name]): own for name, own in naive}
    return lines | {(COLOURS[0], "this model"): results.outputs[:, 0]}


def _chosen_series(results: Results) -> dict[int, str]:
    """Chosen by rule, so that the plots neither flatter the model nor hide its worst case."""
    assert results.series is not None
    keys, own = np.unique(results.series, return_inverse=True)
    sizes, errors = (
        np.bincount(own, results.row_weights * np.abs(each))
        for each in (results.targets, results.targets - results.outputs[:, 0])
    )
    ranked = keys[np.argsort(errors / np.maximum(sizes + errors, np.finfo(float).tiny))].tolist()
    chosen = {int(keys[sizes.argmax()]): "the largest series"}
    chosen.setdefault(ranked[len(ranked) // 2], "the series with the median error for its size")
    chosen.setdefault(ranked[-1], "the series with the largest error for its size")
    return chosen


def _over_time(results: Results, lines: _Lines, label: str, *, dated: bool) -> Axes:
    """Each line's mean at each time, or over neighbouring times where there are very many."""
    assert results.times is not None
    distinct, periods = np.unique(results.times, return_inverse=True)
    periods = periods // -(-len(distinct) // _MOST_POINTS)
    totals = np.bincount(periods, results.row_weights)

    def means(values: Floats) -> Floats:
        return np.asarray(np.bincount(periods, results.row_weights * values) / totals)

    axes = with_amounts(new_axes("" if dated else "period", label, 2.8))
    places = along_time(axes, means(results.times)) if dated else means(results.times)
    for (colour, _), values in lines.items():
        naive = colour in _NAIVE_COLOURS.values()
        marker = "o" if len(places) < 25 else None
        axes.plot(places, means(values), "--" if naive else "-", c=colour, marker=marker, ms=3)
    return axes
