"""Duplicate rows: exact copies, in numbers that chance does not explain."""

import hashlib
from collections.abc import Iterator

import numpy as np
import polars as pl

from peoplecli.arrays import Array
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Profile
from peoplecli.messages import counted, option, percent
from peoplecli.schema.roles import IGNORED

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
