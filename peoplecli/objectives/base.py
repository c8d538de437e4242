"""The interface of a loss for a numeric target."""

from typing import Any, ClassVar

import numpy as np

from peoplecli.arrays import Flags, Floats


class Objective:
    """A loss, with the link, the constant and the range of targets that go with it.

    Attributes:
        name: What `--loss` and `info` call it.
        positive: Whether predictions must be above 0 and targets at least 0. The link is then a
            softplus, and calibration multiplies where it would otherwise add.
        predicts_mean: Whether the loss is least at the mean, and not at a quantile.
    """

    name: ClassVar[str]
    positive: ClassVar[bool] = False
    predicts_mean: ClassVar[bool] = True

    @property
    def title(self) -> str:
        """What a table of metrics calls the mean loss."""
        raise NotImplementedError

    @property
    def boosting(self) -> dict[str, Any]:
        """LightGBM's settings for the same loss."""
        raise NotImplementedError

    def losses(self, targets: Any, predictions: Any, xp: Any = np) -> Any:
        """Each row's loss. `xp` is the arrays' own module: NumPy, or torch in training."""
        raise NotImplementedError

    def best_constant(self, targets: Floats, weights: Floats | None) -> float:
        """The one prediction with the least loss on these rows."""
        return float(np.average(targets, weights=weights))

    def out_of_range(self, targets: Floats) -> Flags:
        """Which targets the loss is undefined for."""
        return (targets < 0) & self.positive

    def as_rates(
        self, targets: Floats, weights: Floats | None, exposures: Floats
    ) -> tuple[Floats, Floats]:
        """Targets over `exposures`, weighted so that their mean is total over total exposure."""
        scaled = exposures / exposures.max()
        return targets / exposures, scaled if weights is None else scaled * weights
