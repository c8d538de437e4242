"""Rows as the networks and the exported graph take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from peoplecli.arrays import Array, Flags, Floats, Integers, Strings
from peoplecli.tables.categories import MISSING


@dataclass(frozen=True)
class Rows:
    """Encoded features. Rows run along the last axis, so that each column is contiguous.

    numbers: float64 `[number and date columns, N]`, in the user's units, NaN for missing.
    codes: int32 `[category columns, N]`.
    texts: `[text columns, N]` strings as they were typed, empty for missing.
    """

    numbers: Floats
    codes: Integers
    texts: Strings

    @classmethod
    def of(
        cls, numbers: Sequence[Any], codes: Sequence[Any], texts: Sequence[Any], n_rows: int
    ) -> "Rows":
        return cls(
            np.array(numbers, dtype=np.float64).reshape(len(numbers), n_rows),
            np.array(codes, dtype=np.int32).reshape(len(codes), n_rows),
            np.array(texts, dtype=object).reshape(len(texts), n_rows),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        blocks = zip(*(part.arrays for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=1) for arrays in blocks))

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.numbers, self.codes, self.texts

    @property
    def columns(self) -> list[Array]:
        """A view of each column, in the order of `Schema.in_row_order`."""
        return [*self.numbers, *self.codes, *self.texts]

    @property
    def empty_cells(self) -> Flags:
        """`[columns, N]` flags."""
        return np.concatenate([np.isnan(self.numbers), self.codes == MISSING, self.texts == ""])

    def emptied(self, cells: Flags) -> "Rows":
        """A copy in which these `[columns, N or 1]` cells are empty."""
        numbers, codes, texts = np.split(cells, np.cumsum([len(self.numbers), len(self.codes)]))
        return Rows(
            np.where(numbers, np.nan, self.numbers),
            np.where(codes, MISSING, self.codes),
            np.where(texts, "", self.texts),
        )

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        return Rows(*map(function, self.arrays))

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    def __getitem__(self, rows: slice | Integers) -> "Rows":
        return self.map(lambda array: np.ascontiguousarray(array[:, rows]))


@dataclass(frozen=True)
class Examples:
    """Rows with their targets: class indices, or float64 in the user's units.

    Rows of one of the `groups`, such as one customer's, are not independent of each other.
    """

    rows: Rows
    targets: Array
    weights: Floats | None = None
    groups: Integers | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: slice | Integers) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.rows[rows], self.targets[rows], weights, groups)
