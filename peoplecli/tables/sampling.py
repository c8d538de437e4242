"""An even sample of a table's rows, drawn in one pass so that memory follows the sample.

Each row gets a random rank, which the rows of a group share, and those of lowest rank are kept.
Ranks depend only on the seed and on a row's place or group, so a saved model finds its rows again
from its settings, whatever the table's format and however it is cut into blocks.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores, allowed_memory
from peoplecli.events import Advance, Note, Progress
from peoplecli.messages import counted, listed, option
from peoplecli.tables.categories import category_key
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.faults import Fault, Places
from peoplecli.tables.table import Block, Piece, Table, ready

# What training takes at its peak, in bytes. benchmarks/scale.py holds these to a real limit.
_FIXED_BYTES = 950e6
_CORE_BYTES = 40e6
_ROW_BYTES = 400
_CELL_BYTES = 110
_CLASS_BYTES = 40
_TEXT_BYTE_COPIES = 4
# A target with more different numbers than this is a quantity.
_MOST_NUMBERED_CLASSES = 100
# However little memory there is, a table that needs less than this is never sampled.
_LEAST_BYTES = 100e6
# Rows are held until there are this many times too many, so that few passes thin them out.
_SLACK = 1.25


class Sample:
    """Draws about `size` rows, or as many as fit in memory, with the groups of `keys` whole.

    A `strict` one stops at a row of the wrong shape, for which its reader will raise. Once a table
    is read, `size` is settled, `n_read` counts its rows and `n_kept` those drawn. Many classes in
    the `target` leave room for fewer rows.
    """

    def __init__(
        self,
        size: int | None,
        seed: int = 0,
        keys: Sequence[str] = (),
        *,
        target: str = "",
        strict: bool = True,
    ) -> None:
        self.size = size
        self.seed = seed
        self.keys = keys
        self.target = target
        self.strict = strict
        self.is_automatic = size is None
        self.n_read = self.n_kept = 0
        # Receives every block of a table that turns out larger than the sample.
        self.on_block: Callable[[Block], None] | None = None

    @classmethod
    def for_training(cls, config: Config, size: int | None) -> "Sample":
        keys = config.series if config.split_group is None else [config.split_group]
        return cls(size, config.seed, keys, target=config.target, strict=config.on_error == "stop")

    @property
    def is_partial(self) -> bool:
        return self.n_kept < self.n_read

    def of(self, table: Table, progress: Progress) -> Table:
        """The table as if it held only the sample's rows, on their own lines."""
        return _SampledTable(table, self, progress)

    def note(self, label: str) -> Note:
        whole = f", in whole groups of {listed(self.keys)}" if self.keys else ""
        drawn = f"{self.n_kept:,} of the {counted(self.n_read, 'row')} of {label}{whole}"
        if not self.is_automatic:
            return Note(f"Sampled {drawn}.")
        text = f"To fit in {allowed_memory() / 1e9:.1f} GB of memory, sampled {drawn}."
        return Note(f"{text} {option('sample', self.size)} repeats this.", warning=True)

    def among(self, n_rows: int, groups: Integers | None, progress: Progress) -> Integers:
        """The sample's rows, of a model's own that are in memory already."""
        if self.size is None or n_rows <= self.size:
            return np.arange(n_rows)
        groups = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        ranks = np.random.default_rng(self.seed).permutation(groups.max() + 1)[groups]
        rows = np.flatnonzero(ranks <= np.partition(ranks, self.size - 1)[self.size - 1])
        progress(Note(f"Sampled {len(rows):,} of the model's {counted(n_rows, 'row')}."))
        return rows

    def draw(self, table: Table, columns: Sequence[int], progress: Progress) -> list[Block]:
        """The blocks of the sample, with the faults of the whole table."""
        self.n_read = 0
        self.keys = [name for name in self.keys if table.header.has(name)]
        keys = [table.header.require(name) for name in self.keys]
        blocks = self._read(table, list(dict.fromkeys([*columns, *keys])), progress)
        head = []
        for block in blocks:
            head.append(block)
            if self.size is None and len(block.lines):
                self.size = rows_that_fit(block, table.header.find(self.target))
            if self.size is not None and self.n_read > self.size:
                ranks = _Ranks(self.seed, keys, table.options.missing)
                head = self._lowest(chain(_drained(head), blocks), ranks, self.size)
        self.n_kept = sum(len(block.lines) for block in head)
        return head

    def _read(self, table: Table, columns: Sequence[int], progress: Progress) -> Iterator[Block]:
        for piece in table.pieces(columns):
            block = piece(())
            self.n_read += len(block.lines)
            progress(Advance("Reading", table.share_read() or 0, 1))
            yield block
            if block.faults and self.strict:
                return

    def _lowest(self, blocks: Iterator[Block], ranks: "_Ranks", size: int) -> list[Block]:
        """The rows whose rank is among the `size` lowest, in their own order."""
        held: list[tuple[Block, Array]] = []
        faults: list[Fault] = []
        ceiling, n_held, room = np.uint64(2**64 - 1), 0, size * _SLACK
        for block in blocks:
            if self.on_block:
                self.on_block(block)
            faults += block.faults
            held.append(_up_to(ceiling, block, ranks.of(block)))
            n_held += len(held[-1][1])
            if n_held > room:
                ceiling = _thin_out(held, size)
                n_held = sum(len(own) for _, own in held)
                room = n_held * _SLACK
        _thin_out(held, size)
        first, *others = _merged([block for block, _ in held if len(block.lines)])
        return [replace(first, faults=faults), *others]


