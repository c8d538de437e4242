"""The Poisson deviance, for counts. It is least at the mean."""

from typing import Any

import numpy as np

from peoplecli.objectives.base import Objective


class PoissonDeviance(Objective):
    name = "poisson"
    positive = True

    @property
    def title(self) -> str:
        return "Poisson deviance"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "poisson"}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        targets = targets.clip(min=0)
        means = predictions + xp.finfo(predictions.dtype).tiny
        logs = xp.log(targets + (targets == 0)) - xp.log(means)
        return 2 * (targets * logs - targets + means)


OBJECTIVE = PoissonDeviance()
