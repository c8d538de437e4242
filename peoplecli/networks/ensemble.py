"""A parameter-efficient ensemble in the manner of TabM (Gorishniy et al., ICLR 2025).

Members share their hidden weights, and own only their input scales, biases and output layer.
Several such ensembles, one for each validation fold, are packed along a first axis and train in
one pass, so the rows that stop and calibrate one fold are still learnt from by the others.
"""

import torch
from torch import Tensor, nn

from peoplecli.networks.architecture import Architecture
from peoplecli.networks.base import D_TOKEN, Network
from peoplecli.networks.encoder import Encoder, Inputs

D_NUMBER = 4
_GATE_GAIN = 5.0
_NORM_EPS = 0.1
_SCALE_PENALTY = 0.3


def _uniform(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class NumberEmbedding(nn.Module):
    """Each number to `D_NUMBER` piecewise-linear functions of it, which start as straight lines."""

    centre: Tensor
    gain: Tensor

    def __init__(self, *, n_folds: int, n_columns: int, n_bins: int) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.zeros(n_folds, n_columns, D_NUMBER, n_bins))
        self.slopes = _uniform(n_folds, n_columns, D_NUMBER, 1, bound=D_NUMBER**-0.5)
        self.gates = nn.Parameter(torch.zeros(n_folds, n_columns, 1, 1))
        self.register_buffer("centre", torch.zeros(n_columns, 1, n_bins))
        self.register_buffer("gain", torch.ones(n_columns, 1, 1))

    def prepare(self, positions: Tensor, gain: float) -> None:
        """Centre each bin's ramp, and make a step change every column by about as much."""
        for centre, column in zip(self.centre, positions, strict=True):
            centre[0] = (column[:, None] - torch.arange(centre.shape[1])).clamp(0, 1).mean(0)
        self.gain[:, 0, 0] = gain * positions.amax(1).ceil().clamp(min=1).rsqrt()

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        """`[folds or 1, columns, N]` to `[folds, columns * D_NUMBER, N]`."""
        gates = 1 + _GATE_GAIN * self.gates
        rises = self.rises * self.gain * gates
        starts = rises.cumsum(3) - rises - (rises * self.centre).sum(3, keepdim=True)
        bins = positions.floor().clamp(max=rises.shape[3] - 1)
        at = bins.long()[:, :, None].expand(len(rises), -1, D_NUMBER, -1)
        curves = starts.gather(3, at) + rises.gather(3, at) * (positions - bins)[:, :, None]
        return (curves + self.slopes * gates * scaled[:, :, None]).flatten(1, 2)

    def penalty(self) -> Tensor:
        """A group lasso, which lets a column of noise go."""
        return (
            (self.slopes.square().sum((2, 3)) + self.rises.square().sum((2, 3)) + 1e-8).sqrt().sum()
        )


class PooledDropout(nn.Module):
    """Dropout that cuts its masks from one long draw; a new draw each step would dominate it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self._pool = rate, torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        if len(self._pool) < 2 * x.numel():
            self._pool = (torch.rand(max(2 * x.numel(), 1 << 21)) >= self.rate) / (1 - self.rate)
        start = int(torch.randint(len(self._pool) - x.numel(), ()))
        return x * self._pool[start : start + x.numel()].view_as(x)


class Ensemble(Network):
    """Activations are `[folds, members, d_hidden, N]`."""

    def __init__(self, encoder: Encoder, architecture: Architecture, *, n_classes: int) -> None:
        super().__init__()
        folds, members, d = architecture.n_folds, architecture.n_members, architecture.d_hidden
        self._d_numbers, self._gain = D_NUMBER * encoder.n_numbers, architecture.embedding_scale
        d_in = self._d_numbers + encoder.n_indicators + D_TOKEN * encoder.n_wide
        widths = [d_in] + [d] * (architecture.n_layers - 1)
        self.d_widest = folds * max(d_in, members * max(d, n_classes))
        self.numbers = NumberEmbedding(
            n_folds=folds, n_columns=encoder.n_numbers, n_bins=architecture.n_bins
        )
        self.tokens = _uniform(folds, D_TOKEN, encoder.n_tokens, bound=0.05)
        self.scales = nn.Parameter(torch.randn(folds, members, 1, d_in).sign())
        self.weights = nn.ParameterList(_uniform(folds, d, m, bound=m**-0.5) for m in widths)
        self.biases = nn.ParameterList(_uniform(folds, members, d, 1, bound=0.1) for _ in widths)
        self.head = _uniform(folds, members, n_classes, d, bound=d**-0.5)
        self.head_bias = nn.Parameter(torch.zeros(folds, members, n_classes, 1))
        self.dropout = PooledDropout(architecture.dropout)

    def prepare(self, sample: Inputs) -> None:
        self.numbers.prepare(sample.positions, self._gain)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.members(Inputs(*(part[None] for part in inputs))).flatten(0, 1).mean(0)

    def members(self, inputs: Inputs) -> Tensor:
        # Scaling each member's weights costs less than scaling each member's rows.
        first = (self.weights[0][:, None] * self.scales).flatten(1, 2)
        x = (first @ self._embedded(inputs)).unflatten(1, self.biases[0].shape[1:3])
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (weight[:, None] @ x if depth else x) + bias
            x = x * ((x * x).mean(2, keepdim=True) + _NORM_EPS).rsqrt()
            x = self.dropout(nn.functional.silu(x))
        return torch.matmul(self.head, x) + self.head_bias

    def _embedded(self, inputs: Inputs) -> Tensor:
        folds, parts = len(self.scales), []
        if self._d_numbers:
            parts.append(self.numbers(inputs.scaled, inputs.positions))
        if inputs.indicators.shape[1]:
            parts.append(inputs.indicators.expand(folds, -1, -1))
        for column in inputs.tokens.unbind(1):
            parts.append(self.tokens.gather(2, column[:, None].expand(folds, D_TOKEN, -1)))
        return torch.cat(parts, dim=1)

    def penalty(self) -> Tensor:
        others = self.scales[..., self._d_numbers :].abs().mean(1).sum()
        return self.numbers.penalty() + _SCALE_PENALTY * others

    def matrices(self) -> list[nn.Parameter]:
        return list(self.weights)
