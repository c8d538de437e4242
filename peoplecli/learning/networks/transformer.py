"""The gender article's network: each input is a token of a very small Transformer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks.base import Features, Network, Widths, uniform
from peoplecli.messages import option

# The trained Transformer, rearranged for onnxruntime.
#
# Its matrices are two to four wide, too small for any matrix kernel. With rows on the last axis,
# and attention and layer norm spelt out, every operator runs along the batch instead. Parity holds
# this form to the plain network on every export.
#


_LARGEST_SAFE_SCORE = 60.0  # Its exponential, and that of its negative, fit a float32.


class _Affine(nn.Module):
    """`weight @ x + bias` on `[d_in, N]`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().float().contiguous())
        self.register_buffer("bias", bias.detach().float()[:, None].contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight, x)


class _Layer(nn.Module):
    """One encoder layer on `[width, tokens * N]`, where `gain @ x + shift` is the network's input.

    A layer norm's gain, shift and subtraction of the mean are linear, so they are folded into the
    matrices on either side. Centred values have one dimension fewer, and are kept in a basis of it.
    """

    key: Tensor
    value: Tensor
    first_skip: Tensor
    second_skip: Tensor
    mean: Tensor

    def __init__(self, layer: Any, gain: Tensor, shift: Tensor, n_tokens: int) -> None:
        super().__init__()
        attention = layer.self_attn
        d_model = len(gain)
        self.n_tokens = n_tokens
        self.n_heads = attention.num_heads
        self.eps = layer.norm1.eps
        basis = _centred_basis(d_model)
        inner_gain = _gain_of(layer.norm1)
        query, key, value = (attention.in_proj_weight @ gain).chunk(3)
        # A key's bias moves all of a query's scores alike, and a value's passes through a mean.
        of_query, _, of_value = (attention.in_proj_weight @ shift + attention.in_proj_bias).chunk(3)
        scale = attention.head_dim**-0.5
        self.query = _Affine(query * scale, of_query * scale)
        out = attention.out_proj
        up = layer.linear1
        down = layer.linear2
        self.mix = _Affine(basis @ out.weight, basis @ (out(of_value) + shift))
        self.up = _Affine(up.weight @ inner_gain, up(layer.norm1.bias))
        self.down = _Affine(basis @ down.weight, basis @ (down.bias + layer.norm1.bias))
        matrices = {"key": key, "value": value, "first_skip": basis @ gain}
        for name, matrix in (matrices | {"second_skip": basis @ inner_gain}).items():
            self.register_buffer(name, matrix.detach().contiguous())
        self.register_buffer("mean", torch.full((1, d_model - 1), 1 / d_model))
        # After a layer norm, inputs have this length. Scores that must be small need no shift.
        length = d_model**0.5 if gain.shape[1] < d_model else torch.inf
        largest = scale * (length * query.norm() + of_query.norm()) * length * key.norm()
        self._is_bounded = bool(largest < _LARGEST_SAFE_SCORE)

    def forward(self, x: Tensor) -> Tensor:
        x = self._normalised(self.first_skip @ x + self.mix(self._attend(x)))
        return self._normalised(self.second_skip @ x + self.down(self.up(x).relu()))

    def _normalised(self, centred: Tensor) -> Tensor:
        return centred / torch.sqrt(self.mean @ (centred * centred) + self.eps)

    def _attend(self, x: Tensor) -> Tensor:
        heads = self.n_heads
        tokens = self.n_tokens
        d_model = len(self.key)
        d_head = d_model // heads
        # Axes: head, width within the head, key's token, query's token, row.
        query = self.query(x).reshape(heads, d_head, 1, tokens, -1)
        key = (self.key @ x).reshape(heads, d_head, tokens, 1, -1)
        value = (self.value @ x).reshape(heads, d_head, tokens, 1, -1)
        scores = (query * key).sum(1, keepdim=True)
        weights = torch.exp(scores if self._is_bounded else scores - scores.amax(2, keepdim=True))
        return (torch.sum(weights * value, 2) / weights.sum(2)).reshape(d_model, -1)


def _centred_basis(size: int) -> Tensor:
    """Orthonormal rows that each add up to 0: Helmert's contrasts."""
    rows = torch.ones(size - 1, size).tril() - torch.diag(torch.arange(1.0, size), 1)[:-1]
    return rows / rows.square().sum(1, keepdim=True).sqrt()


def _gain_of(norm: nn.LayerNorm) -> Tensor:
    return norm.weight[:, None] * _centred_basis(len(norm.weight)).T


class RowsLastTransformer(nn.Module):
    embed_weight: Tensor
    embed_bias: Tensor

    def __init__(
        self,
        features: Features,
        *,
        embed_weight: Tensor,
        embed_bias: Tensor,
        layers: Sequence[Any],
        hidden: nn.Linear,
        output: nn.Linear,
    ) -> None:
        super().__init__()
        n_tokens, d_model = embed_weight.shape
        self.features = features
        self.register_buffer("embed_weight", embed_weight.detach().T[:, :, None].contiguous())
        self.register_buffer("embed_bias", embed_bias.detach().T[:, :, None].contiguous())
        gain = torch.eye(d_model)
        shift = torch.zeros(d_model)
        self.layers = nn.Sequential()
        for layer in layers:
            self.layers.append(_Layer(layer, gain, shift, n_tokens))
            gain = _gain_of(layer.norm2)
            shift = layer.norm2.bias
        by_token = hidden.weight.reshape(-1, n_tokens, d_model)
        self.hidden = _Affine(
            (by_token @ gain).mT.flatten(1), (by_token @ shift).sum(1) + hidden.bias
        )
        self.output = _Affine(output.weight, output.bias)

    def forward(self, inputs: Inputs) -> Tensor:
        d_model, n_tokens, _ = self.embed_weight.shape
        tokens = self.features(inputs) * self.embed_weight + self.embed_bias
        encoded = self.layers(tokens.reshape(d_model, -1)).reshape((d_model - 1) * n_tokens, -1)
        outputs: Tensor = self.output(self.hidden(encoded).tanh())
        return outputs


