"""The scoring loop: this thread reads and writes blocks, while a pool parses, infers and formats.

`Scorer.score_into` is the only way to a scored table: for a file, stdout, a worker or an upload.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.config import OnError, check_choice
from peoplecli.errors import DataError, UsageError
from peoplecli.inference.engines import no_outputs
from peoplecli.inference.predictor import Predictor, check_reasons
from peoplecli.inference.reasons import NO_REASON, reason_text
from peoplecli.messages import listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.schema.read import RowReader, notations_by_name
from peoplecli.schema.rows import Rows
from peoplecli.scoring.repeats import Repeats, period_cells
from peoplecli.scoring.totals import ScoreTotals
from peoplecli.tables.cells import as_text, normalize
from peoplecli.tables.faults import REJECT_COLUMNS, Fault, Reject
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.stored import kept_cells, kept_text
from peoplecli.tables.table import Block, Header, Table
from peoplecli.tables.text import BLOCK_BYTES
from peoplecli.tables.workbook import SheetSettings
from peoplecli.tables.writer import Destination

# Reasons cost so much more than reading that even a small file is worth splitting among threads.
_ROWS_PER_JOB_WITH_REASONS = 1_000
_MAX_OUTPUTS_FOR_FULL_BLOCKS = 4
_MIN_BLOCK_BYTES = 1 << 13
_KEEP_ALL = option("keep_all", True)

# Called with a source, the share of it that is read (if known), and the rows just scored.
OnBlock = Callable[[Source, float | None, int], None]
# Parses one block of a table when it is called, on any thread.
_Piece = Callable[[], Block]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """What a scoring run writes for each row. Receipts hash these fields by name."""

    keep: Sequence[str] = ()
    keep_all: bool = False
    threshold: float | None = None
    coverage: float | None = None
    reasons: int = 0
    stamp: bool = False
    on_error: OnError = "stop"
    escape: bool = True
    options: ReadOptions = field(default_factory=ReadOptions)

    def check(self, card: Card) -> None:
        """Refuse settings that contradict each other, or do not suit the model."""
        check_choice(option("on_error"), self.on_error, OnError)
        if self.keep and self.keep_all:
            raise UsageError(f"{_KEEP_ALL} keeps every column, so leave {option('keep')} out.")
        _check_kept_names(self.keep, self.result_names(card))

    def result_names(self, card: Card) -> list[str]:
        """The output's columns that follow the kept ones."""
        target = card.schema.target.with_threshold(self.threshold)
        names = list(target.columns(no_outputs(card.schema), card.cutoffs(self.coverage)))
        names += [f"reason_{rank + 1}" for rank in range(check_reasons(self.reasons))]
        if self.stamp:
            names.append("model")
        return names


@dataclass(frozen=True)
class _Input:
    """A source that is open for scoring, and the names of the columns that are copied from it."""

    source: Source
    table: Table
    reader: RowReader
    kept_names: list[str]


@dataclass(frozen=True)
class _ScoredBlock:
    """One block's output, ready to write, with its counts and its bad rows."""

    input: _Input
    content: bytes
    totals: ScoreTotals
    faults: list[Fault]
    cells: Integers


class _NothingScored(Exception):
    """Leaves the earlier output in place when every row was bad."""


