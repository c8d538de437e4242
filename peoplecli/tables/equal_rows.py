"""Finds the rows that are equal in some columns. Nulls equal each other, and so do NaNs."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from peoplecli.arrays import Integers


def row_codes(columns: Iterable[pl.Series]) -> Integers:
    """Each row's rank among the distinct rows, from 0. There must be at least one column."""
    ranks = _as_rows(columns).rank("dense")
    return ranks.to_numpy().astype(np.int64) - 1


def first_rows(columns: Iterable[pl.Series]) -> Integers:
    """The position of the first of each set of equal rows, in rising order."""
    positions = _as_rows(columns).is_first_distinct().arg_true()
    return positions.to_numpy().astype(np.int64)


def _as_rows(columns: Iterable[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(index): cells for index, cells in enumerate(columns)}).to_struct()
