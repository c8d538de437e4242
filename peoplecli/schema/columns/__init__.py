"""Fitted features: how each kind is fitted, encoded and compared with its training values."""

from peoplecli.schema.columns.base import Column, NotPlainError
from peoplecli.schema.columns.categories import BooleanColumn, CategoryColumn
from peoplecli.schema.columns.numbers import DateColumn, NumberColumn

__all__ = [
    "BooleanColumn",
    "CategoryColumn",
    "Column",
    "DateColumn",
    "NotPlainError",
    "NumberColumn",
]
