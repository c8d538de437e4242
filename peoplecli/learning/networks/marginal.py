"""The network that answers for a row with unknown cells: the average over what they might be.

A cell is unknown if it is empty in a column that training had complete. The main network reads a
stand-in for it, such as the median, and the marginal network corrects the answer:

    raw outputs = prior + gate * (the main network's raw outputs - prior) + shift

A gate is the share of the row's cells that are filled, times a learnt factor that is never
negative. The shift has the main network's constraints, and the gates read no constrained column, so
directions hold.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Link
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs, Terms, joined
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.networks import build_network
from peoplecli.learning.networks.ensemble import soft_clip
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import MISSING

# Saved models depend on these three. Where the encoder has no bins, numbers get even ones.
_N_EVEN_BINS = 16
_BINS_PER_DEVIATION = 4
_GATE_GAIN = 0.3

_EXTRA_TOKEN_RIDGE = 20.0


class MarginalNetwork(nn.Module):
    """Maps the main network's inputs and raw outputs, and flags for empty cells, to raw outputs.

    A regression gets a third: the spread of the prediction over what the unknown cells might be.
    `schema` has the columns that the main network reads, and `n_features` counts the stages'.
    """

    is_complete: Tensor  # [columns, 1]: 1 where an empty cell is unknown
    prior: Tensor  # [the main network's outputs, 1]
    empty_text_key: Tensor

    def __init__(
        self,
        schema: Schema,
        encoder: Encoder,
        n_features: int,
        link: Link,
        architecture: Architecture,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        is_complete = torch.tensor(complete_columns(schema), dtype=torch.float32)
        self.register_buffer("is_complete", is_complete[:, None])
        self.register_buffer("prior", torch.zeros(link.d_out, 1, dtype=torch.float32))
        text = encoder.part(TextEncoder)
        key = text.cell_keys(text.characters([""])) if text else torch.zeros(0)
        self.register_buffer("empty_text_key", key, persistent=False)

        self._has_bins = architecture.n_bins > 0
        # The main outputs move with the constrained columns, which a gate must not.
        self._n_read = 0 if architecture.monotone else link.d_out
        self._d_out = 2 * link.d_out - link.n_linear
        shape = replace(
            architecture,
            network="ensemble",
            d_hidden=architecture.d_marginal,
            n_layers=2,
            n_folds=1,
            n_frequencies=0,
            n_bins=architecture.n_bins or _N_EVEN_BINS,
            embedding_scale=2.0,
        )
        n_added = n_features + len(is_complete) + 1 + self._n_read
        n_outputs = self._d_out + link.d_out
        self.network = build_network(encoder, n_added, n_outputs, shape, generator)

    def empty_cells(self, numbers: Tensor, codes: Tensor, texts: Sequence[Terms]) -> Tensor:
        """`[columns, N]`: 1 for an empty cell, and otherwise 0."""
        flags = [numbers.isnan(), codes == MISSING]
        flags += [(terms.cell == self.empty_text_key)[None] for terms in texts]
        return joined(flags).float()

    def has_unknown(self, empty_cells: Tensor) -> Tensor:
        """`[1, N]` flags for the rows that this network answers."""
        return self.is_complete.T @ empty_cells > 0

    def prepare(self, inputs: Inputs, empty_cells: Tensor, main: Tensor, prior: Tensor) -> None:
        """Initialises from a sample of `forward`'s arguments and the best constant outputs."""
        self.prior[: len(prior)] = prior
        self.network.prepare(self._extended(inputs, empty_cells, main), prior[:0])
        self.network.get_parameter("head").data *= 0.1  # The first corrections are small.

    def forward(self, inputs: Inputs, empty_cells: Tensor, main: Tensor) -> Tensor:
        outputs = self.network(self._extended(inputs, empty_cells, main))
        shifts = outputs[: self._d_out]
        filled_share = 1 - empty_cells.mean(0, keepdim=True)
        gates = filled_share * (1 + _GATE_GAIN * outputs[self._d_out :]).abs()
        d_main = len(self.prior)
        corrected = self.prior + gates * (main - self.prior) + shifts[:d_main]
        return joined([corrected, shifts[d_main:]])

    def penalty(self) -> Tensor:
        """Keeps embeddings from identifying a training row, and so recalling its emptied cells."""
        tokens = self.network.get_parameter("tokens")
        return self.network.penalty() + _EXTRA_TOKEN_RIDGE * tokens.square().sum()

    def _extended(self, inputs: Inputs, empty_cells: Tensor, main: Tensor) -> Inputs:
        if not self._has_bins:
            positions = inputs.scaled * _BINS_PER_DEVIATION + _N_EVEN_BINS / 2
            inputs = inputs._replace(positions=positions.clamp(0, _N_EVEN_BINS))
        empty_share = empty_cells.mean(0, keepdim=True)
        return inputs.with_features([empty_cells, 2 * empty_share, soft_clip(main[: self._n_read])])


def complete_columns(schema: Schema) -> list[bool]:
    """For each column in row order, whether an empty cell in it is unknown.

    A series' key is never so. It names the forecast that is asked for.
    """
    return [
        not column.missing and column.name not in schema.series for column in schema.in_row_order
    ]
