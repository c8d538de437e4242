"""The forecaster, on arrays: a history in, and forecasts, spreads and ranges out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.forecasting.backtest import Backtest, Blend, Errors
from peoplecli.forecasting.candidates import candidates_for, forecast_each
from peoplecli.forecasting.history import History
from peoplecli.forecasting.ranges import Ranges
from peoplecli.forecasting.spreads import Spreads


@dataclass(frozen=True)
class Forecast:
    """A blend's forecasts, and its backtest's. The last axis of each is prediction and spread.

    Attributes:
        outputs: `[series, periods, 2]`, from each series' end.
        tested: `[origins, series, horizon, 2]`.
        actuals: `[origins, series, horizon]`: the values that `tested` forecast.
        errors: How far it missed them.
        growth: The power of the distance by which spreads usually grow.
    """

    outputs: Floats
    tested: Floats
    actuals: Floats
    errors: Errors
    growth: float

    @classmethod
    def fit(cls, history: History, rows: History, horizon: int, n_periods: int) -> Self:
        """Forecasts `n_periods`, with the blend that did best up to `horizon` periods ahead.

        Where a period has several rows, `history` has their mean, and `rows` has one of them.
        """
        candidates = candidates_for(history, horizon)
        backtest = Backtest.run(candidates, history, rows, horizon)
        blend = Blend.fit(backtest, np.array([each.prior for each in candidates]), len(history))
        tested = blend.of(backtest.forecasts)
        final = blend.of(forecast_each(candidates, history, horizon, n_periods))
        spreads = Spreads.fit(history, backtest, tested, final)

        def errors_of(actuals: Floats, forecasts: Floats) -> Errors:
            return Errors.of(backtest, (actuals - forecasts) / spreads.tested, len(history))

        bias, steady_bias = errors_of(backtest.actuals, tested).bias()
        return cls(
            outputs=_outputs(final, spreads.final, steady_bias),
            # With all of its bias gone, the quantiles of its errors show their skew alone.
            tested=_outputs(tested, spreads.tested, bias),
            actuals=backtest.samples,
            errors=errors_of(
                backtest.samples, _outputs(tested, spreads.tested, steady_bias)[..., 0]
            ),
            growth=spreads.growth,
        )

    def ranges(self, floors: Floats, *, bounded: bool) -> Ranges:
        """Each series' forecasts are measured from one of the `floors`."""
        known = self.errors.weights > 0
        floors = np.broadcast_to(floors[:, None], known.shape)[known]
        outputs = self.tested[known].astype(np.float64)
        outputs[:, 0] += floors
        actuals = self.actuals[known] + floors
        weights = self.errors.weights[known].astype(np.float64)
        return Ranges.fit(actuals, outputs, weights, bounded=bounded)

    def as_quantile(self, floors: Floats, ranges: Ranges, share: float) -> Self:
        """The forecast with this quantile for each prediction."""

        def moved(outputs: Floats) -> Floats:
            outputs = outputs.astype(np.float64)
            outputs[..., 0] += floors[:, None]
            quantiles = ranges.quantile(outputs.reshape(-1, 2), share).reshape(outputs.shape[:-1])
            outputs[..., 0] = (quantiles - floors[:, None]).clip(0)
            return outputs

        return replace(self, outputs=moved(self.outputs), tested=moved(self.tested))


def _outputs(forecasts: Floats, spreads: Floats, bias: float) -> Floats:
    """Forecasts that are moved by `bias` spreads, stacked with those spreads."""
    moved = (forecasts + bias * spreads).clip(forecasts / 2, 2 * forecasts)
    return np.stack([moved, spreads], axis=-1)
