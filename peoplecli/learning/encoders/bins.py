"""A number's position among its column's bins: the bin's index plus the fraction across it."""

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.context import EXPORTING


class Bins(nn.Module):
    """The bins of some columns. One with few distinct values has infinite spare edges."""

    edges: Tensor
    widths: Tensor
    counts: Tensor

    def __init__(self, n_columns: int, n_bins: int) -> None:
        super().__init__()
        # A power of two, for the binary search.
        size = 1 << (n_bins - 1).bit_length()
        self.n_bins = n_bins
        self.register_buffer("edges", torch.full((n_columns, size), np.inf, dtype=torch.float64))
        self.register_buffer("widths", torch.ones(n_columns, size, dtype=torch.float64))
        self.register_buffer("counts", torch.ones(n_columns, dtype=torch.int64))

    def fit_column(self, at: int, values: Floats) -> None:
        """Quantiles of the distinct values, each weighted by the root of its count.

        Plain quantiles spend nearly every edge on the zero of a column that is mostly zero.
        """
        edges, counts = np.unique(values, return_counts=True)
        if len(edges) > self.n_bins + 1:
            weight = np.cumsum(np.sqrt(counts))
            steps = np.searchsorted(weight, np.linspace(0, weight[-1], self.n_bins + 1))
            edges = np.unique(edges[steps.clip(max=len(edges) - 1)])
        if len(edges) == 1:
            edges = np.append(edges, edges + 1)
        self.counts[at] = count = len(edges) - 1
        self.edges[at, :count] = torch.from_numpy(edges[:-1])
        self.widths[at, :count] = torch.from_numpy(np.diff(edges))

    def forward(self, values: Tensor) -> Tensor:
        """float64 `[columns, N]` to float32 `[columns, N]`."""
        if EXPORTING.get():
            index = self.search(values)
        else:
            index = torch.searchsorted(self.edges, values, right=True).sub_(1).clamp_(min=0)
        fraction = (values - self.edges.gather(1, index)) / self.widths.gather(1, index)
        return index.float() + fraction.float().clamp(0, 1)

    def search(self, values: Tensor) -> Tensor:
        """A binary search spelt out, because ONNX has no `searchsorted`."""
        step = self.edges.shape[1] // 2
        index = (values >= self.edges[:, step : step + 1]).long() * step
        while step := step // 2:
            index = index + (values >= self.edges[:, step:].gather(1, index)).long() * step
        return index