class Scorer:
    """Scores tables with one predictor, under settings that have passed `ScoreSettings.check`.

    With `either_way`, a row's reasons are its largest moves, and each says its direction.
    """

    def __init__(
        self, predictor: Predictor, settings: ScoreSettings, *, either_way: bool = False
    ) -> None:
        self._either_way = either_way
        self.predictor = predictor
        self.settings = settings
        self.card = predictor.card
        self._target = predictor.schema.target.with_threshold(settings.threshold)
        self._result_names = settings.result_names(self.card)
        # A reason quotes its cell as it was typed, so with reasons every feature is read as text.
        features = predictor.schema.in_row_order
        self._quoted_names = [column.name for column in features] if settings.reasons else []

    def score_into(
        self,
        destination: Destination,
        sources: Sequence[Source],
        *,
        threads: int,
        reject: Reject,
        on_block: OnBlock,
        even_if_all_bad: bool = False,
    ) -> ScoreTotals:
        """Write the scores of all the sources, in order, as one table."""
        totals = ScoreTotals.empty(self.card)
        repeats = Repeats()
        blocks = self._scored_blocks(sources, destination, threads)
        with closing(blocks), suppress(_NothingScored):
            # The output opens after the first block, when the columns of --keep-all are known.
            first_block = next(blocks)
            names = [*first_block.input.kept_names, *self._result_names]
            sheet = SheetSettings(
                notations=notations_by_name(self.card.schema),
                options=first_block.input.table.options,
                points_may_group=first_block.input.table.points_may_group,
            )
            with destination.open(names, sheet=sheet) as write:
                totals.escaped = destination.header(names).escaped
                for block in chain([first_block], blocks):
                    table = block.input.table
                    if block.content:
                        write(block.content)
                    if block.faults:
                        reject(table.places.rejects(block.faults))
                    totals.add(block.totals)
                    repeats.add(block.cells)
                    on_block(block.input.source, table.share_read(), block.totals.tally.rows)
                if totals.all_bad and not even_if_all_bad:
                    raise _NothingScored
        totals.has_repeats = repeats.found()
        return totals

    def _scored_blocks(
        self, sources: Sequence[Source], destination: Destination, threads: int
    ) -> Generator[_ScoredBlock]:
        """Each source's blocks in order, followed by its `_end_block`."""
        kept_names = None
        for source in sources:
            with self._open(source, kept_names) as opened:
                kept_names = opened.kept_names
                opened.table.keeps_stored.update(opened.reader.extras[: len(kept_names)])
                pieces: Iterable[_Piece] = opened.reader.pieces()
                if self.settings.reasons:
                    pieces = _split_pieces(pieces, _ROWS_PER_JOB_WITH_REASONS)
                score_block = partial(self._score_block, opened, destination)
                with closing(ordered_map(score_block, pieces, threads)) as blocks:
                    for block in blocks:
                        if self.settings.on_error == "stop":
                            opened.table.raise_first(block.faults)
                        yield block
                yield self._end_block(opened, destination)

    @contextmanager
    def _open(self, source: Source, kept_names: list[str] | None) -> Iterator[_Input]:
        """Open a source. `kept_names` are those of the output's first source, if this is not it."""
        settings = self.settings
        block_bytes = _block_bytes(self._target.n_outputs)
        with self.card.open(source, settings.options, settings.keep, block_bytes) as table:
            if settings.keep_all:
                _name_unnamed_columns(table)
                names = [table.header.names[index] for index in table.header.distinct()]
            else:
                names = list(settings.keep)
            if kept_names is None:
                _check_kept_names(names, self._result_names)
                kept_names = names
            else:
                _check_no_column_is_lost(table, names, kept_names)
            reader = RowReader(table, self.card.schema, [*kept_names, *self._quoted_names])
            yield _Input(source, table, reader, kept_names)

    def _score_block(self, opened: _Input, destination: Destination, piece: _Piece) -> _ScoredBlock:
        """Parse, infer and format one block. This runs on the pool."""
        reader = opened.reader
        block = piece()
        rows = reader.rows(block)
        outputs = self.predictor.outputs(rows)
        n_kept = len(opened.kept_names)
        extra_cells = [_kept(block, position, destination) for position in reader.extras[:n_kept]]
        extra_cells += [as_text(block.cells[position]) for position in reader.extras[n_kept:]]
        frame = self._output_frame(opened.kept_names, extra_cells, rows, outputs)
        rendered = destination.render(frame)

        totals = ScoreTotals.of(self.card, reader.tally(block, rows), outputs, frame["prediction"])
        totals.escaped = rendered.escaped
        totals.rejected = len(block.faults)
        if block.faults:
            totals.first_rejection = opened.table.error(block.faults[0]).message
        cells = period_cells(self.card.schema, rows)
        return _ScoredBlock(opened, rendered.content, totals, block.faults, cells)

    def _end_block(self, opened: _Input, destination: Destination) -> _ScoredBlock:
        """A block of no rows. It carries the reader's notes, and an empty table's column types."""
        schema = self.card.schema
        no_cells = [pl.Series(dtype=pl.String) for _ in opened.reader.extras]
        no_rows = schema.background(0)
        frame = self._output_frame(opened.kept_names, no_cells, no_rows, no_outputs(schema))
        totals = ScoreTotals.empty(self.card)
        totals.notes = opened.reader.notes()
        content = destination.render(frame).content
        return _ScoredBlock(opened, content, totals, faults=[], cells=np.zeros(0, np.int64))

    def _output_frame(
        self, kept_names: list[str], extra_cells: list[pl.Series], rows: Rows, outputs: Floats
    ) -> pl.DataFrame:
        """A block of the output. `extra_cells` are the kept columns, then those to quote."""
        n_kept = len(kept_names)
        columns = extra_cells[:n_kept]
        cutoffs = self.card.cutoffs(self.settings.coverage, rows)
        columns += self._target.columns(outputs, cutoffs).values()
        if self.settings.reasons:
            columns += self._reason_columns(extra_cells[n_kept:], rows, outputs)
        if self.settings.stamp:
            columns.append(pl.repeat(self.card.fingerprint, len(rows), eager=True))
        return pl.DataFrame(dict(zip([*kept_names, *self._result_names], columns, strict=True)))

    def _reason_columns(
        self, feature_texts: list[pl.Series], rows: Rows, outputs: Floats
    ) -> list[pl.Series]:
        names = self._quoted_names
        cells = [text.to_list() for text in feature_texts]
        reasons = self.predictor.reasons
        if self._either_way:
            ranked, directions = reasons.either_way(rows, outputs, self.settings.reasons)
        else:
            ranked = reasons.strongest(rows, outputs, self.settings.reasons)
            directions = np.full(ranked.shape, "", dtype=object)
        columns = []
        for features, endings in zip(ranked.tolist(), directions.tolist(), strict=True):
            texts = [
                None if at == NO_REASON else reason_text(names[at], cells[at][row]) + endings[row]
                for row, at in enumerate(features)
            ]
            columns.append(pl.Series(texts, dtype=pl.String))
        return columns


