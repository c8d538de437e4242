"""An objective as learners meet it: a loss on raw outputs, through a link.

Outputs are `[folds, outputs, N]`, and targets and weights `[folds, N]`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from peoplecli.learning.links import Link, MeanAndSpread, Softmax
from peoplecli.objectives import Objective

_SPREAD_WEIGHT = 0.7


class Criterion:
    """The objective, as all that a learner may ask of it."""

    link: Link
    predicts_mean = True
    has_temperature = False

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, as `[folds, N]`."""
        raise NotImplementedError

    def __call__(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return (self.losses(outputs, targets) * weights).mean()

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """Each row's loss against a teacher's raw outputs, which is 0 where they are equal."""
        raise NotImplementedError

    def auxiliary(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor | None:
        """The loss of any further output that a network has, relative to the main loss."""
        return None

    def accuracy(self, outputs: Tensor, targets: Tensor) -> float:
        return math.nan

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        """Raw `[linear outputs, 1]`, for targets and weights of `[N]`."""
        raise NotImplementedError

    def as_columns(self, targets: Tensor) -> Tensor:
        """`[N, linear outputs]` values whose means are what is predicted."""
        return targets[:, None].float()

    def from_means(self, means: Tensor) -> Tensor:
        """Raw `[linear outputs, N]` for predictions of those values."""
        raise NotImplementedError

    @property
    def boosting(self) -> dict[str, Any] | None:
        """LightGBM's settings for the same loss, if it has that."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Criterion):
    link: Softmax
    has_temperature = True

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -self.link.logits(outputs).log_softmax(1).gather(1, targets[:, None])[:, 0]

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        student, wanted = (self.link.logits(each).log_softmax(1) for each in (outputs, teacher))
        return (wanted.exp() * (wanted - student)).sum(1)

    def accuracy(self, outputs: Tensor, targets: Tensor) -> float:
        predicted = self.link.logits(outputs.detach()).numpy().argmax(axis=1)
        return float((predicted == targets.numpy()).mean())

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        counts = torch.bincount(targets, weights, minlength=self.link.n_classes).float()
        logits = (counts + 0.5).log()[:, None]
        return logits[1:] - logits[:1] if self.link.d_out == 1 else logits - logits.mean()

    def as_columns(self, targets: Tensor) -> Tensor:
        return nn.functional.one_hot(targets, self.link.n_classes)[:, -self.link.d_out :].float()

    def from_means(self, means: Tensor) -> Tensor:
        if self.link.d_out == 1:
            return means.logit(1e-6)
        logits = means.clamp(min=1e-6).log()
        return logits - logits.mean(0)

    @property
    def boosting(self) -> dict[str, Any] | None:
        n_outputs = self.link.d_out
        return {"objective": "binary" if n_outputs == 1 else "multiclass", "num_class": n_outputs}


class Brier(CrossEntropy):
    """The mean squared error of the probabilities against one-hot targets."""

    has_temperature = False

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits = self.link.logits(outputs)
        truth = torch.zeros_like(logits).scatter_(1, targets[:, None], 1.0)
        return (logits.softmax(1) - truth).square().mean(1)

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        student, wanted = (self.link.logits(each).softmax(1) for each in (outputs, teacher))
        return (student - wanted).square().mean(1)

    @property
    def boosting(self) -> None:
        return None


@dataclass(frozen=True)
class NumberCriterion(Criterion):
    """An `Objective`, in a `unit` that gives the best constant a loss of about 1."""

    link: MeanAndSpread
    objective: Objective
    unit: float = 1.0

    @property
    def predicts_mean(self) -> bool:  # type: ignore[override]
        return self.objective.predicts_mean

    def normalised(self, targets: Tensor, weights: Tensor) -> Self:
        constant = self.best_constant(targets, weights).expand(1, -1, len(targets))
        return replace(self, unit=self(constant, targets[None], weights[None]).item() or 1.0)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._losses(targets, self.link.mean(outputs)[:, 0])

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        student, wanted = (self.link.mean(each)[:, 0] for each in (outputs, teacher))
        # A quantile's loss would teach a quantile of the teacher's answers, not the answers.
        main = self._losses(wanted, student) if self.predicts_mean else (student - wanted).square()
        spreads = (self.link.spread(outputs) / self.link.spread(teacher)).log()[:, 0].square()
        return main + 0.1 * main.detach().mean() / (spreads.detach().mean() + 1e-3) * spreads

    def _losses(self, targets: Tensor, means: Tensor) -> Tensor:
        floor = 1e-6 * self.link.centre  # Keeps the gradient of a deviance finite.
        losses: Tensor = self.objective.losses(targets, means + floor, torch)
        return losses / self.unit

    def auxiliary(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """A Laplace log loss, which draws the spread to the size of the error."""
        errors = (self.link.mean(outputs.detach())[:, 0] - targets).abs()
        spread = self.link.spread(outputs)[:, 0]
        return _SPREAD_WEIGHT * ((errors / spread + spread.log()) * weights).mean()

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        constant = self.objective.best_constant(targets.numpy(), weights.double().numpy())
        return self.from_means(torch.tensor([[constant]], dtype=torch.float32))

    def from_means(self, means: Tensor) -> Tensor:
        return self.link.inverse(means)

    @property
    def boosting(self) -> dict[str, Any]:
        return self.objective.boosting


@dataclass(frozen=True)
class Imitation(Criterion):
    """A student's loss, whose targets are a teacher's raw outputs as `[folds, N, outputs]`."""

    taught: Criterion

    @property
    def link(self) -> Link:  # type: ignore[override]
        return self.taught.link

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.taught.divergences(outputs, targets.mT)

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        return targets.mean(0)[:, None]
