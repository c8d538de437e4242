"""An objective as learners meet it: a loss on raw outputs, through a link.

Outputs are `[folds, outputs, N]`, and targets and weights `[folds, N]`.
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
from peoplecli.tensors import EXPORTING

_LEAST_SPREAD = 1e-3
_KNEE = 2.0


class Level(nn.Module):
    """Shifts raw outputs by `within` up to the `end` of training, and by `after` from then on."""

    end: Tensor
    within: Tensor
    after: Tensor

    def __init__(self, place: int) -> None:
        super().__init__()
        self._place = place
        for name in ("end", "within", "after"):
            self.register_buffer(name, torch.zeros(0))

    def forward(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        return outputs + torch.where(numbers[self._place] > self.end, self.after, self.within)


class Softmax(nn.Module):
    """The link of classes. It is `exact` where rounding must not undo a monotone constraint."""

    temperature: Tensor
    bias: Tensor

    def __init__(self, n_classes: int, *, exact: bool = False) -> None:
        super().__init__()
        self.d_out = self.n_linear = 1 if n_classes == 2 else n_classes
        self.n_classes = n_classes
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
        outputs = outputs / self.temperature + self.bias
        return torch.cat([outputs * 0, outputs], dim=-2) if outputs.shape[-2] == 1 else outputs

    def forward(self, outputs: Tensor) -> Tensor:
        logits = self.logits(outputs).double() if self.exact else self.logits(outputs)
        if not EXPORTING.get():
            return logits.softmax(dim=0).float()
        # onnxruntime's Softmax would transpose twice, and then work row by row.
        weights = (logits - logits.amax(0, keepdim=True)).exp()
        return (weights / weights.sum(0, keepdim=True)).float()


class MeanAndSpread(nn.Module):
    """The link of a number: raw outputs of 0 stand for the mean, in units of the `scale`.

    With a `centre`, which is the mean over the scale, the link is a softplus: inputs act as
    factors on small predictions, as under a log link, but a large one grows only linearly. `bias`
    is then a factor, and otherwise a shift.
    """

    d_out = 2
    n_linear = 1
    units: Tensor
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
            self._start = math.log(math.expm1(self.centre / self._knee))
            self._gain = min(1 / self.centre, 1.0)
        units = torch.tensor([[0.0 if self.positive else origin], [scale]], dtype=torch.float64)
        self.register_buffer("units", units)
        neutral = float(self.positive)
        self.register_buffer("bias", torch.tensor(neutral if bias is None else bias).float())

    def with_bias(self, bias: float) -> Self:
        origin, scale = self.units[:, 0].tolist()
        return type(self)(origin, scale, self._architecture, bias)

    def standardise(self, targets: Tensor) -> Tensor:
        return ((targets - self.units[0]) / self.units[1]).float()

    def mean(self, outputs: Tensor) -> Tensor:
        """`[..., outputs, N]` to `[..., 1, N]`, on the scale of `standardise`."""
        raw = outputs[..., :1, :]
        if not self.positive:
            return raw + self.bias
        raw = self._gain * raw + self._start
        if EXPORTING.get() and self._architecture.monotone:  # Softplus has no float64 kernel.
            exact = raw.double()
            return self._knee * (raw.relu() + (1 + (-exact.abs()).exp()).log()).float() * self.bias
        return self._knee * nn.functional.softplus(raw) * self.bias

    def inverse(self, means: Tensor) -> Tensor:
        """The raw outputs that give these means, before any bias."""
        if not self.positive:
            return means
        ratios = means.clamp(min=1e-3 * self.centre) / self._knee
        return (ratios + (-(-ratios).expm1()).log() - self._start) / self._gain

    def spread(self, outputs: Tensor) -> Tensor:
        return nn.functional.softplus(outputs[..., 1:, :] - 0.5) + _LEAST_SPREAD

    def forward(self, outputs: Tensor) -> Tensor:
        origin = self.units[:1]
        scale = self.units[1:]
        mean = self.mean(outputs).double()
        spread = self.spread(outputs).double()
        return torch.cat([origin + scale * mean, scale * spread])


Link = Softmax | MeanAndSpread


def mean_and_scale(targets: Floats, weights: Floats | None) -> tuple[float, float]:
    mean = float(np.average(targets, weights=weights))
    size = np.abs(targets - mean).max() or abs(mean) or 1.0  # Squares of tiny values would vanish.
    spread = math.sqrt(np.average(np.square((targets - mean) / size), weights=weights))
    return mean, float(size * (spread or 1.0))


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
