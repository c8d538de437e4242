"""A number as its standardised value and its position among its column's bins.

Numbers are filled, clipped and scaled in float64 and cast afterwards, so that a column such as
1,700,000,000 ± 50 keeps its detail, and PyTorch and onnxruntime agree on it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.architecture import Architecture, Scaling
from peoplecli.learning.encoders.base import Cells, ColumnEncoder, Encoded, Raw, joined
from peoplecli.learning.encoders.bins import Bins
from peoplecli.schema.schema import Schema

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
