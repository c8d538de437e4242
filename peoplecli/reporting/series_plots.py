"""The plots of a model of series: its forecast, its error by period, and a few of its series."""

import numpy as np
from matplotlib.axes import Axes

from peoplecli.arrays import Floats, Integers
from peoplecli.events import silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE
from peoplecli.forecasting.outlook import summed_variance
from peoplecli.forecasting.panel import series_name
from peoplecli.forecasting.plans import future_rows, planned_columns
from peoplecli.forecasting.totals import range_of_totals
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, counted, listed, shortened
from peoplecli.model.card import Card
from peoplecli.model.model import Model, Results
from peoplecli.reporting.drawing import COLOURS, Plot, along_time, new_axes, source_of, with_amounts
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tasks import Regression

_MOST_POINTS = 120
_HORIZONS_OF_HISTORY, _FEWEST_OF_HISTORY = 5, 60
_INK = "#1c2430"
_NAIVE_COLOURS = dict(zip(baselines.TITLES, (COLOURS[4], COLOURS[2], COLOURS[3]), strict=True))

# Each line's colour and words, with its figure for each row.
_Lines = dict[tuple[str, str], Floats]


def forecast_plots(model: Model, results: Results) -> list[Plot]:
    """The history of the live series' total, with its forecast and range. Empty for other models.

    A model that needs a plan has no forecast yet, so it shows that of the tested rows alone.
    """
    card = model.card
    outlook, frequency = card.outlook, card.schema.frequency
    if not outlook or not frequency or results.times is None or results.series is None:
        return []
    forecasts = {}
    tested = results[
        np.flatnonzero(np.isin(results.series, outlook.live) & ~np.isnan(results.times))
    ]
    if tested.times is not None and baselines.of(tested) and len(tested):
        forecasts[COLOURS[1], "forecast of the tested rows"] = (
            frequency.index(tested.times),
            tested.outputs,
        )
    if not (planned := planned_columns(card.schema)):
        keys, periods = np.array(outlook.live), frequency.following(outlook.last, outlook.ahead)
        rows = future_rows(card, keys, periods, None, ReadOptions(), silent)
        outputs = Predictor(model).outputs(rows)
        forecasts[COLOURS[0], "forecast"] = (np.tile(periods, len(keys)), outputs)

    n_shown = max((_HORIZONS_OF_HISTORY + 1) * outlook.ahead, _FEWEST_OF_HISTORY)
    first = min(
        [outlook.last + 1 - n_shown, *(at.min() - n_shown // 2 for at, _ in forecasts.values())]
    )
    history = model.extras[baselines.PREFIX + "total"][first - outlook.last - 1 :]
    axes = with_amounts(new_axes("" if frequency.is_date else "period", "", 3.0))
    axes.get_figure(root=True).set_figwidth(8.6)  # type: ignore[union-attr]

    def places(periods: Integers) -> Floats:
        times = frequency.times(periods)
        return along_time(axes, times) if frequency.is_date else times

    known = np.flatnonzero(~np.isnan(history))
    axes.plot(places(known + outlook.last + 1 - len(history)), history[known], c=_INK, lw=1.2)
    for (colour, _), (periods, outputs) in forecasts.items():
        distinct, groups = np.unique(periods, return_inverse=True)
        axes.plot(places(distinct), np.bincount(groups, outputs[:, 0]), ".-", c=colour, ms=3)
        if (ends := _range_by_period(card, groups, outputs)) is not None:
            axes.fill_between(places(distinct), *ends, color=colour, alpha=0.2, lw=1)
    series = counted(len(outlook.live), "series", "series")
    text = f"The total of {series}" if len(outlook.live) > 1 else "The series"
    text += f" in each {frequency.name}. Shading, if any, is the {DEFAULT_COVERAGE:.0%} range."
    text += f" A forecast of later periods needs a plan of {listed(planned)}." * bool(planned)
    return [Plot("History and forecast", source_of(axes), text, [(_INK, "history"), *forecasts])]


def _range_by_period(card: Card, groups: Integers, outputs: Floats) -> Floats | None:
    """`[2, periods]`: the range of each period's total. A sum of quantiles has none."""
    target = card.schema.target
    assert isinstance(target, Regression)
    assert card.outlook is not None
    if len(groups) == groups.max() + 1:
        rows = target.predictions(outputs[np.argsort(groups)], card.cutoffs(DEFAULT_COVERAGE))
        return np.array([rows.low, rows.high])
    if not target.objective.predicts_mean:
        return None
    found = card.outlook.correlations
    deviations = found.deviation * outputs[:, 1]
    sums, linear, squares = (
        np.bincount(groups, each).astype(float)
        for each in (outputs[:, 0], deviations, deviations**2)
    )
    variances = summed_variance(linear, squares, found.over_series[0][0])
    return range_of_totals(target, sums, np.sqrt(variances), DEFAULT_COVERAGE)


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