def ordered_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result]:
    """`map` on a pool of threads. It takes only enough items ahead to keep the pool busy."""
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > threads + 1 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def rejects_to(path: Path | None, *, escape: bool, staged: Path | None = None) -> Iterator[Reject]:
    """Open a table of rejected rows. With no path, they are dropped."""
    if path is None:
        yield lambda rows: None
        return
    destination = Destination(path, escape, staged)
    with destination.open(list(REJECT_COLUMNS)) as write:
        yield lambda rows: write(destination.render(rows).content)
        # Parquet and .xlsx need at least one block.
        write(destination.render(pl.DataFrame(schema=REJECT_COLUMNS)).content)


def _block_bytes(n_outputs: int) -> int:
    """The size of an input block. Its output grows with the classes, so many get small blocks."""
    if n_outputs <= _MAX_OUTPUTS_FOR_FULL_BLOCKS:
        return BLOCK_BYTES
    return max(BLOCK_BYTES * _MAX_OUTPUTS_FOR_FULL_BLOCKS // n_outputs, _MIN_BLOCK_BYTES)


def _check_kept_names(kept_names: Sequence[str], result_names: Sequence[str]) -> None:
    taken = set(map(normalize, result_names))
    for name in kept_names:
        if normalize(name) in taken:
            raise UsageError(
                f"Keeping {quoted(name)} would give the output two columns of that name.",
                hint="Rename it in the input, or leave it out.",
            )
        taken.add(normalize(name))


def _check_no_column_is_lost(table: Table, names: list[str], kept_names: list[str]) -> None:
    lost = set(map(normalize, names)) - set(map(normalize, kept_names))
    if lost:
        raise DataError(
            f"{table.name} has columns that the first file lacks: {listed(sorted(lost))}.",
            hint=f"{_KEEP_ALL} would lose them, so score into a folder with "
            f"{option('output', metavar='DIR/')}.",
        )


def _name_unnamed_columns(table: Table) -> None:
    """Name columns by position if several have no name, as a spreadsheet's spare ones do."""
    header = table.header
    if header.names.count("") > 1:
        names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
        table.header = Header(header.source, names, header.index)


def _kept(block: Block, position: int, destination: Destination) -> pl.Series:
    """A column to copy: with its source's types if both ends have types, and else as text."""
    if not destination.is_delimited:
        cells = kept_cells(block, position, natively=destination.is_parquet)
        if cells is not None:
            return cells
    text = kept_text(block, position)
    is_empty = text == ""  # polars would write it as a pair of quotes.
    return text.set(is_empty.fill_null(False), None) if is_empty.any() else text


def _split_pieces(pieces: Iterable[_Piece], max_rows: int) -> Iterator[_Piece]:
    """Parse each piece here, and cut it into smaller ones. The first of those has its faults."""
    for piece in pieces:
        block = piece()
        for start in range(0, max(len(block.lines), 1), max_rows):
            rows = slice(start, start + max_rows)
            cells = {index: column[rows] for index, column in block.cells.items()}
            stored = {index: column[rows] for index, column in block.stored.items()}
            floats = {
                index: np.ascontiguousarray(column[rows]) for index, column in block.floats.items()
            }
            faults = block.faults if start == 0 else []
            yield partial(Block, cells, block.lines[rows], faults, floats, stored)
