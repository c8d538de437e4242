"""Duplicate columns: one that is another again, in other units or under other labels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.inspection.checks.outliers import outliers_of
from peoplecli.inspection.checks.sentinels import without_sentinels
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Categories, Numbers, Profile, sample_rows
from peoplecli.messages import amount, listed, option, quoted

_SAMPLE = 512
_COLUMNS_AT_ONCE = 1_000
_CANDIDATES = 3
# Columns that are nearly constant agree by chance.
_FEWEST_VARYING = 10
_MOST_LABELS = 200
_LISTED_APART = 3


class _Copy(NamedTuple):
    name: str
    original: str
    relation: str
    rows: int


def find_duplicate_columns(table: Profile) -> Iterator[Finding]:
    """A finding for each copy, or one for them all where a table has many."""
    numbers = [column for column in table.features if isinstance(column, Numbers)]
    found = {copy.name: copy for copy in (*_relabelled(table), *_rescaled(numbers, table.n_rows))}
    copies = [found[column.name] for column in table.features if column.name in found]
    for own in [copies] if len(copies) > _LISTED_APART else [[copy] for copy in copies]:
        first, others = own[0], [copy.name for copy in own[1:]]
        cause = f"{quoted(first.name)} {first.relation}."
        if others:
            cause += f" {listed(others)} also repeat other columns."
        flags = " ".join(option("ignore", copy.name) for copy in own[:MOST_EXAMPLES])
        yield Finding(
            column=first.name,
            kind="duplicate_column",
            rows=first.rows,
            examples=[f"{copy.name} repeats {copy.original}" for copy in own[:MOST_EXAMPLES]],
            cause=cause,
            hint=f"A copy of {quoted(first.original)} adds nothing, and splits its importance: "
            f"give {flags}{', and so on' * (len(own) > MOST_EXAMPLES)}.",
        )


def _rescaled(columns: list[Numbers], n_rows: int) -> Iterator[_Copy]:
    """The number columns that are a linear function of an earlier one."""
    columns = [_without_dirt(column) for column in columns]
    columns = [c for c in columns if _n_varying(c.tally[1]) >= _FEWEST_VARYING]
    rows, copied = sample_rows(n_rows, _SAMPLE), set()
    for at, candidates in _candidates([column.values[rows] for column in columns]):
        for other in candidates:
            if other not in copied and (copy := _linear_copy(columns[at], columns[other])):
                copied.add(at)
                yield copy
                break


def _candidates(samples: list[Floats]) -> Iterator[tuple[int, list[int]]]:
    """Each column, with the few earlier ones that rise and fall with it from row to row.

    Only the signs of the steps are compared, which needs no care for scale or gaps.
    """
    if len(samples) < 2:
        return
    values = np.array(samples)
    signs = (values[:, 1:] > values[:, :-1]).astype(np.float32) - (values[:, 1:] < values[:, :-1])
    signs /= np.maximum(np.linalg.norm(signs, axis=1, keepdims=True), 1)
    for start in range(0, len(signs), _COLUMNS_AT_ONCE):
        end = start + _COLUMNS_AT_ONCE
        for at, alike in enumerate(np.abs(signs[start:end] @ signs[:end].T), start):
            close = np.flatnonzero(alike[:at] > 0.7)
            yield at, close[np.argsort(-alike[close], kind="stable")[:_CANDIDATES]].tolist()


def _linear_copy(column: Numbers, original: Numbers) -> _Copy | None:
    x, y = original.values, column.values
    both = np.isfinite(x) & np.isfinite(y)
    if column.is_date != original.is_date or both.sum() < 0.8 * np.isfinite(y).sum():
        return None
    x, y = x[both], y[both]
    if (x == y).all():
        return _Copy(column.name, original.name, f"equals {quoted(original.name)}", len(x))
    with np.errstate(all="ignore"):  # Values too large to square give NaN, and so no copy.
        dx, dy = x - x.mean(), y - y.mean()
        slope = (dx @ dy) / (dx @ dx)
        error = np.abs(dy - slope * dx).max()
        # What is left must be rounding: an end date a few days after a start date is no copy.
        rounding = 0 if column.is_date else 0.6 * (_step(column) + abs(slope) * _step(original))
        spread = np.abs(dy).mean()
    if not error <= min(0.05 * spread, rounding + 1e-6 * spread):
        return None
    relation = f"is {amount(slope, 3)} times {quoted(original.name)}"
    if abs(y.mean() - slope * x.mean()) > error + 1e-6 * spread:
        relation += ", plus a constant"
    return _Copy(column.name, original.name, relation, len(x))


def _without_dirt(column: Numbers) -> Numbers:
    """The column less the values that other checks report, so that they hide no copy."""
    column = without_sentinels(column)
    return column.without(outliers_of(column))


def _n_varying(counts: Integers) -> int:
    return int(counts.sum() - counts.max(initial=0))


def _step(column: Numbers) -> float:
    return float(np.diff(column.tally[0]).min())


def _relabelled(table: Profile) -> Iterator[_Copy]:
    """The columns that part the rows just as an earlier one does, where either is a category."""
    if not any(isinstance(column, Categories) for column in table.features):
        return
    seen: dict[bytes, list[Numbers | Categories]] = {}
    for column in table.features:
        counts = column.counts if isinstance(column, Categories) else column.tally[1]
        few = isinstance(column, Categories) or len(counts) <= _MOST_LABELS
        if not few or min(_n_varying(counts), counts.sum() - 2 * len(counts)) < _FEWEST_VARYING:
            continue
        same_sizes = seen.setdefault(np.sort(counts).tobytes(), [])
        for other in same_sizes[:_MOST_LABELS]:
            if Categories in (type(column), type(other)) and _match(column, other):
                relation = f"matches {quoted(other.name)}, value for value"
                yield _Copy(column.name, other.name, relation, int(counts.sum()))
                break
        else:
            same_sizes.append(column)


def _match(one: Numbers | Categories, other: Numbers | Categories) -> bool:
    return all(_are_paired(one.values[:n], other.values[:n]) for n in (_SAMPLE, None))


def _are_paired(one: Array, other: Array) -> bool:
    pairs = pl.DataFrame({"one": one, "other": other}).unique()
    return pairs.height == pairs["one"].n_unique() == pairs["other"].n_unique()
