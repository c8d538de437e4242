"""Scores one table: this thread reads and writes, while others parse, infer and format."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.schema.reading import Batch, RowReader
from peoplecli.scoring.runtime import Engine
from peoplecli.scoring.settings import Settings
from peoplecli.scoring.totals import Totals
from peoplecli.tables.cells import as_text
from peoplecli.tables.reader import Source
from peoplecli.tables.table import Fault, Table
from peoplecli.tables.text import BLOCK_BYTES
from peoplecli.tables.writer import Destination

_T = TypeVar("_T")


@dataclass(frozen=True)
class Scored:
    """One block's output, and how far through its table reading has come."""

    content: bytes
    totals: Totals
    faults: list[Fault]
    table: Table


class Scorer:
    def __init__(self, engine: Engine, settings: Settings, destination: Destination) -> None:
        self.engine, self.settings, self.destination = engine, settings, destination
        self.columns = [*settings.keep, *settings.result_columns(engine.card)]
        self._target = engine.card.schema.target
        self._labels = pl.Series(self._target.classes, dtype=pl.Enum(self._target.classes))
        coverage = settings.coverage
        self._floor = None if coverage is None else engine.card.set_floor(coverage)

    def blocks(self, source: Source, threads: int) -> Generator[Scored]:
        """The table's blocks in order, and last an empty one that carries the reader's notes."""
        card, settings = self.engine.card, self.settings
        # Output grows with the classes, so many classes get small blocks.
        block_bytes = max(BLOCK_BYTES * 4 // max(len(self._labels), 4), 1 << 13)
        with card.open(source, settings.options, settings.keep, block_bytes) as table:
            reader = RowReader(table, card.schema, settings.keep)
            jobs = (partial(self._score, table, piece) for piece in reader.pieces())
            for scored in _in_order(jobs, threads):
                if settings.on_error == "stop":
                    table.raise_first(scored.faults)
                yield scored
            closing = Totals.empty(card)
            closing.notes = reader.notes()
            kept = [pl.Series(dtype=pl.String)] * len(settings.keep)
            none = self._frame(kept, np.empty((0, len(self._labels)), np.float32))[0]
            yield Scored(self.destination.render(none).content, closing, [], table)

    def _score(self, table: Table, piece: Callable[[], Batch]) -> Scored:
        batch = piece()
        frame, counts = self._frame(batch.extras, self.engine.probabilities(batch.rows))
        rendered = self.destination.render(frame)
        first = str(table.error(batch.faults[0])) if batch.faults else None
        totals = Totals(batch.tally, counts, len(batch.faults), rendered.escaped, first)
        return Scored(rendered.content, totals, batch.faults, table)

    def _frame(self, kept: list[pl.Series], probabilities: Floats) -> tuple[pl.DataFrame, Integers]:
        chosen = self._target.decide(probabilities, self.settings.threshold)
        columns = [
            *(_empty_as_null(as_text(cells)) for cells in kept),
            self._labels.gather(pl.Series(chosen.astype(np.uint32))),
            *(pl.Series(column) for column in probabilities.T),
        ]
        if self._floor is not None:
            columns.append(self._sets(probabilities, self._floor))
        frame = pl.DataFrame(dict(zip(self.columns, columns, strict=True)))
        return frame, np.bincount(chosen, minlength=len(self._labels))

    def _sets(self, probabilities: Floats, floor: float) -> pl.Series:
        inside = pl.DataFrame({str(at): p >= floor for at, p in enumerate(probabilities.T)})
        members = [
            pl.when(pl.col(str(at))).then(pl.lit(label))
            for at, label in enumerate(self._target.classes)
        ]
        joined = inside.select(pl.concat_str(members, separator="|", ignore_nulls=True))
        return _empty_as_null(joined.to_series())


def _empty_as_null(text: pl.Series) -> pl.Series:
    """polars would write an empty string as a pair of quotes."""
    empty = text == ""
    return text.set(empty.fill_null(False), None) if empty.any() else text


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
