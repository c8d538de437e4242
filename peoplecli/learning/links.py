"""From a network's raw outputs to probabilities, or to a prediction and its spread."""

import math

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.context import EXPORTING
from peoplecli.tasks import Target

_LEAST_SPREAD = 1e-3
_KNEE = 2.0


class Softmax(nn.Module):
    temperature: Tensor

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.d_out = self.n_linear = 1 if n_classes == 2 else n_classes
        self.register_buffer("temperature", torch.ones(()))

    def forward(self, outputs: Tensor) -> Tensor:
        logits = all_logits(outputs) / self.temperature
        if not EXPORTING.get():
            return logits.softmax(dim=0)
        # onnxruntime's Softmax would transpose twice, and then work row by row.
        weights = (logits - logits.amax(0, keepdim=True)).exp()
        return weights / weights.sum(0, keepdim=True)


class MeanAndSpread(nn.Module):
    """Raw outputs of 0 stand for the target's mean, and the unit is its standard deviation.

    A `positive` link is a softplus: inputs act as factors on small predictions, as under a log
    link, but a large one grows only linearly. `bias` is corrected by a factor there, not a shift.
    """

    d_out, n_linear = 2, 1
    units: Tensor
    bias: Tensor

    def __init__(self, mean: float, scale: float, *, positive: bool) -> None:
        super().__init__()
        self.positive = positive
        # Where the target's mean lies on the scale that the network predicts on.
        self.centre = mean / scale if positive else 0.0
        units = torch.tensor([[0.0 if positive else mean], [scale]], dtype=torch.float64)
        self.register_buffer("units", units)
        self.register_buffer("bias", torch.tensor(float(positive)))

    def standardise(self, targets: Tensor) -> Tensor:
        return ((targets - self.units[0]) / self.units[1]).float()

    def mean(self, outputs: Tensor) -> Tensor:
        """`[..., outputs, N]` to `[..., 1, N]`, on the scale of `standardise`."""
        raw = outputs[..., :1, :]
        if not self.positive:
            return raw
        knee = self.centre + _KNEE
        start, gain = math.log(math.expm1(self.centre / knee)), min(1 / self.centre, 1.0)
        return knee * nn.functional.softplus(gain * raw + start)

    def spread(self, outputs: Tensor) -> Tensor:
        return nn.functional.softplus(outputs[..., 1:, :] - 0.5) + _LEAST_SPREAD

    def forward(self, outputs: Tensor) -> Tensor:
        mean = self.mean(outputs) * self.bias if self.positive else self.mean(outputs) + self.bias
        origin, scale = self.units[:1], self.units[1:]
        return torch.cat([origin + scale * mean.double(), scale * self.spread(outputs).double()])


Link = Softmax | MeanAndSpread


def all_logits(outputs: Tensor) -> Tensor:
    """`[..., outputs, N]` to `[..., classes, N]`.

    Two classes need one output: a sigmoid is a softmax with the first logit held at zero.
    """
    return torch.cat([outputs * 0, outputs], dim=-2) if outputs.shape[-2] == 1 else outputs


def link_for(target: Target, architecture: Architecture) -> Link:
    if target.task == "classification":
        return Softmax(len(target.classes))
    return MeanAndSpread(target.mean, target.scale, positive=architecture.positive)
