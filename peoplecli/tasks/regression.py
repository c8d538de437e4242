"""A numeric target. Its outputs are `[N, 2]`: the prediction, and the size of its likely error."""

from typing import ClassVar, NoReturn, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import TaskName
from peoplecli.errors import DataError, UsageError
from peoplecli.forecasting.ranges import Ranges
from peoplecli.messages import amount, option, quoted, with_hint
from peoplecli.tables.cells import as_text, is_missing
from peoplecli.tables.faults import Fault
from peoplecli.tables.numbers import Unit
from peoplecli.tasks.conformal import Calibration
from peoplecli.tasks.losses import Objective, objective_named
from peoplecli.tasks.metrics import MetricValues, Scorer, regression_scorer
from peoplecli.tasks.predictions import Predictions

_MOST_STRATA = 10
_FEWEST_ROWS_PER_STRATUM = 10
# A long-tailed target has its mean within this many standard deviations of 0.
_LONG_TAIL_MEAN_OVER_SD = 4


class Regression(msgspec.Struct, frozen=True, tag_field="task", tag="regression"):
    """A numeric target, and the objective that it is predicted under.

    Attributes:
        mean: The mean of the training targets.
        scale: Their standard deviation.
        low: 0 if no training target is negative. Predictions are clipped to it.
        high: 1 if all are shares, or 0 if none is positive. Predictions are clipped to it.
        constant: The single prediction with the least training loss, or under an exposure the
            single rate. None stands for the mean.
        chosen: Whether the tool picked `loss` for a long-tailed target. Such a loss refuses no
            row, and the main metric is still RMSE.
        ranges: A forecaster's prediction intervals. Any other model's are conformal.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0
    decimal_comma: bool = False
    loss: str = "mse"
    quantile: float | None = None
    low: float | None = None
    high: float | None = None
    constant: float | None = None
    decimal_point: bool = False
    unit: Unit | None = None
    chosen: bool = False
    ranges: Ranges | None = None
    currency: str | None = None

    task: ClassVar[TaskName] = "regression"
    n_outputs: ClassVar[int] = 2
    classes: ClassVar[list[str]] = []
    positive: ClassVar[None] = None
    positive_index: ClassVar[None] = None
    # The key of `row_metrics` that holds each row's loss.
    loss_metric: ClassVar[str] = "loss_value"

    @property
    def objective(self) -> Objective:
        return objective_named(self.loss, self.quantile)

    @property
    def main_metric(self) -> str:
        return "rmse" if self.loss == "mse" or self.chosen else "loss_value"

    @property
    def statistic(self) -> str | None:
        """What is predicted, such as "median" or "0.9 quantile". None stands for the mean."""
        if self.objective.predicts_mean:
            return None
        return "median" if self.quantile in (None, 0.5) else f"{self.quantile:g} quantile"

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The range that predictions are clipped to."""
        return self.low, self.high

    @property
    def may_be_negative(self) -> bool:
        return self.low is None

    def as_regression(self) -> Self:
        """This target, for code that only a numeric target reaches."""
        return self

    def training_loss(self, requested: str | None) -> str:
        """The name of the loss to train under. `with_objective` has already applied a request."""
        return self.loss

    def with_objective(self, loss: str | None, quantile: float | None) -> Self:
        name = objective_named(loss or self.loss, quantile).name
        return replace(self, loss=name, quantile=quantile, chosen=False)

    def with_suited_loss(self, targets: Floats, weights: Floats | None) -> Self:
        """Swaps MSE for the Poisson deviance on a long-tailed target, where that lowers RMSE."""
        if self.loss == "mse" and is_long_tailed(targets, weights):
            return replace(self, loss="poisson", chosen=True)
        return self

    def describe(self) -> str:
        deviation = amount(self.scale, 3)
        text = f"a number with mean {amount(self.mean)} and standard deviation {deviation}"
        if self.unit:
            text += f", {self.unit.title}"
        return text if self.quantile is None else f"the {self.quantile:g} quantile of {text}"

    def describe_outcome(self) -> str:
        """What the mean of `outcomes` is called in a message."""
        return quoted(self.name)

    # From cells to targets.

    def is_missing(self, cells: pl.Series) -> Flags:
        if cells.dtype.is_float():
            return cells.fill_nan(None).is_null().to_numpy()
        return is_missing(as_text(self.unit.plain(cells) if self.unit else cells))

    def out_of_range(self, values: Floats, lines: Integers) -> list[Fault]:
        """The targets that are too large, or for which the loss is undefined."""
        is_too_large = np.abs(values) > limits.TARGET_SIZE
        cause = with_hint(f"holds {{}}, past the limit of {limits.TARGET_SIZE:g}.", "Rescale it.")
        faults = list(Fault.of_numbers(is_too_large, self.name, values, lines, cause))
        if not self.chosen:
            is_undefined = self.objective.out_of_range(values)
            cause = with_hint(
                f"holds {{}}, but the {self.objective.title} needs a target of 0 or more.",
                f"Correct the row, or train with {option('loss', choice='mse')}.",
            )
            faults += Fault.of_numbers(is_undefined, self.name, values, lines, cause)
        return faults

    def strata(self, targets: Array) -> Integers:
        """Each row's quantile bin, so that a stratified split has its share of the extremes."""
        n_strata = min(_MOST_STRATA, max(len(targets) // _FEWEST_ROWS_PER_STRATUM, 1))
        ranks = np.argsort(np.argsort(targets, kind="stable"))
        return ranks * n_strata // len(targets)

    def outcomes(self, targets: Array) -> Array:
        return targets

    def fit(self, targets: Array, weights: Floats | None, exposures: Floats | None = None) -> Self:
        mean = float(np.average(targets, weights=weights))
        if not np.ptp(targets if weights is None else targets[weights > 0]):
            raise DataError(
                f"The target {quoted(self.name)} is {amount(mean)} in every training row, "
                "so there is nothing to learn."
            )
        largest_deviation = np.abs(targets - mean).max()
        if largest_deviation < limits.TARGET_SPREAD:
            raise DataError(
                f"The target {quoted(self.name)} varies by only {largest_deviation:.1g}, which is "
                f"under the limit of {limits.TARGET_SPREAD:g}.",
                hint="Rescale it.",
            )
        # Scaled first, because the squares of tiny deviations would underflow.
        variance = np.average(np.square((targets - mean) / largest_deviation), weights=weights)
        scale = float(largest_deviation * np.sqrt(variance))
        low, high = _natural_bounds(targets, has_exposure=exposures is not None)
        if exposures is not None:
            targets, weights = self.objective.as_rates(targets, weights, exposures)
        constant = self.objective.best_constant(targets, weights)
        return replace(self, mean=mean, scale=scale, low=low, high=high, constant=constant)

    def for_series(self, ranges: Ranges, targets: Array) -> Self:
        """A copy with a forecaster's ranges. A series may pass an upper bound that it never met."""
        has_met_bound = np.count_nonzero(targets == self.high) > 1
        return replace(self, ranges=ranges, high=self.high if has_met_bound else None)

    @property
    def prior(self) -> list[float]:
        """The training mean, and then the baseline's prediction."""
        return [self.mean, self.mean if self.constant is None else self.constant]

    def with_prior(self, prior: list[float]) -> Self:
        return replace(self, mean=prior[0], constant=prior[-1])

    # A regression has no decision rule.

    def require_two_classes(self, what: str) -> NoReturn:
        raise UsageError(
            f"{what} is for classes, and {quoted(self.name)} is a number: this is a regression."
        )

    def require_classes(self, what: str) -> NoReturn:
        self.require_two_classes(what)

    def count_changed_decisions(self, outputs: Floats, labels: Array, tolerance: float) -> int:
        return 0

    def describe_rule(self) -> None:
        return None

    def with_positive(self, label: object | None) -> Self:
        return self if label is None else self.require_two_classes(option("positive"))

    def with_threshold(self, threshold: float | None) -> Self:
        return self if threshold is None else self.require_two_classes(option("threshold"))

    # Prediction intervals.

    def calibrate(self, targets: Array, outputs: Floats, weights: Floats | None) -> Calibration:
        """The conformal scores, |target - prediction| / likely error."""
        return Calibration.fit(np.abs(targets - outputs[:, 0]) / outputs[:, 1], weights)

    def cutoffs(self, calibration: Calibration, coverage: float) -> Floats:
        """The half-width of a prediction interval, as a multiple of the row's likely error."""
        return np.array([calibration.quantile(coverage)])

    def _interval(self, outputs: Floats, cutoffs: Floats) -> tuple[Floats, Floats]:
        """Each row's lower and upper end. With `ranges`, `cutoffs` is their quantile levels."""
        if self.ranges:
            low, high = (self.ranges.quantile(outputs, level) for level in cutoffs.tolist())
        else:
            half_width = cutoffs * outputs[:, 1]
            low = outputs[:, 0] - half_width
            high = outputs[:, 0] + half_width
        return np.clip(low, self.low, self.high), np.clip(high, self.low, self.high)

    # From outputs to answers.

    def predictions(self, outputs: Floats, cutoffs: Floats | None) -> Predictions:
        values = outputs[:, 0]
        low, high = (None, None) if cutoffs is None else self._interval(outputs, cutoffs)
        return Predictions(
            values=values,
            labels=[repr(value) for value in values.tolist()],
            classes=[],
            probabilities=outputs[:, :0],
            low=low,
            high=high,
        )

    def columns(self, outputs: Floats, cutoffs: Floats | None) -> dict[str, pl.Series]:
        """The columns that `score` writes."""
        columns = {"prediction": outputs[:, 0]}
        if cutoffs is not None:
            columns["low"], columns["high"] = self._interval(outputs, cutoffs)
        return {name: pl.Series(values) for name, values in columns.items()}

    def summarise(self, outputs: Floats) -> Floats:
        """One number a row, whose distribution is watched for drift."""
        return outputs[:, 0]

    def explained_outputs(self, outputs: Floats) -> Integers:
        return np.zeros(len(outputs), dtype=np.int64)

    def reason_strengths(self, effects: Floats) -> Floats:
        """What reasons are ranked by: the size of the effect, in either direction."""
        return np.abs(effects)

    def link(self, output: Floats) -> Floats:
        return output

    # Metrics.

    def scorer(self, targets: Array, outputs: Floats) -> Scorer:
        """A function from the rows' weights to the metrics, quick enough to bootstrap."""
        predicted = outputs[:, 0]
        error_scorer = regression_scorer(targets, predicted, self.mean, self.scale)
        row_values = {"loss_value": self.objective.losses(targets, predicted)}
        if self.quantile is not None:
            row_values["share_below"] = targets <= predicted

        def scorer(weights: Floats) -> MetricValues:
            metrics = error_scorer(weights)
            for metric, values in row_values.items():
                metrics[metric] = float(np.average(values, weights=weights))
            return metrics

        return scorer

    def row_metrics(self, targets: Array, outputs: Floats) -> dict[str, Floats]:
        """Each row's value of the metrics on which models are compared. `rmse` holds squares."""
        errors = targets - outputs[:, 0]
        losses = self.objective.losses(targets, outputs[:, 0])
        return {"mae": np.abs(errors), "rmse": np.square(errors), "loss_value": losses}


def is_long_tailed(targets: Floats, weights: Floats | None) -> bool:
    """Whether targets are like prices or counts: never negative, near 0, with skewness over 1."""
    if targets.min() < 0 or not targets.max():
        return False
    values = targets / targets.max()
    mean = np.average(values, weights=weights)
    variance = np.average((values - mean) ** 2, weights=weights)
    third_moment = np.average((values - mean) ** 3, weights=weights)
    is_skewed = third_moment > variance**1.5
    is_near_zero = mean**2 < _LONG_TAIL_MEAN_OVER_SD**2 * variance
    return bool(is_skewed and is_near_zero)


def _natural_bounds(targets: Floats, *, has_exposure: bool) -> tuple[float | None, float | None]:
    """The lower bound of 0, and the upper bound of 0 or 1, that all the targets keep, if any."""
    low = 0.0 if targets.min() >= 0 else None
    # A bound of 1 would keep a prediction from growing with its exposure.
    if low == 0 and targets.max() <= 1 and not has_exposure:
        return low, 1.0
    high = 0.0 if targets.max() <= 0 else None
    return low, high
