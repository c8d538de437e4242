"""Counts how the values that a model is given compare with those it was trained on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peoplecli.arrays import Floats, Integers
from peoplecli.events import Note
from peoplecli.messages import counted, quoted
from peoplecli.schema.columns import (
    MISSING,
    RARE,
    UNSEEN,
    CategoryColumn,
    Column,
    Schema,
    bin_counts,
)
from peoplecli.schema.rows import Rows
from peoplecli.tables.cells import MISSING_WORDS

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
    """Sums that add up across blocks, files and machines.

    A category's histogram counts each code, UNSEEN last. A number's is an estimate from a sample
    of each block; its exact counts of missing and out-of-range values are in `oddities`.
    """

    rows: int
    histograms: dict[str, Floats]
    oddities: dict[str, Integers]
    examples: dict[str, str] = field(default_factory=dict)

    @classmethod
    def empty(cls, schema: Schema) -> "Tally":
        none: NDArray[Any] = np.empty(0)
        return cls.of(
            schema, Rows.of([none] * len(schema.numbers), [none] * len(schema.categories), 0)
        )

    @classmethod
    def of(cls, schema: Schema, rows: Rows) -> "Tally":
        tally = cls(len(rows), {}, {})
        sample: slice | Integers = slice(None)
        if len(rows) > _BINNED_PER_BLOCK:
            sample = np.random.default_rng(0).integers(len(rows), size=_BINNED_PER_BLOCK)
        for number, values in zip(schema.numbers, rows.numbers, strict=True):
            binned = bin_counts(values[sample], number.edges)
            tally.histograms[number.name] = binned * (len(rows) / max(binned.sum(), 1))
            outside = (values < number.low) | (values > number.high)
            tally.oddities[number.name] = np.array(
                [np.count_nonzero(np.isnan(values)), np.count_nonzero(outside)]
            )
        for category, codes in zip(schema.categories, rows.codes, strict=True):
            counts = np.bincount(codes - UNSEEN, minlength=len(category.shares) + 1)
            tally.histograms[category.name] = np.roll(counts, UNSEEN).astype(np.float64)
        return tally

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            {name: counts + other.histograms[name] for name, counts in self.histograms.items()},
            {name: counts + other.oddities[name] for name, counts in self.oddities.items()},
            other.examples | self.examples,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "histograms": {name: counts.tolist() for name, counts in self.histograms.items()},
            "oddities": {name: counts.tolist() for name, counts in self.oddities.items()},
            "examples": self.examples,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Tally":
        histograms, oddities = (
            {name: np.array(counts) for name, counts in stored[key].items()}
            for key in ("histograms", "oddities")
        )
        return cls(stored["rows"], histograms, oddities, stored["examples"])

    def columns(self, schema: Schema, training_rows: int) -> list[ColumnCounts]:
        return [self._counts(column, training_rows) for column in schema.features]

    def _counts(self, column: Column, training_rows: int) -> ColumnCounts:
        seen, expected = self.histograms[column.name], np.array(column.shares)
        if isinstance(column, CategoryColumn):
            missing, unseen, outside = seen[MISSING], seen[UNSEEN], 0
            seen, expected = _pooled(seen, expected)
        else:
            (missing, outside), unseen = self.oddities[column.name], 0
        drift, drifted = None, False
        if self.rows >= _FEWEST_FOR_DRIFT:
            drift = _stability_index(seen, expected * training_rows)
            # Two samples of one population differ by about bins * (1/n + 1/m); allow thrice that.
            noise = 3 * np.count_nonzero(expected) * (1 / self.rows + 1 / training_rows)
            drifted = bool(drift > max(_DRIFTED, noise))
        return ColumnCounts(column.name, int(missing), int(unseen), int(outside), drift, drifted)

    def unseen_notes(self) -> list[Note]:
        notes = []
        for name, example in self.examples.items():
            count = counted(int(self.histograms[name][UNSEEN]), "value")
            text = f"{quoted(name)} has {count} unseen in training, such as {quoted(example)}."
            if example.lower() in MISSING_WORDS:
                text += f" If that means missing, give --missing {quoted(example)}."
            notes.append(Note(text, warning=True))
        return notes

    def range_notes(self) -> list[Note]:
        return [
            Note(f"{quoted(name)} has {counted(int(outside), 'value')} outside the training range.")
            for name, (_, outside) in self.oddities.items()
            if outside
        ]


def _pooled(seen: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Keep the ten commonest codes, and pool the rest with the rare and the unseen."""
    kept = [code for code in np.argsort(-expected)[:10] if code != RARE]
    return (
        np.append(seen[kept], seen.sum() - seen[kept].sum()),
        np.append(expected[kept], max(1 - expected[kept].sum(), 0)),
    )


def _stability_index(seen: Floats, expected: Floats) -> float:
    used = (seen > 0) | (expected > 1e-6)
    # Half a row in each bin keeps an empty one finite.
    p, q = ((counts[used] + 0.5) / (counts[used] + 0.5).sum() for counts in (seen, expected))
    return float(((p - q) * np.log(p / q)).sum())
