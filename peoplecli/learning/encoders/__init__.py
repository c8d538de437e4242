"""The one definition of how raw columns become a learner's inputs, with a file for each kind."""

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

# Saved weights depend on these names and their order. One that derives numbers precedes "numbers".
ENCODERS: dict[str, type[ColumnEncoder]] = {
    "dates": DateEncoder,
    "numbers": NumberEncoder,
    "categories": CategoryEncoder,
    "text": TextEncoder,
}


class Encoder(nn.Module):
    """The encoders that a schema needs, with their outputs joined."""

    token_starts: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        needed = {name: kind for name, kind in ENCODERS.items() if kind.is_needed(schema)}
        for name, kind in needed.items():
            self.add_module(name, kind(schema, architecture))
        self.register_buffer("token_starts", torch.zeros(0, 1, dtype=torch.int64))

    @property
    def parts(self) -> list[ColumnEncoder]:
        return [part for part in self.children() if isinstance(part, ColumnEncoder)]

    def part(self, kind: type[_Kind]) -> _Kind | None:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    @property
    def directions(self) -> list[int]:
        return [sign for part in self.parts for sign in part.directions]

    @property
    def n_indicators(self) -> int:
        return sum(part.n_indicators for part in self.parts)

    @property
    def level_counts(self) -> list[int]:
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
        found = Encoded()
        for part in self.parts:
            found = Encoded(
                *((*a, *b) for a, b in zip(found, part(raw, found.derived), strict=True))
            )
        used = next((part for part in raw[:3] if part is not None and part.shape[0]), raw.numbers)
        none = torch.zeros(0, used.shape[1], dtype=torch.float32)
        tokens = [*found.levels, *found.slots]
        return Inputs(
            joined([none, *found.scaled]),
            joined([none, *found.positions]),
            joined([none, *found.indicators]),
            joined(tokens) + self.token_starts if tokens else none.long(),
        )
