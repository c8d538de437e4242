"""The first screen for a forecaster: what it expects, how far off it was, and a picture of both."""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.evidence import Evidence
from peoplecli.events import Event, Note, silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.forecast import DEFAULT_COVERAGE, Forecast
from peoplecli.forecasting.plans import planned_columns
from peoplecli.forecasting.refusals import require_outlook
from peoplecli.forecasting.totals import adds_up, is_level
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, listed, percent, quoted
from peoplecli.model.model import Model, Results
from peoplecli.reporting.plots import (
    COLOURS,
    INK,
    Plot,
    along_time,
    new_axes,
    source_of,
    with_amounts,
)
from peoplecli.reporting.summary import Summary, of_quantile

# The plot shows this many horizons of the history, and at least this many periods.
_HORIZONS_SHOWN = 4
_MIN_PERIODS_SHOWN = 36
# With a smaller share of the series, a line of the test would look like a change in level.
_MIN_SHARE_OF_SERIES = 0.9


def summarise_forecast(
    predictor: Predictor, result: Evaluation, evidence: Evidence
) -> Summary | None:
    """None unless the model forecasts series, with one row for each period."""
    outlook = predictor.card.outlook
    results = evidence.results
    if not outlook or outlook.has_repeats or results.times is None:
        return None
    timeline = _Timeline(predictor)
    where = "In the test" if evidence.split == "test" else f"On the {evidence.source}"
    if result.quantile in (None, 0.5):
        quality = _describe_errors(result, where, as_share=not timeline.is_level)
        caveat = _describe_bias(result, results, where, of_total=timeline.adds_up)
    else:
        quality, caveat, _ = of_quantile(predictor.target, result)
    label = "forecast in the test" if evidence.split == "test" else "prediction"
    return Summary(f"{timeline.describe()} {quality}", caveat, timeline.plot(results, label))


def _describe_errors(result: Evaluation, where: str, *, as_share: bool) -> str:
    def in_words(mae: float) -> str:
        if as_share and result.wape and result.mae:
            return percent(result.wape * mae / result.mae)
        return amount(mae, 4)

    text = f"{where}, a single forecast was off by {in_words(result.mae or 0)} on average"
    if not result.best_naive_forecast:
        return f"{text}."
    title = result.best_naive_forecast
    return f"{text}, against {in_words(result.naive_forecasts[title])} for repeating {title}."


def _describe_bias(result: Evaluation, results: Results, where: str, *, of_total: bool) -> str:
    predicted, actual = results.row_weights @ np.c_[results.outputs[:, 0], results.targets]
    direction = "high" if predicted > actual else "low"
    if of_total and actual > 0 and results.targets.min() >= 0:
        return f"{where}, its total was {abs(predicted / actual - 1):.1%} too {direction}."
    return f"{where}, it was {amount(abs(result.bias or 0), 3)} too {direction} on average."


