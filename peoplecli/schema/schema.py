"""A model's schema: its table's contract, and the statistics fitted to its training rows."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import ColumnSummary
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import option, quoted
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import BooleanColumn, CategoryColumn, DateColumn, NumberColumn
from peoplecli.schema.contract import (
    DIRECTIONS,
    FEATURE_ROLES,
    STORED_ROLE_KEYS,
    ColumnSchema,
)
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import is_identifier
from peoplecli.schema.notation import holds_unread_dates
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.series_keys import KeyFormat
from peoplecli.schema.text import TextColumn, are_lists_of_numbers, is_text
from peoplecli.tables.categories import UNSEEN
from peoplecli.tables.cells import as_text
from peoplecli.tables.numbers import Unit
from peoplecli.tables.table import Header
from peoplecli.tables.values import Notation
from peoplecli.tasks import Regression, Target

Feature = NumberColumn | DateColumn | CategoryColumn | BooleanColumn | TextColumn
# The stored reason for leaving out a column whose values name rows.
IDENTIFIER = "identifier"

_ROLE_OF_STORED_KEY = {key: role for role, key in STORED_ROLE_KEYS.items()}
_ROLE_WORDING = {
    "weight": "the weight",
    "split_group": "the group that splits the rows",
    "ignore": option("ignore"),
}
_UNSEEN_RATE_SAMPLE_SIZE = 2_000


class LeftOut(msgspec.Struct, frozen=True):
    """A column that is not a feature.

    `reason` is the stored key of its role if an option left it out, and else a description.
    `missing` is None if it was not read. A weight is read again, by its `mark` and `unit`.
    """

    name: str
    reason: str
    missing: float | None
    mark: str | None = None
    unit: Unit | None = None

    @property
    def role(self) -> str | None:
        """The field of `Config` that left it out, or None if the tool did."""
        return _ROLE_OF_STORED_KEY.get(self.reason)

    @property
    def detail(self) -> str:
        """Why it was left out, for the user."""
        return self.reason if self.role is None else _ROLE_WORDING[self.role]

    @property
    def notation(self) -> Notation:
        return Notation(mark=self.mark, unit=self.unit)


class Schema(msgspec.Struct, frozen=True, dict=True):
    """A model's features and target. It is stored with the model and with its export.

    Attributes:
        features: The fitted columns, in the table's order.
        left_out: The other columns, including any weight and group.
        missing: The words that `--missing` named in training. They hold for every file.
        exposure: The feature that predictions are proportional to.
        series: The features that name a series. One series alone has none.
        time: The `--split-time` column, if it is a number or date feature.
        known_series: The sorted `series_keys` of the training rows, if several columns make them.
        frequency: The period of a series. Files of format 3 have none.
        known_codes: `[key columns, known_series]`, where the keys are too many to decode.
    """

    features: list[Feature]
    target: Target
    left_out: list[LeftOut] = []
    missing: list[str] = []
    exposure: str | None = None
    series: list[str] = []
    time: str | None = None
    increasing: list[str] = []
    decreasing: list[str] = []
    known_series: list[int] = []
    frequency: Frequency | None = None
    known_codes: list[list[int]] = []

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers) -> Self:
        """Choose the features, and fit their levels and ranges, on these `rows` alone.

        The other rows only give the usual rate of unseen values, which no score depends on.
        """
        frequency = dataset.frequency
        fitted = []
        for column in dataset.columns:
            if frequency and column.is_time:  # The time of a series is never an identifier.
                column = dataclasses.replace(column, forced=True)
            fitted.append(fit_column(column, rows, dataset.missing))
        _check_feature_roles(dataset.columns, fitted)

        features = _with_unseen_rates(dataset, fitted, rows)
        left_out = [column for column in fitted if isinstance(column, LeftOut)]
        if not features:
            raise _no_features_error(left_out)
        roles = _role_fields(dataset.columns, fitted)
        schema = cls(features, _fit_target(dataset, rows), left_out, list(dataset.missing), **roles)
        if schema.time is not None:
            schema = replace(schema, frequency=frequency)
        if len(schema.series) < 2:
            return schema
        keys, codes = schema.key_format.distinct(schema.examples(dataset, rows).rows)
        return replace(schema, known_series=keys, known_codes=codes)

    # The contract.

    @property
    def target_column(self) -> ColumnSchema:
        if isinstance(self.target, Regression):
            return ColumnSchema(self.target.name, "number", Notation.from_stored(self.target))
        return ColumnSchema(self.target.name, "category")

    @property
    def weight_column(self) -> ColumnSchema | None:
        column = self._left_out_as("weight")
        return None if column is None else ColumnSchema(column.name, "number", column.notation)

    @property
    def weight(self) -> str | None:
        column = self._left_out_as("weight")
        return None if column is None else column.name

    @property
    def group(self) -> str | None:
        column = self._left_out_as("split_group")
        return None if column is None else column.name

    def _left_out_as(self, role: str) -> LeftOut | None:
        return next((column for column in self.left_out if column.role == role), None)

    @property
    def spelt_names(self) -> list[str]:
        """The features' names and aliases."""
        return [name for column in self.features for name in (column.name, *column.aliases)]

    def positions(self, header: Header) -> dict[str, int]:
        """The position of each feature that a header has, by the feature's name."""
        found = {column.name: header.find(column.name, column.aliases) for column in self.features}
        return {name: position for name, position in found.items() if position is not None}

    def direction(self, name: str) -> int:
        """1 for a feature that is promised to be increasing, -1 for decreasing, and else 0."""
        return (name in self.increasing) - (name in self.decreasing)

    def describe(self) -> list[ColumnSummary]:
        units = {column.name: column.unit.name for column in self.numbers if column.unit}
        summaries = []
        for feature in self.features:
            detail = feature.describe()
            unit = units.get(feature.name)
            summaries.append(
                ColumnSummary(feature.name, feature.kind, feature.missing, detail, unit=unit)
            )
        for column in self.left_out:
            was_asked = column.role is not None
            summaries.append(
                ColumnSummary(column.name, "left out", column.missing, column.detail, was_asked)
            )
        return summaries

    # The features, as `Rows` holds them.

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        """Number and date columns."""
        return [column for column in self.features if isinstance(column, NumberColumn)]

    @cached_property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.features if isinstance(column, CategoryColumn)]

    @cached_property
    def texts(self) -> list[TextColumn]:
        return [column for column in self.features if isinstance(column, TextColumn)]

    @cached_property
    def in_row_order(self) -> list[Feature]:
        """The numbers, then the categories, then the texts."""
        return [*self.numbers, *self.categories, *self.texts]

    @cached_property
    def ranges(self) -> Floats:
        """`[2, numbers, 1]`: the lowest and the highest training value of each number column."""
        extents = np.array([(column.low, column.high) for column in self.numbers])
        return extents.reshape(-1, 2).T[:, :, None]

    def place(self, name: str) -> int:
        """A feature's index in `Rows.numbers`, `Rows.codes` or `Rows.texts`."""
        return next(
            index
            for columns in (self.numbers, self.categories, self.texts)
            for index, column in enumerate(columns)
            if column.name == name
        )

    def category(self, name: str) -> CategoryColumn:
        return self.categories[self.place(name)]

    def rows(self, columns: Sequence[Any], n_rows: int) -> Rows:
        """Stack encoded columns that are `in_row_order`."""
        codes_start = len(self.numbers)
        texts_start = codes_start + len(self.categories)
        codes = columns[codes_start:texts_start]
        return Rows.of(columns[:codes_start], codes, columns[texts_start:], n_rows)

    def examples(self, dataset: Dataset, rows: Integers) -> Examples:
        values = {column.name: column.values for column in dataset.columns}
        encoded = [column.encode(values[column.name].gather(rows)) for column in self.in_row_order]
        weights = None if dataset.weights is None else dataset.weights[rows]
        groups = None if dataset.groups is None else dataset.groups[rows]
        return Examples(self.rows(encoded, len(rows)), dataset.targets[rows], weights, groups)

    def background(self, n_rows: int) -> Rows:
        """Synthetic rows of independent columns, each with its training distribution."""
        random = np.random.default_rng(0)
        quantiles = (np.arange(n_rows) + 0.5) / n_rows
        columns = [random.permutation(column.background(quantiles)) for column in self.in_row_order]
        return self.rows(columns, n_rows)

    def exposures(self, rows: Rows) -> Floats | None:
        return None if self.exposure is None else rows.numbers[self.place(self.exposure)]

    def times(self, rows: Rows) -> Floats | None:
        return None if self.time is None else rows.numbers[self.place(self.time)]

    # Series.

    @property
    def is_series(self) -> bool:
        return bool(self.series or self.frequency)

    @property
    def other_features(self) -> list[Feature]:
        """The features other than the series and the time."""
        return [column for column in self.features if column.name not in (*self.series, self.time)]

    def series_keys(self, rows: Rows) -> Integers | None:
        """The integer that stands for each row's series."""
        return self.key_format.encode(rows) if self.is_series else None

    def are_new_pairings(self, rows: Rows) -> Flags:
        """Flags unseen combinations of known keys, such as a known product in a different store."""
        if not self.known_series:
            return np.zeros(len(rows), dtype=bool)
        keys = self.key_format.encode(rows)
        known = self._known_series
        is_new: Flags = known.take(np.searchsorted(known, keys), mode="clip") != keys
        for place in self.key_format.places:
            is_new &= rows.codes[place] != UNSEEN
        return is_new

    @cached_property
    def key_format(self) -> KeyFormat:
        return KeyFormat.of(self.series, self.categories)

    @cached_property
    def _known_series(self) -> Integers:
        return np.array(self.known_series, dtype=np.int64)


