"""A number as its standardised value and its position among its column's bins.

Numbers are filled, clipped and scaled in float64 and cast afterwards, so that a column such as
1,700,000,000 ± 50 keeps its detail, and PyTorch and onnxruntime agree on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.learning.architecture import Architecture, Scaling
from peoplecli.learning.encoders.base import Cells, ColumnEncoder, Encoded, Raw, joined
from peoplecli.schema.schema import Schema

_MAX_MAGNITUDE = 1e300  # Leaves room to subtract one bound from another.
_CELLS_PER_BIN = 16  # Of the grid with which an export searches the bins.


class _Scaler(NamedTuple):
    """One column's encoding: `(clip(x, low, high) - centre) / scale`, with a missing x filled."""

    fill: float
    low: float
    high: float
    centre: float
    scale: float


class NumberEncoder(ColumnEncoder):
    """Encodes the number columns, and after them the numbers that earlier encoders derived."""

    columns: Tensor  # the indices of the schema's numbers that are not dates
    # Indices among those columns and the derived numbers.
    flagged: Tensor  # those that had missing values, and so get an indicator of it
    plain: Tensor  # those of two values, which become indicators in a network with bins
    binned: Tensor  # all that are not plain
    # The fields of each one's `_Scaler`, as [numbers, 1].
    fill: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        self._scaling = architecture.scaling
        indices = [index for index, column in enumerate(schema.numbers) if not column.is_time]
        columns = [column for column in schema.numbers if not column.is_time]
        flagged = [index for index, column in enumerate(columns) if column.missing]
        self._signs = {
            index: architecture.monotone * schema.direction(column.name)
            for index, column in enumerate(columns)
        }
        self.register_buffer("columns", torch.tensor(indices, dtype=torch.int64), persistent=False)
        self.register_buffer("flagged", torch.tensor(flagged, dtype=torch.int64))
        for name in (*_Scaler._fields, "binned", "plain"):
            self.register_buffer(name, torch.zeros(0))
        self.bins = Bins(0, architecture.n_bins) if architecture.n_bins else None

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return bool(schema.numbers)

    @property
    def directions(self) -> list[int]:
        return [self._signs.get(index, 0) for index in self.binned.tolist()]

    @property
    def n_indicators(self) -> int:
        return len(self.flagged) + len(self.plain)

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        numbers = self._select(raw, derived).numpy()
        scalers = []
        plain = []
        binned = []
        for index, values in enumerate(numbers):
            present = _present(values)
            if self.bins and not self._signs.get(index) and _has_two_values(present):
                plain.append(index)
                scalers.append(_fit_binary_scaler(present))
            else:
                binned.append(index)
                scalers.append(_fit_scaler(present, self._scaling))
        self.plain = torch.tensor(plain, dtype=torch.int64)
        self.binned = torch.tensor(binned, dtype=torch.int64)
        for name, values in zip(_Scaler._fields, np.array(scalers, np.float64).T, strict=True):
            setattr(self, name, torch.tensor(values)[:, None])

        if self.bins:
            self.bins = Bins(len(binned), self.bins.n_bins)
            for bins_index, index in enumerate(binned):
                scaler = scalers[index]
                clipped = _present(numbers[index]).clip(scaler.low, scaler.high)
                self.bins.fit_column(bins_index, (clipped - scaler.centre) / scaler.scale)

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        numbers = self._select(raw, derived)
        missing = numbers.isnan()
        clipped = torch.where(missing, self.fill, numbers).maximum(self.low).minimum(self.high)
        scaled = (clipped - self.centre) / self.scale
        indicators = []
        # The branches keep empty tensors, which runtimes disagree on, out of an exported graph.
        if len(self.flagged):
            indicators.append(missing.float().index_select(0, self.flagged))
        if len(self.plain):
            indicators.append(scaled.float().index_select(0, self.plain))
        if not len(self.binned):
            return Encoded(indicators=indicators)
        if len(self.plain):
            scaled = scaled.index_select(0, self.binned)
        return Encoded(
            scaled=[scaled.float()],
            positions=[self.bins(scaled)] if self.bins else [],
            indicators=indicators,
        )

    def _select(self, raw: Raw, derived: Sequence[Tensor]) -> Tensor:
        """The float64 `[numbers, N]` to encode."""
        if len(self.columns) == raw.numbers.shape[0]:
            return joined([raw.numbers, *derived])
        if not len(self.columns):
            return joined(derived)
        return joined([raw.numbers.index_select(0, self.columns), *derived])


def _present(values: Floats) -> Floats:
    """The values that are not missing, made finite. If there are none, a single 0."""
    present = values[~np.isnan(values)].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    return present if len(present) else np.zeros(1)


def _has_two_values(present: Floats) -> bool:
    return bool(((present == present.min()) | (present == present.max())).all())


def _fit_binary_scaler(present: Floats) -> _Scaler:
    """Maps the lower of two values to 0, and the higher to 1."""
    low = float(present.min())
    high = float(present.max())
    return _Scaler(float(np.median(present)), low, high, centre=low, scale=high - low or 1.0)