class _Timeline:
    """The live series as one: their total in each period if they add up, and else their mean."""

    def __init__(self, predictor: Predictor) -> None:
        assert predictor.model is not None
        assert predictor.schema.frequency is not None
        self._schema = predictor.schema
        self._frequency = predictor.schema.frequency
        self._outlook = require_outlook(predictor, silent)
        self._summed = np.setdiff1d(self._outlook.live, self._outlook.total_series)
        self.is_level = is_level(self._schema)
        self.adds_up = adds_up(self._schema)
        self._divisor = 1 if self.adds_up else len(self._summed)
        self._periods, self._totals = self._history(predictor.model)
        self._remarks: list[str] = []
        self._planned = planned_columns(predictor.card)
        self._future = None if self._planned else Forecast(predictor, progress=self._record)

    def _record(self, event: Event) -> None:
        if isinstance(event, Note):
            self._remarks.append(event.text)

    def _history(self, model: Model) -> tuple[Integers, Floats]:
        """The periods that have a row, and the total of the series in each."""
        totals = model.extras[baselines.PREFIX + "total"]
        known = np.flatnonzero(~np.isnan(totals))
        # The history in a file of format 4 also counts any series that is a total of the others.
        has_double_counts = self._outlook.has_repeats is None and self._outlook.total_series
        # A level is unknown where it is absent, so a total of several does not give their mean.
        if has_double_counts or (self.is_level and len(self._summed) > 1):
            known = known[:0]
        return known + self._outlook.last + 1 - len(totals), totals[known]

    def describe(self) -> str:
        """What it expects; or why it has no total to give, and then the latest actual one."""
        statistic = self._schema.target.statistic
        if self._future is None:
            cause = f"To forecast, it needs a plan of {listed(self._planned)}."
        elif statistic:
            cause = f"Each forecast is a {statistic}, and those do not add up."
        else:
            return self._describe_future(self._future)
        return f"{cause} {self._describe_history()}"

    def _describe_future(self, future: Forecast) -> str:
        totals = future.totals([])
        if totals is None:
            return ""
        periods = future.grid.periods
        n_rows = len(periods) * len(self._summed) if self.is_level else 1
        expected, low, high = (
            amount(totals[name][0] / n_rows, 4) for name in ("prediction", "low", "high")
        )
        return (
            f"It expects {quoted(self._schema.target.name)} to "
            f"{'average' if self.is_level else 'total'} {expected} in {self._span(periods)}, "
            f"with a {DEFAULT_COVERAGE:.0%} range of {low} to {high}."
        )

    def _describe_history(self) -> str:
        totals = self._totals[-self._outlook.ahead :]
        if not len(totals) or self._outlook.is_sampled:
            return ""
        span = self._span(self._periods[-len(totals) :])
        verb, value = ("averaged", totals.mean()) if self.is_level else ("totalled", totals.sum())
        return f"In {span}, {quoted(self._schema.target.name)} {verb} {amount(value, 4)}."

    def _span(self, periods: Integers) -> str:
        frequency = self._frequency
        return f"the {frequency.describe(len(periods))} from {frequency.column(periods)[0]}"

    def plot(self, results: Results, results_label: str) -> Plot:
        """The history, the predictions in `results`, and the forecast with its range."""
        frequency = self._frequency
        axes = with_amounts(new_axes("" if frequency.is_date else "period", ""))
        legend = []

        def draw(periods: Integers, values: Floats, colour: str, label: str) -> Floats:
            times = frequency.times(periods)
            x_values = along_time(axes, times) if frequency.is_date else times
            marker_size = 8 if len(times) == 1 else 0
            axes.plot(x_values, values, c=colour, lw=1.3, marker=".", ms=marker_size)
            legend.append((colour, label))
            return x_values

        shown = slice(-max(_HORIZONS_SHOWN * self._outlook.ahead, _MIN_PERIODS_SHOWN), None)
        if len(self._periods):
            draw(self._periods[shown], self._totals[shown] / self._divisor, INK, "history")
        periods, actual, predicted = self._by_period(results)
        if len(periods) and not len(self._periods):
            draw(periods, actual, INK, "actual")
        if len(periods) and baselines.of(results):
            draw(periods, predicted, COLOURS[1], results_label)
        text = "The series"
        if len(self._summed) > 1:
            text = f"The {'total' if self.adds_up else 'mean'} of {len(self._summed):,} series"
        text += f" in each {frequency.name}."
        future = self._future
        ranges = future.totals([str(self._schema.time)]) if future else None
        if future and (ranges is not None or self._schema.target.statistic):
            grid = future.grid
            by_series = future.outputs[:, 0].reshape(grid.present.shape)
            totals = by_series[~grid.are_among(self._outlook.total_series)].sum(axis=0)
            x_values = draw(grid.periods, totals / self._divisor, COLOURS[0], "forecast")
            if ranges is not None:
                low, high = (ranges[end] / self._divisor for end in ("low", "high"))
                axes.fill_between(x_values, low, high, color=COLOURS[0], alpha=0.2)
                text += f" The shading is the {DEFAULT_COVERAGE:.0%} range."
        caption = " ".join([text, *self._remarks])
        return Plot("History and forecast", source_of(axes), caption, legend)

    def _by_period(self, results: Results) -> tuple[Integers, Floats, Floats]:
        """The periods, actual values and predictions. Empty if the results lack many series."""
        assert results.series is not None
        assert results.times is not None
        is_used = np.isin(results.series, self._summed) & ~np.isnan(results.times)
        is_used &= np.isin(self._summed, results.series).mean() > _MIN_SHARE_OF_SERIES
        index = self._frequency.index(results.times[is_used])
        periods, groups, n_rows = np.unique(index, return_inverse=True, return_counts=True)
        divisors = n_rows if self.is_level else self._divisor
        actual = np.bincount(groups, results.targets[is_used]) / divisors
        predicted = np.bincount(groups, results.outputs[is_used, 0]) / divisors
        return periods, actual, predicted
