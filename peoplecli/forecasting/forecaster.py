"""The forecaster: from the training rows of some series to the layer that forecasts them."""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import DEFAULT_HOLDOUT, Config
from peoplecli.events import Note
from peoplecli.forecasting.backtest import MAX_ORIGINS, Backtest, MethodBlend
from peoplecli.forecasting.correlations import BacktestErrors
from peoplecli.forecasting.covariates import Covariates
from peoplecli.forecasting.fallbacks import Fallbacks
from peoplecli.forecasting.history import (
    MIN_FORECAST,
    History,
    divide,
    find_leading_zeros,
    find_outliers,
)
from peoplecli.forecasting.holidays import HolidayCalendar
from peoplecli.forecasting.known import find_known
from peoplecli.forecasting.layer import ForecastLayer, ForecastTables, has_other_columns
from peoplecli.forecasting.methods import candidates_for, forecast_candidates
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.panel import (
    Panel,
    absence_notes,
    key_codes,
    last_outlier_notes,
    zero_run_notes,
)
from peoplecli.forecasting.ranges import Ranges
from peoplecli.forecasting.spreads import ScaledErrors, Spreads, find_bias
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import Regression

# A series with negative values has floor = _FLOOR_DEPTH * minimum subtracted. A large shift makes
# multiplicative effects nearly additive; one small refund shifts a series of sales very little.
_FLOOR_DEPTH = 3
# Rounds of the rough regression that comes before the search for outliers.
_ROUGH_ROUNDS = 2
# Where that finds an effect of this factor, up or down, no value is an outlier.
_LARGE_EFFECT = 2
# The backtest looks at least this far ahead, if the history is this many times as long.
_MIN_HORIZON = 4
_MIN_HORIZONS_OF_HISTORY = 4
# A second backtest, from few origins, serves distances from this many horizons on.
_FAR_HORIZONS = 2
_FAR_ORIGINS = 6
# Past the tables, a trend moves a forecast by at most this share in a cycle.
_MAX_TREND = 0.5
# Correcting a bias changes a forecast by at most this factor.
_MAX_BIAS_FACTOR = 2

# The tables hold max(_TABLE_HORIZONS * horizon, _MIN_TABLE_PERIODS) periods plus one cycle. That
# is cut to fit _MAX_TABLE_CELLS, but never below one horizon or one cycle.
_MAX_TABLE_CELLS = 2_000_000
_TABLE_HORIZONS = 2
_MIN_TABLE_PERIODS = 24
# The level of the past is stored for equal stretches of the history. A period's weight in a
# stretch halves this many times for each stretch that it lies from the middle.
_MAX_STRETCHES = 24
_MIN_STRETCH_PERIODS = 4
_HALVINGS_PER_STRETCH = 4

# Given enough validation rows, variances are multiplied by 1 + _NOISE_VARIANCE_SHARE * (r**2 - 1),
# where r = min(network error / regression error, _MAX_ERROR_RATIO). The remaining share of the
# variance is uncertainty in the series' level, which the network cannot reduce.
_MIN_VALIDATION_ROWS = 30
_MAX_ERROR_RATIO = 3
_NOISE_VARIANCE_SHARE = 0.7


