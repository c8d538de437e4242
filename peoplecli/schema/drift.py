"""How the values that a model is given compare with those it was trained on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.events import Note
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.schema.columns import CategoryColumn, Column, NumberColumn
from peoplecli.tables.cells import MISSING_WORDS, as_text

_BINNED_PER_BLOCK = 1_024
_DRIFTED = 0.25
_FEWEST_FOR_DRIFT = 100
_POOLED = "A new series has no history, so it takes the pooled level."


@dataclass(frozen=True)
class ColumnCounts:
    """One column's odd values in a scoring run, and its `drift`: a population stability index."""

    name: str
    missing: int
    unseen: int
    out_of_range: int
    drift: float | None
    drifted: bool


@dataclass
class Tally:
    """Sums for some columns, which add up across blocks, files and machines.

    `counts` is `[columns, 3]`: missing values, novel ones, and those past the horizon.
    `histograms`, and the `strange` values that are unseen or far off, are estimated from a sample
    of each block. `examples` holds the first unseen category of a column, by its name.
    """

    rows: int
    counts: np.ndarray
    strange: np.ndarray
    histograms: list[np.ndarray]
    examples: dict[str, str] = field(default_factory=dict)
    new_pairings: int = 0

    @classmethod
    def empty(cls, columns: Sequence[Column]) -> "Tally":
        histograms = [np.zeros(len(column.shares)) for column in columns]
        counts = np.zeros((len(columns), 3), dtype=np.int64)
        return cls(0, counts, np.zeros(len(columns)), histograms)

    @classmethod
    def of(
        cls, columns: Sequence[Column], values: Sequence[Array], cells: Sequence[pl.Series]
    ) -> "Tally":
        tally, n_rows = cls.empty(columns), len(values[0])
        tally.rows, sample = n_rows, sample_of_block(n_rows)
        for at, (column, own) in enumerate(zip(columns, values, strict=True)):
            novel, some = column.is_novel(own), own[sample]
            flags = column.is_missing(own), novel, is_late(column, own)
            tally.counts[at] = [np.count_nonzero(each) for each in flags]
            tally.histograms[at] = column.histogram(some) * (n_rows / max(len(sample), 1))
            tally.strange[at] = column.unseen_rate(some) * n_rows
            if tally.counts[at, 1] and isinstance(column, CategoryColumn):
                first = cells[at].gather([int(novel.argmax())])
                tally.examples[column.name] = as_text(first)[0].strip()
        return tally

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.counts + other.counts,
            self.strange + other.strange,
            [a + b for a, b in zip(self.histograms, other.histograms, strict=True)],
            other.examples | self.examples,
            self.new_pairings + other.new_pairings,
        )

    def summary(self, columns: Sequence[Column], training_rows: int) -> list[ColumnCounts]:
        found = []
        for at, column in enumerate(columns):
            missing, novel, _ = self.counts[at].tolist()
            unseen = novel if isinstance(column, CategoryColumn) else 0
            drift = measure_drift(column, self.histograms[at], training_rows, self.strange[at])
            found.append(ColumnCounts(column.name, missing, unseen, novel - unseen, *drift))
        return found

    def notes(self, columns: Sequence[Column], only: Collection[str] | None = None) -> list[Note]:
        """Notes on novel values and new series, or `only` on the values of the columns so named."""
        notes = []
        for column, (_, n_novel, n_late) in zip(columns, self.counts.tolist(), strict=True):
            if n_novel and (only is None or column.name in only):
                example = self.examples.get(column.name, "")
                notes.append(novelty_note(column, n_novel, example, self.rows, n_late))
        if self.new_pairings and only is None:
            notes.append(pairings_note(columns, self.new_pairings))
        return notes


def is_late(column: Column, values: Array) -> Flags:
    """Which times lie far past the end of training. No flags at all for any other column."""
    horizon = column.horizon if isinstance(column, NumberColumn) else None
    return np.zeros(0, dtype=bool) if horizon is None else values > horizon


def novelty_note(column: Column, count: int, example: str, n_rows: int, late: int = 0) -> Note:
    """A warning, unless such values are to be expected in so many rows."""
    name, values = quoted(column.name), counted(count, "value")
    if isinstance(column, NumberColumn):
        if late and column.horizon is not None:
            return Note(
                f"{name} has {counted(late, 'value')} after {column.format(column.horizon)}, far "
                f"past the end of training at {column.format(column.high)}.",
                warning=True,
                hint="Such scores assume that little has changed since. Retrain on newer rows.",
            )
        expected = column.is_time or count <= 0.01 * n_rows
        return Note(f"{name} has {values} outside the training range.", warning=not expected)
    assert isinstance(column, CategoryColumn)
    rare = "rare or " if column.pooled else ""
    text = f"{name} has {values} {rare}unseen in training, such as {quoted(example)}."
    if column.is_series:
        return Note(f"{text} {_POOLED}", warning=True)
    hint = f"If that means missing, give {option('missing', example)}."
    is_surprising = count > 1.5 * column.pooled_share * n_rows
    return Note(text, is_surprising, hint * (example.lower() in MISSING_WORDS))


def pairings_note(columns: Sequence[Column], count: int) -> Note:
    names = listed(c.name for c in columns if isinstance(c, CategoryColumn) and c.is_series)
    text = f"In {counted(count, 'row')}, {names} are combined in a way unseen in training."
    return Note(f"{text} {_POOLED}", warning=True)


def sample_of_block(n_rows: int) -> Integers:
    if n_rows <= _BINNED_PER_BLOCK:
        return np.arange(n_rows)
    return np.random.default_rng(0).integers(n_rows, size=_BINNED_PER_BLOCK)


def measure_drift(
    column: Column, seen: Floats, reference_rows: int, strange: float = 0.0
) -> tuple[float | None, bool]:
    """The population stability index of a histogram, and whether it is large and beyond chance.

    Where more values are `strange` than is usual, the index of that share counts too.
    """
    if (n_rows := round(seen.sum())) < _FEWEST_FOR_DRIFT:
        return None, False
    found = [_stability(*column.drift_bins(seen), reference_rows)]
    if strange > (usual := min(column.expected_unseen_rate(reference_rows), 1)) * n_rows:
        counts = np.array([strange, max(n_rows - strange, 0)])
        found.append(_stability(counts, np.array([usual, 1 - usual]), reference_rows))
    return max(found, key=lambda pair: pair[::-1])


def _stability(seen: Floats, shares: Floats, reference_rows: int) -> tuple[float, bool]:
    used = (seen > 0) | (shares * reference_rows > 1e-6)
    # Half a row in each bin keeps an empty one finite.
    p, q = (counts[used] + 0.5 for counts in (seen, shares * reference_rows))
    p, q = p / p.sum(), q / q.sum()
    index = float(((p - q) * np.log(p / q)).sum())
    # Two samples of one population differ by about bins * (1/n + 1/m); allow thrice that.
    noise = 3 * np.count_nonzero(shares) * (1 / round(seen.sum()) + 1 / reference_rows)
    return index, bool(index > max(_DRIFTED, noise))