D_MODEL = 4
N_HEADS = 2
D_FEEDFORWARD = 10
N_LAYERS = 2


class Transformer(Network):
    """(T-4T)-encoder-hidden-outputs for T inputs, with two post-norm encoder layers."""

    positions: Tensor

    def __init__(
        self, widths: Widths, architecture: Architecture, generator: torch.Generator
    ) -> None:
        super().__init__()
        self._dropout = architecture.dropout
        self._generator = generator
        self.features = Features(widths)
        n_tokens = self.features.d_out
        if n_tokens > limits.TRANSFORMER_INPUTS:
            raise DataError(
                f"These columns make {n_tokens:,} inputs, past the transformer's limit of "
                f"{limits.TRANSFORMER_INPUTS}.",
                hint=f"Use {option('network', choice='ensemble')}, or {option('ignore')} some.",
            )
        self.d_widest = max(N_HEADS * n_tokens**2, D_FEEDFORWARD * n_tokens, widths.d_out)
        bound = architecture.embedding_scale
        self.embed_weight = uniform(n_tokens, D_MODEL, bound=bound, generator=generator)
        # The article's embeddings have one bias each, where four are meant.
        self.embed_bias = nn.Parameter(torch.zeros(n_tokens, D_MODEL))
        # The article indexes this by a row's place in its batch. It belongs to the token.
        self.register_buffer("positions", _position_encoding(n_tokens))
        self.encoder = nn.TransformerEncoder(
            _layer(generator), N_LAYERS, enable_nested_tensor=False
        )
        self.hidden = _linear(n_tokens * D_MODEL, architecture.d_hidden, generator)
        self.output = _linear(architecture.d_hidden, widths.d_out, generator)

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.features(inputs).T[:, :, None] * self.embed_weight + self.embed_bias
        x = x + self.positions
        if self.training and self._dropout:
            for layer in self.encoder.layers:
                x = self._with_dropout(layer, x)
        else:
            x = self.encoder(x)
        outputs: Tensor = self.output(self.hidden(x.flatten(1)).tanh())
        return outputs.T

    def _with_dropout(self, layer: Any, x: Tensor) -> Tensor:
        """torch's own layer, spelt out: its dropout would draw from the caller's generator."""

        def drop(values: Tensor) -> Tensor:
            kept = torch.empty_like(values).bernoulli_(1 - self._dropout, generator=self._generator)
            return values * kept.div_(1 - self._dropout)

        attention = layer.self_attn
        packed = nn.functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = packed.unflatten(2, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = drop((query @ key.mT * attention.head_dim**-0.5).softmax(3))
        mixed = attention.out_proj((weights @ value).permute(2, 0, 1, 3).flatten(2))
        x = layer.norm1(x + drop(mixed.transpose(0, 1)))
        outputs: Tensor = layer.norm2(x + drop(layer.linear2(drop(layer.linear1(x).relu()))))
        return outputs

    def for_export(self) -> nn.Module:
        return RowsLastTransformer(
            self.features,
            embed_weight=self.embed_weight,
            embed_bias=self.embed_bias + self.positions,
            layers=list(self.encoder.layers),
            hidden=self.hidden,
            output=self.output,
        )


def _linear(d_in: int, d_out: int, generator: torch.Generator) -> nn.Linear:
    """A layer as torch initialises it, but from our own generator."""
    linear = nn.Linear(d_in, d_out, device="meta")
    linear.weight = uniform(d_out, d_in, bound=d_in**-0.5, generator=generator)
    linear.bias = uniform(d_out, bound=d_in**-0.5, generator=generator)
    return linear


def _layer(generator: torch.Generator) -> nn.TransformerEncoderLayer:
    """An encoder layer as torch initialises it, but from our own generator."""
    layer: Any = nn.TransformerEncoderLayer(
        D_MODEL, N_HEADS, D_FEEDFORWARD, 0.0, batch_first=True, device="meta"
    )
    attention = layer.self_attn
    weight = torch.empty(3 * D_MODEL, D_MODEL)
    attention.out_proj = _linear(D_MODEL, D_MODEL, generator)
    nn.init.zeros_(attention.out_proj.bias)
    attention.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(weight, generator=generator))
    attention.in_proj_bias = nn.Parameter(torch.zeros(3 * D_MODEL))
    layer.linear1 = _linear(D_MODEL, D_FEEDFORWARD, generator)
    layer.linear2 = _linear(D_FEEDFORWARD, D_MODEL, generator)
    layer.norm1 = nn.LayerNorm(D_MODEL)
    layer.norm2 = nn.LayerNorm(D_MODEL)
    initialised: nn.TransformerEncoderLayer = layer
    return initialised


def _position_encoding(n_tokens: int) -> Tensor:
    rates = torch.exp(torch.arange(0, D_MODEL, 2) * (-math.log(10_000) / D_MODEL))
    angles = torch.arange(n_tokens)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
