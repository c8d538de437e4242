"""How raw columns become a learner's inputs. There is a file for each kind of column."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Cells, ColumnEncoder, Encoded, Inputs, Raw, joined
from peoplecli.learning.encoders.categories import CategoryEncoder
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.encoders.numbers import NumberEncoder
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.schema.schema import Schema

_Kind = TypeVar("_Kind", bound=ColumnEncoder)

# Saved weights depend on these names and their order. Dates derive numbers, so they come first.
ENCODERS: dict[str, type[ColumnEncoder]] = {
    "dates": DateEncoder,
    "numbers": NumberEncoder,
    "categories": CategoryEncoder,
    "text": TextEncoder,
}


class Encoder(nn.Module):
    """The encoders that a schema needs, with their outputs concatenated."""

    token_starts: Tensor  # [embedded columns, 1]: each one's first row in the embedding table

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        for name, kind in ENCODERS.items():
            if kind.is_needed(schema):
                self.add_module(name, kind(schema, architecture))
        self.register_buffer("token_starts", torch.zeros(0, 1, dtype=torch.int64))

    @property
    def parts(self) -> list[ColumnEncoder]:
        return [part for part in self.children() if isinstance(part, ColumnEncoder)]

    def part(self, kind: type[_Kind]) -> _Kind | None:
        """The encoder of this class, if the schema needs one."""
        return next((part for part in self.parts if isinstance(part, kind)), None)

    @property
    def directions(self) -> list[int]:
        """The monotone constraint of each row of `Inputs.scaled`: 1, -1, or 0 for none."""
        return [sign for part in self.parts for sign in part.directions]

    @property
    def n_indicators(self) -> int:
        return sum(part.n_indicators for part in self.parts)

    @property
    def level_counts(self) -> list[int]:
        """How many tokens each high-cardinality category and each text has."""
        return [count for part in self.parts for count in part.level_counts]

    @property
    def token_counts(self) -> list[int]:
        """How many tokens each embedded column has: the levels first, then the slots of time."""
        return self.level_counts + [count for part in self.parts for count in part.slot_counts]

    def fit(self, raw: Raw, texts: Sequence[Cells]) -> None:
        derived: list[Tensor] = []
        for part in self.parts:
            part.fit(raw, derived, texts)
            derived += part.derive(raw)
        self.token_starts = torch.tensor([0, *self.token_counts]).cumsum(0)[:-1, None]

    def forward(self, raw: Raw) -> Inputs:
        scaled: list[Tensor] = []
        positions: list[Tensor] = []
        indicators: list[Tensor] = []
        levels: list[Tensor] = []
        slots: list[Tensor] = []
        derived: list[Tensor] = []
        for part in self.parts:
            encoded: Encoded = part(raw, derived)
            scaled += encoded.scaled
            positions += encoded.positions
            indicators += encoded.indicators
            levels += encoded.levels
            slots += encoded.slots
            derived += encoded.derived
        empty = torch.zeros(0, raw.n_rows, dtype=torch.float32)
        codes = levels + slots
        return Inputs(
            scaled=joined([empty, *scaled]),
            positions=joined([empty, *positions]),
            indicators=joined([empty, *indicators]),
            tokens=joined(codes) + self.token_starts if codes else empty.long(),
        )
