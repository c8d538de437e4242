"""The interface of an encoder, and the tensors on either side of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Array, Integers
from peoplecli.learning.architecture import Architecture
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS


class Raw(NamedTuple):
    """Rows as encoders take them. Each tensor is `[columns, N]`."""

    numbers: Tensor  # float64, in the user's units
    codes: Tensor  # int32 codes of categories
    cells: Tensor  # int64 codes of whole texts
    masked: Tensor | None = None  # the dates to treat as if they lay outside the training period

    def take(self, rows: Tensor) -> "Raw":
        return Raw(*(None if part is None else part[:, rows] for part in self))  # type: ignore[arg-type]


class Terms(NamedTuple):
    """One text column as integer keys: `[N]` of whole cells, and `[N, terms]` padded with 0."""

    cell: Tensor
    words: Tensor
    grams: Tensor


class Encoded(NamedTuple):
    """One encoder's share of the `Inputs`, as blocks of `[width, N]`."""

    scaled: Sequence[Tensor] = ()
    positions: Sequence[Tensor] = ()
    indicators: Sequence[Tensor] = ()
    levels: Sequence[Tensor] = ()  # codes to embed
    slots: Sequence[Tensor] = ()  # codes to embed that stand for a time, and so do not last
    derived: Sequence[Tensor] = ()  # float64 numbers, for a later encoder to scale


class Inputs(NamedTuple):
    """Rows as learners take them, along the last axis. A first axis may hold the folds."""

    scaled: Tensor  # [numbers, N]
    positions: Tensor  # [numbers, N] among the bins, or [0, N] without bins
    indicators: Tensor  # [one-hot levels, flags and the stages' features, N]
    tokens: Tensor  # [high-cardinality columns, N], rows of one embedding table

    def with_features(self, features: Sequence[Tensor]) -> "Inputs":
        return self._replace(indicators=joined([self.indicators, *features]))


class Cells(NamedTuple):
    """A text column as its distinct cells, shortest first, and each row's place among them."""

    distinct: list[str]
    of_row: Integers

    @classmethod
    def of(cls, column: Array) -> "Cells":
        cells = [cell[:MOST_CHARACTERS] for cell in column]
        places = {cell: at for at, cell in enumerate(sorted(dict.fromkeys(cells), key=len))}
        return cls(list(places), np.array([places[cell] for cell in cells], dtype=np.int64))

    @property
    def counts(self) -> Integers:
        return np.bincount(self.of_row)


class ColumnEncoder(nn.Module):
    """Turns the columns of one kind into inputs. All that it learns is in its buffers.

    `forward` maps `Raw` rows, and the numbers that earlier encoders derived, to `Encoded`.
    """

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        raise NotImplementedError

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        """Take statistics from the training rows."""

    def derive(self, raw: Raw) -> Sequence[Tensor]:
        """The `derived` numbers alone, for later encoders to be fitted on."""
        return ()

    @property
    def directions(self) -> list[int]:
        """For each row of `scaled`, its monotone constraint: 1, -1, or 0 for none."""
        return []

    @property
    def n_indicators(self) -> int:
        return 0

    @property
    def level_counts(self) -> list[int]:
        """How many codes each row of `levels` has."""
        return []

    @property
    def slot_counts(self) -> list[int]:
        return []


def joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, less the empty tensors, on which ONNX runtimes disagree."""
    present = [part for part in parts if part.shape[0]]
    return torch.cat(present) if len(present) > 1 else (present or parts)[0]


def hash_multipliers(*shape: int) -> Tensor:
    """Random 30-bit numbers. Sums of their products with codes stay exact in a float64 too."""
    return torch.from_numpy(np.random.default_rng(0).integers(1 << 29, 1 << 30, shape))
