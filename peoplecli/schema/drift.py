"""How the values that a model is given compare with those it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.events import Note
from peoplecli.messages import counted, quoted
from peoplecli.schema.columns import CategoryColumn, Column, NumberColumn
from peoplecli.tables.cells import MISSING_WORDS, as_text

_BINNED_PER_BLOCK = 1_024
_DRIFTED = 0.25
_FEWEST_FOR_DRIFT = 100


@dataclass(frozen=True)
class ColumnCounts:
    """`drift` is the population stability index against the training rows."""

    name: str
    missing: int
    unseen: int
    out_of_range: int
    drift: float | None
    drifted: bool


@dataclass
class Tally:
    """Sums for some columns, which add up across blocks, files and machines.

    `counts` is `[columns, 2]`: missing values and novel ones. `histograms` are estimated from a
    sample of each block. `examples` holds the first unseen category of a column, by its name.
    """

    rows: int
    counts: np.ndarray
    histograms: list[np.ndarray]
    examples: dict[str, str] = field(default_factory=dict)

    @classmethod
    def empty(cls, columns: Sequence[Column]) -> "Tally":
        histograms = [np.zeros(len(column.shares)) for column in columns]
        return cls(0, np.zeros((len(columns), 2), dtype=np.int64), histograms)

    @classmethod
    def of(
        cls, columns: Sequence[Column], values: Sequence[Array], cells: Sequence[pl.Series]
    ) -> "Tally":
        tally, n_rows = cls.empty(columns), len(values[0])
        tally.rows, sample = n_rows, sample_of_block(n_rows)
        for at, (column, own) in enumerate(zip(columns, values, strict=True)):
            novel = column.is_novel(own)
            tally.counts[at] = np.count_nonzero(column.is_missing(own)), np.count_nonzero(novel)
            tally.histograms[at] = column.histogram(own[sample]) * (n_rows / max(len(sample), 1))
            if tally.counts[at, 1] and isinstance(column, CategoryColumn):
                first = cells[at].gather([int(novel.argmax())])
                tally.examples[column.name] = as_text(first)[0].strip()
        return tally

    def __add__(self, other: "Tally") -> "Tally":
        histograms = [a + b for a, b in zip(self.histograms, other.histograms, strict=True)]
        examples = other.examples | self.examples
        return Tally(self.rows + other.rows, self.counts + other.counts, histograms, examples)

    def summary(self, columns: Sequence[Column], training_rows: int) -> list[ColumnCounts]:
        found = []
        for column, (missing, novel), seen in zip(
            columns, self.counts.tolist(), self.histograms, strict=True
        ):
            unseen = novel if isinstance(column, CategoryColumn) else 0
            drift = measure_drift(column, seen, training_rows)
            found.append(ColumnCounts(column.name, missing, unseen, novel - unseen, *drift))
        return found

    def notes(self, columns: Sequence[Column]) -> list[Note]:
        return [
            novelty_note(column, count, self.examples.get(column.name, ""), self.rows)
            for column, count in zip(columns, self.counts[:, 1].tolist(), strict=True)
            if count
        ]


def novelty_note(column: Column, count: int, example: str, n_rows: int) -> Note:
    """A warning, unless such values are to be expected in so many rows."""
    name, values = quoted(column.name), counted(count, "value")
    if not isinstance(column, CategoryColumn):
        expected = (isinstance(column, NumberColumn) and column.is_time) or count <= 0.01 * n_rows
        return Note(f"{name} has {values} outside the training range.", warning=not expected)
    rare = "rare or " if column.pooled else ""
    text = f"{name} has {values} {rare}unseen in training, such as {quoted(example)}."
    if example.lower() in MISSING_WORDS:
        text += f" If that means missing, give --missing {quoted(example)}."
    return Note(text, warning=count > 1.5 * column.pooled_share * n_rows)


def sample_of_block(n_rows: int) -> Integers:
    if n_rows <= _BINNED_PER_BLOCK:
        return np.arange(n_rows)
    return np.random.default_rng(0).integers(n_rows, size=_BINNED_PER_BLOCK)


def measure_drift(column: Column, seen: Floats, reference_rows: int) -> tuple[float | None, bool]:
    """The population stability index of a histogram, and whether it is large and beyond chance."""
    if (n_rows := round(seen.sum())) < _FEWEST_FOR_DRIFT:
        return None, False
    seen, shares = column.drift_bins(seen)
    used = (seen > 0) | (shares * reference_rows > 1e-6)
    # Half a row in each bin keeps an empty one finite.
    p, q = (counts[used] + 0.5 for counts in (seen, shares * reference_rows))
    p, q = p / p.sum(), q / q.sum()
    index = float(((p - q) * np.log(p / q)).sum())
    # Two samples of one population differ by about bins * (1/n + 1/m); allow thrice that.
    noise = 3 * np.count_nonzero(shares) * (1 / n_rows + 1 / reference_rows)
    return index, bool(index > max(_DRIFTED, noise))
