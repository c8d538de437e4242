"""Large files of distinct made-up rows."""

import numpy as np
import polars as pl

from peoplecli.presets.sample import encoded, sample_people


def distinct_people(n_rows: int) -> pl.DataFrame:
    """The generator's people, with cents added to their incomes so that no two rows are equal."""
    people = pl.concat(sample_people(int(n_rows * 1.05) + 100, seed=7))
    cents = np.random.default_rng(0).integers(100, size=people.height)
    people = people.with_columns(((100 * pl.col("income") + cents) / 100).round(2))
    return people.unique(maintain_order=True).head(n_rows)


def write_encoded(people: pl.DataFrame, path: str) -> None:
    income = (people["income"] / 100_000).round(7)
    encoded(people).with_columns(income).write_csv(path, separator="\t", include_header=False)


def resampled(table: pl.DataFrame, n_rows: int) -> pl.DataFrame:
    """Rows drawn from a real table, made distinct by shuffling its three most varied numbers."""
    rows = table.sample(int(n_rows * 1.1), with_replacement=True, seed=0)
    numbers = [column for column in table if column.dtype.is_numeric()]
    varied = sorted(numbers, key=pl.Series.n_unique)[-3:]
    shuffled = [rows[column.name].shuffle(seed) for seed, column in enumerate(varied)]
    return rows.with_columns(shuffled).unique(maintain_order=True).head(n_rows)


def fifteen_columns(n_rows: int) -> pl.DataFrame:
    """Eight numbers, six categories and a target that depends on them nonlinearly."""
    random = np.random.default_rng(0)
    x = random.normal(size=(8, n_rows))
    codes = [random.integers(size, size=n_rows) for size in (2, 5, 12, 30, 50, 3_000)]
    effects = sum(random.normal(0, 0.4, code.max() + 1)[code] for code in codes)
    logit = x[0] * x[1] + np.sin(2 * x[2]) + x[3] + effects
    numbers = {f"x{at}": column.round(4) for at, column in enumerate(x)}
    words = {f"c{at}": "level " + pl.Series(code).cast(pl.String) for at, code in enumerate(codes)}
    return pl.DataFrame({**numbers, **words, "y": logit + random.logistic(size=n_rows) > 0})
