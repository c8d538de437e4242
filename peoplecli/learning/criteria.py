"""Links and losses: what a raw output means, and how far it is from a target.

A link is a module that ships, and maps raw `[outputs, N]` to probabilities or numbers. A
`Criterion` is a link with a loss, and is all that a learner knows of the task.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.architecture import Architecture
from peoplecli.tasks.losses import Objective

# Saved models depend on these three. They are in units of the target's scale.
_KNEE = 2.0  # How far above the mean the softplus link turns from exponential to linear.
SPREAD_SHIFT = 0.5
_LEAST_SPREAD = 1e-3

_SPREAD_LOSS_WEIGHT = 0.7
_SPREAD_IMITATION_WEIGHT = 0.1  # The spread's loss for a student, as a share of the mean's.
_CLASS_PSEUDO_COUNT = 0.5
_MIN_PROBABILITY = 1e-6


# Links.


class Softmax(nn.Module):
    """The link of classes: `softmax(outputs / temperature + bias)`.

    If `exact`, it works in float64, so that rounding cannot undo a monotone constraint.
    """

    temperature: Tensor
    bias: Tensor  # [d_out, 1]

    def __init__(self, n_classes: int, *, exact: bool = False) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.d_out = 1 if n_classes == 2 else n_classes
        self.n_linear = self.d_out
        self.exact = exact
        self.register_buffer("temperature", torch.ones((), dtype=torch.float32))
        self.register_buffer("bias", torch.zeros(self.d_out, 1, dtype=torch.float32))

    def calibrated(self, temperature: float, bias: Tensor) -> Self:
        link = type(self)(self.n_classes, exact=self.exact)
        link.temperature.fill_(temperature)
        link.bias.copy_(bias)
        return link

    def logits(self, outputs: Tensor) -> Tensor:
        """`[..., outputs, N]` to `[..., classes, N]`.

        Two classes need one output: a sigmoid is a softmax with the first logit held at zero.
        """
        logits = outputs / self.temperature + self.bias
        if logits.shape[-2] == 1:
            return torch.cat([logits * 0, logits], dim=-2)
        return logits

    def forward(self, outputs: Tensor) -> Tensor:
        """Raw `[outputs, N]` to `[classes, N]` probabilities."""
        logits = self.logits(outputs)
        if self.exact:
            logits = logits.double()
        return logits.softmax(dim=0).float()


class MeanAndSpread(nn.Module):
    """The link of a number. Its two raw outputs give a prediction and the size of its error.

    A raw output of 0 predicts the training mean. In units of the target's scale, the prediction is

        raw + bias                                       from the mean, or if `positive`,
        knee * softplus(gain * raw + start) * bias       from 0.

    Under the softplus, inputs act as factors on small predictions, as under a log link, but a large
    prediction grows only linearly.

    Attributes:
        centre: The target's mean over its scale if the link is `positive`, and otherwise 0.
        n_linear: The raw outputs other than the spread, which are all that a linear model has.
    """

    d_out = 2
    n_linear = 1
    units: Tensor  # [2, 1]: the origin and the scale
    bias: Tensor

    def __init__(
        self, origin: float, scale: float, architecture: Architecture, bias: float | None = None
    ) -> None:
        super().__init__()
        self._architecture = architecture
        self.centre = architecture.centre
        self.positive = self.centre > 0
        self._knee = self.centre + _KNEE
        if self.positive:
            origin = 0.0
            self._start = math.log(math.expm1(self.centre / self._knee))
            self._gain = min(1 / self.centre, 1.0)
        if bias is None:
            bias = 1.0 if self.positive else 0.0
        self.register_buffer("units", torch.tensor([[origin], [scale]], dtype=torch.float64))
        self.register_buffer("bias", torch.tensor(bias).float())

    def with_bias(self, bias: float) -> Self:
        origin, scale = self.units[:, 0].tolist()
        return type(self)(origin, scale, self._architecture, bias)

    def standardise(self, targets: Tensor) -> Tensor:
        origin = self.units[0]
        scale = self.units[1]
        return ((targets - origin) / scale).float()

    def mean(self, outputs: Tensor) -> Tensor:
        """Raw `[..., outputs, N]` to `[..., 1, N]` predictions, on the scale of `standardise`."""
        raw = outputs[..., :1, :]
        if not self.positive:
            return raw + self.bias
        raw = self._gain * raw + self._start
        return self._knee * nn.functional.softplus(raw) * self.bias

    def inverse(self, means: Tensor) -> Tensor:
        """The raw outputs that give these predictions, before any bias."""
        if not self.positive:
            return means
        y = means.clamp(min=1e-3 * self.centre) / self._knee
        inverse_softplus = y + (-(-y).expm1()).log()  # log(exp(y) - 1), without overflow.
        return (inverse_softplus - self._start) / self._gain

    def spread(self, outputs: Tensor) -> Tensor:
        """Raw `[..., 2, N]` to the `[..., 1, N]` expected absolute error, on the same scale."""
        return nn.functional.softplus(outputs[..., 1:, :] - SPREAD_SHIFT) + _LEAST_SPREAD

    def forward(self, outputs: Tensor) -> Tensor:
        """Raw `[2, N]` to the prediction and the spread, in the user's units."""
        origin = self.units[:1]
        scale = self.units[1:]
        mean = self.mean(outputs).double()
        spread = self.spread(outputs).double()
        return torch.cat([origin + scale * mean, scale * spread])


