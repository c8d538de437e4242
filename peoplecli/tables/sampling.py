"""A uniform sample of a table's rows, drawn in one pass with memory in proportion to the sample.

Each row gets a random rank, which the rows of a group share, and those of lowest rank are kept.
Ranks depend only on the seed and on a row's position or group. So a saved model can find its rows
again from its settings, whatever the table's format and however it is cut into blocks.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores, allowed_memory
from peoplecli.events import Advance, Note, Progress
from peoplecli.messages import counted, listed, option
from peoplecli.tables.categories import category_key
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.faults import Fault
from peoplecli.tables.table import Block, Piece, StandIn, Table, ready

# An estimate of the peak memory of training. benchmarks/scale.py tests it under a real limit.
_FIXED_BYTES = 950e6
_BYTES_PER_CORE = 40e6
_BYTES_PER_ROW = 400
_BYTES_PER_CELL = 110
_BYTES_PER_ROW_AND_CLASS = 40
_COPIES_OF_TEXT = 4
# However little memory there is, a table that needs less than this is never sampled.
_MIN_BUDGET_BYTES = 100e6
# A target with more distinct numbers than this is taken for a regression's.
_MAX_NUMERIC_CLASSES = 100
# Kept rows may grow by this factor before they are thinned out again, so that it happens seldom.
_GROWTH_BEFORE_THINNING = 1.25
_MAX_RANK = np.uint64(2**64 - 1)


class Sample:
    """Draws about `size` rows, or as many as fit in memory, and keeps groups whole.

    Attributes:
        size: The rows wanted. If None, it is set from the memory at hand, and falls if later
            rows are longer.
        keys: The columns whose values define the groups.
        target: The target column. The more classes it has, the fewer rows fit in memory.
        strict: Stop at the first block with a bad row, for which the caller will raise.
        on_block: Called with every block of a table that turns out larger than the sample.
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
        self.n_read = 0
        self.n_kept = 0
        self.on_block: Callable[[Block], None] | None = None

    @classmethod
    def for_training(cls, config: Config, size: int | None) -> "Sample":
        keys = config.series if config.split_group is None else [config.split_group]
        return cls(size, config.seed, keys, target=config.target, strict=config.on_error == "stop")

    @property
    def is_partial(self) -> bool:
        return self.n_kept < self.n_read

    def of(self, table: Table, progress: Progress) -> Table:
        """A table of only the sample's rows, which keep their line numbers."""
        return _SampledTable(table, self, progress)

    def note(self, label: str) -> Note:
        groups = f", in whole groups of {listed(self.keys)}" if self.keys else ""
        drawn = f"{self.n_kept:,} of the {counted(self.n_read, 'row')} of {label}{groups}"
        if not self.is_automatic:
            return Note(f"Sampled {drawn}.")
        text = f"To fit in {allowed_memory() / 1e9:.1f} GB of memory, sampled {drawn}."
        return Note(f"{text} {option('sample', self.size)} repeats this.", warning=True)

    def among(self, n_rows: int, groups: Integers | None, progress: Progress) -> Integers:
        """The indices of a sample of a model's rows, which are already in memory."""
        if self.size is None or n_rows <= self.size:
            return np.arange(n_rows)
        groups = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        group_ranks = np.random.default_rng(self.seed).permutation(groups.max() + 1)
        ranks = group_ranks[groups]
        rows = np.flatnonzero(ranks <= _nth_lowest(ranks, self.size))
        progress(Note(f"Sampled {len(rows):,} of the model's {counted(n_rows, 'row')}."))
        return rows

    def draw(self, table: Table, columns: Sequence[int], progress: Progress) -> list[Block]:
        """The blocks of the sample, with the faults of the whole table."""
        self.n_read = 0
        self.keys = [name for name in self.keys if table.header.has(name)]
        key_columns = [table.header.require(name) for name in self.keys]
        blocks = self._read(table, list(dict.fromkeys([*columns, *key_columns])), progress)
        kept = []
        for block in blocks:
            kept.append(block)
            if self.size is not None and self.n_read > self.size:
                ranker = _Ranker(self.seed, key_columns, table.options.missing)
                kept = self._keep_lowest(chain(_drained(kept), blocks), ranker)
                break
        self.n_kept = sum(len(block.lines) for block in kept)
        return kept

    def _read(self, table: Table, columns: Sequence[int], progress: Progress) -> Iterator[Block]:
        n_bytes = 0.0
        for piece in table.pieces(columns):
            block = piece(())
            self.n_read += len(block.lines)
            if self.is_automatic and len(block.lines):
                n_bytes += _bytes_to_train(block, table.header.find(self.target))
                n_fitting = _rows_that_fit(n_bytes / self.n_read)
                self.size = min(self.size or n_fitting, n_fitting)
            progress(Advance("Reading", table.share_read() or 0, 1))
            yield block
            if block.faults and self.strict:
                return

    def _keep_lowest(self, blocks: Iterator[Block], ranker: "_Ranker") -> list[Block]:
        """The rows whose rank is among the `size` lowest, in the table's order."""
        kept: list[_RankedBlock] = []
        faults: list[Fault] = []
        max_rank = _MAX_RANK
        n_kept = 0
        n_over = 0  # Whole groups may exceed the size.
        size = 0
        for block in blocks:
            size = self.size or size
            if self.on_block:
                self.on_block(block)
            faults += block.faults
            kept.append(_RankedBlock(block, ranker.next_ranks(block)).up_to(max_rank))
            n_kept += len(kept[-1].ranks)
            if n_kept > (size + n_over) * _GROWTH_BEFORE_THINNING:
                max_rank = _thin_out(kept, size)
                n_kept = sum(len(ranked.ranks) for ranked in kept)
                n_over = n_kept - size
        _thin_out(kept, size)
        first, *others = _merged([ranked.block for ranked in kept if len(ranked.ranks)])
        return [replace(first, faults=faults), *others]


