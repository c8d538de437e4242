"""What training and export expect of a network, and the plainest ones."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs, joined

D_TOKEN = 8


class Widths(NamedTuple):
    """The heights of the parts of `Inputs`, the embedding table's length, and the outputs."""

    n_numbers: int
    n_indicators: int
    n_wide: int
    n_tokens: int
    d_out: int
    directions: tuple[int, ...] = ()


class Network(nn.Module):
    """A network, whose `forward` maps `Inputs` to `[d_out, N]`.

    `d_widest` is the most floats that one row needs at any layer. It sizes blocks of rows.
    """

    d_widest: int

    def by_fold(self, inputs: Inputs) -> Tensor:
        """Inputs with a first axis of folds to `[folds, d_out, N]`, for training."""
        outputs: Tensor = self(Inputs(*(part[0] for part in inputs)))
        return outputs[None]

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        """Look at some training rows, and the best constant outputs, before the first step."""

    def regularise(self, dropout: float, generator: torch.Generator) -> None:
        """Take the rate of dropout that suits the table so far, if this network adapts to it."""

    def penalty(self) -> Tensor:
        """What a recipe with `sparsity` adds to the loss."""
        return torch.zeros((), dtype=torch.float32)

    def matrices(self) -> list[nn.Parameter]:
        """The `[folds, d_out, d_in]` hidden weights that a recipe may train with Muon."""
        return []

    def for_export(self) -> nn.Module:
        """The same function, in the form that onnxruntime runs fastest."""
        return self


class Constant(Network):
    """The network of a model whose offsets have left it no column."""

    d_widest = 1

    def __init__(self, widths: Widths, *_: object) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(widths.d_out, 1))

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        self.bias.data[: len(prior)] = prior

    def forward(self, inputs: Inputs) -> Tensor:
        return self.bias.expand(-1, inputs.scaled.shape[1])


class Features(nn.Module):
    """All inputs as one `[d_out, N]` matrix. A many-level column takes a small learnt embedding."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.d_out = widths.n_numbers + widths.n_indicators + D_TOKEN * widths.n_wide
        # Zeros, so that a level which training never met adds nothing.
        self.tokens = nn.Parameter(torch.zeros(widths.n_tokens, D_TOKEN))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [inputs.scaled, inputs.indicators]
        if len(self.tokens):
            parts.append(nn.functional.embedding(inputs.tokens, self.tokens).mT.flatten(0, 1))
        return joined(parts)


def uniform(*shape: int, bound: float, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class MLP(Network):
    """Tanh layers with Xavier-uniform weights and zero biases."""

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__()
        d_hidden = [architecture.d_hidden] * architecture.n_layers * (architecture.network == "mlp")
        self.features = Features(widths)
        sizes = [self.features.d_out, *d_hidden, widths.d_out]
        self.d_widest = max(sizes)
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(d_out, d_in), generator=generator)
            for d_in, d_out in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(d_out, 1) for d_out in sizes[1:])

    def forward(self, inputs: Inputs) -> Tensor:
        x: Tensor = self.features(inputs)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = weight @ (x.tanh() if depth else x) + bias
        return x