@dataclass(frozen=True)
class Forecaster:
    """A fitted forecaster, and what it leaves for a network to learn from the other columns.

    The network learns each training row's ratio `(target / exposure - shift) / factor`.

    Attributes:
        layer: Turns rows, and the network's outputs for them, into predictions and spreads.
        target: The schema's, with the ranges that turn those into quantiles.
        outlook: The series and periods to forecast, and how their errors add up.
        weights: `[rows]`: factors on the rows' weights, which are 0 for rows that it ignored.
        ratios: `[rows]`: the ratios that the network is to learn.
        regression_ratios: `[rows]`: the estimates of them that the backtest relied on.
    """

    layer: ForecastLayer
    target: Regression
    outlook: Outlook
    notes: list[Note]
    shift: Floats
    factor: Floats
    weights: Floats
    ratios: Floats
    regression_ratios: Floats

    @classmethod
    def fit(cls, schema: Schema, examples: Examples, config: Config) -> Self:
        whole_panel = Panel.of(schema, examples)
        calendar = HolidayCalendar.of(whole_panel, config.holidays)
        panel, outliers = _clean(schema, examples, whole_panel, calendar)
        scaling = _Scaling.of(panel)
        covariates = Covariates.fit(schema, examples.rows, panel, scaling.values, calendar)
        history = covariates.history
        sampled = _sample_one_row_per_cell(history, panel, scaling.values / covariates.effects)
        forecast = _BlendedForecast.fit(history, sampled, _horizon(whole_panel, config))

        outputs, ranges = _outputs_for_loss(schema, examples, forecast, scaling)
        _convert_spreads_to_mean_exposure(schema, examples, panel, outputs)
        fallbacks = Fallbacks.of(schema, panel, history, scaling.scales)
        layer = ForecastLayer(schema)
        assert isinstance(layer.tables, ForecastTables)
        layer.tables.lookup.fit(panel.keys)
        layer.tables.fill(_table_buffers(history, forecast, outputs, scaling, fallbacks))
        layer.tables.fallback.fill(fallbacks.key_buffers(schema))
        covariates.store(layer.tables, fallbacks)

        notes = absence_notes(schema, whole_panel)
        notes += zero_run_notes(schema, whole_panel)
        notes += last_outlier_notes(schema, whole_panel, outliers)
        expected = covariates.base * covariates.stored_effects
        return cls(
            layer=layer,
            target=schema.target.as_regression().for_series(ranges, examples.targets),
            outlook=_outlook(schema, examples, whole_panel, forecast, scaling, config),
            notes=notes,
            shift=panel.to_table_rows(scaling.floors[panel.series]),
            factor=panel.to_table_rows(
                scaling.scales[panel.series] * expected, scaling.scales.max()
            ),
            # Large and small series count alike. Within one, a row counts as its expected value.
            weights=panel.to_table_rows(expected),
            ratios=panel.to_table_rows(scaling.values / expected),
            regression_ratios=panel.to_table_rows(covariates.effects / covariates.stored_effects),
        )

    def with_network_errors(self, rows: Integers, outputs: Floats) -> Self:
        """A copy whose spreads allow for the network's `[N, 2]` outputs on validation `rows`.

        The backtest allowed for the other columns by a regression, and the network may err less.
        """
        weights = self.weights[rows]
        regression_error = weights @ abs(self.ratios[rows] - self.regression_ratios[rows])
        if np.count_nonzero(weights) < _MIN_VALIDATION_ROWS or not regression_error:
            return self
        network_error = weights @ abs(self.ratios[rows] - outputs[:, 0])
        error_ratio = min(float(network_error / regression_error), _MAX_ERROR_RATIO)
        variance_ratio = 1 + _NOISE_VARIANCE_SHARE * (error_ratio**2 - 1)
        layer = copy.deepcopy(self.layer)
        assert isinstance(layer.tables, ForecastTables)
        layer.tables.spreads = layer.tables.spreads * math.sqrt(variance_ratio)
        return replace(self, layer=layer)


class _Scaling(NamedTuple):
    """A panel's rates as `floor + scale * value`, so that values are near 1 and never negative.

    Attributes:
        floors: `[series]`: 0, unless the series has been negative.
        scales: `[series]`: the power of two nearest the mean, so that whole numbers stay exact.
        values: `[rows]`.
    """

    floors: Floats
    scales: Floats
    values: Floats

    @classmethod
    def of(cls, panel: Panel) -> "_Scaling":
        floors = np.zeros(len(panel.keys))
        np.minimum.at(floors, panel.series, _FLOOR_DEPTH * panel.rates)
        totals = np.bincount(panel.series, panel.weights * panel.rates)
        means = totals / np.bincount(panel.series, panel.weights) - floors
        means = np.where(means > 0, means, means[means > 0].min(initial=1.0))
        scales = np.exp2(np.log2(means).round())
        return cls(floors, scales, (panel.rates - floors[panel.series]) / scales[panel.series])


