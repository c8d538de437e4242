"""The squared error, which is least at the mean."""

from typing import Any

import numpy as np

from peoplecli.objectives.base import Objective


class SquaredError(Objective):
    name = "mse"

    @property
    def title(self) -> str:
        return "MSE"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "l2"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        return xp.square(predictions - targets)


OBJECTIVE = SquaredError()