def rows_that_fit(block: Block, target: int | None) -> int:
    """How many rows like these can be trained on in the memory at hand, to two figures."""
    texts = (cells for cells in block.cells.values() if cells.dtype == pl.String)
    text_bytes = sum(int(cells.str.len_bytes().sum()) for cells in texts) / len(block.lines)
    row_bytes = _ROW_BYTES + _CELL_BYTES * len(block.cells) + _TEXT_BYTE_COPIES * text_bytes
    if target is not None and target in block.cells:
        row_bytes += _CLASS_BYTES * _count_outputs(as_text(block.cells[target]))
    spare = allowed_memory() - _FIXED_BYTES - _CORE_BYTES * allowed_cores()
    rows = max(spare, _LEAST_BYTES) / row_bytes
    step = 10 ** max(int(math.log10(rows)) - 1, 0)
    return max(int(rows // step * step), 1)


def _count_outputs(targets: pl.Series) -> int:
    """A guess at the classes, or 1 for a quantity, from cells that are not yet typed."""
    n_values = targets.n_unique()
    are_numbers = targets.str.contains(r"^\W*\d").sum() > targets.count() / 2
    return 1 if are_numbers and n_values > _MOST_NUMBERED_CLASSES else n_values


class _Ranks:
    """Ranks the rows of successive blocks. A row with no key is a group of its own."""

    def __init__(self, seed: int, keys: Sequence[int], missing: Sequence[str]) -> None:
        self._salt, self._keys, self._missing = seed.to_bytes(8), keys, missing
        # NumPy promises the same raw stream in every release, which polars' hashes do not.
        self._random = np.random.PCG64([seed, 1])

    def of(self, block: Block) -> Array:
        ranks = self._random.random_raw(len(block.lines))
        if not self._keys or not len(ranks):
            return ranks
        cells = {str(at): as_text(blanked(block.cells[at], self._missing)) for at in self._keys}
        keys = pl.DataFrame(cells).fill_null("")
        groups = keys.unique()
        group_ranks = pl.Series(list(map(self._of_group, groups.iter_rows())), dtype=pl.UInt64)
        joined = keys.join(
            groups.with_columns(rank=group_ranks), keys.columns, "left", maintain_order="left"
        )
        return joined["rank"].fill_null(pl.Series(ranks)).to_numpy()

    def _of_group(self, cells: Sequence[str]) -> int | None:
        if not any(words := [category_key(cell) for cell in cells]):
            return None
        key = "\0".join(words).encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=8, salt=self._salt).digest())


def _drained(blocks: list[Block]) -> Iterator[Block]:
    """The blocks, each let go as it is passed on."""
    while blocks:
        yield blocks.pop(0)


def _thin_out(held: list[tuple[Block, Array]], size: int) -> np.uint64:
    """Drops the rows that rank above the lowest `size`, and returns the highest rank left."""
    ceiling: np.uint64 = np.partition(np.concatenate([own for _, own in held]), size - 1)[size - 1]
    for at, (block, ranks) in enumerate(held):
        held[at] = _up_to(ceiling, block, ranks)
    return ceiling


def _up_to(ceiling: np.uint64, block: Block, ranks: Array) -> tuple[Block, Array]:
    rows: Integers = np.flatnonzero(ranks <= ceiling)
    cells = {at: column.gather(rows) for at, column in block.cells.items()}
    floats = {at: column[rows] for at, column in block.floats.items()}
    return Block(cells, block.lines[rows], [], floats), ranks[rows]


def _merged(blocks: Sequence[Block]) -> Iterator[Block]:
    """Joins neighbours of the same types, since readers judge a column by their first block."""

    def types(block: Block) -> object:
        return [column.dtype for column in block.cells.values()], set(block.floats)

    for _, group in groupby(blocks, types):
        alike = list(group)
        yield Block(
            {at: pl.concat([b.cells[at] for b in alike], rechunk=True) for at in alike[0].cells},
            np.concatenate([b.lines for b in alike]),
            [],
            {at: np.concatenate([b.floats[at] for b in alike]) for at in alike[0].floats},
        )


class StandIn(Table):
    """Has another table's header, properties and places, and cuts its rows in its own way."""

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table), unit=table.unit, points_may_group=table.points_may_group)
        self.source = table

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        return self._cut(columns)  # The source checks its own columns.

    def share_read(self) -> float | None:
        return self.source.share_read()

    def notes(self) -> list[str]:
        return self.source.notes()

    @property
    def places(self) -> Places:
        return self.source.places


class _SampledTable(StandIn):
    def __init__(self, table: Table, sample: Sample, progress: Progress) -> None:
        super().__init__(table)
        self._sample = sample
        self._progress = progress

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        blocks = self._sample.draw(self.source, columns, self._progress)
        if self._sample.is_partial and not (self._sample.strict and blocks[0].faults):
            self._progress(self._sample.note(self.name))
        return map(ready, _drained(blocks))
