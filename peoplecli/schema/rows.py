"""Rows as the networks and the exported graph take them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats, Integers


@dataclass(frozen=True)
class Rows:
    """Rows run along the last axis, so that each column is one run of memory.

    numbers: float64 `[number columns, N]`, in the user's units, NaN for missing.
    codes: int32 `[category columns, N]`.
    """

    numbers: Floats
    codes: Integers

    @classmethod
    def of(cls, numbers: Sequence[Floats], codes: Sequence[Integers], n_rows: int) -> "Rows":
        return cls(
            np.array(numbers, dtype=np.float64).reshape(len(numbers), n_rows),
            np.array(codes, dtype=np.int32).reshape(len(codes), n_rows),
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            np.concatenate([part.numbers for part in parts], axis=1),
            np.concatenate([part.codes for part in parts], axis=1),
        )

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    def __getitem__(self, rows: slice | Integers) -> "Rows":
        return Rows(
            np.ascontiguousarray(self.numbers[:, rows]), np.ascontiguousarray(self.codes[:, rows])
        )


@dataclass(frozen=True)
class Examples:
    """Rows with the index of each one's true class."""

    rows: Rows
    labels: Integers

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Integers) -> "Examples":
        return Examples(self.rows[rows], self.labels[rows])
