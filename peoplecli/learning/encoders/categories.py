"""A category as one-hot indicators or, if it is of high cardinality, as a code to embed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import ColumnEncoder, Encoded, Raw
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, RARE, UNSEEN

MOST_INDICATORS = 64


class CategoryEncoder(ColumnEncoder):
    """Encodes categories. One that training never met counts as rare, or else as the average."""

    slot_columns: Tensor
    slot_codes: Tensor
    slot_shares: Tensor
    has_missing: Tensor
    has_rare: Tensor
    two_valued: Tensor
    wide_columns: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        columns = schema.categories
        self._signed = architecture.scaling == "decimal"
        codes = [_indicated_codes(column) for column in columns]
        slots = [(at, code) for at, indicated in enumerate(codes) for code in indicated]
        wide = [at for at, column in enumerate(columns) if len(column.levels) > MOST_INDICATORS]
        self._wide_sizes = [len(columns[at].shares) for at in wide]

        def keep(name: str, values: object, dtype: torch.dtype, *, per_row: bool = True) -> None:
            tensor = torch.tensor(values, dtype=dtype)
            self.register_buffer(name, tensor[:, None] if per_row else tensor)

        keep("slot_columns", [at for at, _ in slots], torch.int64, per_row=False)
        keep("slot_codes", [code for _, code in slots], torch.int32)
        keep("slot_shares", [columns[at].shares[code] for at, code in slots], torch.float32)
        keep("has_missing", [column.shares[MISSING] > 0 for column in columns], torch.bool)
        keep("has_rare", [column.shares[RARE] > 0 for column in columns], torch.bool)
        keep("two_valued", [len(codes[at]) == 1 for at, _ in slots], torch.float32)
        keep("wide_columns", wide, torch.int64, per_row=False)

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return bool(schema.categories)

    @property
    def n_indicators(self) -> int:
        return len(self.slot_columns)

    @property
    def level_counts(self) -> list[int]:
        return self._wide_sizes

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        codes = raw.codes + (raw.codes == UNSEEN).int() * (RARE - UNSEEN)
        return Encoded(
            indicators=[self._one_hot(codes)] if self.n_indicators else [],
            levels=[codes.index_select(0, self.wide_columns).long()] if self._wide_sizes else [],
        )

    def _one_hot(self, codes: Tensor) -> Tensor:
        unmet = ((codes == MISSING) & ~self.has_missing) | ((codes == RARE) & ~self.has_rare)
        hits = codes.index_select(0, self.slot_columns) == self.slot_codes
        one_hot = hits.float() + unmet.float().index_select(0, self.slot_columns) * self.slot_shares
        return one_hot + self.two_valued * (one_hot - 1) if self._signed else one_hot


def _indicated_codes(column: CategoryColumn) -> list[int]:
    """The codes that get an indicator. Of exactly two levels, the second is enough."""
    if len(column.levels) > MOST_INDICATORS:
        return []
    levels = list(range(FIRST_LEVEL, len(column.shares)))
    others = [code for code in (MISSING, RARE) if column.shares[code]]
    return levels[1:] if len(levels) == 2 and not others else levels + others
