"""What every kind of fitted feature can do: encode values, and compare them with training's."""

from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers

DRIFT_BINS = 10


class NotPlainError(Exception):
    """A record's value that `encode_value` cannot read, so that the table reader must."""


class Column(msgspec.Struct, frozen=True, kw_only=True, dict=True, tag_field="kind"):
    """A fitted feature.

    `shares` is the training rows' distribution over the bins of `histogram`. `usually_strange` is
    the `unseen_rate` of the training or the held-out rows, whichever is larger.
    """

    name: str
    shares: list[float]
    aliases: list[str] = []
    usually_strange: float = 0.0

    # The array of `Rows` that holds it. The export takes numbers as float64, the rest as strings.
    array: ClassVar[Literal["numbers", "codes", "texts"]]

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def missing(self) -> float:
        """The share of the training rows that had no value."""
        return self.shares[-1]

    def describe(self) -> str:
        raise NotImplementedError

    def succeeding(self, earlier: Any) -> Self:
        """This column, taking every value that the `earlier` one of its kind took."""
        return self

    def encode(self, cells: pl.Series) -> Array:
        """The column as `Rows` holds it. Numbers and dates must already be floats."""
        raise NotImplementedError

    def encode_value(self, value: object) -> Any:
        """Encode one value of a record, where None is missing. May raise `NotPlainError`."""
        raise NotImplementedError

    def histogram(self, values: Array) -> Integers:
        raise NotImplementedError

    def is_missing(self, values: Array) -> Flags:
        raise NotImplementedError

    def is_novel(self, values: Array) -> Flags:
        """Which values are unseen categories, or numbers outside the training range."""
        return np.zeros(len(values), dtype=bool)

    def unseen_rate(self, values: Array) -> float:
        """The share of these values that are unseen, or far outside the training range."""
        return float(self.is_novel(values).sum()) / max(len(values), 1)

    def expected_unseen_rate(self, training_rows: int) -> float:
        """The `unseen_rate` of new rows that are like the training rows."""
        return self.usually_strange

    def drift_bins(self, counts: Floats) -> tuple[Floats, Floats]:
        """A histogram of new rows and the training shares, in the bins that drift is judged on."""
        return counts, np.array(self.shares)

    def background(self, quantiles: Floats) -> Array:
        """Synthetic values at these quantiles of the training distribution."""
        raise NotImplementedError

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        """Raw inputs for parity. The first two are missing, and others are extreme or unseen."""
        raise NotImplementedError


def deciles(values: Floats) -> list[float]:
    cuts = np.quantile(values, np.arange(1, DRIFT_BINS) / DRIFT_BINS, method="lower")
    return list(map(float, np.unique(cuts)))


def bin_counts(values: Floats, edges: list[float]) -> Integers:
    """How many values fall between the edges, and last, how many are missing."""
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return np.bincount(bins, minlength=len(edges) + 2)
