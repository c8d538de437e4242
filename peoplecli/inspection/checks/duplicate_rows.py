"""Duplicate rows: finds exact copies in numbers that chance does not explain, and drops them."""

import hashlib
from collections.abc import Iterator

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Integers
from peoplecli.events import Note, Progress
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Profile
from peoplecli.messages import counted, listed, option, percent
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import RawColumn, is_identifier
from peoplecli.schema.roles import IGNORED
from peoplecli.schema.text import is_text

_SHUFFLED_ROWS = 200_000


def find_duplicate_rows(table: Profile) -> Iterator[Finding]:
    columns = [pl.Series(column.values) for column in table.columns]
    columns += [column.values for column in table.others if column.unusable != IGNORED]
    hashes = np.zeros(table.n_rows, dtype=np.uint64)
    for at, column in enumerate(columns):
        hashes += _cell_hashes(column, at)
    copies = (~pl.Series(hashes).is_first_distinct()).arg_true().to_numpy()
    if not len(copies):
        return
    by_chance = _copies_by_chance(columns, hashes)
    if len(copies) <= 2 * by_chance + 4 * np.sqrt(by_chance):
        return
    examples = [
        f"{table.place(row)} repeats {table.place(int(np.argmax(hashes == hashes[row])))}"
        for row in copies[:MOST_EXAMPLES].tolist()
    ]
    yield Finding(
        column=None,
        kind="duplicate_rows",
        rows=len(copies),
        examples=examples,
        cause=f"The table has {counted(len(copies), 'copy', 'copies')} of earlier rows "
        f"({percent(len(copies) / table.n_rows)}): {examples[0]}.",
        hint="A copy among the test rows flatters the model. If they are not separate cases, "
        f"train with {option('unique', True)}.",
    )


def _cell_hashes(column: pl.Series, at: int) -> Array:
    """64-bit hashes that differ by column. A row's hash is their sum, so one can be taken out."""
    factor = int.from_bytes(hashlib.blake2b(str(at).encode(), digest_size=8).digest()) | 1
    hashes: Array = column.hash().to_numpy() * np.uint64(factor)
    return hashes


def _copies_by_chance(columns: list[pl.Series], hashes: Array) -> float:
    """How many copies are left when the most varied column is shuffled.

    Separate cases in a few coarse columns are often alike, and shuffling one column leaves about
    as many so. It parts true copies. Unlike shuffling all, it keeps the links between the others.
    """
    varied = int(np.argmax([column.n_unique() for column in columns]))
    own = _cell_hashes(columns[varied], varied)
    random, n_trials = np.random.default_rng(0), min(max(_SHUFFLED_ROWS // len(own), 1), 20)
    shuffled = (hashes - own + random.permutation(own) for _ in range(n_trials))
    return len(own) - float(np.mean([pl.Series(each).n_unique() for each in shuffled]))


def distinct_rows(dataset: Dataset, progress: Progress) -> Integers:
    """The first of each set of exact copies. An ignored column tells no two rows apart."""
    columns = [column for column in dataset.columns if column.unusable != IGNORED]
    rows = _first_of_each(dataset, columns)
    text = f"Dropped {counted(len(dataset) - len(rows), 'copy', 'copies')} of other rows."
    if names := [column.name for column in columns if _names_rows(column)]:
        others = [column for column in columns if column.name not in names]
        if more := len(rows) - len(_first_of_each(dataset, others)):
            text += (
                f" {more:,} more differ only in {listed(names)}, "
                f"which {option('ignore')} would disregard."
            )
    progress(Note(text))
    return rows


def _first_of_each(dataset: Dataset, columns: list[RawColumn]) -> Integers:
    arrays = [pl.Series(a) for a in (dataset.targets, dataset.times) if a is not None]
    compared = [*(column.values for column in columns), *arrays]
    frame = pl.DataFrame({str(at): cells for at, cells in enumerate(compared)})
    firsts = frame.select(pl.struct(pl.all()).is_first_distinct().arg_true())
    return firsts.to_series().to_numpy().astype(np.int64)


def _names_rows(column: RawColumn) -> bool:
    return is_identifier(column) and not (column.kind == "string" and is_text(column.present()))
