"""The gender article's network, in which each input is a token of a very small Transformer.

`Transformer` is the network that trains. `RowsLastTransformer` is the same function, as exported.
"""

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

# The article's sizes.
D_MODEL = 4
N_HEADS = 2
D_FEEDFORWARD = 10
N_LAYERS = 2

_MAX_SAFE_SCORE = 60.0  # Its exponential, and that of its negative, fit a float32.


class Transformer(Network):
    """A linear embedding of each input, two post-norm encoder layers, a tanh layer and a head."""

    positions: Tensor  # [tokens, D_MODEL]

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
            _encoder_layer(generator), N_LAYERS, enable_nested_tensor=False
        )
        self.hidden = _linear(n_tokens * D_MODEL, architecture.d_hidden, generator)
        self.output = _linear(architecture.d_hidden, widths.d_out, generator)

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.features(inputs).T[:, :, None] * self.embed_weight + self.embed_bias
        x = x + self.positions  # [N, tokens, D_MODEL]
        if self.training and self._dropout:
            for layer in self.encoder.layers:
                x = self._layer_with_dropout(layer, x)
        else:
            x = self.encoder(x)
        hidden = self.hidden(x.flatten(1)).tanh()
        outputs: Tensor = self.output(hidden)
        return outputs.T

    def _layer_with_dropout(self, layer: Any, x: Tensor) -> Tensor:
        """Runs torch's layer step by step, as its own dropout draws from the global generator."""
        attention = layer.self_attn
        packed = nn.functional.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        # Each is [N, heads, tokens, d_head].
        query, key, value = packed.unflatten(2, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = query @ key.mT * attention.head_dim**-0.5
        weights = self._drop(scores.softmax(3))
        # Tokens come first here as they do in torch, so that dropout's draws fall alike.
        attended = attention.out_proj((weights @ value).permute(2, 0, 1, 3).flatten(2))
        x = layer.norm1(x + self._drop(attended.transpose(0, 1)))
        hidden = self._drop(layer.linear1(x).relu())
        outputs: Tensor = layer.norm2(x + self._drop(layer.linear2(hidden)))
        return outputs

    def _drop(self, values: Tensor) -> Tensor:
        keep_rate = 1 - self._dropout
        mask = torch.empty_like(values).bernoulli_(keep_rate, generator=self._generator)
        return values * mask.div_(keep_rate)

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


def _encoder_layer(generator: torch.Generator) -> nn.TransformerEncoderLayer:
    """An encoder layer as torch initialises it, but from our own generator."""
    layer = nn.TransformerEncoderLayer(
        D_MODEL, N_HEADS, D_FEEDFORWARD, dropout=0.0, batch_first=True, device="meta"
    )
    attention: Any = layer.self_attn
    attention.out_proj = _linear(D_MODEL, D_MODEL, generator)
    nn.init.zeros_(attention.out_proj.bias)
    in_weight = nn.init.xavier_uniform_(torch.empty(3 * D_MODEL, D_MODEL), generator=generator)
    attention.in_proj_weight = nn.Parameter(in_weight)
    attention.in_proj_bias = nn.Parameter(torch.zeros(3 * D_MODEL))
    layer.linear1 = _linear(D_MODEL, D_FEEDFORWARD, generator)
    layer.linear2 = _linear(D_FEEDFORWARD, D_MODEL, generator)
    layer.norm1 = nn.LayerNorm(D_MODEL)
    layer.norm2 = nn.LayerNorm(D_MODEL)
    return layer


def _position_encoding(n_tokens: int) -> Tensor:
    """The sinusoids of Vaswani et al. (2017), as `[tokens, D_MODEL]`."""
    frequencies = torch.exp(torch.arange(0, D_MODEL, 2) * (-math.log(10_000) / D_MODEL))
    angles = torch.arange(n_tokens)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class RowsLastTransformer(nn.Module):
    """The trained Transformer, rearranged for onnxruntime.

    Its matrices are two to four wide, too small for any matrix kernel. With rows on the last axis,
    and attention and layer norm spelt out, every operator runs along the batch instead. Every
    export checks this form against the plain network.
    """

    embed_weight: Tensor  # [d_model, tokens, 1]
    embed_bias: Tensor  # likewise, with the position encoding added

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
            self.layers.append(_FoldedLayer(layer, gain, shift, n_tokens))
            gain = _gain_of(layer.norm2)
            shift = layer.norm2.bias
        by_token = hidden.weight.reshape(-1, n_tokens, d_model)
        hidden_weight = (by_token @ gain).mT.flatten(1)
        hidden_bias = (by_token @ shift).sum(1) + hidden.bias
        self.hidden = _Affine(hidden_weight, hidden_bias)
        self.output = _Affine(output.weight, output.bias)

    def forward(self, inputs: Inputs) -> Tensor:
        d_model, n_tokens, _ = self.embed_weight.shape
        tokens = self.features(inputs) * self.embed_weight + self.embed_bias
        encoded = self.layers(tokens.reshape(d_model, -1)).reshape((d_model - 1) * n_tokens, -1)
        outputs: Tensor = self.output(self.hidden(encoded).tanh())
        return outputs


class _FoldedLayer(nn.Module):
    """One encoder layer on x of `[width, tokens * N]`. The plain layer reads `gain @ x + shift`.

    A layer norm's gain, shift and subtraction of the mean are linear, so they are folded into the
    matrices on either side. Centred values span `d_model - 1` dimensions, and are kept in a basis
    of those.
    """

    key: Tensor
    value: Tensor
    first_skip: Tensor  # the residual connection around attention
    second_skip: Tensor  # the one around the feed-forward block
    mean: Tensor  # [1, d_model - 1]: takes squares to their mean over d_model

    def __init__(self, layer: Any, gain: Tensor, shift: Tensor, n_tokens: int) -> None:
        super().__init__()
        attention = layer.self_attn
        d_model = len(gain)
        self.n_tokens = n_tokens
        self.n_heads = attention.num_heads
        self.eps = layer.norm1.eps
        basis = _centred_basis(d_model)
        inner_gain = _gain_of(layer.norm1)
        inner_shift = layer.norm1.bias

        query, key, value = (attention.in_proj_weight @ gain).chunk(3)
        biases = attention.in_proj_weight @ shift + attention.in_proj_bias
        # The key's bias cancels in the softmax. The value's passes unchanged through the weighted
        # mean, so it joins the bias of the output projection.
        query_bias, _, value_bias = biases.chunk(3)
        scale = attention.head_dim**-0.5
        self.query = _Affine(query * scale, query_bias * scale)
        projection = attention.out_proj
        self.mix = _Affine(basis @ projection.weight, basis @ (projection(value_bias) + shift))
        up = layer.linear1
        down = layer.linear2
        self.up = _Affine(up.weight @ inner_gain, up(inner_shift))
        self.down = _Affine(basis @ down.weight, basis @ (down.bias + inner_shift))
        matrices = {
            "key": key,
            "value": value,
            "first_skip": basis @ gain,
            "second_skip": basis @ inner_gain,
        }
        for name, matrix in matrices.items():
            self.register_buffer(name, matrix.detach().contiguous())
        self.register_buffer("mean", torch.full((1, d_model - 1), 1 / d_model))

        # A layer norm bounds the length of x, and so the scores. If that bound is small, the
        # softmax need not subtract their maximum.
        follows_layer_norm = gain.shape[1] < d_model
        length = d_model**0.5 if follows_layer_norm else torch.inf
        max_score = scale * (length * query.norm() + query_bias.norm()) * length * key.norm()
        self._is_bounded = bool(max_score < _MAX_SAFE_SCORE)

    def forward(self, x: Tensor) -> Tensor:
        x = self._normalise(self.first_skip @ x + self.mix(self._attend(x)))
        return self._normalise(self.second_skip @ x + self.down(self.up(x).relu()))

    def _normalise(self, centred: Tensor) -> Tensor:
        return centred / torch.sqrt(self.mean @ (centred * centred) + self.eps)

    def _attend(self, x: Tensor) -> Tensor:
        d_model = len(self.key)
        d_head = d_model // self.n_heads
        # Axes: head, width within the head, key's token, query's token, row.
        query = self.query(x).reshape(self.n_heads, d_head, 1, self.n_tokens, -1)
        key = (self.key @ x).reshape(self.n_heads, d_head, self.n_tokens, 1, -1)
        value = (self.value @ x).reshape(self.n_heads, d_head, self.n_tokens, 1, -1)
        scores = (query * key).sum(1, keepdim=True)
        if not self._is_bounded:
            scores = scores - scores.amax(2, keepdim=True)
        weights = torch.exp(scores)
        return (torch.sum(weights * value, 2) / weights.sum(2)).reshape(d_model, -1)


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


def _centred_basis(size: int) -> Tensor:
    """`[size - 1, size]` orthonormal rows that each add up to 0: Helmert's contrasts."""
    rows = torch.ones(size - 1, size).tril() - torch.diag(torch.arange(1.0, size), 1)[:-1]
    return rows / rows.square().sum(1, keepdim=True).sqrt()


def _gain_of(norm: nn.LayerNorm) -> Tensor:
    """The `[size, size - 1]` matrix that leaves the centred basis and applies the norm's gain."""
    return norm.weight[:, None] * _centred_basis(len(norm.weight)).T
