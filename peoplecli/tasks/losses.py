"""The losses of a numeric target, written once for NumPy arrays and torch tensors."""

from typing import Any, ClassVar

import numpy as np

from peoplecli.arrays import Flags, Floats


class Objective:
    """A loss L(y, p) of a target y and a prediction p, with its link and its valid targets.

    Attributes:
        name: What `--loss` and `info` call it.
        title: What a table of metrics calls the mean loss.
        positive: Whether predictions must be above 0 and targets at least 0. The link is then a
            softplus, and calibration multiplies where it would otherwise add.
        predicts_mean: Whether the loss is least at the mean, and not at a quantile.
    """

    name: ClassVar[str]
    title: str
    positive: ClassVar[bool] = False
    predicts_mean: ClassVar[bool] = True

    @property
    def boosting(self) -> dict[str, Any]:
        """LightGBM's settings for the same loss."""
        raise NotImplementedError

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        """Each row's loss. `xp` is the arrays' own module: NumPy, or torch in training."""
        raise NotImplementedError

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        """The single prediction with the least loss on these rows."""
        return float(np.average(targets, weights=weights))

    def out_of_range(self, targets: Floats) -> Flags:
        """Which targets the loss is undefined for."""
        return (targets < 0) & self.positive

    def as_rates(
        self, targets: Floats, weights: Floats | None, exposures: Floats
    ) -> tuple[Floats, Floats]:
        """The rates target / exposure, and weights that make their mean the overall rate."""
        rate_weights = exposures / exposures.max()
        if weights is not None:
            rate_weights = rate_weights * weights
        return targets / exposures, rate_weights


class SquaredError(Objective):
    """(p - y) ** 2, which is least at the mean."""

    name = "mse"
    title = "MSE"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "l2"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        return xp.square(predictions - targets)


class PinballLoss(Objective):
    """max(q (y - p), (q - 1) (y - p)), which is least at the quantile q."""

    name = "quantile"
    predicts_mean = False

    def __init__(self, quantile: float) -> None:
        self.quantile = quantile
        self.title = f"pinball loss at {quantile:g}"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "quantile", "alpha": self.quantile}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        errors = targets - predictions
        return xp.maximum(self.quantile * errors, (self.quantile - 1) * errors)

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        return float(np.quantile(targets, self.quantile, method="inverted_cdf", weights=weights))


class AbsoluteError(Objective):
    """|p - y|, which is least at the median."""

    name = "mae"
    predicts_mean = False
    title = "MAE"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "l1"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        return xp.abs(predictions - targets)

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        return float(np.quantile(targets, 0.5, method="inverted_cdf", weights=weights))


class PoissonDeviance(Objective):
    """2 (y log(y / p) - y + p), for counts."""

    name = "poisson"
    positive = True
    title = "Poisson deviance"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "poisson"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        targets = targets.clip(min=0)
        means = predictions + xp.finfo(predictions.dtype).tiny
        # A target of 0 becomes 1 inside the logarithm, so that 0 log(0) is 0.
        log_ratios = xp.log(targets + (targets == 0)) - xp.log(means)
        return 2 * (targets * log_ratios - targets + means)


class TweedieDeviance(Objective):
    """4 (sqrt(y) - sqrt(p)) ** 2 / sqrt(p): the power 1.5, for amounts that are often 0."""

    name = "tweedie"
    positive = True
    title = "Tweedie deviance"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "tweedie", "tweedie_variance_power": 1.5}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        roots = xp.sqrt(predictions + xp.finfo(predictions.dtype).tiny)
        return 4 * xp.square(xp.sqrt(targets) - roots) / roots


_OBJECTIVES = {
    "mse": SquaredError(),
    "mae": AbsoluteError(),
    "poisson": PoissonDeviance(),
    "tweedie": TweedieDeviance(),
}


def objective_named(loss: str, quantile: float | None = None) -> Objective:
    if quantile is not None:
        return PinballLoss(quantile)
    return _OBJECTIVES[loss]
