"""A numeric target. Its outputs are `[N, 2]`: the prediction, and the size of its likely error."""

from collections.abc import Callable
from typing import ClassVar, NoReturn, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import LossName, TaskName
from peoplecli.errors import DataError, UsageError
from peoplecli.messages import amount, quoted
from peoplecli.tables.cells import as_text, is_missing
from peoplecli.tables.table import Fault, Table
from peoplecli.tasks.conformal import Calibration
from peoplecli.tasks.metrics import Figures, regression_figures
from peoplecli.tasks.predictions import Predictions

_STRATA = 10


class Regression(msgspec.Struct, frozen=True, tag_field="task", tag="regression"):
    """`mean` and `scale`, the standard deviation, are those of the training rows."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    decimal_comma: bool = False

    task: ClassVar[TaskName] = "regression"
    losses: ClassVar[tuple[LossName, ...]] = ("mse",)
    main_metric: ClassVar[str] = "rmse"
    compared_metrics: ClassVar[tuple[str, ...]] = ("mae", "rmse")
    n_outputs: ClassVar[int] = 2
    classes: ClassVar[list[str]] = []
    positive: ClassVar[None] = None

    def describe(self) -> str:
        return f"a number with mean {amount(self.mean)} and spread {amount(self.scale, 3)}"

    # From cells to targets.

    def is_missing(self, cells: pl.Series) -> Flags:
        return np.isnan(cells.to_numpy()) if cells.dtype.is_float() else is_missing(as_text(cells))

    def encode(self, table: Table, cells: pl.Series, lines: Integers) -> Floats:
        """The cells are numbers already: they are read along with the number columns."""
        values = cells.to_numpy()
        for row in np.flatnonzero(np.abs(values) > limits.TARGET_SIZE)[:1].tolist():
            cause = f"holds {values[row]:g}, past the limit of {limits.TARGET_SIZE:g}. Rescale it."
            raise table.error(Fault(int(lines[row]), self.name, cause))
        return values

    def strata(self, targets: Array) -> Integers:
        """Equal ranges of rank, so that a split has its share of the extremes."""
        n_strata = min(_STRATA, max(len(targets) // 10, 1))
        return np.argsort(np.argsort(targets, kind="stable")) * n_strata // len(targets)

    def fit(self, targets: Array, weights: Floats | None) -> Self:
        mean = float(np.average(targets, weights=weights))
        if not np.ptp(targets if weights is None else targets[weights > 0]):
            raise DataError(
                f"The target {quoted(self.name)} is {amount(mean)} in every training row, "
                "so there is nothing to learn."
            )
        size = np.abs(targets - mean).max()  # Squares of tiny values would vanish.
        variance = np.average(np.square((targets - mean) / size), weights=weights)
        return replace(self, mean=mean, scale=float(size * np.sqrt(variance)))

    @property
    def prior(self) -> list[float]:
        """The best answer that looks at no row, on which baselines rest."""
        return [self.mean]

    def with_prior(self, prior: list[float]) -> Self:
        return replace(self, mean=prior[0])

    # A regression has no decision rule.

    def require_two_classes(self, option: str) -> NoReturn:
        raise UsageError(
            f"{option} is for classes, and {quoted(self.name)} is a number: this is a regression."
        )

    def describe_rule(self) -> None:
        return None

    def with_positive(self, label: object | None) -> Self:
        return self if label is None else self.require_two_classes("--positive")

    def with_threshold(self, threshold: float | None) -> Self:
        return self if threshold is None else self.require_two_classes("--threshold")

    # Prediction intervals.

    def calibrate(self, targets: Array, outputs: Floats, weights: Floats | None) -> Calibration:
        return Calibration.fit(np.abs(targets - outputs[:, 0]) / outputs[:, 1], weights)

    def cutoffs(self, calibration: Calibration, coverage: float) -> Floats:
        """How many times its likely error an interval reaches to each side of a prediction."""
        return np.array([calibration.quantile(coverage)])

    # From outputs to answers.

    def predictions(self, outputs: Floats, cutoffs: Floats | None) -> Predictions:
        values = outputs[:, 0]
        reach = None if cutoffs is None else cutoffs * outputs[:, 1]
        return Predictions(
            values=values,
            labels=[repr(value) for value in values.tolist()],
            classes=[],
            probabilities=outputs[:, :0],
            low=None if reach is None else values - reach,
            high=None if reach is None else values + reach,
        )

    def columns(self, outputs: Floats, cutoffs: Floats | None) -> dict[str, pl.Series]:
        """What `score` writes."""
        columns = {"prediction": outputs[:, 0]}
        if cutoffs is not None:
            reach = cutoffs * outputs[:, 1]
            columns |= {"low": outputs[:, 0] - reach, "high": outputs[:, 0] + reach}
        return {name: pl.Series(values) for name, values in columns.items()}

    def summarise(self, outputs: Floats) -> Floats:
        """One number a row, whose distribution is watched for drift."""
        return outputs[:, 0]

    def explained_outputs(self, outputs: Floats) -> Integers:
        return np.zeros(len(outputs), dtype=np.int64)

    def link(self, output: Floats) -> Floats:
        return output

    # Metrics.

    def figures(self, targets: Array, outputs: Floats) -> Callable[[Floats], Figures]:
        """A function from the rows' weights to the metrics, quick enough to bootstrap."""
        return regression_figures(targets, outputs[:, 0], self.mean, self.scale)

    def row_figures(self, targets: Array, outputs: Floats) -> dict[str, Floats]:
        """The metrics on which models are compared, for each row. `rmse` is before its root."""
        errors = targets - outputs[:, 0]
        return {"mae": np.abs(errors), "rmse": np.square(errors)}
