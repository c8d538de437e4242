"""The kinds of column. Each one fits itself, reads a value, counts, and makes up edge cases."""

from peoplecli.schema.columns.base import Column, NotPlainError, bin_counts, deciles
from peoplecli.schema.columns.categories import BooleanColumn, CategoryColumn
from peoplecli.schema.columns.numbers import DateColumn, NumberColumn

__all__ = [
    "BooleanColumn",
    "CategoryColumn",
    "Column",
    "DateColumn",
    "NotPlainError",
    "NumberColumn",
    "bin_counts",
    "deciles",
]
