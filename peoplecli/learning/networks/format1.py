"""The network of format 1, which is still opened but no longer trained."""

import msgspec
import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Widths
from peoplecli.learning.networks.ensemble import EmbeddingNetwork
from peoplecli.schema.schema import Schema

_NORM_EPS = 0.1


def with_dates_as_numbers(schema: Schema) -> Schema:
    times = {c.name: msgspec.structs.replace(c, is_time=False) for c in schema.numbers}
    return msgspec.structs.replace(schema, features=[times.get(c.name, c) for c in schema.features])


class TabM(EmbeddingNetwork):
    """The ensemble of format 1, after Gorishniy et al. (2025).

    A fold's members share their hidden weights, and own their input scales, biases and heads.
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
        folds = self.n_folds
        members = n_members
        d = architecture.d_hidden
        sizes = [self.d_in] + [d] * (architecture.n_layers - 1)
        self.d_widest = folds * max(self.d_in, members * max(d, n_classes))
        self.scales = nn.Parameter(torch.empty(folds, members, 1, self.d_in))
        self.weights = nn.ParameterList(torch.empty(folds, d, m) for m in sizes)
        self.biases = nn.ParameterList(torch.empty(folds, members, d, 1) for _ in sizes)
        self.head = nn.Parameter(torch.empty(folds, members, n_classes, d))
        self.head_bias = nn.Parameter(torch.empty(folds, members, n_classes, 1))

    def by_fold(self, inputs: Inputs) -> Tensor:
        first = (self.weights[0][:, None] * self.scales).flatten(1, 2)
        x = (first @ self.embed(inputs)).unflatten(1, self.biases[0].shape[1:3])
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (weight[:, None] @ x if depth else x) + bias
            x = nn.functional.silu(x * ((x * x).mean(2, keepdim=True) + _NORM_EPS).rsqrt())
        return (torch.matmul(self.head, x) + self.head_bias).mean(1)
