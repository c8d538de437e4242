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

_BLOCK_SAMPLE_SIZE = 1_024
# A population stability index above this is a large shift, by the usual rule of thumb.
_LARGE_INDEX = 0.25
_NOISE_MULTIPLE = 3
_MIN_ROWS_FOR_DRIFT = 100
# Novel values get a warning past this share of rows, or this multiple of the pooled share.
_EXPECTED_NOVEL_SHARE = 0.01
_SURPRISING_UNSEEN_MULTIPLE = 1.5
_NEW_SERIES_NOTE = "A new series has no history, so its forecast is a guess from the others."


@dataclass(frozen=True)
class ColumnCounts:
    """One column's counts in a scoring run. `drift` is a population stability index."""

    name: str
    missing: int
    unseen: int
    out_of_range: int
    drift: float | None
    drifted: bool


@dataclass
class Tally:
    """Counts of a model's input values, which add up across blocks, files and machines.

    Attributes:
        counts: `[columns, 3]`: missing values, novel ones, and those past the horizon.
        strange: `[columns]`: unseen or far-off values, estimated from a sample of each block.
        histograms: Each column's histogram, estimated from the same samples.
        examples: The first unseen category of a column, by the column's name.
        new_pairings: The rows of a new series whose key has only known parts.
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
        """The tally of one block, from each column's encoded `values` and its typed `cells`."""
        n_rows = len(values[0])
        sample_rows = sample_of_block(n_rows)
        rows_per_sampled_row = n_rows / max(len(sample_rows), 1)
        tally = cls.empty(columns)
        tally.rows = n_rows
        for index, (column, encoded) in enumerate(zip(columns, values, strict=True)):
            is_novel = column.is_novel(encoded)
            masks = column.is_missing(encoded), is_novel, is_late(column, encoded)
            tally.counts[index] = [np.count_nonzero(mask) for mask in masks]
            sample = encoded[sample_rows]
            tally.histograms[index] = column.histogram(sample) * rows_per_sampled_row
            tally.strange[index] = column.unseen_rate(sample) * n_rows
            if isinstance(column, CategoryColumn) and is_novel.any():
                first = cells[index].gather([int(is_novel.argmax())])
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
        summaries = []
        for index, column in enumerate(columns):
            missing, novel, _ = self.counts[index].tolist()
            unseen = novel if isinstance(column, CategoryColumn) else 0
            histogram = self.histograms[index]
            drift = measure_drift(column, histogram, training_rows, self.strange[index])
            summaries.append(ColumnCounts(column.name, missing, unseen, novel - unseen, *drift))
        return summaries

    def notes(self, columns: Sequence[Column], only: Collection[str] | None = None) -> list[Note]:
        """Warnings of new series and of many novel values, or `only` of these columns' values."""
        notes = []
        for column, (_, n_novel, n_late) in zip(columns, self.counts.tolist(), strict=True):
            if n_novel and (only is None or column.name in only):
                example = self.examples.get(column.name, "")
                notes.append(novelty_note(column, n_novel, example, self.rows, n_late))
        if self.new_pairings and only is None:
            notes.append(pairings_note(columns, self.new_pairings))
        return [note for note in notes if note.warning]


def is_late(column: Column, values: Array) -> Flags:
    """Which times lie past the column's horizon. An empty array if it has none."""
    horizon = column.horizon if isinstance(column, NumberColumn) else None
    return np.zeros(0, dtype=bool) if horizon is None else values > horizon


def novelty_note(column: Column, count: int, example: str, n_rows: int, late: int = 0) -> Note:
    """A note on a column's novel values. It is a warning if there are more than expected."""
    name = quoted(column.name)
    values = counted(count, "value")
    if isinstance(column, NumberColumn):
        if late and column.horizon is not None:
            return Note(
                f"{name} has {counted(late, 'value')} after {column.format(column.horizon)}, far "
                f"past the end of training at {column.format(column.high)}.",
                warning=True,
                hint="Such scores assume that little has changed since. Retrain on newer rows.",
            )
        expected = column.is_time or count <= _EXPECTED_NOVEL_SHARE * n_rows
        return Note(f"{name} has {values} outside the training range.", warning=not expected)
    assert isinstance(column, CategoryColumn)
    rare = "rare or " if column.pooled else ""
    text = f"{name} has {values} {rare}unseen in training, such as {quoted(example)}."
    if column.is_series:
        return Note(f"{text} {_NEW_SERIES_NOTE}", warning=True)
    hint = ""
    if example.lower() in MISSING_WORDS:
        hint = f"If that means missing, give {option('missing', example)}."
    expected_share = _SURPRISING_UNSEEN_MULTIPLE * column.pooled_share
    if column.pooled and not hint:
        expected_share = max(expected_share, _EXPECTED_NOVEL_SHARE)
    return Note(text, warning=count > expected_share * n_rows, hint=hint)


def pairings_note(columns: Sequence[Column], count: int) -> Note:
    categories = [column for column in columns if isinstance(column, CategoryColumn)]
    names = listed(column.name for column in categories if column.is_series)
    text = f"In {counted(count, 'row')}, {names} are combined in a way unseen in training."
    return Note(f"{text} {_NEW_SERIES_NOTE}", warning=True)


def sample_of_block(n_rows: int) -> Integers:
    """The rows of a block from which its histograms are estimated."""
    if n_rows <= _BLOCK_SAMPLE_SIZE:
        return np.arange(n_rows)
    return np.random.default_rng(0).integers(n_rows, size=_BLOCK_SAMPLE_SIZE)


def measure_drift(
    column: Column, histogram: Floats, reference_rows: int, n_unseen: float = 0.0
) -> tuple[float | None, bool]:
    """The population stability index of a histogram, and whether it is large and beyond chance.

    If more values are unseen than expected, the index of that share is used where it is worse.
    """
    n_rows = round(histogram.sum())
    if n_rows < _MIN_ROWS_FOR_DRIFT:
        return None, False
    index, has_drifted = _stability_index(*column.drift_bins(histogram), reference_rows)
    expected_rate = min(column.expected_unseen_rate(reference_rows), 1)
    if n_unseen > expected_rate * n_rows:
        counts = np.array([n_unseen, max(n_rows - n_unseen, 0)])
        shares = np.array([expected_rate, 1 - expected_rate])
        unseen_index, unseen_has_drifted = _stability_index(counts, shares, reference_rows)
        if (unseen_has_drifted, unseen_index) > (has_drifted, index):
            return unseen_index, unseen_has_drifted
    return index, has_drifted


def _stability_index(counts: Floats, shares: Floats, reference_rows: int) -> tuple[float, bool]:
    """The sum of (p - q) log(p / q) over the bins, and whether it is large and beyond chance."""
    reference_counts = shares * reference_rows
    is_used = (counts > 0) | (reference_counts > 1e-6)
    p = _smoothed_shares(counts[is_used])
    q = _smoothed_shares(reference_counts[is_used])
    index = float(((p - q) * np.log(p / q)).sum())
    # Samples of n and m rows from one population have an index of about bins * (1/n + 1/m).
    inverse_sizes = 1 / round(counts.sum()) + 1 / reference_rows
    noise = _NOISE_MULTIPLE * np.count_nonzero(shares) * inverse_sizes
    return index, bool(index > max(_LARGE_INDEX, noise))


def _smoothed_shares(counts: Floats) -> Floats:
    """Half a row is added to each bin, so that an empty one has a finite logarithm."""
    smoothed = counts + 0.5
    shares: Floats = smoothed / smoothed.sum()
    return shares
