"""The interface of a kind of column."""

from typing import Any, ClassVar, Literal

import msgspec
import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers

_DRIFT_BINS = 10


class NotPlainError(Exception):
    """A value that needs the table reader's closer look."""


class Column(msgspec.Struct, frozen=True, kw_only=True, dict=True, tag_field="kind"):
    """A fitted feature.

    `shares` is the training rows' distribution over the bins of `histogram`, and `usually_strange`
    the `strange_share` of the held-out rows.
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

    def encode(self, cells: pl.Series) -> Array:
        """Cells, already floats for a number or date, as `Rows` holds them."""
        raise NotImplementedError

    def encode_value(self, value: object) -> Any:
        """The same for one value of a record, if it is written plainly. None is missing."""
        raise NotImplementedError

    def histogram(self, values: Array) -> Integers:
        raise NotImplementedError

    def is_missing(self, values: Array) -> Flags:
        raise NotImplementedError

    def is_novel(self, values: Array) -> Flags:
        """Which values lie beyond what training met."""
        return np.zeros(len(values), dtype=bool)

    def strange_share(self, values: Array) -> float:
        """The share of these values that are unseen, or far from any that training met."""
        return float(self.is_novel(values).sum()) / max(len(values), 1)

    def expected_strange(self, training_rows: int) -> float:
        """The `strange_share` of new rows that are like the training rows."""
        return self.usually_strange

    def drift_bins(self, seen: Floats) -> tuple[Floats, Floats]:
        """A histogram of new rows and the training shares, in the bins that drift is judged on."""
        return seen, np.array(self.shares)

    def background(self, points: Floats) -> Array:
        """Made-up values at these quantiles of the training distribution: nobody's own."""
        raise NotImplementedError

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        """Raw inputs for parity. The first two are missing, and others are extreme or unseen."""
        raise NotImplementedError


def deciles(values: Floats) -> list[float]:
    cuts = np.quantile(values, np.arange(1, _DRIFT_BINS) / _DRIFT_BINS, method="lower")
    return list(map(float, np.unique(cuts)))


def bin_counts(values: Floats, edges: list[float]) -> Integers:
    """How many values fall between the edges, and last, how many are missing."""
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return np.bincount(bins, minlength=len(edges) + 2)
