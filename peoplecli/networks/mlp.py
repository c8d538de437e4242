"""Plain feed-forward networks: the politics article's, and with no hidden layer, `linear`."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from peoplecli.networks.base import Features, Network, all_logits, n_outputs
from peoplecli.networks.encoder import Encoder, Inputs


class MLP(Network):
    """Tanh layers with Xavier-uniform weights and zero biases."""

    def __init__(self, encoder: Encoder, *, d_hidden: Sequence[int], n_classes: int) -> None:
        super().__init__()
        self.features = Features(encoder)
        widths = [self.features.d_out, *d_hidden, n_outputs(n_classes)]
        self.d_widest = max(widths)
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(d_out, d_in)) for d_in, d_out in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(d_out, 1) for d_out in widths[1:])

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.features(inputs)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = weight @ (x.tanh() if depth else x) + bias
        return all_logits(x)
