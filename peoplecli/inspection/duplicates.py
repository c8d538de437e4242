"""Columns that repeat another in other units or labels, and rows that are exact copies."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.events import Note, Progress
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Categories, Numbers, Profile, sample_rows
from peoplecli.inspection.suspect_values import without_sentinels_or_outliers
from peoplecli.messages import amount, counted, listed, option, percent, quoted
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import is_identifier
from peoplecli.schema.text import is_text
from peoplecli.tables.equal_rows import first_rows

_MAX_SEPARATE_FINDINGS = 3
_SCREENING_ROWS = 512
_COLUMNS_PER_BLOCK = 1_000
_MAX_CANDIDATES = 3
_MIN_SIGN_SIMILARITY = 0.7
# Columns that are nearly constant agree by chance.
_MIN_VARYING_ROWS = 10
_MIN_OVERLAP_SHARE = 0.8
# A linear copy's largest residual: in units of the values' spacing, and of their spread.
_ROUNDING_SPACINGS = 0.6
_MAX_RELATIVE_RESIDUAL = 0.05
_FLOAT_TOLERANCE = 1e-6
_MAX_LABELS = 200

_SHUFFLED_ROWS = 200_000
_MAX_SHUFFLES = 20


class _ColumnCopy(NamedTuple):
    """A column that repeats an `original`. `relation` words how, as in `equals "age"`."""

    name: str
    original: str
    relation: str
    rows: int


def find_duplicate_columns(table: Profile) -> Iterator[Finding]:
    """A finding for each copy, or one for them all where a table has many."""
    by_name = {copy.name: copy for copy in (*_relabelled_copies(table), *_linear_copies(table))}
    copies = [by_name[column.name] for column in table.features if column.name in by_name]
    if len(copies) > _MAX_SEPARATE_FINDINGS:
        yield _copies_finding(copies)
        return
    for copy in copies:
        yield _copies_finding([copy])


def _copies_finding(copies: list[_ColumnCopy]) -> Finding:
    first, *others = copies
    cause = f"{quoted(first.name)} {first.relation}."
    if others:
        cause += f" {listed(copy.name for copy in others)} also repeat other columns."
    shown = copies[:MOST_EXAMPLES]
    flags = " ".join(option("ignore", copy.name) for copy in shown)
    if len(copies) > len(shown):
        flags += ", and so on"
    return Finding(
        column=first.name,
        kind="duplicate_column",
        rows=first.rows,
        examples=[f"{copy.name} repeats {copy.original}" for copy in shown],
        cause=cause,
        hint=f"A copy of {quoted(first.original)} adds nothing, and splits its importance: "
        f"train with {flags}.",
    )


def _linear_copies(table: Profile) -> Iterator[_ColumnCopy]:
    """The number columns that are a linear function of an earlier one."""
    numbers = [column for column in table.features if isinstance(column, Numbers)]
    # A sentinel or an outlier would hide a copy, and other checks report those.
    cleaned = [without_sentinels_or_outliers(column) for column in numbers]
    columns = [column for column in cleaned if _count_varying(column.tally[1]) >= _MIN_VARYING_ROWS]
    rows = sample_rows(table.n_rows, _SCREENING_ROWS)
    known_copies = set()
    for index, candidates in _candidate_originals([column.values[rows] for column in columns]):
        for candidate in candidates:
            if candidate in known_copies:
                continue
            copy = _as_linear_copy(columns[index], columns[candidate])
            if copy:
                known_copies.add(index)
                yield copy
                break


def _candidate_originals(samples: list[Floats]) -> Iterator[tuple[int, list[int]]]:
    """Each column's index, with the few earlier columns that rise and fall with it.

    The measure is the cosine similarity of the signs of row-to-row differences, which is
    unaffected by scale and tolerates missing values.
    """
    if len(samples) < 2:
        return
    values = np.array(samples)  # [columns, rows]
    rises = values[:, 1:] > values[:, :-1]
    falls = values[:, 1:] < values[:, :-1]
    signs = rises.astype(np.float32) - falls
    signs /= np.maximum(np.linalg.norm(signs, axis=1, keepdims=True), 1)
    for start in range(0, len(signs), _COLUMNS_PER_BLOCK):
        end = start + _COLUMNS_PER_BLOCK
        for index, similarity in enumerate(np.abs(signs[start:end] @ signs[:end].T), start):
            similar = np.flatnonzero(similarity[:index] > _MIN_SIGN_SIMILARITY)
            ranked = similar[np.argsort(-similarity[similar], kind="stable")]
            yield index, ranked[:_MAX_CANDIDATES].tolist()


def _as_linear_copy(column: Numbers, original: Numbers) -> _ColumnCopy | None:
    """The relation, if `column = slope * original + constant` but for rounding."""
    in_both = original.present & column.present
    if column.is_date != original.is_date:
        return None
    if in_both.sum() < _MIN_OVERLAP_SHARE * column.present.sum():
        return None
    x = original.values[in_both]
    y = column.values[in_both]
    if (x == y).all():
        return _ColumnCopy(column.name, original.name, f"equals {quoted(original.name)}", len(x))
    with np.errstate(all="ignore"):  # Values too large to square give NaN, and so no copy.
        dx = x - x.mean()
        dy = y - y.mean()
        slope = (dx @ dy) / (dx @ dx)
        residual = np.abs(dy - slope * dx).max()
        spread = np.abs(dy).mean()
        # Dates get no allowance: an end date a few days after a start date is no copy.
        rounding = 0.0
        if not column.is_date:
            rounding = _ROUNDING_SPACINGS * (_spacing(column) + abs(slope) * _spacing(original))
    if not residual <= min(_MAX_RELATIVE_RESIDUAL * spread, rounding + _FLOAT_TOLERANCE * spread):
        return None
    relation = f"is {amount(slope, 3)} times {quoted(original.name)}"
    intercept = y.mean() - slope * x.mean()
    if abs(intercept) > residual + _FLOAT_TOLERANCE * spread:
        relation += ", plus a constant"
    return _ColumnCopy(column.name, original.name, relation, len(x))


def _count_varying(counts: Integers) -> int:
    """The number of rows that do not hold the commonest value."""
    return int(counts.sum() - counts.max(initial=0))


def _spacing(column: Numbers) -> float:
    """The smallest difference between two distinct values."""
    return float(np.diff(column.tally[0]).min())


def _relabelled_copies(table: Profile) -> Iterator[_ColumnCopy]:
    """The columns that map one-to-one to an earlier one, where either is a category."""
    if not any(isinstance(column, Categories) for column in table.features):
        return
    # Only columns with the same sorted value counts can match.
    by_counts: dict[bytes, list[Numbers | Categories]] = {}
    for column in table.features:
        counts = column.counts if isinstance(column, Categories) else column.tally[1]
        if isinstance(column, Numbers) and len(counts) > _MAX_LABELS:
            continue
        # Columns whose values seldom repeat match by chance, as nearly constant ones do.
        n_rows_beyond_two_per_value = counts.sum() - 2 * len(counts)
        if min(_count_varying(counts), n_rows_beyond_two_per_value) < _MIN_VARYING_ROWS:
            continue
        candidates = by_counts.setdefault(np.sort(counts).tobytes(), [])
        for candidate in candidates[:_MAX_LABELS]:
            if _is_relabelling(column, candidate):
                relation = f"matches {quoted(candidate.name)}, value for value"
                yield _ColumnCopy(column.name, candidate.name, relation, int(counts.sum()))
                break
        else:
            candidates.append(column)


def _is_relabelling(column: Numbers | Categories, original: Numbers | Categories) -> bool:
    if isinstance(column, Numbers) and isinstance(original, Numbers):
        return False
    # The first rows rule out most pairs cheaply.
    if not _is_one_to_one(column.values[:_SCREENING_ROWS], original.values[:_SCREENING_ROWS]):
        return False
    return _is_one_to_one(column.values, original.values)


def _is_one_to_one(left: Array, right: Array) -> bool:
    pairs = pl.DataFrame({"left": left, "right": right}).unique()
    return pairs.height == pairs["left"].n_unique() == pairs["right"].n_unique()


def find_duplicate_rows(table: Profile) -> Iterator[Finding]:
    """Exact copies of rows, if there are more than chance explains."""
    columns = [pl.Series(column.values) for column in table.columns]
    columns += [column.values for column in table.others if not column.is_ignored]
    row_hashes = np.zeros(table.n_rows, dtype=np.uint64)
    for index, column in enumerate(columns):
        row_hashes += _cell_hashes(column, index)
    copies = (~pl.Series(row_hashes).is_first_distinct()).arg_true().to_numpy()
    if not len(copies):
        return
    # Chance explains twice the expected count, plus four Poisson standard deviations.
    expected = _copies_by_chance(columns, row_hashes)
    if len(copies) <= 2 * expected + 4 * np.sqrt(expected):
        return
    pairs = [
        (table.place(row), table.place(int(np.argmax(row_hashes == row_hashes[row]))))
        for row in copies[:MOST_EXAMPLES].tolist()
    ]
    copy, original = pairs[0]
    file_name = copy.rpartition(", ")[0]
    yield Finding(
        column=None,
        kind="duplicate_rows",
        rows=len(copies),
        examples=[" repeats ".join(pair) for pair in pairs],
        cause=f"The table has {counted(len(copies), 'copy', 'copies')} of earlier rows "
        f"({percent(len(copies) / table.n_rows)}). "
        f"{copy} is the same as {original.removeprefix(f'{file_name}, ')}.",
        hint="A copy among the test rows flatters the model. If they are not separate cases, "
        f"train with {option('unique', True)}.",
    )


def _cell_hashes(column: pl.Series, index: int) -> Array:
    """64-bit hashes, salted by column. A row's hash is their sum, so a column can be subtracted."""
    salt = int.from_bytes(hashlib.blake2b(str(index).encode(), digest_size=8).digest()) | 1
    hashes: Array = column.hash().to_numpy() * np.uint64(salt)
    return hashes


