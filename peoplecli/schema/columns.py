"""The schema: the single description of a model's columns, stored with the model and its export."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.choices import DateOrder

# A category's code. Level `i` has the code FIRST_LEVEL + i.
UNSEEN, MISSING, RARE, FIRST_LEVEL = -1, 0, 1, 2

Kind = Literal["number", "date", "category", "boolean"]


@dataclass(frozen=True, kw_only=True)
class NumberColumn:
    """Numbers, or dates as seconds since 1970.

    `shares` is the training rows' distribution: between the `edges`, and last, missing.
    """

    name: str
    kind: Kind
    low: float
    high: float
    edges: list[float]
    shares: list[float]
    aliases: list[str] = field(default_factory=list)
    date_order: DateOrder | None = None
    decimal_comma: bool = False

    @property
    def missing(self) -> float:
        return self.shares[-1]


@dataclass(frozen=True, kw_only=True)
class CategoryColumn:
    """`shares` is the training rows' distribution by code. `rare` values share one code."""

    name: str
    kind: Kind
    levels: list[str]
    shares: list[float]
    rare: list[str] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)
    aliases: list[str] = field(default_factory=list)

    @property
    def missing(self) -> float:
        return self.shares[MISSING]

    def codes(self) -> dict[str, int]:
        """Every known spelling, with its code."""
        codes = {level: code for code, level in enumerate(self.levels, FIRST_LEVEL)}
        others = {text: codes[level] for text, level in self.spellings.items()}
        return dict.fromkeys(self.rare, RARE) | others | codes


Column = NumberColumn | CategoryColumn


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str
    missing: float


@dataclass(frozen=True)
class Target:
    name: str
    classes: list[str]
    positive: str | None = None

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    def decide(self, probabilities: Floats, threshold: float | None = None) -> Integers:
        """The predicted class of each row of `[N, classes]` probabilities."""
        positive = self.positive_index
        if positive is None:
            return _first_largest(probabilities.T)
        chosen = probabilities[:, positive] >= (0.5 if threshold is None else threshold)
        return (chosen if positive else ~chosen).view(np.uint8)


@dataclass(frozen=True)
class Schema:
    """`missing` holds the words that `--missing` named in training; they hold for every file."""

    features: list[Column]
    target: Target
    left_out: list[LeftOut] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @property
    def numbers(self) -> list[NumberColumn]:
        return [column for column in self.features if isinstance(column, NumberColumn)]

    @property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.features if isinstance(column, CategoryColumn)]

    @property
    def in_row_order(self) -> list[Column]:
        """The features as `Rows` holds them: numbers, then categories."""
        return [*self.numbers, *self.categories]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        return cls(
            [(CategoryColumn if "levels" in c else NumberColumn)(**c) for c in stored["features"]],
            Target(**stored["target"]),
            [LeftOut(**column) for column in stored["left_out"]],
            stored["missing"],
        )


def bin_counts(values: Floats, edges: list[float]) -> Integers:
    """How many values fall between the edges, and last, how many are missing."""
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return np.bincount(bins, minlength=len(edges) + 2)


def _first_largest(columns: Floats) -> Integers:
    """`argmax` across a few long columns, several times faster than NumPy's."""
    largest = columns.max(axis=0)
    index = np.zeros(len(largest), dtype=np.uint16)
    before = np.ones(len(largest), dtype=bool)
    for column in columns[:-1]:
        before &= column < largest
        index += before
    return index
