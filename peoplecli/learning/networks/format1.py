"""The network of format 1, which is still opened but no longer trained."""

import torch
from msgspec import structs
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Widths
from peoplecli.learning.networks.ensemble import EmbeddingNetwork
from peoplecli.schema.schema import Schema

_NORM_EPS = 0.1


def with_dates_as_numbers(schema: Schema) -> Schema:
    """Format 1 encoded a date as it did any other number."""
    numbers = {column.name: structs.replace(column, is_time=False) for column in schema.numbers}
    features = [numbers.get(column.name, column) for column in schema.features]
    return structs.replace(schema, features=features)


class TabM(EmbeddingNetwork):
    """The ensemble of format 1, after Gorishniy et al. (2025).

    A fold's members share their hidden weights, and each has its own input scales, biases and
    head. Activations are `[folds, members, d_hidden, N]`.
    """

    def __init__(
        self,
        widths: Widths,
        architecture: Architecture,
        generator: torch.Generator,
        *,
        n_members: int,
        n_classes: int,
    ) -> None:
        super().__init__(widths, architecture, generator)
        n_folds = self.n_folds
        d_hidden = architecture.d_hidden
        layer_inputs = [self.d_in] + [d_hidden] * (architecture.n_layers - 1)
        self.d_widest = n_folds * max(self.d_in, n_members * max(d_hidden, n_classes))
        self.scales = nn.Parameter(torch.empty(n_folds, n_members, 1, self.d_in))
        self.weights = nn.ParameterList(
            torch.empty(n_folds, d_hidden, d_in) for d_in in layer_inputs
        )
        self.biases = nn.ParameterList(
            torch.empty(n_folds, n_members, d_hidden, 1) for _ in layer_inputs
        )
        self.head = nn.Parameter(torch.empty(n_folds, n_members, n_classes, d_hidden))
        self.head_bias = nn.Parameter(torch.empty(n_folds, n_members, n_classes, 1))

    def by_fold(self, inputs: Inputs) -> Tensor:
        _, n_members, d_hidden, _ = self.biases[0].shape
        # The first layers of all members are one matrix, as they read the same inputs.
        first = (self.weights[0][:, None] * self.scales).flatten(1, 2)
        x = (first @ self.embed(inputs)).unflatten(1, (n_members, d_hidden))
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                x = weight[:, None] @ x
            x = x + bias
            rms_normalised = x * ((x * x).mean(2, keepdim=True) + _NORM_EPS).rsqrt()
            x = nn.functional.silu(rms_normalised)
        return (torch.matmul(self.head, x) + self.head_bias).mean(1)
