"""One more input format: the articles' header-less layouts, decoded into ordinary columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.messages import with_hint
from peoplecli.tables.faults import Places
from peoplecli.tables.table import Block, Fault, Piece, Table
from peoplecli.tables.values import ValueReader

# For each number of fields in a row, how many each column takes.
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
# The layouts hold these columns divided by so much.
DIVISORS = {"age": 100, "income": 100_000}
_MISSING, _INVALID = 3, 4


def decode_layout(table: Table) -> Table | None:
    layout = _LAYOUTS.get(len(table.header.names))
    return _DecodedTable(table, layout) if layout else None


class _DecodedTable(Table):
    def __init__(self, fields: Table, layout: dict[str, int]) -> None:
        # The flags describe the encoded fields. What is decoded from them is always plain.
        super().__init__(
            fields.name, list(layout), replace(fields.options, missing=(), decimal=".")
        )
        self.unit = fields.unit
        self._fields = fields
        ends = np.cumsum(list(layout.values())).tolist()
        self._spans = [range(end - n, end) for end, n in zip(ends, layout.values(), strict=True)]
        fields.header.names = [name for name, count in layout.items() for _ in range(count)]

    def share_read(self) -> float | None:
        return self._fields.share_read()

    def notes(self) -> list[str]:
        return self._fields.notes()

    @property
    def places(self) -> Places:
        return self._fields.places

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        fields = [field for at in columns for field in self._spans[at]]
        for piece in ValueReader(self._fields, numbers=fields).pieces():
            self.last_line = self._fields.last_line
            yield partial(self._decode, piece, columns)

    def _decode(
        self, piece: Callable[[], Block], columns: Sequence[int], numbers: Collection[int]
    ) -> Block:
        block = piece()
        cells, lines, faults = {}, block.lines, []
        for at in columns:
            name = self.header.names[at]
            fields = [block.floats[field] for field in self._spans[at]]
            if name in DIVISORS:
                cells[at] = _undivided(fields[0], DIVISORS[name], as_number=at in numbers)
                continue
            codes, rule = _codes(name, fields)
            levels = LEVELS[name]
            words = [*levels, *[None] * (_INVALID + 1 - len(levels))]
            cells[at] = pl.Series(words, dtype=pl.Enum(levels)).gather(codes)
            for row in np.flatnonzero(codes == _INVALID).tolist():
                held = " ".join(f"{field[row]:g}" for field in fields)
                cause = with_hint(f'must be {rule} but holds "{held}".', "Correct the row.")
                faults.append(Fault.at(int(lines[row]), name, cause))
        return Block(cells, lines, block.faults).without(faults)


def _undivided(values: Floats, divisor: int, *, as_number: bool) -> pl.Series:
    # Rounded, so that 0.07 * 100 is the 7 that a table would hold.
    rounded = pl.Series(np.round(np.clip(values, -1e290, 1e290) * divisor, 8))
    if as_number:
        return rounded
    return rounded.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _codes(name: str, fields: list[Floats]) -> tuple[Integers, str]:
    """Each row's level, `_MISSING` or `_INVALID`, and the rule that the fields must follow."""
    first = fields[0]
    if len(fields) > 1:
        ones = [(field == 1).view(np.uint8) for field in fields]
        zeros = [(field == 0).view(np.uint8) for field in fields]
        valid = (ones[0] + ones[1] + ones[2] == 1) & (zeros[0] + zeros[1] + zeros[2] == 2)
        codes, rule = ones[1] + 2 * ones[2], "one-hot, a single 1 among 0s,"
    elif name == "sex":
        valid = (first == 1) | (first == 0) | (first == -1)
        codes, rule = (first == 1).view(np.uint8), "1 for female, or 0 or -1 for male,"
    else:
        valid = (first == 0) | (first == 1) | (first == 2)
        codes, rule = (first == 1).view(np.uint8) + 2 * (first == 2).view(np.uint8), "0, 1 or 2"
    if not valid.all():
        codes = np.where(valid, codes, np.where(np.isnan(fields).all(axis=0), _MISSING, _INVALID))
    return codes.astype(np.uint32), rule
