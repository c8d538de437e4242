"""Scores any number of sources into one output, and lists the rows that were rejected."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import polars as pl

from peoplecli.messages import printable
from peoplecli.scoring.stream import Scorer
from peoplecli.scoring.totals import Totals
from peoplecli.tables.reader import Source
from peoplecli.tables.table import Fault
from peoplecli.tables.writer import Destination

REJECT_COLUMNS = {"file": pl.String, "line": pl.Int64, "column": pl.String, "cause": pl.String}

Reject = Callable[[pl.DataFrame], None]
# Called with a source, the share of it that is read (if known), and the rows just scored.
OnBlock = Callable[[Source, float | None, int], None]


class _NothingScored(Exception):
    """Leaves the earlier output in place when every row was bad."""


def score_into(
    scorer: Scorer,
    sources: Sequence[Source],
    *,
    threads: int,
    reject: Reject,
    on_block: OnBlock,
    even_if_all_bad: bool = False,
) -> Totals:
    totals = Totals.empty(scorer.engine.card)
    if not scorer.destination.is_parquet:
        totals.escaped = scorer.destination.header(scorer.columns).escaped
    with suppress(_NothingScored), scorer.destination.open(scorer.columns) as write:
        for source in sources:
            with closing(scorer.blocks(source, threads)) as blocks:
                for scored in blocks:
                    if scored.content:
                        write(scored.content)
                    if scored.faults:
                        reject(_listed(scored.table.name, scored.faults))
                    totals.add(scored.totals)
                    on_block(source, scored.table.share_read(), scored.totals.tally.rows)
        if totals.all_bad and not even_if_all_bad:
            raise _NothingScored
    return totals


@contextmanager
def rejects_to(path: Path | None, *, escape: bool, staged: Path | None = None) -> Iterator[Reject]:
    if path is None:
        yield lambda rows: None
        return
    destination = Destination(path, escape, staged)
    with destination.open(list(REJECT_COLUMNS)) as write:
        yield lambda rows: write(destination.render(rows).content)
        write(destination.render(pl.DataFrame(schema=REJECT_COLUMNS)).content)


def _listed(source: str, faults: list[Fault]) -> pl.DataFrame:
    rows = [(printable(source), fault.line, fault.column, fault.cause) for fault in faults]
    return pl.DataFrame(rows, schema=REJECT_COLUMNS, orient="row")
