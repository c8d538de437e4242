"""What a report says of a model of series: its forecast, its errors, and a few of its series."""

import math

import numpy as np
from matplotlib.axes import Axes

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.events import Event, Note, silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE, Forecast
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import key_names
from peoplecli.forecasting.plans import planned_columns
from peoplecli.forecasting.refusals import require_outlook
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, listed, percent, quoted, shortened
from peoplecli.model.model import Model, Results
from peoplecli.reporting.plots import COLOURS, Plot, along_time, new_axes, source_of, with_amounts
from peoplecli.reporting.summary import Summary
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.schema import Schema

_MAX_POINTS = 120
_MAX_MARKED_POINTS = 24
# The forecast plot shows this many horizons of the history, and at least this many periods.
_HORIZONS_SHOWN = 4
_MIN_PERIODS_SHOWN = 36
_INK = "#1c2430"
_NAIVE_COLOURS = dict(zip(baselines.TITLES, (COLOURS[4], COLOURS[2], COLOURS[3]), strict=True))

# Each line's value for each row, by its colour and label.
_Lines = dict[tuple[str, str], Floats]


def summarise_forecast(model: Model, result: Evaluation, results: Results) -> Summary | None:
    """None unless the model forecasts one series, or several whose forecasts add up."""
    card = model.card
    if not card.outlook or card.outlook.has_repeats or results.times is None:
        return None
    if card.schema.target.statistic and (len(card.outlook.live) > 1 or result.quantile):
        return None
    predictor = Predictor(model)
    outlook = require_outlook(predictor, silent)
    remarks = []

    def record(event: Event) -> None:
        if isinstance(event, Note):
            remarks.append(event.text)

    planned = planned_columns(card)
    future = None if planned else Forecast(predictor, progress=record)
    ahead = (
        _describe_total(future) if future else f"To forecast, it needs a plan of {listed(planned)}."
    )
    plot = _forecast_plot(model, outlook, results, future, remarks)
    return Summary(f"{ahead} {_describe_errors(result)}".strip(), _describe_bias(results), plot)


def _describe_total(future: Forecast) -> str:
    """Empty if the forecast does not add up."""
    totals = future.totals([])
    frequency = future.grid.frequency
    if totals is None or frequency.is_averaged:
        return ""
    periods = future.grid.periods
    total, low, high = (amount(totals[name][0], 4) for name in ("prediction", "low", "high"))
    return (
        f"It expects {quoted(future.schema.target.name)} to total {total} in the "
        f"{frequency.describe(len(periods))} from {frequency.column(periods)[0]}, with a "
        f"{DEFAULT_COVERAGE:.0%} range of {low} to {high}."
    )


def _describe_errors(result: Evaluation) -> str:
    def in_words(mae: float) -> str:
        return (
            percent(result.wape * mae / result.mae)
            if result.wape and result.mae
            else amount(mae, 4)
        )

    text = f"In the test, a single forecast was off by {in_words(result.mae or 0)} on average"
    if not result.best_naive_forecast:
        return f"{text}."
    title = result.best_naive_forecast
    return f"{text}, against {in_words(result.naive_forecasts[title])} for repeating {title}."


def _describe_bias(results: Results) -> str:
    predicted, actual = results.row_weights @ np.c_[results.outputs[:, 0], results.targets]
    if actual <= 0 or results.targets.min() < 0:
        return "It cannot foresee a change that its history does not show."
    direction = "high" if predicted > actual else "low"
    return f"In the test, its total was {abs(predicted / actual - 1):.1%} too {direction}."


def _forecast_plot(
    model: Model, outlook: Outlook, results: Results, future: Forecast | None, remarks: list[str]
) -> Plot:
    """The total of the live series in each period: its history, its test and its forecast."""
    schema = model.card.schema
    frequency = schema.frequency
    assert frequency is not None
    assert results.series is not None
    assert results.times is not None
    axes = with_amounts(new_axes("" if frequency.is_date else "period", ""))
    legend = []

    def draw(periods: Integers, values: Floats, colour: str, label: str) -> Floats:
        times = frequency.times(periods)
        x_values = along_time(axes, times) if frequency.is_date else times
        axes.plot(x_values, values, c=colour, lw=1.3, marker=".", ms=8 if len(times) == 1 else 0)
        legend.append((colour, label))
        return x_values

    n_shown = max(_HORIZONS_SHOWN * outlook.ahead, _MIN_PERIODS_SHOWN)
    history = model.extras[baselines.PREFIX + "total"][-n_shown:]
    known = np.flatnonzero(~np.isnan(history))
    # The history in a file of format 4 also counts any series that is a total of the others.
    if outlook.has_repeats is not None or not outlook.total_series:
        draw(known + outlook.last + 1 - len(history), history[known], _INK, "history")
    summed = np.setdiff1d(outlook.live, outlook.total_series)
    tested = results[np.flatnonzero(np.isin(results.series, summed) & ~np.isnan(results.times))]
    # The total of only some of the series would look like a fall.
    if baselines.of(results) and np.isin(summed, np.asarray(tested.series)).mean() > 0.9:
        periods, groups = np.unique(frequency.index(np.asarray(tested.times)), return_inverse=True)
        totals = np.bincount(groups, tested.outputs[:, 0]).astype(float)
        draw(periods, totals, COLOURS[1], "forecast in the test")
    text = f"The total of {len(summed):,} series" if len(summed) > 1 else "The series"
    text += f" in each {frequency.name}."
    if future:
        rows = future.totals([str(schema.time)]) if schema.series else future.frame()
        if rows is not None:
            totals = rows["prediction"].to_numpy()
            x_values = draw(future.grid.periods, totals, COLOURS[0], "forecast")
            axes.fill_between(x_values, rows["low"], rows["high"], color=COLOURS[0], alpha=0.2)
            text += f" The shading is the {DEFAULT_COVERAGE:.0%} range."
    return Plot("History and forecast", source_of(axes), " ".join([text, *remarks]), legend)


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
