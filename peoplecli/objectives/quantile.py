"""The pinball loss, which is least at a chosen quantile."""

from typing import Any

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.objectives.base import Objective


class PinballLoss(Objective):
    name = "quantile"
    predicts_mean = False

    def __init__(self, quantile: float) -> None:
        self.quantile = quantile

    @property
    def title(self) -> str:
        return f"pinball loss at {self.quantile:g}"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "quantile", "alpha": self.quantile}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        errors = targets - predictions
        return xp.maximum(self.quantile * errors, (self.quantile - 1) * errors)

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        return float(np.quantile(targets, self.quantile, method="inverted_cdf", weights=weights))