@dataclass(frozen=True)
class _BlendedForecast:
    """The blend's forecasts, and its backtest's. The last axis of each is prediction and spread.

    Attributes:
        outputs: `[series, periods ahead, 2]`, from each series' end.
        tested: `[origins, series, horizon, 2]`.
        actuals: `[origins, series, horizon]`: the values that `tested` forecast.
    """

    outputs: Floats
    tested: Floats
    actuals: Floats
    errors: ScaledErrors
    growth: float

    @classmethod
    def fit(cls, history: History, sampled: History, horizon: int) -> Self:
        """Forecasts with the blend that did best up to `horizon` periods ahead.

        Where a period has several rows, `history` has their mean, and `sampled` has one of them.
        Further ahead, another blend and its spreads take over, from as long a test as will fit.
        """
        n_ahead = _table_width(history, horizon)
        near = cls._tested(history, sampled, horizon, n_ahead, MAX_ORIGINS)
        far_horizon = min(history.n_periods // _MIN_HORIZONS_OF_HISTORY, n_ahead)
        if far_horizon < _FAR_HORIZONS * horizon:
            return near
        far = cls._tested(history, sampled, far_horizon, n_ahead, _FAR_ORIGINS)
        distances = np.arange(1, n_ahead + 1)
        shares = np.interp(distances, [horizon, _FAR_HORIZONS * horizon], [0, 1])[:, None]
        outputs = (1 - shares) * near.outputs + shares * far.outputs
        return replace(near, outputs=outputs, growth=far.growth)

    @classmethod
    def _tested(
        cls, history: History, sampled: History, horizon: int, n_ahead: int, max_origins: int
    ) -> Self:
        candidates = candidates_for(history, horizon)
        backtest = Backtest.run(candidates, history, sampled, horizon, max_origins)
        blend = MethodBlend.fit(backtest, np.array([candidate.prior for candidate in candidates]))
        tested = blend.combine(backtest.forecasts)
        final = blend.combine(forecast_candidates(candidates, history, horizon, n_ahead))
        spreads = Spreads.fit(history, backtest, tested, final)

        bias, steady_bias = find_bias(backtest, tested, spreads.tested)
        corrected = _correct_bias(tested, spreads.tested, steady_bias)
        # With all of the bias gone, the quantiles of the errors show their skew alone.
        unbiased = _correct_bias(tested, spreads.tested, bias)
        final = _correct_bias(final, spreads.final, steady_bias)
        return cls(
            outputs=np.stack([final, spreads.final], axis=-1),
            tested=np.stack([unbiased, spreads.tested], axis=-1),
            actuals=backtest.samples,
            errors=ScaledErrors.of(backtest, (backtest.samples - corrected) / spreads.tested),
            growth=spreads.growth,
        )

    def fit_ranges(self, floors: Floats, *, bounded: bool) -> Ranges:
        """The ranges of the backtest's errors. `floors` are the series', in their scales."""
        known = self.errors.weights > 0
        floors = np.broadcast_to(floors[:, None], known.shape)[known]
        outputs = self.tested[known].astype(np.float64)
        outputs[:, 0] += floors
        actuals = self.actuals[known] + floors
        weights = self.errors.weights[known].astype(np.float64)
        return Ranges.fit(actuals, outputs, weights, bounded=bounded)

    def at_quantile(self, floors: Floats, ranges: Ranges, quantile: float) -> Self:
        """The forecast with this quantile in place of each mean."""

        def move(outputs: Floats) -> Floats:
            outputs = outputs.astype(np.float64)
            outputs[..., 0] += floors[:, None]
            values = ranges.quantile(outputs.reshape(-1, 2), quantile).reshape(outputs.shape[:-1])
            outputs[..., 0] = (values - floors[:, None]).clip(0)
            return outputs

        return replace(self, outputs=move(self.outputs), tested=move(self.tested))


def _correct_bias(forecasts: Floats, spreads: Floats, bias: float) -> Floats:
    """The forecasts, moved by `bias` spreads."""
    corrected = forecasts + bias * spreads
    return corrected.clip(forecasts / _MAX_BIAS_FACTOR, _MAX_BIAS_FACTOR * forecasts)


def _clean(
    schema: Schema, examples: Examples, panel: Panel, calendar: HolidayCalendar
) -> tuple[Panel, Flags]:
    """The panel without leading zeros and outliers, and the `[series, periods]` outliers."""
    panel = panel.without(find_leading_zeros(History.of(panel, _Scaling.of(panel).values)))
    values = _Scaling.of(panel).values
    # A peak that a promotion explains is no outlier.
    covariates = Covariates.fit(schema, examples.rows, panel, values, calendar, _ROUGH_ROUNDS)
    log_effects, _ = panel.grid(np.log(covariates.effects))
    outliers = find_outliers(covariates.history) & (np.abs(log_effects) < np.log(_LARGE_EFFECT))
    return panel.without(outliers), outliers


def _sample_one_row_per_cell(history: History, panel: Panel, values: Floats) -> History:
    """The history with one row's value in each cell, drawn by weight, in place of their mean."""
    priorities = panel.weights / np.random.default_rng(0).exponential(size=len(values))
    order = np.argsort(priorities)
    grid = history.values.copy()
    grid[panel.series[order], panel.periods[order]] = values[order]  # The last write wins.
    return replace(history, values=grid)


def _horizon(panel: Panel, config: Config) -> int:
    """How many periods the backtest looks ahead: as many as were asked for, or as a holdout has."""
    if config.ahead:
        horizon = int(panel.frequency.following(panel.last, config.ahead)[-1]) - panel.last
    else:
        horizon = round((config.holdout or DEFAULT_HOLDOUT) * panel.n_periods)
    return max(horizon, min(_MIN_HORIZON, panel.n_periods // _MIN_HORIZONS_OF_HISTORY), 1)


def _outputs_for_loss(
    schema: Schema, examples: Examples, forecast: _BlendedForecast, scaling: _Scaling
) -> tuple[Floats, Ranges]:
    """The outputs for the mean or the quantile that the loss asks for, and the ranges about it."""
    target = schema.target.as_regression()
    floors = scaling.floors / scaling.scales
    bounded = target.low == 0
    whole = not (examples.targets % 1).any()
    if not target.objective.predicts_mean:
        about_mean = forecast.fit_ranges(floors, bounded=bounded)
        forecast = forecast.at_quantile(floors, about_mean, target.quantile or 0.5)
        if whole and schema.exposure is None and not has_other_columns(schema):
            scales = scaling.scales[:, None]
            forecast.outputs[:, :, 0] = (forecast.outputs[:, :, 0] * scales).round() / scales
    ranges = forecast.fit_ranges(floors, bounded=bounded)
    return forecast.outputs, structs.replace(ranges, whole=whole)


def _convert_spreads_to_mean_exposure(
    schema: Schema, examples: Examples, panel: Panel, outputs: Floats
) -> None:
    """Converts each series' spreads, in place, from its own mean exposure to the table's.

    spread *= sqrt(series' mean exposure / table's mean exposure). Prediction later rescales it to
    each row's exposure. If the loss predicts a mean, `outputs` is `forecast.outputs` itself, so
    `_outlook` sees the converted spreads. For a quantile it is a copy, and `_outlook` does not.
    """
    exposures = schema.exposures(examples.rows)
    if exposures is None:
        return
    ratios = panel.series_means(exposures[panel.used]) / exposures.mean()
    outputs[:, :, 1] *= np.sqrt(ratios)[:, None]


def _repeat_length(history: History) -> int:
    """The longest cycle, as a whole number of the shorter ones: a year of days has 364."""
    length = 1
    for cycle in history.cycles:
        length *= max(history.frequency.periods_in(cycle) // length, 1)
    return length


def _table_width(history: History, horizon: int) -> int:
    """How many periods ahead the tables hold."""
    cycle = _repeat_length(history)
    wanted = max(_TABLE_HORIZONS * horizon, _MIN_TABLE_PERIODS) + cycle
    return max(min(wanted, _MAX_TABLE_CELLS // history.n_series), horizon, cycle)


def _table_buffers(
    history: History,
    forecast: _BlendedForecast,
    outputs: Floats,
    scaling: _Scaling,
    fallbacks: Fallbacks,
) -> dict[str, Array]:
    """The buffers of `ForecastTables`."""
    forecasts: Floats = scaling.scales[:, None] * outputs[:, :, 0]
    spreads: Floats = scaling.scales[:, None] * outputs[:, :, 1]
    spreads = fallbacks.with_spreads(spreads, scaling.floors[:, None] + forecasts)
    forecasts = fallbacks.with_means(forecasts)
    scales = fallbacks.with_means(scaling.scales)
    past = _past_factors(history, forecast.outputs[:, :, 0])
    cycle = _repeat_length(history)
    return {
        "floors": fallbacks.with_means(scaling.floors),
        "scales": scales,
        "forecasts": (forecasts / scales[:, None]).astype(np.float32),
        "spreads": (spreads / scales[:, None]).astype(np.float32),
        "past": np.exp(fallbacks.with_means(np.log(past))).astype(np.float32),
        "ends": fallbacks.with_ends(history.ends),
        "span": np.array([history.first, history.n_periods, cycle]),
        "growth": np.array(forecast.growth),
        "trends": _trends(forecasts / scales[:, None], cycle),
    }


def _trends(forecasts: Floats, cycle: int) -> Floats:
    """`ForecastTables.trends`, from the last periods and those a cycle before them."""
    n_pairs = min(forecasts.shape[1] - cycle, cycle)
    if not n_pairs:
        return np.zeros(len(forecasts))
    late = forecasts[:, -n_pairs:].mean(axis=1)
    early = forecasts[:, -n_pairs - cycle : -cycle].mean(axis=1)
    changes = (late - early) / cycle
    trends = divide(changes, late + changes * (n_pairs - 1) / 2)
    return trends.clip(-_MAX_TREND / cycle, _MAX_TREND / cycle)


def _past_factors(history: History, forecasts: Floats) -> Floats:
    """`[series, stretches]`: the history's ratio to the forecasts' last cycle, repeated back."""
    cycle = _repeat_length(history)
    periods = np.arange(history.n_periods)
    slots = (periods - history.ends[:, None] - 1 - forecasts.shape[1]) % cycle
    repeated = np.take_along_axis(forecasts[:, -cycle:], slots, axis=1)
    n_stretches = int(np.clip(history.n_periods // _MIN_STRETCH_PERIODS, 1, _MAX_STRETCHES))
    positions = (periods[:, None] + 0.5) * n_stretches / history.n_periods
    kernels = np.exp2(-_HALVINGS_PER_STRETCH * np.abs(positions - np.arange(n_stretches) - 0.5))
    observed = (history.weights * history.values) @ kernels
    expected = (history.weights * repeated) @ kernels
    factors: Floats = observed / expected
    return factors.clip(MIN_FORECAST)


def _outlook(
    schema: Schema,
    examples: Examples,
    panel: Panel,
    forecast: _BlendedForecast,
    scaling: _Scaling,
    config: Config,
) -> Outlook:
    live = panel.live()
    codes = list(key_codes(schema, panel.keys).values())
    scales = scaling.scales[:, None]
    errors = BacktestErrors(
        errors=scales * (forecast.actuals - forecast.tested[..., 0]),
        spreads=scales * forecast.tested[..., 1],
        scores=forecast.errors.scores,
        weights=forecast.errors.weights,
        overlap=forecast.errors.overlap,
    )
    return Outlook(
        last=panel.last,
        ahead=config.ahead or panel.season_length,
        live=panel.keys[live].tolist(),
        n_ended=int((~live).sum()),
        correlations=errors.correlations(scales * forecast.outputs[:, :, 1], codes),
        known=find_known(schema, examples.rows[np.flatnonzero(panel.used)]),
        has_repeats=panel.has_repeats(),
        total_series=panel.total_series(schema),
    )
