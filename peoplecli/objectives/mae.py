"""The absolute error, which is least at the median."""

from typing import Any

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.objectives.base import Objective


class AbsoluteError(Objective):
    name = "mae"
    predicts_mean = False

    @property
    def title(self) -> str:
        return "MAE"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "l1"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        return xp.abs(predictions - targets)

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        return float(np.quantile(targets, 0.5, method="inverted_cdf", weights=weights))


OBJECTIVE = AbsoluteError()
