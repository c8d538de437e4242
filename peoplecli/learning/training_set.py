"""The training rows as learners read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Cells, Inputs, Raw
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.schema.rows import Rows

MASKED_SHARE = 0.15
_MOST_CACHED_FLOATS = 40_000_000
_ENCODED_AT_ONCE = 4_096


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    weights: Tensor


class TimeMasks(NamedTuple):
    """Which `[dates, N]` to mask when a row is chosen for masking, and each row's chance of it."""

    dates: Tensor
    chances: Tensor


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Raw rows with their fitted encoder, targets, weights and the stages' `[N, k]` features.

    With `masks`, row `N + i` is row `i` with the time of one or more of its dates masked.
    """

    encoder: Encoder
    raw: Raw
    texts: Sequence[Cells]
    targets: Tensor
    weights: Tensor
    features: Tensor
    masks: TimeMasks | None = None

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        rows: Rows,
        texts: Sequence[Cells],
        targets: Tensor,
        weights: Floats | None,
        random: np.random.Generator,
    ) -> "TrainingSet":
        """The weights are scaled to a mean of 1."""
        cells = torch.zeros(len(texts), len(rows), dtype=torch.int64)
        masks = None
        if text := encoder.part(TextEncoder):
            for at, column in enumerate(texts):
                codes = [
                    text.lookups[at](text.cell_keys(block))
                    for block in text.blocks(column.distinct)
                ]
                cells[at] = torch.cat(codes)[column.of_row]
        if dates := encoder.part(DateEncoder):
            draws = random.random((dates.n_dates, len(rows)), dtype=np.float32)
            chosen = torch.from_numpy((draws < 0.6) | (draws == draws.min(axis=0)))
            chances = MASKED_SHARE * torch.tensor(dates.masking_chances(rows.numbers))
            masks = TimeMasks(chosen, chances)
        weights = np.ones(len(rows)) if weights is None else weights / weights.max()
        return cls(
            encoder,
            Raw(torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes), cells),
            texts,
            targets,
            torch.from_numpy(weights / weights.mean()).float(),
            torch.zeros(len(rows), 0, dtype=torch.float32),
            masks,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor) -> "TrainingSet":
        """These rows, to predict for."""
        parts = self.targets[rows], self.weights[rows], self.features[rows]
        return TrainingSet(self.encoder, self.raw.take(rows), (), *parts)

    def sample_masking(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """The row numbers, with a random share of them moved to their masked twins."""
        if not self.masks:
            return rows
        draws = torch.rand(rows.shape, generator=generator, dtype=torch.float32)
        return rows + len(self) * (draws < self.masks.chances[rows])

    def dates(self, rows: Tensor) -> Tensor:
        encoder = self.encoder.part(DateEncoder)
        return self.raw.numbers[encoder.dates if encoder else []][:, rows]

    def inputs(self, rows: Tensor, masked: Tensor | None = None) -> Inputs:
        """`[width, N]` inputs. `masked` marks `[dates, N]` in place of the set's own masks."""
        originals = rows % len(self)
        raw = self.raw.take(originals)
        if self.masks and masked is None:
            masked = self.masks.dates[:, originals] & (rows >= len(self))
        inputs: Inputs = self.encoder(raw if masked is None else raw._replace(masked=masked))
        return inputs.with_features([self.features[originals].T])

    def batch(self, rows: Tensor, masked: Tensor | None = None) -> Batch:
        """`[folds, N]` row numbers to `[folds, width, N]` inputs, and `[folds, N]` others."""
        flat = rows.flatten()
        originals = rows % len(self)
        if masked is None and self._cache:
            parts = [part.index_select(0, flat) for part in self._cache]
        else:
            parts = [part.T for part in self.inputs(flat, masked)]
        inputs = Inputs(*(part.unflatten(0, rows.shape).mT.contiguous() for part in parts))
        return Batch(inputs, self.targets[originals], self.weights[originals])

    @cached_property
    def _cache(self) -> list[Tensor]:
        """Every row's inputs, rows first, if they are few enough to keep."""
        n_rows = len(self) * (2 if self.masks else 1)
        if n_rows * sum(map(len, self.inputs(torch.arange(1)))) > _MOST_CACHED_FLOATS:
            return []
        blocks = map(self.inputs, torch.arange(n_rows).split(_ENCODED_AT_ONCE))
        return [torch.cat([part.T for part in each]) for each in zip(*blocks, strict=True)]
