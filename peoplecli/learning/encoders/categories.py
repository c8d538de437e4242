"""A category as one-hot indicators or, if it is of high cardinality, as a code to embed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import ColumnEncoder, Encoded, Raw
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, MISSING, RARE, UNSEEN

MOST_INDICATORS = 64  # A column with more levels is embedded.


class CategoryEncoder(ColumnEncoder):
    """Encodes categories.

    An unseen level counts as rare. If a column had no rare or no missing cells in training, such a
    cell gets the mean of each indicator. In the names of the buffers, a slot is one indicator.
    """

    slot_columns: Tensor  # [indicators]: the column that each reads
    slot_codes: Tensor  # [indicators, 1]: the code that sets it
    slot_shares: Tensor  # [indicators, 1]: its mean in training
    two_valued: Tensor  # [indicators, 1]: 1 if it is its column's only indicator
    has_missing: Tensor  # [columns, 1]
    has_rare: Tensor  # [columns, 1]
    wide_columns: Tensor  # the indices of the high-cardinality columns

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        columns = schema.categories
        self._signed = architecture.scaling == "decimal"
        self._wide_sizes: list[int] = []
        wide_columns = []
        slot_columns = []
        slot_codes = []
        slot_shares = []
        two_valued = []
        for index, column in enumerate(columns):
            if len(column.levels) > MOST_INDICATORS:
                wide_columns.append(index)
                self._wide_sizes.append(len(column.shares))
                continue
            codes = _indicated_codes(column)
            for code in codes:
                slot_columns.append(index)
                slot_codes.append(code)
                slot_shares.append(column.shares[code])
                two_valued.append(len(codes) == 1)
        has_missing = [column.shares[MISSING] > 0 for column in columns]
        has_rare = [column.shares[RARE] > 0 for column in columns]

        self.register_buffer("slot_columns", torch.tensor(slot_columns, dtype=torch.int64))
        self.register_buffer("slot_codes", torch.tensor(slot_codes, dtype=torch.int32)[:, None])
        self.register_buffer("slot_shares", torch.tensor(slot_shares, dtype=torch.float32)[:, None])
        self.register_buffer("has_missing", torch.tensor(has_missing, dtype=torch.bool)[:, None])
        self.register_buffer("has_rare", torch.tensor(has_rare, dtype=torch.bool)[:, None])
        self.register_buffer("two_valued", torch.tensor(two_valued, dtype=torch.float32)[:, None])
        self.register_buffer("wide_columns", torch.tensor(wide_columns, dtype=torch.int64))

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
        codes = raw.codes + (raw.codes == UNSEEN).int() * (RARE - UNSEEN)  # Unseen becomes rare.
        return Encoded(
            indicators=[self._one_hot(codes)] if self.n_indicators else [],
            levels=[codes.index_select(0, self.wide_columns).long()] if self._wide_sizes else [],
        )

    def _one_hot(self, codes: Tensor) -> Tensor:
        """`[columns, N]` codes to `[indicators, N]`."""
        is_new = ((codes == MISSING) & ~self.has_missing) | ((codes == RARE) & ~self.has_rare)
        matches = (codes.index_select(0, self.slot_columns) == self.slot_codes).float()
        means = is_new.float().index_select(0, self.slot_columns) * self.slot_shares
        one_hot = matches + means
        if self._signed:  # The articles encode two levels as -1 and +1.
            return one_hot + self.two_valued * (one_hot - 1)
        return one_hot


def _indicated_codes(column: CategoryColumn) -> list[int]:
    """The codes that get an indicator. Of exactly two levels, the second is enough."""
    levels = list(range(FIRST_LEVEL, len(column.shares)))
    missing_and_rare = [code for code in (MISSING, RARE) if column.shares[code]]
    if len(levels) == 2 and not missing_and_rare:
        return levels[1:]
    return levels + missing_and_rare
