"""Encoded batches for each fold, in bounded memory."""

import torch
from torch import Tensor

from peoplecli.networks.classifier import tensors
from peoplecli.networks.encoder import Encoder, Inputs
from peoplecli.schema.rows import Examples

_MOST_CACHED_FLOATS = 50_000_000
_ENCODED_AT_ONCE = 8_192


class Feed:
    """Encodes the rows once if the result is small enough to keep, and else batch by batch."""

    def __init__(self, encoder: Encoder, examples: Examples) -> None:
        self._encoder, self._rows = encoder, examples.rows
        self._labels = torch.from_numpy(examples.targets.copy())
        self._labels = (
            self._labels.float() if self._labels.is_floating_point() else self._labels.long()
        )
        self._cache = None
        if len(examples) * (2 * encoder.n_numbers + encoder.n_indicators) <= _MOST_CACHED_FLOATS:
            parts = map(self._encoded, torch.arange(len(examples)).split(_ENCODED_AT_ONCE))
            self._cache = [torch.cat(each) for each in zip(*parts, strict=True)]

    def __call__(self, rows: Tensor) -> tuple[Inputs, Tensor]:
        """`[folds, N]` row numbers to `[folds, width, N]` inputs and `[folds, N]` labels."""
        flat = rows.flatten()
        parts = (
            [p.index_select(0, flat) for p in self._cache] if self._cache else self._encoded(flat)
        )
        inputs = Inputs(*(part.unflatten(0, rows.shape).mT.contiguous() for part in parts))
        return inputs, self._labels[rows]

    def _encoded(self, rows: Tensor) -> list[Tensor]:
        return [part.T for part in self._encoder(*tensors(self._rows[rows.numpy()]))]
