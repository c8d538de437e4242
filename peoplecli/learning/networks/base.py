"""What training and export expect of a network, and the simplest networks."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs, joined

D_TOKEN = 8  # The width of the embedding of a high-cardinality column.


class Widths(NamedTuple):
    """The sizes of a network's `Inputs` and outputs."""

    n_numbers: int
    n_indicators: int
    n_wide: int  # the embedded columns
    n_tokens: int  # the rows of the embedding table, which those columns share
    d_out: int
    directions: tuple[int, ...] = ()  # each number's monotone constraint: 1, -1, or 0 for none


class Network(nn.Module):
    """A network, whose `forward` maps `[width, N]` inputs to raw `[d_out, N]`.

    `d_widest` is the most floats that one row needs at any layer. It sizes blocks of rows.
    """

    d_widest: int

    def by_fold(self, inputs: Inputs) -> Tensor:
        """`[folds, width, N]` inputs to `[folds, d_out, N]`. By default there is one fold."""
        outputs: Tensor = self(Inputs(*(part[0] for part in inputs)))
        return outputs[None]

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        """Initialises from a sample of training rows and the best constant outputs."""

    def regularise(self, dropout: float, generator: torch.Generator) -> None:
        """Sets the dropout rate during training, in a network whose rate follows the noise."""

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
    """A bias alone, for a model whose offsets use all of its columns."""

    d_widest = 1

    def __init__(self, widths: Widths, *_: object) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(widths.d_out, 1))

    def prepare(self, sample: Inputs, prior: Tensor) -> None:
        self.bias.data[: len(prior)] = prior

    def forward(self, inputs: Inputs) -> Tensor:
        return self.bias.expand(-1, inputs.scaled.shape[1])


class Features(nn.Module):
    """All inputs as one `[d_out, N]` matrix. Each token becomes a learnt embedding."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.d_out = widths.n_numbers + widths.n_indicators + D_TOKEN * widths.n_wide
        # Zeros, so that a level which training never met adds nothing.
        self.tokens = nn.Parameter(torch.zeros(widths.n_tokens, D_TOKEN))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [inputs.scaled, inputs.indicators]
        if len(self.tokens):
            embedded = nn.functional.embedding(inputs.tokens, self.tokens)  # [columns, N, D_TOKEN]
            parts.append(embedded.mT.flatten(0, 1))
        return joined(parts)


def uniform(*shape: int, bound: float, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class MLP(Network):
    """Tanh layers with Xavier-uniform weights and zero biases. The linear model has none."""

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__()
        n_hidden_layers = architecture.n_layers if architecture.network == "mlp" else 0
        hidden_sizes = [architecture.d_hidden] * n_hidden_layers
        self.features = Features(widths)
        sizes = [self.features.d_out, *hidden_sizes, widths.d_out]
        self.d_widest = max(sizes)
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(d_out, d_in), generator=generator)
            for d_in, d_out in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(d_out, 1) for d_out in sizes[1:])

    def forward(self, inputs: Inputs) -> Tensor:
        x: Tensor = self.features(inputs)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                x = x.tanh()
            x = weight @ x + bias
        return x