class _SampledTable(StandIn):
    def __init__(self, table: Table, sample: Sample, progress: Progress) -> None:
        super().__init__(table)
        self._sample = sample
        self._progress = progress

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        sample = self._sample
        blocks = sample.draw(self.source, columns, self._progress)
        if sample.is_partial and not (sample.strict and blocks[0].faults):
            self._progress(sample.note(self.name))
        return map(ready, _drained(blocks))


def _bytes_to_train(block: Block, target: int | None) -> float:
    texts = (cells for cells in block.cells.values() if cells.dtype == pl.String)
    text_bytes = sum(int(cells.str.len_bytes().sum()) for cells in texts)
    row_bytes = _BYTES_PER_ROW + _BYTES_PER_CELL * len(block.cells)
    if target is not None and target in block.cells:
        row_bytes += _BYTES_PER_ROW_AND_CLASS * _guess_n_outputs(as_text(block.cells[target]))
    return row_bytes * len(block.lines) + _COPIES_OF_TEXT * text_bytes


def _rows_that_fit(row_bytes: float) -> int:
    """How many rows can be trained on in the memory at hand, to two figures."""
    budget = allowed_memory() - _FIXED_BYTES - _BYTES_PER_CORE * allowed_cores()
    n_rows = max(budget, _MIN_BUDGET_BYTES) / row_bytes
    step = 10 ** max(int(math.log10(n_rows)) - 1, 0)
    return max(int(n_rows // step * step), 1)


def _guess_n_outputs(targets: pl.Series) -> int:
    """The number of classes, or 1 for a regression, guessed from cells that are not yet parsed."""
    n_values = targets.n_unique()
    are_numbers = targets.str.contains(r"^\W*\d").sum() > targets.count() / 2
    return 1 if are_numbers and n_values > _MAX_NUMERIC_CLASSES else n_values


class _Ranker:
    """Ranks the rows of successive blocks. A row whose keys are all empty is a group by itself.

    Saved models depend on these ranks, so they must never change.
    """

    def __init__(self, seed: int, key_columns: Sequence[int], missing: Sequence[str]) -> None:
        self._salt = seed.to_bytes(8)
        self._key_columns = key_columns
        self._missing = missing
        # NumPy promises the same raw stream in every release, which polars' hashes do not.
        self._random = np.random.PCG64([seed, 1])

    def next_ranks(self, block: Block) -> Array:
        row_ranks = self._random.random_raw(len(block.lines))
        if not self._key_columns or not len(row_ranks):
            return row_ranks
        cells = {
            str(position): as_text(blanked(block.cells[position], self._missing))
            for position in self._key_columns
        }
        keys = pl.DataFrame(cells).fill_null("")
        groups = keys.unique()
        group_ranks = pl.Series(list(map(self._group_rank, groups.iter_rows())), dtype=pl.UInt64)
        groups = groups.with_columns(rank=group_ranks)
        rows = keys.join(groups, on=keys.columns, how="left", maintain_order="left")
        return rows["rank"].fill_null(pl.Series(row_ranks)).to_numpy()

    def _group_rank(self, cells: Sequence[str]) -> int | None:
        keys = [category_key(cell) for cell in cells]
        if not any(keys):
            return None
        digest = hashlib.blake2b("\0".join(keys).encode(), digest_size=8, salt=self._salt).digest()
        return int.from_bytes(digest)


class _RankedBlock(NamedTuple):
    block: Block
    ranks: Array

    def up_to(self, max_rank: np.uint64) -> "_RankedBlock":
        """The rows whose rank is at most `max_rank`, without the block's faults."""
        rows = np.flatnonzero(self.ranks <= max_rank)
        block = Block(
            cells={position: cells.gather(rows) for position, cells in self.block.cells.items()},
            lines=self.block.lines[rows],
            floats={position: floats[rows] for position, floats in self.block.floats.items()},
        )
        return _RankedBlock(block, self.ranks[rows])


def _thin_out(kept: list[_RankedBlock], size: int) -> np.uint64:
    """Drop, in place, the rows that rank above the lowest `size`. Returns the highest rank left."""
    max_rank = _nth_lowest(np.concatenate([ranked.ranks for ranked in kept]), size)
    for index, ranked in enumerate(kept):
        kept[index] = ranked.up_to(max_rank)
    return max_rank


def _nth_lowest(ranks: Array, n: int) -> np.uint64:
    rank: np.uint64 = np.partition(ranks, n - 1)[n - 1]
    return rank


def _drained(blocks: list[Block]) -> Iterator[Block]:
    """Yield the blocks and remove each from the list, so that its memory can be freed."""
    while blocks:
        yield blocks.pop(0)


def _merged(blocks: Sequence[Block]) -> Iterator[Block]:
    """Join consecutive blocks of the same types, as notation is inferred from the first block."""

    def types(block: Block) -> object:
        return [cells.dtype for cells in block.cells.values()], set(block.floats)

    for _, group in groupby(blocks, types):
        run = list(group)
        merged = Block({}, np.concatenate([block.lines for block in run]))
        for position in run[0].cells:
            parts = [block.cells[position] for block in run]
            merged.cells[position] = pl.concat(parts, rechunk=True)
        for position in run[0].floats:
            merged.floats[position] = np.concatenate([block.floats[position] for block in run])
        yield merged