Link = Softmax | MeanAndSpread


def mean_and_scale(targets: Floats, weights: Floats | None) -> tuple[float, float]:
    """The weighted mean and standard deviation. The scale of a constant target is not 0."""
    mean = float(np.average(targets, weights=weights))
    unit = np.abs(targets - mean).max() or abs(mean) or 1.0  # Squares of tiny values would vanish.
    deviation = math.sqrt(np.average(np.square((targets - mean) / unit), weights=weights))
    return mean, float(unit * (deviation or 1.0))


class Level(nn.Module):
    """Shifts raw outputs by `within` up to the `end` of the training period, and then by `after`.

    `place` is the time column's index among the numbers.
    """

    end: Tensor
    within: Tensor
    after: Tensor

    def __init__(self, place: int) -> None:
        super().__init__()
        self._place = place
        for name in ("end", "within", "after"):
            self.register_buffer(name, torch.zeros(0))

    def forward(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        is_later = numbers[self._place] > self.end
        return outputs + torch.where(is_later, self.after, self.within)


# Losses.


class Criterion:
    """A loss on raw outputs, through a link.

    Unless a method says otherwise, outputs are `[folds, outputs, N]`, and targets and weights are
    `[folds, N]`.
    """

    link: Link
    predicts_classes = False
    predicts_mean = True  # rather than a median or another quantile
    has_temperature = False

    def __call__(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The mean of the rows' losses times their weights."""
        return (self.losses(outputs, targets) * weights).mean()

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, as `[folds, N]`."""
        raise NotImplementedError

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """Each row's loss against a teacher's raw outputs, which is 0 where they are equal."""
        raise NotImplementedError

    def auxiliary(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor | None:
        """The loss of a regression's spread. Training adds it, times the main loss's value."""
        return None

    def accuracy(self, outputs: Tensor, targets: Tensor) -> float:
        """The share of rows whose class is predicted, or NaN if there are no classes."""
        return math.nan

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        """The raw `[linear outputs, 1]` with the least loss, for `[N]` targets and weights."""
        raise NotImplementedError

    def as_columns(self, targets: Tensor) -> Tensor:
        """`[N]` targets as `[N, linear outputs]` for least squares: one-hot, or the number."""
        return targets[:, None].float()

    def from_means(self, means: Tensor) -> Tensor:
        """Raw outputs for `[linear outputs, N]` predictions of `as_columns`."""
        raise NotImplementedError

    @property
    def boosting(self) -> dict[str, Any] | None:
        """LightGBM's settings for the same loss, or None if it has no such loss."""
        raise NotImplementedError


@dataclass(frozen=True)
class CrossEntropy(Criterion):
    """The log loss of classes."""

    link: Softmax
    predicts_classes = True
    has_temperature = True

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = self.link.logits(outputs).log_softmax(1)
        return -log_probabilities.gather(1, targets[:, None])[:, 0]

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """The Kullback-Leibler divergence KL(teacher || student)."""
        log_student = self.link.logits(outputs).log_softmax(1)
        log_teacher = self.link.logits(teacher).log_softmax(1)
        return (log_teacher.exp() * (log_teacher - log_student)).sum(1)

    def accuracy(self, outputs: Tensor, targets: Tensor) -> float:
        predicted = self.link.logits(outputs.detach()).numpy().argmax(axis=1)
        return float((predicted == targets.numpy()).mean())

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        counts = torch.bincount(targets, weights, minlength=self.link.n_classes).float()
        logits = (counts + _CLASS_PSEUDO_COUNT).log()[:, None]
        if self.link.d_out == 1:
            return logits[1:] - logits[:1]
        return logits - logits.mean()

    def as_columns(self, targets: Tensor) -> Tensor:
        one_hot = nn.functional.one_hot(targets, self.link.n_classes)
        return one_hot[:, -self.link.d_out :].float()  # Of two classes, only the second.

    def from_means(self, means: Tensor) -> Tensor:
        if self.link.d_out == 1:
            return means.logit(_MIN_PROBABILITY)
        logits = means.clamp(min=_MIN_PROBABILITY).log()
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
        one_hot = torch.zeros_like(logits).scatter_(1, targets[:, None], 1.0)
        return (logits.softmax(1) - one_hot).square().mean(1)

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        student_probabilities = self.link.logits(outputs).softmax(1)
        teacher_probabilities = self.link.logits(teacher).softmax(1)
        return (student_probabilities - teacher_probabilities).square().mean(1)

    @property
    def boosting(self) -> None:
        return None


@dataclass(frozen=True)
class NumberCriterion(Criterion):
    """A regression's `objective`, divided by `unit`."""

    link: MeanAndSpread
    objective: Objective
    unit: float = 1.0

    @property
    def predicts_mean(self) -> bool:  # type: ignore[override]
        return self.objective.predicts_mean

    def normalised(self, targets: Tensor, weights: Tensor) -> Self:
        """A copy whose unit gives the best constant a loss of 1 on these `[N]` rows."""
        constant = self.best_constant(targets, weights).expand(1, -1, len(targets))
        constant_loss = self(constant, targets[None], weights[None]).item()
        return replace(self, unit=constant_loss or 1.0)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._losses(targets, self.link.mean(outputs)[:, 0])

    def divergences(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """The loss against the teacher's prediction, plus the squared log ratio of the spreads."""
        student_means = self.link.mean(outputs)[:, 0]
        teacher_means = self.link.mean(teacher)[:, 0]
        if self.predicts_mean:
            mean_losses = self._losses(teacher_means, student_means)
        else:  # A quantile's loss would teach a quantile of the teacher's predictions.
            mean_losses = (student_means - teacher_means).square()
        spread_ratios = self.link.spread(outputs) / self.link.spread(teacher)
        spread_losses = spread_ratios.log()[:, 0].square()
        wanted_size = _SPREAD_IMITATION_WEIGHT * mean_losses.detach().mean()
        spread_weight = wanted_size / (spread_losses.detach().mean() + 1e-3)
        return mean_losses + spread_weight * spread_losses

    def _losses(self, targets: Tensor, means: Tensor) -> Tensor:
        floor = 1e-6 * self.link.centre  # Keeps the gradient of a deviance finite.
        losses: Tensor = self.objective.losses(targets, means + floor, torch)
        return losses / self.unit

    def auxiliary(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """A Laplace log loss, `|error| / spread + log(spread)`, which trains only the spread."""
        errors = (self.link.mean(outputs.detach())[:, 0] - targets).abs()
        spread = self.link.spread(outputs)[:, 0]
        return _SPREAD_LOSS_WEIGHT * ((errors / spread + spread.log()) * weights).mean()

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

    original: Criterion

    @property
    def link(self) -> Link:  # type: ignore[override]
        return self.original.link

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.original.divergences(outputs, targets.mT)

    def best_constant(self, targets: Tensor, weights: Tensor) -> Tensor:
        return targets.mean(0)[:, None]
