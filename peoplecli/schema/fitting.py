"""Fits a schema to the training rows: which columns to use, their levels and their spread."""

from dataclasses import replace

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Floats, Integers
from peoplecli.errors import DataError
from peoplecli.messages import quoted
from peoplecli.schema.columns import (
    FIRST_LEVEL,
    CategoryColumn,
    Column,
    LeftOut,
    NumberColumn,
    Schema,
    bin_counts,
)
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import TypedColumn, has_identifier_name, name_words, sample_of
from peoplecli.schema.lookup import Lookup, are_truth_values, grouped_spellings, in_order
from peoplecli.schema.rows import Examples, Rows

MOST_LEVELS = 2_000
_FEW_LEVELS = 32
_DRIFT_BINS = 10
_COUNTER_WORDS = {"index", "idx", "key", "no", "nr", "num", "number", "row", "rownames", "serial"}


def fit_schema(dataset: Dataset, rows: Integers) -> Schema:
    fitted = [_fit(column, column.values.gather(rows)) for column in dataset.columns]
    features = [column for column in fitted if not isinstance(column, LeftOut)]
    left_out = [column for column in fitted if isinstance(column, LeftOut)]
    if not features:
        reasons = "; ".join(f"{quoted(each.name)}: {each.reason}" for each in left_out[:5])
        raise DataError(
            f"No column is left to learn from ({reasons or 'the target is the only one'}). "
            "Add columns, or keep one with --categorical or --numeric."
        )
    return Schema(features, dataset.target, left_out, dataset.missing)


def examples_of(dataset: Dataset, schema: Schema) -> Examples:
    values = {column.name: column.values for column in dataset.columns}
    numbers = [values[column.name].to_numpy() for column in schema.numbers]
    codes = [Lookup(column.codes())(values[column.name]) for column in schema.categories]
    return Examples(Rows.of(numbers, codes, len(dataset)), dataset.labels)


def _fit(column: TypedColumn, values: pl.Series) -> Column | LeftOut:
    if column.kind == "text":
        present = values.filter(values.str.contains(r"\S"))
    else:
        present = values.drop_nans()
    if reason := column.unusable or _reason_to_leave_out(column, present, len(values)):
        return LeftOut(column.name, reason, 1 - len(present) / len(values))
    if column.kind != "text":
        return _fit_number(column, values.to_numpy())
    fitted = _fit_category(column, values)
    if not fitted.levels and not fitted.missing:
        return LeftOut(column.name, "no value is common enough to learn from", fitted.missing)
    if not column.declared and max(fitted.shares) == 1:
        return LeftOut(column.name, "constant", 0.0)
    return fitted


def _reason_to_leave_out(column: TypedColumn, present: pl.Series, n_rows: int) -> str | None:
    if present.is_empty():
        return "empty"
    distinct = present.n_unique()
    if distinct == 1 and len(present) == n_rows and not column.declared:
        return "constant"
    if column.kind == "number" and not column.forced:
        return "identifier" if _is_counter(column.name, present.to_numpy(), distinct) else None
    if column.kind == "text" and not column.forced and (why := _not_categories(present, distinct)):
        return why
    if column.kind == "text" and distinct > limits.DISTINCT_CATEGORIES:
        return f"more than {limits.DISTINCT_CATEGORIES:,} different values"
    return None


def _is_counter(name: str, values: Floats, distinct: int) -> bool:
    if distinct < 8 or (values != np.round(values)).any():
        return False
    if has_identifier_name(name):
        return distinct > len(values) / 2
    if distinct < len(values):
        return False
    # Measurements packed this tightly would repeat.
    dense = distinct >= 50 and values.max() - values.min() < 3 * distinct
    return bool(dense) or name_words(name)[-1] in _COUNTER_WORDS


def _not_categories(present: pl.Series, distinct: int) -> str | None:
    sample = sample_of(present)
    dated = sample.str.contains(r"\d:\d\d|\b(19|20)\d\d\b").sum() > 0.9 * len(sample)
    if dated and distinct > 100:
        return "dates or times in a spelling that is not read"
    wordy = sample.str.count_matches(r"\S+").sum() >= 4 * len(sample)
    if distinct >= 8 and distinct >= (0.5 if wordy else 0.9) * len(present):
        return "free text" if wordy else "identifier"
    return None


def _fit_number(column: TypedColumn, values: Floats) -> NumberColumn:
    present = values[~np.isnan(values)]
    cuts = np.quantile(present, np.arange(1, _DRIFT_BINS) / _DRIFT_BINS, method="lower")
    edges = np.unique(cuts).tolist()
    return NumberColumn(
        name=column.name,
        kind="date" if column.kind == "date" else "number",
        low=float(present.min()),
        high=float(present.max()),
        edges=edges,
        shares=(bin_counts(values, edges) / len(values)).tolist(),
        aliases=list(column.declared.aliases) if column.declared else [],
        date_order=column.date_order,
        decimal_comma=column.decimal_comma,
    )


def _fit_category(column: TypedColumn, values: pl.Series) -> CategoryColumn:
    declared = column.declared
    if declared and declared.levels:
        levels, spellings, rare = list(declared.levels), dict(declared.spellings), []
    else:
        groups = grouped_spellings(values)
        enough = 2 if len(groups) <= _FEW_LEVELS else 5
        common = [group for group in groups[:MOST_LEVELS] if sum(group.values()) >= enough]
        levels = in_order(next(iter(group)) for group in common)
        spellings = {other: first for first, *others in common for other in others}
        rare = sorted(spelling for group in groups[len(common) :] for spelling in group)
    draft = CategoryColumn(
        name=column.name,
        kind="boolean" if are_truth_values([*levels, *rare]) else "category",
        levels=levels,
        shares=[],
        rare=rare,
        spellings=spellings,
        aliases=list(declared.aliases) if declared else [],
    )
    counts = np.bincount(Lookup(draft.codes())(values), minlength=FIRST_LEVEL + len(levels))
    return replace(draft, shares=(counts / len(values)).tolist())
