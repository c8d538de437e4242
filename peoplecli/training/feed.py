"""Encoded batches of the training rows, in bounded memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from peoplecli.networks.base import Inputs
from peoplecli.networks.link import MeanAndSpread
from peoplecli.networks.pipeline import Pipeline
from peoplecli.networks.text import Cells
from peoplecli.schema.rows import Examples

HIDDEN_SHARE = 0.15
_MOST_CACHED_FLOATS = 40_000_000
_ENCODED_AT_ONCE = 4_096


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    weights: Tensor


class Feed:
    """Encodes the rows once if the result is small enough to keep, and else batch by batch.

    With dates, row `N + i` is row `i` with the time of one or more of them hidden.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        examples: Examples,
        texts: Sequence[Cells],
        random: np.random.Generator,
    ) -> None:
        self.encoder, self.rows, self.n_rows = pipeline.encoder, examples.rows, len(examples)
        link, targets = pipeline.link, torch.tensor(examples.targets)
        self.targets = (
            link.standardise(targets) if isinstance(link, MeanAndSpread) else targets.long()
        )
        weights = np.ones(self.n_rows) if examples.weights is None else examples.weights
        weights = weights / weights.max()
        self.weights = torch.from_numpy(weights / weights.mean()).float()
        self._identities = torch.zeros(len(texts), self.n_rows, dtype=torch.int64)
        if text := self.encoder.text:
            for at, cells in enumerate(texts):
                codes = [text.identify(at, block) for block in text.blocks(cells.distinct)]
                self._identities[at] = torch.cat(codes)[cells.of_row]
        if calendar := self.encoder.calendar:
            draws = random.random((calendar.n_dates, self.n_rows), dtype=np.float32)
            self._hide = torch.from_numpy((draws < 0.6) | (draws == draws.min(axis=0)))
            self._chances = HIDDEN_SHARE * torch.tensor(calendar.chance_to_hide(self.rows.numbers))
        # The stack's out-of-fold outputs, and what it adds to the network's inputs.
        self.linear = self.added = torch.zeros(self.n_rows, 0, dtype=torch.float32)
        self._cache: list[Tensor] = []

    def cache(self) -> None:
        n_rows = self.n_rows * (2 if self.encoder.calendar else 1)
        if (
            n_rows * sum(part.shape[1] for part in self._encode(torch.arange(1)))
            > _MOST_CACHED_FLOATS
        ):
            return
        parts = map(self._encode, torch.arange(n_rows).split(_ENCODED_AT_ONCE))
        self._cache = [torch.cat(each) for each in zip(*parts, strict=True)]

    def with_some_hidden(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        if not self.encoder.calendar:
            return rows
        draws = torch.rand(rows.shape, generator=generator, dtype=torch.float32)
        return rows + self.n_rows * (draws < self._chances[rows])

    def __call__(self, rows: Tensor, hide: Tensor | None = None) -> Batch:
        """`[folds, N]` row numbers to `[folds, width, N]` inputs, and `[folds, N]` others."""
        flat, own = rows.flatten(), rows % self.n_rows
        if self._cache and hide is None:
            parts = [part.index_select(0, flat) for part in self._cache]
        else:
            parts = self._encode(flat, hide)
        inputs = Inputs(*(part.unflatten(0, rows.shape).mT.contiguous() for part in parts))
        return Batch(inputs, self.targets[own], self.weights[own])

    def encode(self, rows: Tensor, numbers: Tensor, hide: Tensor | None = None) -> Inputs:
        """The encoder's part alone, for these rows with these `numbers`."""
        codes = torch.from_numpy(self.rows.codes.take(rows.numpy(), axis=1))
        inputs: Inputs = self.encoder(numbers, codes, self._identities[:, rows], hide)
        return inputs

    def numbers(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.rows.numbers.take(rows.numpy(), axis=1))

    def dates(self, rows: Tensor) -> Tensor:
        assert self.encoder.calendar is not None
        return self.numbers(rows)[self.encoder.calendar.dates]

    def _encode(self, rows: Tensor, hide: Tensor | None = None) -> list[Tensor]:
        own = rows % self.n_rows
        if self.encoder.calendar and hide is None:
            hide = self._hide[:, own] & (rows >= self.n_rows)
        scaled, positions, indicators, tokens = self.encode(own, self.numbers(own), hide)
        if self.added.shape[1]:
            indicators = torch.cat([indicators, self.added[own].T])
        return [scaled.T, positions.T, indicators.T, tokens.T]