def _fit_scaler(present: Floats, scaling: Scaling) -> _Scaler:
    """Clips to the middle 99% of the values, widened by that span on each side."""
    magnitude = float(np.abs(present).max()) or 1.0
    values = present / magnitude  # Squares of huge or tiny values then stay finite.
    lower, median, upper = np.quantile(values, [0.005, 0.5, 0.995], method="nearest")
    if lower == upper:
        lower = values.min()
        upper = values.max()
    # Unclipped, an outlier would squeeze the rest of its column, or send a prediction to infinity.
    low = lower - (upper - lower)
    high = upper + (upper - lower)
    if scaling == "decimal":
        centre = 0.0
        scale = 10.0 ** np.ceil(np.log10(magnitude))
    else:
        clipped = values.clip(low, high)
        centre = clipped.mean() * magnitude
        scale = (clipped.std() or 1.0) * magnitude
    return _Scaler(median * magnitude, low * magnitude, high * magnitude, centre, scale)


class Bins(nn.Module):
    """The bins of some columns. A value's position is its bin's index plus the fraction of it."""

    edges: Tensor  # [columns, size]: each bin's lower edge, padded with infinity
    widths: Tensor  # [columns, size]
    counts: Tensor  # [columns]: the bins in use

    def __init__(self, n_columns: int, n_bins: int) -> None:
        super().__init__()
        size = 1 << (n_bins - 1).bit_length()  # A power of two, for the binary search.
        self.n_bins = n_bins
        self.register_buffer("edges", torch.full((n_columns, size), np.inf, dtype=torch.float64))
        self.register_buffer("widths", torch.ones(n_columns, size, dtype=torch.float64))
        self.register_buffer("counts", torch.ones(n_columns, dtype=torch.int64))

    def fit_column(self, column: int, values: Floats) -> None:
        """Puts edges at quantiles of the distinct values, each weighted by the root of its count.

        Plain quantiles would spend nearly every edge on the zero of a column that is mostly zero.
        """
        edges, counts = np.unique(values, return_counts=True)
        if len(edges) > self.n_bins + 1:
            cumulative = np.cumsum(np.sqrt(counts))
            chosen = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], self.n_bins + 1))
            edges = np.unique(edges[chosen.clip(max=len(edges) - 1)])
        if len(edges) == 1:
            edges = np.append(edges, edges + 1)
        n_bins = len(edges) - 1
        self.counts[column] = n_bins
        self.edges[column, :n_bins] = torch.from_numpy(edges[:-1])
        self.widths[column, :n_bins] = torch.from_numpy(np.diff(edges))

    def forward(self, values: Tensor) -> Tensor:
        """float64 `[columns, N]` values to float32 `[columns, N]` positions."""
        index = self.search(values)
        fraction = (values - self.edges.gather(1, index)) / self.widths.gather(1, index)
        return index.float() + fraction.float().clamp(0, 1)

    def search(self, values: Tensor) -> Tensor:
        """The index of each value's bin. A value outside them all gets the nearest."""
        return torch.searchsorted(self.edges, values, right=True).sub_(1).clamp_(min=0)


class GridBins(Bins):
    """The same bins as an export finds them, because ONNX has no `searchsorted`.

    An even grid gives the lowest bin that a value can be in. A binary search, of as many steps as
    the most crowded cell needs, does the rest. Edges and values find their cells by the same
    arithmetic, which keeps their order, so the result is exact.
    """

    origin: Tensor  # [columns, 1]: where the grid starts
    density: Tensor  # [columns, 1]: cells for each unit of the value
    lowest: Tensor  # [columns, cells]: the bin at which the search starts

    def __init__(self, bins: Bins) -> None:
        super().__init__(0, bins.n_bins)
        self.edges = bins.edges
        self.widths = bins.widths
        n_columns, size = self.edges.shape
        self._n_cells = _CELLS_PER_BIN * size
        self.register_buffer("origin", self.edges[:, :1].clone())
        span = self.edges.gather(1, bins.counts[:, None] - 1) - self.origin
        self.register_buffer("density", self._n_cells / span.clamp(min=1e-9))

        inner_edges = self.edges[:, 1:]
        edges_in_cell = torch.zeros(n_columns, self._n_cells, dtype=torch.int64)
        edges_in_cell.scatter_add_(
            1, self._cells(inner_edges).long(), inner_edges.isfinite().long()
        )
        self._n_steps = int(edges_in_cell.max()).bit_length()
        edges_before_cell = edges_in_cell.cumsum(1) - edges_in_cell
        # No step may look past the last edge.
        lowest = edges_before_cell.clamp(max=size - (1 << self._n_steps))
        self.register_buffer("lowest", lowest.to(torch.uint8 if size <= 256 else torch.int32))

    def _cells(self, values: Tensor) -> Tensor:
        return ((values - self.origin) * self.density).float().clamp(0, self._n_cells - 1).int()

    def search(self, values: Tensor) -> Tensor:
        index = self.lowest.gather(1, self._cells(values)).int()
        for power in reversed(range(self._n_steps)):
            step = 1 << power
            is_past_edge = values >= self.edges[:, step:].gather(1, index)
            index = index + is_past_edge.int() * step
        return index
