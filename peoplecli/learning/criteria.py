"""The losses, on raw outputs of `[folds, outputs, N]` and on `[folds, N]` targets and weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from peoplecli.config import LossName
from peoplecli.learning.links import Link, MeanAndSpread, all_logits

_SPREAD_WEIGHT = 0.7


@dataclass(frozen=True)
class Criterion:
    name: LossName
    link: Link

    def __call__(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The mean loss, by which a fit is judged."""
        truth = targets[:, None]
        if isinstance(self.link, MeanAndSpread):
            losses = (self.link.mean(outputs) - truth).square()
        elif self.name == "cross-entropy":
            losses = -all_logits(outputs).log_softmax(1).gather(1, truth)
        else:
            logits = all_logits(outputs)
            losses = (logits.softmax(1) - torch.zeros_like(logits).scatter_(1, truth, 1.0)).square()
        return (losses * weights[:, None]).mean()

    def to_minimise(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The same, but under a positive link the Poisson deviance.

        That is also least at the mean, and is less swayed than squares by the largest targets.
        """
        if not (isinstance(self.link, MeanAndSpread) and self.link.positive):
            return self(outputs, targets, weights)
        mean = self.link.mean(outputs)[:, 0] + 1e-9
        deviance = mean - targets + torch.xlogy(targets, targets) - targets * mean.log()
        return 2 * self.link.centre * (deviance * weights).mean()

    def of_spread(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """A regression's Laplace log loss, which draws the spread to the size of the error."""
        assert isinstance(self.link, MeanAndSpread)
        errors = (self.link.mean(outputs.detach())[:, 0] - targets).abs()
        spread = self.link.spread(outputs)[:, 0]
        return _SPREAD_WEIGHT * ((errors / spread + spread.log()) * weights).mean()

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        """`[linear outputs, 1]`, for targets and weights of `[N]`."""
        if isinstance(self.link, MeanAndSpread):
            return torch.zeros(1, 1, dtype=torch.float32)
        counts = torch.bincount(targets, weights, minlength=max(self.link.d_out, 2)).float()
        logits = (counts + 0.5).log()[:, None]
        return logits[1:] - logits[:1] if self.link.d_out == 1 else logits - logits.mean()