def _copies_by_chance(columns: list[pl.Series], row_hashes: Array) -> float:
    """The mean number of copies after the column with the most distinct values is shuffled.

    In a table of a few coarse columns, separate cases are often equal. Shuffling one column leaves
    about as many of those, but separates true copies. Unlike shuffling every column, it keeps the
    dependence among the others.
    """
    n_rows = len(row_hashes)
    most_varied = int(np.argmax([column.n_unique() for column in columns]))
    column_hashes = _cell_hashes(columns[most_varied], most_varied)
    other_hashes = row_hashes - column_hashes
    random = np.random.default_rng(0)
    n_shuffles = min(max(_SHUFFLED_ROWS // n_rows, 1), _MAX_SHUFFLES)
    distinct_counts = [
        pl.Series(other_hashes + random.permutation(column_hashes)).n_unique()
        for _ in range(n_shuffles)
    ]
    return n_rows - float(np.mean(distinct_counts))


def distinct_rows(dataset: Dataset, progress: Progress) -> Integers:
    """The first row of each set of exact copies. Ignored columns are not compared."""
    columns = [column for column in dataset.columns if not column.is_ignored]
    rows = _first_occurrences(dataset, columns)
    text = f"Dropped {counted(len(dataset) - len(rows), 'copy', 'copies')} of other rows."
    identifiers = [column.name for column in columns if _is_row_identifier(column)]
    if identifiers:
        others = [column for column in columns if column.name not in identifiers]
        n_more = len(rows) - len(_first_occurrences(dataset, others))
        if n_more:
            text += (
                f" {n_more:,} more differ only in {listed(identifiers)}, "
                f"which {option('ignore')} would disregard."
            )
    progress(Note(text))
    return rows


def _first_occurrences(dataset: Dataset, columns: list[RawColumn]) -> Integers:
    """The first of the rows that are equal in these columns, the target and the time."""
    compared = [column.values for column in columns]
    compared += [pl.Series(a) for a in (dataset.targets, dataset.times) if a is not None]
    return first_rows(compared)


def _is_row_identifier(column: RawColumn) -> bool:
    return is_identifier(column) and not (column.kind == "string" and is_text(column.present()))
