"""Scores tables into one output: this thread reads and writes; others parse, infer and format."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.config import OnError, check_choice
from peoplecli.errors import DataError, UsageError
from peoplecli.inference.engines import no_outputs
from peoplecli.inference.predictor import Predictor, check_reasons
from peoplecli.inference.reasons import reason_text
from peoplecli.messages import listed, option, quoted
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.scoring.totals import Totals
from peoplecli.tables.cells import as_text
from peoplecli.tables.faults import REJECT_COLUMNS, Fault, Reject
from peoplecli.tables.names import Header, normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import BLOCK_BYTES, Source
from peoplecli.tables.table import Block, Table
from peoplecli.tables.writer import Destination

# Reasons cost so much more than reading that even a small file is worth sharing out.
_ROWS_PER_JOB_WITH_REASONS = 1_000
_KEEP_ALL = option("keep_all", True)

# Called with a source, the share of it that is read (if known), and the rows just scored.
OnBlock = Callable[[Source, float | None, int], None]
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a scoring run writes for each row."""

    keep: Sequence[str] = ()
    keep_all: bool = False
    threshold: float | None = None
    coverage: float | None = None
    reasons: int = 0
    stamp: bool = False
    on_error: OnError = "stop"
    escape: bool = True
    options: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class _Scored:
    """One block's output, ready to write, with its counts and its bad rows."""

    content: bytes
    totals: Totals
    faults: list[Fault]
    table: Table


class _NothingScored(Exception):
    """Leaves the earlier output in place when every row was bad."""