def fit_column(column: RawColumn, rows: Integers, missing: Sequence[str]) -> Feature | LeftOut:
    """Fit one column on these rows, or say why it is left out."""
    training = column.take(rows)
    fitted = training.unusable or _feature_or_reason(training)
    if column.earlier and not column.unusable:
        if isinstance(fitted, str):
            raise column.cannot_be_kept(f"{fitted} in the rows to train on")
        fitted = fitted.succeeding(column.earlier)
    if isinstance(fitted, str):
        was_read = training.values.dtype != pl.Null
        empty_share = 1 - len(training.present()) / len(rows) if was_read else None
        notation = column.notation
        return LeftOut(column.name, fitted, empty_share, notation.settled_mark, notation.unit)
    if isinstance(fitted, CategoryColumn):
        # A spelling is not a statistic, so held-out rows give theirs too.
        spellings = as_text(column.values.drop_nulls().unique()).to_list()
        return fitted.with_spellings([*spellings, *column.blanks], missing)
    if isinstance(fitted, TextColumn):
        return fitted.with_blanks(column.blanks)
    return fitted.with_horizon() if column.is_time else fitted


def _feature_or_reason(column: RawColumn) -> Feature | str:
    """The fitted column, or the reason to leave it out."""
    present = column.present()
    if present.is_empty():
        return "empty"
    if "series" in column.roles:
        if present.n_unique() > limits.SERIES_LEVELS:
            return f"more values than the limit of {limits.SERIES_LEVELS:,}"
        return CategoryColumn.fit(
            column.name, column.values, column.declared, is_series=True, apart=column.apart
        )
    is_promised = column.declared or column.earlier
    is_required = is_promised or "exposure" in column.roles or (column.is_time and column.forced)
    if len(present) == len(column.values) and present.n_unique() == 1 and not is_required:
        return "constant"
    if column.kind == "string" and holds_unread_dates(present):
        return "dates or times in a spelling that is not read"
    if column.kind == "string" and are_lists_of_numbers(present):
        return "lists of numbers; give each number its own column"
    if column.kind == "text" or (column.kind == "string" and is_text(present)):
        return TextColumn.fit(column.name, column.values) or "text in which no word is common"
    if is_identifier(column):
        return IDENTIFIER
    if column.is_parsed:
        return _fit_numbers(column)
    if present.n_unique() > limits.DISTINCT_CATEGORIES:
        return f"more than {limits.DISTINCT_CATEGORIES:,} different values"
    categories = CategoryColumn.fit(column.name, column.values, column.declared)
    if not categories.levels and not categories.missing:
        return "no value is common enough to learn from"
    return "constant" if max(categories.shares) == 1 and not is_promised else categories


