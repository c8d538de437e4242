"""The one definition of how raw numbers and category codes become a network's inputs.

Numbers are filled, clipped and scaled in float64 and cast afterwards, so that a column such as
1,700,000,000 ± 50 keeps its detail, and PyTorch and onnxruntime agree on it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.networks.architecture import Architecture, Scaling
from peoplecli.networks.bins import Bins
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, RARE, UNSEEN

MOST_INDICATORS = 64
_LARGEST = 1e300  # Leaves room to subtract one bound from another.


class Inputs(NamedTuple):
    """Rows run along the last axis. While an ensemble trains, a first axis holds its folds."""

    scaled: Tensor  # [number columns, N]
    positions: Tensor  # [number columns, N] among the bins, or [0, N] without bins
    indicators: Tensor  # [levels and missing flags, N]
    tokens: Tensor  # [wide category columns, N], rows of one embedding table


class Encoder(nn.Module):
    """A category that training never met counts as rare; failing that, as the average category."""

    fill: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor
    flagged: Tensor
    slot_columns: Tensor
    slot_codes: Tensor
    slot_shares: Tensor
    has_missing: Tensor
    has_rare: Tensor
    two_valued: Tensor
    wide_columns: Tensor
    wide_starts: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        self.scaling = architecture.scaling
        self.n_numbers = len(schema.numbers)
        for name in ("fill", "low", "high", "centre", "scale"):
            self.register_buffer(name, torch.zeros(self.n_numbers, 1, dtype=torch.float64))
        self.bins = Bins(self.n_numbers, architecture.n_bins) if architecture.n_bins else None

        columns = schema.categories
        flagged = [at for at, column in enumerate(schema.numbers) if column.missing]
        slots = [(at, code) for at, column in enumerate(columns) for code in _slot_codes(column)]
        wide = [at for at, column in enumerate(columns) if len(column.levels) > MOST_INDICATORS]
        sizes = [len(columns[at].shares) for at in wide]
        shares = [columns[at].shares[code] for at, code in slots]
        alone = [len(_slot_codes(columns[at])) == 1 for at, _ in slots]
        self.n_indicators = len(flagged) + len(slots)
        self.n_wide, self.n_tokens = len(wide), sum(sizes)

        def keep(name: str, values: object, dtype: torch.dtype, *, per_row: bool = True) -> None:
            tensor = torch.tensor(values, dtype=dtype)
            self.register_buffer(name, tensor[:, None] if per_row else tensor)

        keep("flagged", flagged, torch.int64, per_row=False)
        keep("slot_columns", [at for at, _ in slots], torch.int64, per_row=False)
        keep("slot_codes", [code for _, code in slots], torch.int32)
        keep("slot_shares", shares, torch.float32)
        keep("has_missing", [column.shares[MISSING] > 0 for column in columns], torch.bool)
        keep("has_rare", [column.shares[RARE] > 0 for column in columns], torch.bool)
        keep("two_valued", alone, torch.float32)
        keep("wide_columns", wide, torch.int64, per_row=False)
        keep("wide_starts", np.cumsum([0, *sizes])[:-1], torch.int64)

    def fit(self, rows: Rows) -> None:
        buffers = (self.fill, self.low, self.high, self.centre, self.scale)
        for at, values in enumerate(rows.numbers):
            present = values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)
            _, low, high, centre, scale = statistics = _statistics(present, self.scaling)
            for buffer, value in zip(buffers, statistics, strict=True):
                buffer[at] = value
            if self.bins:
                self.bins.fit_column(at, (present.clip(low, high) - centre) / scale)

    def forward(self, numbers: Tensor, codes: Tensor) -> Inputs:
        """numbers: float64 `[number columns, N]`; codes: int32 `[category columns, N]`."""
        # The branches keep empty tensors, which runtimes disagree on, out of an exported graph.
        none = torch.zeros(0, (numbers if self.n_numbers else codes).shape[1])
        scaled, positions, tokens, parts = none, none, none.long(), []
        if self.n_numbers:
            missing = numbers.isnan()
            bounded = torch.where(missing, self.fill, numbers).maximum(self.low).minimum(self.high)
            exact = (bounded - self.centre) / self.scale
            scaled = exact.float()
            positions = self.bins(exact) if self.bins else none
            if len(self.flagged):
                parts.append(missing.float().index_select(0, self.flagged))
        if len(self.has_rare):
            codes = codes + (codes == UNSEEN).int() * (RARE - UNSEEN)
        if len(self.slot_columns):
            parts.append(self._one_hot(codes))
        if self.n_wide:
            tokens = codes.index_select(0, self.wide_columns).long() + self.wide_starts
        return Inputs(scaled, positions, torch.cat(parts) if parts else none, tokens)

    def _one_hot(self, codes: Tensor) -> Tensor:
        unmet = ((codes == MISSING) & ~self.has_missing) | ((codes == RARE) & ~self.has_rare)
        hits = codes.index_select(0, self.slot_columns) == self.slot_codes
        one_hot = hits.float() + unmet.float().index_select(0, self.slot_columns) * self.slot_shares
        return one_hot + self.two_valued * (one_hot - 1) if self.scaling == "decimal" else one_hot


def _slot_codes(column: CategoryColumn) -> list[int]:
    """The codes that get an indicator. Of exactly two levels, the second is enough."""
    if len(column.levels) > MOST_INDICATORS:
        return []
    levels = list(range(FIRST_LEVEL, len(column.shares)))
    others = [code for code in (MISSING, RARE) if column.shares[code]]
    return levels[1:] if len(levels) == 2 and not others else levels + others


def _statistics(present: Floats, scaling: Scaling) -> tuple[float, float, float, float, float]:
    """A number column's fill, clipping bounds, centre and scale."""
    size = float(np.abs(present).max()) or 1.0
    unit = present / size  # Squares of huge or tiny values stay finite.
    first, median, last = np.quantile(unit, [0.005, 0.5, 0.995], method="nearest")
    if first == last:
        first, last = unit.min(), unit.max()
    # A wild value must neither flatten the rest of its column nor send a score to infinity.
    low, high = first - (last - first), last + (last - first)
    bounded = unit.clip(low, high)
    centre, scale = bounded.mean() * size, (bounded.std() or 1.0) * size
    if scaling == "decimal":
        centre, scale = 0.0, 10.0 ** np.ceil(np.log10(size))
    return median * size, low * size, high * size, centre, scale
