"""The gender article's network: each input is a token of a very small Transformer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.articles.rows_last import RowsLastTransformer
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.learners.neural.network import Features, Network, Widths, uniform
from peoplecli.messages import option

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
