"""A numeric target. Its outputs are `[N, 2]`: the prediction, and the size of its likely error."""

from collections.abc import Callable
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
from peoplecli.tables.faults import BadCells
from peoplecli.tables.numbers import Unit
from peoplecli.tasks.conformal import Calibration
from peoplecli.tasks.losses import Objective, objective_named
from peoplecli.tasks.metrics import MetricValues, regression_scorer
from peoplecli.tasks.predictions import Predictions

_STRATA = 10


class Regression(msgspec.Struct, frozen=True, tag_field="task", tag="regression"):
    """A numeric target, and the objective that it is predicted under.

    `mean` and `scale`, the standard deviation, are those of the training rows, and `low` and
    `high` are bounds that all of them kept. `constant` is the one prediction with the least loss
    on them, or under an exposure the one rate; where it is None, the mean is. A `loss` that
    the tool has `chosen` for a long-tailed target refuses no row, and RMSE still judges the model.
    The intervals of a series are its `ranges`, and any other model's are conformal.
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

    task: ClassVar[TaskName] = "regression"
    n_outputs: ClassVar[int] = 2
    classes: ClassVar[list[str]] = []
    positive: ClassVar[None] = None
    positive_index: ClassVar[None] = None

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
        """Under the Poisson deviance if it is long-tailed, which then gives a lower RMSE too."""
        suits = self.loss == "mse" and is_long_tailed(targets, weights)
        return replace(self, loss="poisson", chosen=True) if suits else self

    def describe(self) -> str:
        number = f"a number with mean {amount(self.mean)} and spread {amount(self.scale, 3)}"
        number += f", {self.unit.title}" if self.unit else ""
        return number if self.quantile is None else f"the {self.quantile:g} quantile of {number}"

    def describe_outcome(self) -> str:
        """What the mean of `outcomes` is called in a message."""
        return quoted(self.name)

    # From cells to targets.

    def is_missing(self, cells: pl.Series) -> Flags:
        if cells.dtype.is_float():
            return cells.fill_nan(None).is_null().to_numpy()
        return is_missing(as_text(self.unit.plain(cells) if self.unit else cells))

    def out_of_range(self, values: Floats, lines: Integers) -> list[BadCells]:
        """The targets that are too large, or for which the loss is undefined."""
        size = with_hint(f"holds {{}}, past the limit of {limits.TARGET_SIZE:g}.", "Rescale it.")
        undefined = with_hint(
            f"holds {{}}, but the {self.objective.title} needs a target of 0 or more.",
            f"Correct the row, or train with {option('loss', choice='mse')}.",
        )
        causes = {
            size: np.abs(values) > limits.TARGET_SIZE,
            undefined: self.objective.out_of_range(values) & (not self.chosen),
        }
        return [
            each
            for cause, flags in causes.items()
            for each in BadCells.of_numbers(flags, self.name, values, lines, cause)
        ]

    def strata(self, targets: Array) -> Integers:
        """Equal ranges of rank, so that a split has its share of the extremes."""
        n_strata = min(_STRATA, max(len(targets) // 10, 1))
        return np.argsort(np.argsort(targets, kind="stable")) * n_strata // len(targets)

    def outcomes(self, targets: Array) -> Array:
        return targets

    def fit(self, targets: Array, weights: Floats | None, exposures: Floats | None = None) -> Self:
        mean = float(np.average(targets, weights=weights))
        if not np.ptp(targets if weights is None else targets[weights > 0]):
            raise DataError(
                f"The target {quoted(self.name)} is {amount(mean)} in every training row, "
                "so there is nothing to learn."
            )
        size = np.abs(targets - mean).max()  # Squares of tiny values would vanish.
        if size < limits.TARGET_SPREAD:
            raise DataError(
                f"The target {quoted(self.name)} varies by only {size:.1g}, which is under the "
                f"limit of {limits.TARGET_SPREAD:g}.",
                hint="Rescale it.",
            )
        variance = np.average(np.square((targets - mean) / size), weights=weights)
        rows = targets, weights
        if exposures is not None:
            rows = self.objective.as_rates(targets, weights, exposures)
        low = 0.0 if targets.min() >= 0 else None
        # A bound of 1 would keep a prediction from growing with its exposure.
        is_share = low == 0 and targets.max() <= 1 and exposures is None
        return replace(
            self,
            mean=mean,
            scale=float(size * np.sqrt(variance)),
            low=low,
            high=1.0 if is_share else 0.0 if targets.max() <= 0 else None,
            constant=self.objective.best_constant(*rows),
        )

    @property
    def prior(self) -> list[float]:
        """The best answer that looks at no row, on which baselines rest."""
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
        return Calibration.fit(np.abs(targets - outputs[:, 0]) / outputs[:, 1], weights)

    def cutoffs(self, calibration: Calibration, coverage: float) -> Floats:
        """How many times its likely error an interval reaches to each side of a prediction."""
        return np.array([calibration.quantile(coverage)])

    def _interval(self, outputs: Floats, cutoffs: Floats) -> tuple[Floats, Floats]:
        """With `ranges`, the cutoffs are the shares of the targets that lie under each end."""
        if self.ranges:
            low, high = (self.ranges.quantile(outputs, share) for share in cutoffs.tolist())
        else:
            reach = cutoffs * outputs[:, 1]
            low, high = outputs[:, 0] - reach, outputs[:, 0] + reach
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
        """What `score` writes."""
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

    def scorer(self, targets: Array, outputs: Floats) -> Callable[[Floats], MetricValues]:
        """A function from the rows' weights to the metrics, quick enough to bootstrap."""
        usual = regression_scorer(targets, outputs[:, 0], self.mean, self.scale)
        of_rows = {"loss_value": self.objective.losses(targets, outputs[:, 0])}
        if self.quantile is not None:
            of_rows["share_below"] = targets <= outputs[:, 0]
        return lambda weights: (
            usual(weights)
            | {name: float(np.average(values, weights=weights)) for name, values in of_rows.items()}
        )

    def row_metrics(self, targets: Array, outputs: Floats) -> dict[str, Floats]:
        """The metrics on which models are compared, for each row. `rmse` is before its root."""
        errors = targets - outputs[:, 0]
        losses = self.objective.losses(targets, outputs[:, 0])
        return {"mae": np.abs(errors), "rmse": np.square(errors), "loss_value": losses}


def is_long_tailed(targets: Floats, weights: Floats | None) -> bool:
    """Whether they are like prices or counts: never negative, near 0, and skewed."""
    if targets.min() < 0 or not targets.max():
        return False
    values = targets / targets.max()
    mean = np.average(values, weights=weights)
    variance, third = (np.average((values - mean) ** power, weights=weights) for power in (2, 3))
    return bool(third > variance**1.5 and mean**2 < 16 * variance)
