"""Decodes the header-less, numerically encoded files of the two reference classifiers.

A *field* is one number in such a file. A *column* is what one or three fields decode to.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.messages import with_hint
from peoplecli.tables.faults import Fault
from peoplecli.tables.table import Block, Header, Piece, StandIn, Table
from peoplecli.tables.values import ValueReader

# By the number of fields in a row, how many of them each column takes.
_LAYOUTS = {
    9: {"sex": 1, "age": 1, "state": 3, "income": 1, "politics": 3},
    7: {"sex": 1, "age": 1, "state": 3, "income": 1, "politics": 1},
    8: {"age": 1, "state": 3, "income": 1, "politics": 3},
    6: {"sex": 1, "age": 1, "state": 3, "income": 1},
}
# In the order of their codes.
LEVELS = {
    "sex": ("male", "female"),
    "state": ("michigan", "nebraska", "oklahoma"),
    "politics": ("conservative", "moderate", "liberal"),
}
# The files hold these columns divided by these numbers.
DIVISORS = {"age": 100, "income": 100_000}
# Two more codes, after those of the levels.
_MISSING = 3
_INVALID = 4
_LARGEST_FIELD = 1e290  # Larger ones would overflow when they are scaled and rounded.


def decode_layout(table: Table) -> Table | None:
    """The decoded table, or None if no layout has this number of fields."""
    layout = _LAYOUTS.get(len(table.header.names))
    return _DecodedTable(table, layout) if layout else None


class _DecodedTable(StandIn):
    def __init__(self, encoded: Table, layout: dict[str, int]) -> None:
        super().__init__(encoded)
        self.header = Header(self.name, list(layout))
        # The user's options apply to the encoded fields, and not to the decoded cells.
        self.options = replace(encoded.options, missing=(), decimal=".")
        self._fields_of: list[range] = []  # For each column, its fields' positions.
        field_names: list[str] = []
        for name, n_fields in layout.items():
            self._fields_of.append(range(len(field_names), len(field_names) + n_fields))
            field_names += [name] * n_fields
        encoded.header.names = field_names  # An error in a field then names its column.

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        fields = [field for position in columns for field in self._fields_of[position]]
        for piece in ValueReader(self.source, numbers=fields).pieces():
            self.last_line = self.source.last_line
            yield partial(self._decode, piece, columns)

    def _decode(
        self, piece: Callable[[], Block], columns: Sequence[int], number_columns: Collection[int]
    ) -> Block:
        block = piece()
        cells = {}
        faults = []
        for position in columns:
            name = self.header.names[position]
            fields = [block.floats[field] for field in self._fields_of[position]]
            if name in DIVISORS:
                as_number = position in number_columns
                cells[position] = _unscaled(fields[0], DIVISORS[name], as_number=as_number)
                continue
            codes, rule = _codes(name, fields)
            cells[position] = _level_names(codes, LEVELS[name])
            for row in np.flatnonzero(codes == _INVALID).tolist():
                values = " ".join(f"{field[row]:g}" for field in fields)
                cause = with_hint(f'must be {rule} but holds "{values}".', "Correct the row.")
                faults.append(Fault.at(int(block.lines[row]), name, cause))
        return Block(cells, block.lines, block.faults).without(faults)


def _unscaled(values: Floats, divisor: int, *, as_number: bool) -> pl.Series:
    unscaled = np.clip(values, -_LARGEST_FIELD, _LARGEST_FIELD) * divisor
    rounded = pl.Series(np.round(unscaled, 8))  # So that 0.07 * 100 is exactly 7.
    if as_number:
        return rounded
    return rounded.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _level_names(codes: Integers, levels: Sequence[str]) -> pl.Series:
    names = [levels[code] if code < len(levels) else None for code in range(_INVALID + 1)]
    return pl.Series(names, dtype=pl.Enum(levels)).gather(codes)


def _codes(name: str, fields: list[Floats]) -> tuple[Integers, str]:
    """Each row's level, `_MISSING` or `_INVALID`, and the rule that the fields must follow."""
    first = fields[0]
    if len(fields) > 1:
        rule = "one-hot, a single 1 among 0s,"
        ones = [(field == 1).view(np.uint8) for field in fields]
        zeros = [(field == 0).view(np.uint8) for field in fields]
        is_valid = (ones[0] + ones[1] + ones[2] == 1) & (zeros[0] + zeros[1] + zeros[2] == 2)
        codes = ones[1] + 2 * ones[2]
    elif name == "sex":
        rule = "1 for female, or 0 or -1 for male,"
        is_valid = (first == 1) | (first == 0) | (first == -1)
        codes = (first == 1).view(np.uint8)
    else:
        rule = "0, 1 or 2"
        is_valid = (first == 0) | (first == 1) | (first == 2)
        codes = (first == 1).view(np.uint8) + 2 * (first == 2).view(np.uint8)
    if not is_valid.all():
        is_missing = np.isnan(fields).all(axis=0)
        codes = np.where(is_valid, codes, np.where(is_missing, _MISSING, _INVALID))
    return codes.astype(np.uint32), rule
