"""Plain feed-forward networks: the politics article's, and with no hidden layer, `linear`."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.learners.neural.network import Features, Network, Widths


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