class Scorer:
    """Maps a `Predictor` over blocks. Making one checks the settings against the model."""

    def __init__(self, predictor: Predictor, settings: Settings) -> None:
        check_choice(option("on_error"), settings.on_error, OnError)
        if settings.keep and settings.keep_all:
            raise UsageError(f"{_KEEP_ALL} keeps every column, so leave {option('keep')} out.")
        self._predictor, self._settings, self._card = predictor, settings, predictor.card
        self._target = predictor.schema.target.with_threshold(settings.threshold)
        self._cutoffs = predictor.card.cutoffs(settings.coverage)
        self._results = [
            *self._target.columns(no_outputs(predictor.schema), self._cutoffs),
            *(f"reason_{rank + 1}" for rank in range(check_reasons(settings.reasons))),
            *(["model"] if settings.stamp else []),
        ]
        self._kept = self._checked(list(settings.keep))

    def score_into(
        self,
        destination: Destination,
        sources: Sequence[Source],
        *,
        threads: int,
        reject: Reject,
        on_block: OnBlock,
        even_if_all_bad: bool = False,
    ) -> Totals:
        totals, write = Totals.empty(self._card), None
        with suppress(_NothingScored), ExitStack() as stack:
            for at, source in enumerate(sources):
                with closing(self._blocks(source, destination, threads, first=not at)) as blocks:
                    for scored in blocks:
                        if write is None:  # Only now are the columns of --keep-all known.
                            columns = [*self._kept, *self._results]
                            opened = destination.open(columns, source=scored.table)
                            write = stack.enter_context(opened)
                            totals.escaped = destination.header(columns).escaped
                        if scored.content:
                            write(scored.content)
                        if scored.faults:
                            reject(scored.table.places.rejects(scored.faults))
                        totals.add(scored.totals)
                        on_block(source, scored.table.share_read(), scored.totals.tally.rows)
            if totals.all_bad and not even_if_all_bad:
                raise _NothingScored
        return totals

    def _checked(self, kept: list[str]) -> list[str]:
        taken = set(map(normalize, self._results))
        for name in kept:
            if normalize(name) in taken:
                raise UsageError(
                    f"Keeping {quoted(name)} would give the output two columns of that name.",
                    hint="Rename it in the input, or leave it out.",
                )
            taken.add(normalize(name))
        return kept

    def _keep_all(self, table: Table, *, first: bool) -> None:
        if (header := table.header).names.count("") > 1:  # As a spreadsheet's spare columns are.
            numbered = [name or f"column {at}" for at, name in enumerate(header.names, 1)]
            table.header = Header(header.source, numbered, header.index)
        names = [table.header.names[at] for at in table.header.distinct()]
        if first:
            self._kept = self._checked(names)
        elif extra := set(map(normalize, names)) - set(map(normalize, self._kept)):
            raise DataError(
                f"{table.name} has columns that the first file lacks: {listed(sorted(extra))}.",
                hint=f"{_KEEP_ALL} would lose them, so score into a folder with "
                f"{option('output', metavar='DIR/')}.",
            )

    def _blocks(
        self, source: Source, destination: Destination, threads: int, *, first: bool
    ) -> Generator[_Scored]:
        """The table's blocks in order, and last an empty one that carries the reader's notes."""
        card, settings = self._card, self._settings
        # Output grows with the classes, so many classes get small blocks.
        block_bytes = max(BLOCK_BYTES * 4 // max(self._target.n_outputs, 4), 1 << 13)
        with card.open(source, settings.options, settings.keep, block_bytes) as table:
            if settings.keep_all:
                self._keep_all(table, first=first)
            # A reason quotes its cell as it was typed.
            quoted_columns = [c.name for c in card.schema.in_row_order if settings.reasons]
            reader = RowReader(table, card.schema, [*self._kept, *quoted_columns])
            pieces = _in_slices(reader.pieces()) if settings.reasons else reader.pieces()
            jobs = (partial(self._score, reader, destination, piece) for piece in pieces)
            for scored in _in_order(jobs, threads):
                if settings.on_error == "stop":
                    table.raise_first(scored.faults)
                yield scored
            totals, nothing = Totals.empty(card), pl.Series(dtype=pl.String)
            totals.notes = reader.notes()
            rows = card.schema.background(0)
            frame = self._frame([nothing] * len(reader.extras), rows, no_outputs(card.schema))
            yield _Scored(destination.render(frame).content, totals, [], table)

    def _score(
        self, reader: RowReader, destination: Destination, piece: Callable[[], Block]
    ) -> _Scored:
        rows = reader.rows(block := piece())
        outputs = self._predictor.outputs(rows)
        frame = self._frame([block.cells[at] for at in reader.extras], rows, outputs)
        rendered = destination.render(frame)
        totals = Totals.of(self._card, reader.tally(block, rows), outputs, frame["prediction"])
        totals.rejected, totals.escaped = len(block.faults), rendered.escaped
        if block.faults:
            totals.first_rejection = reader.table.error(block.faults[0]).message
        return _Scored(rendered.content, totals, block.faults, reader.table)

    def _frame(self, extras: list[pl.Series], rows: Rows, outputs: Floats) -> pl.DataFrame:
        texts = [as_text(cells.alias("")) for cells in extras]
        columns = [
            *map(_empty_as_null, texts[: len(self._kept)]),
            *self._target.columns(outputs, self._cutoffs).values(),
        ]
        if self._settings.reasons:
            cells = [own.to_list() for own in texts[len(self._kept) :]]
            names = [column.name for column in self._card.schema.in_row_order]
            for ranked in self._predictor.reasons.strongest(rows, outputs, self._settings.reasons):
                named = [
                    None if at < 0 else reason_text(names[at], cells[at][row])
                    for row, at in enumerate(ranked.tolist())
                ]
                columns.append(pl.Series(named, dtype=pl.String))
        if self._settings.stamp:
            columns.append(pl.repeat(self._card.fingerprint, len(rows), eager=True))
        return pl.DataFrame(dict(zip([*self._kept, *self._results], columns, strict=True)))


@contextmanager
def rejects_to(path: Path | None, *, escape: bool, staged: Path | None = None) -> Iterator[Reject]:
    if path is None:
        yield lambda rows: None
        return
    destination = Destination(path, escape, staged)
    with destination.open(list(REJECT_COLUMNS)) as write:
        yield lambda rows: write(destination.render(rows).content)
        write(destination.render(pl.DataFrame(schema=REJECT_COLUMNS)).content)


def _empty_as_null(text: pl.Series) -> pl.Series:
    """polars would write an empty string as a pair of quotes."""
    empty = text == ""
    return text.set(empty.fill_null(False), None) if empty.any() else text


def _in_slices(pieces: Iterable[Callable[[], Block]]) -> Iterator[Callable[[], Block]]:
    for piece in pieces:
        block = piece()
        for start in range(0, max(len(block.lines), 1), _ROWS_PER_JOB_WITH_REASONS):
            rows = slice(start, start + _ROWS_PER_JOB_WITH_REASONS)
            cells = {at: own[rows] for at, own in block.cells.items()}
            floats = {at: np.ascontiguousarray(own[rows]) for at, own in block.floats.items()}
            yield partial(Block, cells, block.lines[rows], [] if start else block.faults, floats)


def _in_order(jobs: Iterable[Callable[[], _T]], threads: int) -> Iterator[_T]:
    """Run jobs on a pool, never taking more of them than keeps it busy."""
    if threads == 1:
        yield from (job() for job in jobs)
        return
    running: deque[Future[_T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            running.append(pool.submit(job))
            while running and (len(running) > threads + 1 or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
