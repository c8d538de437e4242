"""The plots of a model of series: its forecast, its error by period, and a few of its series."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting import baselines
from peoplecli.forecasting.calendar import Frequency
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE, Forecast
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import series_name
from peoplecli.forecasting.plans import planned_columns
from peoplecli.forecasting.totals import range_by_period
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, counted, listed, shortened
from peoplecli.model.card import Card
from peoplecli.model.model import Model, Results
from peoplecli.reporting.plots import COLOURS, Plot, along_time, new_axes, source_of, with_amounts
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.schema import Schema

_MAX_POINTS = 120
_MAX_MARKED_POINTS = 24
# The forecast plot shows this many horizons of the history, and at least this many periods.
_HORIZONS_SHOWN = 6
_MIN_PERIODS_SHOWN = 60
_INK = "#1c2430"
_NAIVE_COLOURS = dict(zip(baselines.TITLES, (COLOURS[4], COLOURS[2], COLOURS[3]), strict=True))

# Each line's value for each row, by its colour and label.
_Lines = dict[tuple[str, str], Floats]


class _PlottedForecast(NamedTuple):
    """The period and the `[N, 2]` outputs of each row of a forecast, with its legend entry."""

    colour: str
    label: str
    periods: Integers
    outputs: Floats


def forecast_plots(model: Model, results: Results) -> list[Plot]:
    """The history of the live series' total, with its forecast and range. Empty for other models.

    A model that needs a plan has no forecast yet, so it shows that of the tested rows alone.
    """
    card = model.card
    outlook = card.outlook
    frequency = card.schema.frequency
    if not outlook or not frequency or results.times is None or results.series is None:
        return []
    forecasts = _plotted_forecasts(model, results, outlook, frequency)
    axes = with_amounts(new_axes("" if frequency.is_date else "period", "", 3.0))
    axes.get_figure(root=True).set_figwidth(8.6)  # type: ignore[union-attr]

    def x_values(periods: Integers) -> Floats:
        times = frequency.times(periods)
        return along_time(axes, times) if frequency.is_date else times

    past_periods, past_totals = _shown_history(model, outlook, forecasts)
    axes.plot(x_values(past_periods), past_totals, c=_INK, lw=1.2)
    legend = [(_INK, "history")]
    for forecast in forecasts:
        periods, groups = np.unique(forecast.periods, return_inverse=True)
        totals = np.bincount(groups, forecast.outputs[:, 0])
        axes.plot(x_values(periods), totals, ".-", c=forecast.colour, ms=3)
        ends = range_by_period(card, groups, forecast.outputs, DEFAULT_COVERAGE)
        if ends is not None:
            axes.fill_between(x_values(periods), *ends, color=forecast.colour, alpha=0.2, lw=1)
        legend.append((forecast.colour, forecast.label))
    caption = _forecast_caption(card, outlook, frequency)
    return [Plot("History and forecast", source_of(axes), caption, legend)]


def _plotted_forecasts(
    model: Model, results: Results, outlook: Outlook, frequency: Frequency
) -> list[_PlottedForecast]:
    """The forecast of the tested rows if they follow the history, and that of the periods ahead."""
    assert results.series is not None
    assert results.times is not None
    forecasts = []
    rows = np.flatnonzero(np.isin(results.series, outlook.live) & ~np.isnan(results.times))
    if len(rows) and baselines.of(results):
        periods = frequency.index(results.times[rows])
        label = "forecast of the tested rows"
        forecasts.append(_PlottedForecast(COLOURS[1], label, periods, results.outputs[rows]))
    if not planned_columns(model.card) and not outlook.has_repeats:
        future = Forecast(Predictor(model))
        periods = np.tile(future.grid.periods, len(outlook.live))
        forecasts.append(_PlottedForecast(COLOURS[0], "forecast", periods, future.outputs))
    return forecasts


def _shown_history(
    model: Model, outlook: Outlook, forecasts: list[_PlottedForecast]
) -> tuple[Integers, Floats]:
    """The latest periods with a row, and the live series' total in each."""
    n_shown = max(_HORIZONS_SHOWN * outlook.ahead, _MIN_PERIODS_SHOWN)
    end = outlook.last + 1
    first = end - n_shown
    for forecast in forecasts:
        first = min(first, forecast.periods.min() - n_shown // 2)
    totals = model.extras[baselines.PREFIX + "total"][first - end :]
    known = np.flatnonzero(~np.isnan(totals))
    return known + end - len(totals), totals[known]


def _forecast_caption(card: Card, outlook: Outlook, frequency: Frequency) -> str:
    n_series = len(outlook.live)
    text = f"The total of {counted(n_series, 'series', 'series')}" if n_series > 1 else "The series"
    text += f" in each {frequency.name}. Shading, if any, is the {DEFAULT_COVERAGE:.0%} range."
    planned = planned_columns(card)
    if planned:
        text += f" A forecast of later periods needs a plan of {listed(planned)}."
    return text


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
        lines = _forecast_lines(series) | {(_INK, "actual"): series.targets}
        mae = np.average(np.abs(series.outputs[:, 0] - series.targets), weights=series.weights)
        text = f"Actual against predicted for {description}. Its MAE is {amount(float(mae), 4)}."
        source = source_of(_plot_over_time(series, lines, "target", dated=dated))
        plots.append(Plot(shortened(series_name(schema, key)), source, text, list(lines)))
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
