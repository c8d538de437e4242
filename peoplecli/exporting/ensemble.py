"""The trained ensemble, rearranged for onnxruntime.

A number's bin is one row of a table, which is gathered whole. The layers are 1-by-1 convolutions
along the rows, because only there does onnxruntime apply bias and ReLU inside the matrix kernel.
Parity holds this form to the plain network on every export.
"""

import torch
from torch import Tensor, nn

from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Network
from peoplecli.learning.networks.ensemble import D_NUMBER, SOFT_CLIP, Ensemble, NumberEmbedding
from peoplecli.learning.networks.monotone import MonotoneEnsemble


class _Curves(nn.Module):
    """The soft clip and the `NumberEmbedding`, to `[folds, D_NUMBER * columns, N]`."""

    table: Tensor
    first_rows: Tensor
    slopes: Tensor

    def __init__(self, numbers: NumberEmbedding) -> None:
        super().__init__()
        starts, rises, slopes = numbers.segments()
        self.n_folds, n_columns, _, self.n_bins = rises.shape
        table = torch.stack([starts, rises]).permute(2, 4, 0, 1, 3)
        self.register_buffer("table", table.flatten(2).flatten(0, 1).contiguous())
        self.register_buffer("first_rows", torch.arange(n_columns)[:, None].float() * self.n_bins)
        self.register_buffer("slopes", slopes.transpose(1, 2).flatten(0, 1) * SOFT_CLIP)

    def forward(self, scaled: Tensor, positions: Tensor) -> Tensor:
        bins = positions.clamp(max=self.n_bins - 1).int().float()
        rows = nn.functional.embedding((bins + self.first_rows).int(), self.table)
        starts, rises = rows.permute(2, 0, 1).chunk(2)
        clipped = scaled / (scaled * scaled + SOFT_CLIP**2).sqrt()
        curves = starts + rises * (positions - bins) + self.slopes * clipped
        return curves.reshape(self.n_folds, D_NUMBER * len(scaled), scaled.shape[1])


class _Layer(nn.Module):
    """Each fold's `weight @ x + bias`, on `[1, folds * d_in, 1, N]`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.n_folds = len(weight)
        self.register_buffer("weight", weight.flatten(0, 1)[:, :, None, None].clone())
        self.register_buffer("bias", bias.flatten().clone())

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.conv2d(x, self.weight, self.bias, groups=self.n_folds)


class ConvolvedEnsemble(nn.Module):
    """An `Ensemble` with piecewise-linear embeddings, as an export runs it."""

    tokens: Tensor

    def __init__(self, network: Ensemble) -> None:
        super().__init__()
        assert isinstance(network.numbers, NumberEmbedding)
        self.n_folds, self.d_out = network.head.shape[:2]
        self.monotone = network if isinstance(network, MonotoneEnsemble) else None
        self.curves = _Curves(network.numbers)
        self.register_buffer("tokens", network.tokens.flatten(0, 1).T.contiguous())
        first, *others = network.hidden_weights()
        d_numbers = D_NUMBER * len(self.curves.first_rows)
        order = torch.arange(network.d_in)
        order[:d_numbers] = torch.arange(d_numbers).view(-1, D_NUMBER).T.flatten()
        self.layers = nn.Sequential()
        for weight, bias in zip([first[:, :, order], *others], network.biases, strict=True):
            self.layers.extend([_Layer(weight, bias), nn.ReLU()])
        self.layers.append(_Layer(network.head, network.head_bias))

    def forward(self, inputs: Inputs) -> Tensor:
        inputs = Inputs(*(part[None] for part in inputs))
        found = (
            self.monotone.around(self._by_fold, inputs) if self.monotone else self._by_fold(inputs)
        )
        return found.mean(0) if self.n_folds > 1 else found.squeeze(0)

    def _by_fold(self, inputs: Inputs) -> Tensor:
        scaled, positions, indicators, tokens = (part.squeeze(0) for part in inputs)
        parts = [self.curves(scaled, positions)] if len(scaled) else []
        if len(indicators):
            parts.append(indicators.expand(self.n_folds, -1, -1))
        for column in tokens:
            embedded = nn.functional.embedding(column, self.tokens).T
            parts.append(embedded.unflatten(0, (self.n_folds, -1)))
        # A convolution refuses an empty batch, so one more row goes through it.
        x = nn.functional.pad(torch.cat(parts, dim=1), (0, 1)).flatten(0, 1)
        found: Tensor = self.layers(x[None, :, None])
        return found.reshape(self.n_folds, self.d_out, -1)[:, :, :-1]


def for_export(network: Network) -> nn.Module:
    """The same function as a `Network`, in the form that onnxruntime runs fastest."""
    if isinstance(network, Ensemble) and isinstance(network.numbers, NumberEmbedding):
        return ConvolvedEnsemble(network)
    return network.for_export()
