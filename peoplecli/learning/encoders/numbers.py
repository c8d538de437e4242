"""A number as its standardised value and its position among its column's bins.

Numbers are filled, clipped and scaled in float64 and cast afterwards, so that a column such as
1,700,000,000 ± 50 keeps its detail, and PyTorch and onnxruntime agree on it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.architecture import Architecture, Scaling
from peoplecli.learning.encoders.base import Cells, ColumnEncoder, Encoded, Raw, joined
from peoplecli.schema.schema import Schema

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


_LARGEST = 1e300  # Leaves room to subtract one bound from another.
_STATISTICS = ("fill", "low", "high", "centre", "scale")


class NumberEncoder(ColumnEncoder):
    """Encodes the number columns, and after them the numbers that earlier encoders derived.

    Where there are bins, a `plain` number, which has two values, is passed on as an indicator.
    """

    columns: Tensor
    flagged: Tensor
    fill: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor
    binned: Tensor
    plain: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self._scaling = architecture.scaling
        numbers = {at: column for at, column in enumerate(schema.numbers) if not column.is_time}
        flagged = [at for at, column in enumerate(numbers.values()) if column.missing]
        signs = dict.fromkeys(schema.increasing, 1) | dict.fromkeys(schema.decreasing, -1)
        self._signs = {
            at: architecture.monotone * signs.get(c.name, 0)
            for at, c in enumerate(numbers.values())
        }
        self.register_buffer(
            "columns", torch.tensor([*numbers], dtype=torch.int64), persistent=False
        )
        self.register_buffer("flagged", torch.tensor(flagged, dtype=torch.int64))
        for name in (*_STATISTICS, "binned", "plain"):
            self.register_buffer(name, torch.zeros(0))
        self.bins = Bins(0, architecture.n_bins) if architecture.n_bins else None

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return bool(schema.numbers)

    @property
    def directions(self) -> list[int]:
        return [self._signs.get(at, 0) for at in self.binned.tolist()]

    @property
    def n_indicators(self) -> int:
        return len(self.flagged) + len(self.plain)

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        numbers = self._select(raw, derived).numpy()
        is_plain = np.array(
            [
                bool(self.bins) and not self._signs.get(at) and _has_two_values(each)
                for at, each in enumerate(numbers)
            ]
        )
        self.plain, self.binned = (torch.tensor(np.flatnonzero(m)) for m in (is_plain, ~is_plain))
        self.bins = self.bins and Bins(len(self.binned), self.bins.n_bins)
        table: list[tuple[Any, ...]] = []
        for values, plain, n_binned in zip(numbers, is_plain, np.cumsum(~is_plain), strict=True):
            present = _present(values)
            if plain:
                low = present.min()
                high = present.max()
                table.append((np.median(present), low, high, low, high - low or 1.0))
                continue
            table.append(_statistics(present, self._scaling))
            _, low, high, centre, scale = table[-1]
            if self.bins:
                self.bins.fit_column(n_binned - 1, (present.clip(low, high) - centre) / scale)
        for name, column in zip(_STATISTICS, np.array(table, np.float64).T, strict=True):
            setattr(self, name, torch.tensor(column)[:, None])

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        numbers = self._select(raw, derived)
        missing = numbers.isnan()
        bounded = torch.where(missing, self.fill, numbers).maximum(self.low).minimum(self.high)
        exact = (bounded - self.centre) / self.scale
        indicators = []
        # The branches keep empty tensors, which runtimes disagree on, out of an exported graph.
        if len(self.flagged):
            indicators.append(missing.float().index_select(0, self.flagged))
        if len(self.plain):
            indicators.append(exact.float().index_select(0, self.plain))
        if not len(self.binned):
            return Encoded(indicators=indicators)
        exact = exact.index_select(0, self.binned) if len(self.plain) else exact
        return Encoded([exact.float()], [self.bins(exact)] if self.bins else [], indicators)

    def _select(self, raw: Raw, derived: Sequence[Tensor]) -> Tensor:
        if len(self.columns) == raw.numbers.shape[0]:
            return joined([raw.numbers, *derived])
        selected = [raw.numbers.index_select(0, self.columns)] if len(self.columns) else []
        return joined([*selected, *derived])


def _present(values: Floats) -> Floats:
    present = values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)
    return present if len(present) else np.zeros(1)


def _has_two_values(values: Floats) -> bool:
    present = _present(values)
    return bool(((present == present.min()) | (present == present.max())).all())


def _statistics(present: Floats, scaling: Scaling) -> tuple[float, float, float, float, float]:
    """A number column's fill, clipping bounds, centre and scale."""
    size = float(np.abs(present).max()) or 1.0
    unit = present / size  # Squares of huge or tiny values stay finite.
    first, median, last = np.quantile(unit, [0.005, 0.5, 0.995], method="nearest")
    if first == last:
        first = unit.min()
        last = unit.max()
    # A wild value must neither flatten the rest of its column nor send a score to infinity.
    low = first - (last - first)
    high = last + (last - first)
    bounded = unit.clip(low, high)
    centre = bounded.mean() * size
    scale = (bounded.std() or 1.0) * size
    if scaling == "decimal":
        centre = 0.0
        scale = 10.0 ** np.ceil(np.log10(size))
    return median * size, low * size, high * size, centre, scale
