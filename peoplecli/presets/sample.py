"""Our own generator of People rows. Its constants are a fit to the author's 240."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.config import SampleLayout
from peoplecli.presets import COLUMNS
from peoplecli.tables.encoded import DIVISORS, LEVELS
from peoplecli.tables.writer import Destination, is_stdout

SEXES = LEVELS["sex"]
STATES = LEVELS["state"]
POLITICS = LEVELS["politics"]
_CONSERVATIVE, _MODERATE, _LIBERAL = range(3)
_CHUNK_ROWS = 100_000
_USUAL_POLITICS = 0.75  # The share of people who have the usual politics of their age and sex.


def write_sample(n_rows: int, seed: int, layout: SampleLayout, path: Path | None) -> None:
    destination = Destination(None if path and is_stdout(path) else path)
    # Parquet and JSON Lines always name their columns, so they always hold the table.
    as_table = layout == "table" or not destination.is_delimited
    with destination.open([column.name for column in COLUMNS], header=as_table) as write:
        for people in sample_people(n_rows, seed):
            write(destination.render(people if as_table else encoded(people)).content)


def sample_people(n_rows: int, seed: int) -> Iterator[pl.DataFrame]:
    """Chunks of made-up people. One seed gives one sequence, however much of it is asked for."""
    random = np.random.default_rng(seed)
    for start in range(0, max(n_rows, 1), _CHUNK_ROWS):
        yield _people(random).head(n_rows - start)


def _people(random: np.random.Generator) -> pl.DataFrame:
    female = random.integers(2, size=_CHUNK_ROWS)
    age = random.integers(18, 69, size=_CHUNK_ROWS)
    state = random.integers(3, size=_CHUNK_ROWS)
    # Moderate in mid-life. Young men and older women are conservative, the others liberal.
    young_or_old = np.where((age < 30) == female, _LIBERAL, _CONSERVATIVE)
    usual = np.where((age >= 30) & (age <= 52), _MODERATE, young_or_old)
    other = (usual + random.integers(1, 3, size=_CHUNK_ROWS)) % 3
    politics = np.where(random.random(_CHUNK_ROWS) < _USUAL_POLITICS, usual, other)
    income = (
        15_200
        + 1_000 * age
        - 4_900 * female
        - np.array([0, 200, 2_000])[state]
        - np.array([0, 2_800, 5_700])[politics]
        + random.normal(0, 2_600, size=_CHUNK_ROWS)
    )
    return pl.DataFrame(
        {
            "sex": pl.Series(SEXES).gather(female),
            "age": age,
            "state": pl.Series(STATES).gather(state),
            "income": np.round(income).astype(np.int64),
            "politics": pl.Series(POLITICS).gather(politics),
        }
    )


def encoded(people: pl.DataFrame) -> pl.DataFrame:
    """The author's nine-field layout, with male as 0."""

    def one_hot(name: str, levels: tuple[str, ...]) -> list[pl.Expr]:
        return [(pl.col(name) == level).cast(pl.Int8).alias(level) for level in levels]

    def divided(name: str, decimals: int) -> pl.Expr:
        return (pl.col(name) / DIVISORS[name]).round(decimals)

    return people.select(
        *one_hot("sex", SEXES[1:]),
        divided("age", 2),
        *one_hot("state", STATES),
        divided("income", 5),
        *one_hot("politics", POLITICS),
    )
