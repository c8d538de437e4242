"""A number's position among its column's bins: the bin's index plus the fraction across it."""

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats

_CELLS_PER_BIN = 16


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
        index = self.search(values)
        fraction = (values - self.edges.gather(1, index)) / self.widths.gather(1, index)
        return index.float() + fraction.float().clamp(0, 1)

    def search(self, values: Tensor) -> Tensor:
        return torch.searchsorted(self.edges, values, right=True).sub_(1).clamp_(min=0)


class GridBins(Bins):
    """The same bins as an export finds them, because ONNX has no `searchsorted`.

    An even grid gives the lowest bin that a value can be in. A binary search, of as many steps as
    the most crowded cell needs, does the rest. Edges and values find their cells by the same
    arithmetic, which keeps their order, so the result is exact.
    """

    origin: Tensor
    density: Tensor
    lowest: Tensor

    def __init__(self, bins: Bins) -> None:
        super().__init__(0, bins.n_bins)
        self.edges = bins.edges
        self.widths = bins.widths
        size = self.edges.shape[1]
        self._n_cells = _CELLS_PER_BIN * size
        self.register_buffer("origin", self.edges[:, :1].clone())
        span = self.edges.gather(1, bins.counts[:, None] - 1) - self.origin
        self.register_buffer("density", self._n_cells / span.clamp(min=1e-9))
        inner = self.edges[:, 1:]
        held = torch.zeros(len(inner), self._n_cells, dtype=torch.int64)
        held.scatter_add_(1, self._cells(inner).long(), inner.isfinite().long())
        self._n_steps = int(held.max()).bit_length()
        # No step may look past the last edge.
        lowest = (held.cumsum(1) - held).clamp(max=size - (1 << self._n_steps))
        self.register_buffer("lowest", lowest.to(torch.uint8 if size <= 256 else torch.int32))

    def _cells(self, values: Tensor) -> Tensor:
        return ((values - self.origin) * self.density).float().clamp(0, self._n_cells - 1).int()

    def search(self, values: Tensor) -> Tensor:
        index = self.lowest.gather(1, self._cells(values)).int()
        for step in (1 << power for power in reversed(range(self._n_steps))):
            index = index + (values >= self.edges[:, step:].gather(1, index)).int() * step
        return index
