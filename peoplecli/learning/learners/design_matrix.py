"""The design matrix of a linear model, as dense and sparse blocks of columns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Integers


class _Sparse:
    """A sparse matrix that multiplies dense ones as an embedding bag, torch's fastest way."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix.tocsr()
        self._columns, self._starts = (
            torch.from_numpy(each.astype(np.int32, copy=False))
            for each in (matrix.indices, matrix.indptr[:-1])
        )
        self._values = torch.from_numpy(matrix.data.astype(np.float32, copy=False))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values
        )


class Block:
    """Some columns of the design matrix, as a product of `factors`.

    A text is its rows' cells times its cells' terms, so that a repeated cell costs little.
    """

    def __init__(self, *factors: Any) -> None:
        self.width = factors[-1].shape[1]
        self.squares = np.ones(factors[0].shape[0], dtype=np.float32)
        for factor in factors:
            self.squares = self.squares @ (factor * factor)
        self.is_sparse = not isinstance(factors[0], np.ndarray)
        self._forward = [_multiplier(factor) for factor in reversed(factors)]
        self._backward = [_multiplier(factor.T) for factor in factors]

    def times(self, dense: Tensor, *, transposed: bool = False) -> Tensor:
        for factor in self._backward if transposed else self._forward:
            dense = factor @ dense
        return dense


def _multiplier(factor: Any) -> Tensor | _Sparse:
    return torch.from_numpy(factor) if isinstance(factor, np.ndarray) else _Sparse(factor)


def one_hot(codes: Integers, width: int) -> Any:
    """`[columns, N]` codes to a sparse `[N, width]` matrix."""
    from scipy import sparse  # Slow to import, and a saved model has no need of it.

    starts = np.arange(0, codes.size + 1, len(codes))
    ones = np.ones(codes.size, dtype=np.float32)
    return sparse.csr_array((ones, codes.T.ravel(), starts), shape=(codes.shape[1], width))