def _fit_numbers(column: RawColumn) -> NumberColumn:
    column_type = DateColumn if column.kind == "date" else NumberColumn
    return column_type.fit(
        column.name,
        column.values.to_numpy(),
        aliases=list(column.aliases),
        is_time=column.is_time or column.kind == "date",
        **column_type.notation_fields(column.notation),
    )


def _with_unseen_rates(
    dataset: Dataset, fitted: Sequence[Feature | LeftOut], rows: Integers
) -> list[Feature]:
    """The features, each with the larger of its unseen rates in training and held-out rows."""
    held_out = np.flatnonzero(np.bincount(rows, minlength=len(dataset)) == 0)
    samples = [part[:: len(part) // _UNSEEN_RATE_SAMPLE_SIZE + 1] for part in (rows, held_out)]
    features = []
    for column, feature in zip(dataset.columns, fitted, strict=True):
        if not isinstance(feature, LeftOut):
            encoded = [feature.encode(column.values.gather(sample)) for sample in samples]
            rate = max(feature.unseen_rate(values) for values in encoded)
            features.append(replace(feature, usually_strange=rate))
    return features


def _fit_target(dataset: Dataset, rows: Integers) -> Target:
    weights = None if dataset.weights is None else dataset.weights[rows]
    if weights is not None and not weights.any():
        raise DataError("Every training row has a weight of 0.", hint="Give more rows a weight.")
    exposures = dataset.exposures
    if exposures is not None:
        exposures = exposures[rows]
    return dataset.target.fit(dataset.targets[rows], weights, exposures)


def _no_features_error(left_out: Sequence[LeftOut]) -> DataError:
    reasons = "; ".join(f"{quoted(column.name)}: {column.detail}" for column in left_out[:5])
    return DataError(
        f"No column is left to learn from ({reasons or 'the target is the only one'}).",
        hint="Add columns that describe the rows.",
    )


def _check_feature_roles(columns: Sequence[RawColumn], fitted: Sequence[Feature | LeftOut]) -> None:
    """Raise if a role needs a column as a feature, or as a number, and it is not one."""
    has_series = any("series" in column.roles for column in columns)
    for column, feature in zip(columns, fitted, strict=True):
        is_time_of_series = has_series and column.is_time
        roles = ["series"] if is_time_of_series else sorted(column.roles & FEATURE_ROLES)
        for role in roles:
            needs = f"{option(role)} needs {quoted(column.name)}"
            if isinstance(feature, LeftOut):
                raise DataError(f"{needs} as a feature, and it is left out ({feature.reason}).")
            if role in DIRECTIONS and feature.kind != "number":
                cause = f"to be a number or to have an order, and it is a {feature.kind} column."
                hint = (
                    "To give its values an order, number them as in `1. low` and `2. high`, or "
                    "pass a frame in which it is an ordered Categorical or an Enum."
                )
                raise DataError(f"{needs} {cause}", hint=hint if feature.kind == "category" else "")


def _role_fields(
    columns: Sequence[RawColumn], fitted: Sequence[Feature | LeftOut]
) -> dict[str, Any]:
    """The fields of `Schema` that name the features with a role."""

    def names(role: str, column_type: type) -> list[str]:
        return [
            column.name
            for column, feature in zip(columns, fitted, strict=True)
            if role in column.roles and isinstance(feature, column_type)
        ]

    return {
        "exposure": next(iter(names("exposure", NumberColumn)), None),
        "time": next(iter(names("split_time", NumberColumn)), None),
        "series": names("series", CategoryColumn),
        "increasing": names("increasing", NumberColumn),
        "decreasing": names("decreasing", NumberColumn),
    }
