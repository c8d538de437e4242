"""The gender article's network: each input is a token of a very small Transformer."""

import math

import torch
from torch import Tensor, nn

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.networks.base import Features, Inputs, Network, Widths
from peoplecli.networks.rows_last import RowsLastTransformer

D_MODEL, N_HEADS, D_FEEDFORWARD, N_LAYERS = 4, 2, 10, 2


class Transformer(Network):
    """(T-4T)-encoder-hidden-outputs for T inputs, with two post-norm encoder layers."""

    positions: Tensor

    def __init__(self, widths: Widths, *, d_hidden: int, dropout: float, init: float) -> None:
        super().__init__()
        self.features = Features(widths)
        n_tokens = self.features.d_out
        if n_tokens > limits.TRANSFORMER_INPUTS:
            raise DataError(
                f"These columns make {n_tokens:,} inputs, past the transformer's limit of "
                f"{limits.TRANSFORMER_INPUTS}. Use --network ensemble, or --ignore some."
            )
        self.d_widest = max(N_HEADS * n_tokens**2, D_FEEDFORWARD * n_tokens, widths.d_out)
        self.embed_weight = nn.Parameter(torch.empty(n_tokens, D_MODEL).uniform_(-init, init))
        # The article's embeddings have one bias each, where four are meant.
        self.embed_bias = nn.Parameter(torch.zeros(n_tokens, D_MODEL))
        # The article indexes this by a row's place in its batch. It belongs to the token.
        self.register_buffer("positions", _position_encoding(n_tokens))
        layer = nn.TransformerEncoderLayer(
            D_MODEL, N_HEADS, D_FEEDFORWARD, dropout, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, N_LAYERS, enable_nested_tensor=False)
        self.hidden = nn.Linear(n_tokens * D_MODEL, d_hidden)
        self.output = nn.Linear(d_hidden, widths.d_out)

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.features(inputs).T[:, :, None]
        tokens = self.encoder(x * self.embed_weight + self.embed_bias + self.positions)
        outputs: Tensor = self.output(self.hidden(tokens.flatten(1)).tanh())
        return outputs.T

    def for_export(self) -> nn.Module:
        return RowsLastTransformer(
            self.features,
            embed_weight=self.embed_weight,
            embed_bias=self.embed_bias + self.positions,
            layers=list(self.encoder.layers),
            hidden=self.hidden,
            output=self.output,
        )


def _position_encoding(n_tokens: int) -> Tensor:
    rates = torch.exp(torch.arange(0, D_MODEL, 2) * (-math.log(10_000) / D_MODEL))
    angles = torch.arange(n_tokens)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
