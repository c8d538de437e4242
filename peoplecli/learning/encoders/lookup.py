"""A table of integer keys, which an export turns into a hash table."""

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Integers
from peoplecli.learning.context import EXPORTING

# The exporter replaces a node of this name with a LabelEncoder.
DOMAIN = "peoplecli"


class KeyLookup(nn.Module):
    """Gives each key its place among the sorted `keys`, from 1, and any other key 0."""

    keys: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    def fit(self, keys: Integers) -> None:
        self.keys = torch.from_numpy(np.unique(keys))

    def forward(self, keys: Tensor) -> Tensor:
        if not len(self.keys):
            return keys * 0
        if EXPORTING.get():
            return torch.onnx.ops.symbolic(
                f"{DOMAIN}::KeyLookup",
                (keys, self.keys),
                dtype=torch.int64,
                shape=keys.shape,
                version=1,
            )
        at = torch.searchsorted(self.keys, keys.contiguous()).clamp_(max=len(self.keys) - 1)
        return (at + 1) * (self.keys[at] == keys)


def hash_multipliers(*shape: int) -> Tensor:
    """Random 30-bit numbers. Sums of their products with codes stay exact in a float64 too."""
    return torch.from_numpy(np.random.default_rng(0).integers(1 << 29, 1 << 30, shape))
