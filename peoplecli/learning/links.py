"""From raw outputs to probabilities, or to a prediction and its spread."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.context import EXPORTING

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
