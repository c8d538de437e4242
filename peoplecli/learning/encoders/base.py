"""The interface of an encoder, and the tensors that it reads and returns. N is the rows."""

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

    @property
    def n_rows(self) -> int:
        """N, from a tensor that has columns. One without any may have no rows either."""
        for part in (self.numbers, self.codes, self.cells):
            if part.shape[0]:
                return part.shape[1]
        return self.numbers.shape[1]

    def take(self, rows: Tensor) -> "Raw":
        masked = None if self.masked is None else self.masked[:, rows]
        return Raw(self.numbers[:, rows], self.codes[:, rows], self.cells[:, rows], masked)


class Terms(NamedTuple):
    """One text column as integer keys, which are hashes."""

    cell: Tensor  # [N], of the whole text
    words: Tensor  # [N, terms], of words and word pairs, padded with 0
    grams: Tensor  # [N, terms], of character n-grams, padded with 0


class Encoded(NamedTuple):
    """One encoder's share of the `Inputs`, as blocks of `[width, N]`."""

    scaled: Sequence[Tensor] = ()
    positions: Sequence[Tensor] = ()
    indicators: Sequence[Tensor] = ()
    levels: Sequence[Tensor] = ()  # codes of categories and whole texts, to embed
    slots: Sequence[Tensor] = ()  # codes of spans of time, to embed; later rows have none
    derived: Sequence[Tensor] = ()  # float64 numbers, for a later encoder to scale


class Inputs(NamedTuple):
    """Rows as learners take them, along the last axis. A first axis may hold the folds."""

    scaled: Tensor  # [numbers, N], standardised
    positions: Tensor  # [numbers, N], bin index plus the fraction of it; [0, N] without bins
    indicators: Tensor  # [one-hot levels, flags and the stages' features, N]
    tokens: Tensor  # [high-cardinality columns, N], rows of one embedding table

    def with_features(self, features: Sequence[Tensor]) -> "Inputs":
        return self._replace(indicators=joined([self.indicators, *features]))


class Cells(NamedTuple):
    """A text column as its distinct cells, shortest first, and each row's index among them."""

    distinct: list[str]
    of_row: Integers

    @classmethod
    def of(cls, column: Array) -> "Cells":
        cells = [cell[:MOST_CHARACTERS] for cell in column]
        distinct = sorted(dict.fromkeys(cells), key=len)  # Blocks of them then need little padding.
        index_of = {cell: index for index, cell in enumerate(distinct)}
        return cls(distinct, np.array([index_of[cell] for cell in cells], dtype=np.int64))

    @property
    def counts(self) -> Integers:
        """How many rows hold each distinct cell."""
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
        """Learns its buffers from the training rows."""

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
        """How many codes each row of `slots` has."""
        return []


def joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, less the empty tensors, on which ONNX runtimes disagree."""
    nonempty = [part for part in parts if part.shape[0]]
    if len(nonempty) > 1:
        return torch.cat(nonempty)
    return nonempty[0] if nonempty else parts[0]


def hash_multipliers(*shape: int) -> Tensor:
    """Fixed random 30-bit numbers. Sums of their products with codes are exact in a float64."""
    return torch.from_numpy(np.random.default_rng(0).integers(1 << 29, 1 << 30, shape))
