"""The one definition of how raw numbers, dates and codes become a network's inputs.

Numbers are filled, clipped and scaled in float64 and cast afterwards, so that a column such as
1,700,000,000 ± 50 keeps its detail, and PyTorch and onnxruntime agree on it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.networks.architecture import Architecture, Scaling
from peoplecli.networks.base import Inputs, joined
from peoplecli.networks.bins import Bins
from peoplecli.networks.dates import Calendar
from peoplecli.networks.text import Cells, TextEncoder
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, RARE, UNSEEN

MOST_INDICATORS = 64
_LARGEST = 1e300  # Leaves room to subtract one bound from another.


class Encoder(nn.Module):
    """A category that training never met counts as rare; failing that, as the average category.

    The tokens are those of the many-level categories, then of whole texts, then of slots of time.
    """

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
    binned: Tensor
    plain: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        self.scaling, is_new = architecture.scaling, architecture.version > 1
        is_date = [is_new and column.is_time for column in schema.numbers]
        self.calendar = Calendar(schema.numbers) if any(is_date) else None
        self.text = TextEncoder(len(schema.texts)) if schema.texts else None
        n_numbers = len(is_date) + sum(is_date)
        for name in ("fill", "low", "high", "centre", "scale"):
            self.register_buffer(name, torch.zeros(n_numbers, 1, dtype=torch.float64))
        self.bins = Bins(n_numbers, architecture.n_bins) if architecture.n_bins else None
        # A number with two values needs no bins, and is passed on as an indicator.
        self._has_plain = is_new and self.bins is not None
        self.register_buffer("binned", torch.arange(n_numbers), persistent=self._has_plain)
        self.register_buffer("plain", torch.arange(0), persistent=self._has_plain)

        columns = schema.categories
        others = [column for column, date in zip(schema.numbers, is_date, strict=True) if not date]
        flagged = [at for at, column in enumerate(others) if column.missing]
        slots = [(at, code) for at, column in enumerate(columns) for code in _slot_codes(column)]
        wide = [at for at, column in enumerate(columns) if len(column.levels) > MOST_INDICATORS]
        self._wide_sizes = [len(columns[at].shares) for at in wide]
        shares = [columns[at].shares[code] for at, code in slots]
        alone = [len(_slot_codes(columns[at])) == 1 for at, _ in slots]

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
        keep("wide_starts", [], torch.int64)

    @property
    def n_indicators(self) -> int:
        of_dates = self.calendar.n_indicators if self.calendar else 0
        return len(self.flagged) + len(self.slot_columns) + len(self.plain) + of_dates

    @property
    def level_counts(self) -> list[int]:
        """How many tokens each many-level category and each text has."""
        return self._wide_sizes + [each.size for each in (self.text.lookups if self.text else [])]

    @property
    def token_counts(self) -> list[int]:
        slots = self.calendar.n_slots[:, 0].tolist() if self.calendar and self.bins else []
        return self.level_counts + slots

    def fit(self, numbers: Floats, texts: Sequence[Cells]) -> None:
        if self.text:
            self.text.fit(texts)
        if self.calendar:
            self.calendar.fit(numbers)
            blocks = torch.from_numpy(numbers).split(1 << 16, dim=1)
            numbers = torch.cat([self.calendar(block, None)[0] for block in blocks], 1).numpy()
        self.wide_starts = torch.tensor([0, *self.token_counts]).cumsum(0)[:-1, None]
        is_plain = np.array([self._fit_number(*each) for each in enumerate(numbers)], dtype=bool)
        self.plain, self.binned = (torch.tensor(np.flatnonzero(m)) for m in (is_plain, ~is_plain))
        if self.bins:
            for name, buffer in self.bins.named_buffers():
                setattr(self.bins, name, buffer[self.binned])

    def _fit_number(self, at: int, values: Floats) -> bool:
        """Whether the column is a plain one, scaled to 0 and 1."""
        present = values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)
        present = present if len(present) else np.zeros(1)
        low, high = present.min(), present.max()
        if is_plain := self._has_plain and bool(((present == low) | (present == high)).all()):
            statistics = (np.median(present), low, high, low, high - low or 1.0)
        else:
            _, low, high, centre, scale = statistics = _statistics(present, self.scaling)
            if self.bins:
                self.bins.fit_column(at, (present.clip(low, high) - centre) / scale)
        buffers = (self.fill, self.low, self.high, self.centre, self.scale)
        for buffer, value in zip(buffers, statistics, strict=True):
            buffer[at] = value
        return is_plain

    def forward(
        self, numbers: Tensor, codes: Tensor, identities: Tensor, hide: Tensor | None = None
    ) -> Inputs:
        """float64 numbers, int32 codes and int64 codes of whole texts, each `[columns, N]`."""
        # The branches keep empty tensors, which runtimes disagree on, out of an exported graph.
        used = next(part for part in (numbers, codes, identities) if part.shape[0])
        none = torch.zeros(0, used.shape[1], dtype=torch.float32)
        scaled, positions, indicators, tokens = none, none, [none], [identities]
        if self.calendar:
            numbers, parts, slots = self.calendar(numbers, hide)
            indicators.append(parts)
            tokens += [slots] if self.bins else []
        if len(self.fill):
            missing = numbers.isnan()
            bounded = torch.where(missing, self.fill, numbers).maximum(self.low).minimum(self.high)
            exact = (bounded - self.centre) / self.scale
            if len(self.flagged):
                indicators.append(missing.float().index_select(0, self.flagged))
            if len(self.plain):
                indicators.append(exact.float().index_select(0, self.plain))
            if len(self.binned):
                exact = exact.index_select(0, self.binned) if len(self.plain) else exact
                scaled, positions = exact.float(), self.bins(exact) if self.bins else none
        if len(self.has_rare):
            codes = codes + (codes == UNSEEN).int() * (RARE - UNSEEN)
        if len(self.slot_columns):
            indicators.append(self._one_hot(codes))
        if len(self.wide_columns):
            tokens.insert(0, codes.index_select(0, self.wide_columns).long())
        places = joined(tokens) + self.wide_starts if len(self.wide_starts) else none.long()
        return Inputs(scaled, positions, joined(indicators), places)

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
