"""The Tweedie deviance of power 1.5, for amounts that are often 0. It is least at the mean."""

from typing import Any

import numpy as np

from peoplecli.objectives.base import Objective


class TweedieDeviance(Objective):
    name = "tweedie"
    positive = True

    @property
    def title(self) -> str:
        return "Tweedie deviance"

    @property
    def boosting(self) -> dict[str, Any]:
        return {"objective": "tweedie", "tweedie_variance_power": 1.5}

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        roots = xp.sqrt(predictions + xp.finfo(predictions.dtype).tiny)
        return 4 * xp.square(xp.sqrt(targets) - roots) / roots


OBJECTIVE = TweedieDeviance()
