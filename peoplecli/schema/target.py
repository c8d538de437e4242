"""The target column: its classes, and each row's label."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Integers
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, quoted, suggestion
from peoplecli.schema.columns import FIRST_LEVEL, MISSING, UNSEEN, Target
from peoplecli.schema.lookup import Lookup, as_number, grouped_spellings, in_order
from peoplecli.tables.cells import MISSING_WORDS, as_text
from peoplecli.tables.names import normalize
from peoplecli.tables.table import Fault, Table

NO_LABEL = MISSING - FIRST_LEVEL
_FEW_ROWS = 5


def find_classes(name: str, cells: pl.Series, progress: Progress, *, forced: bool) -> list[str]:
    text = as_text(cells)
    distinct = text.n_unique()
    if distinct > 4 * limits.CLASSES:
        numeric = text.head(1000).cast(pl.Float64, strict=False).is_not_null().sum() > 500
        raise _too_many(name, distinct, continuous=numeric)
    spellings = grouped_spellings(text)
    groups = {next(iter(group)): sum(group.values()) for group in spellings}
    present = [label for label in groups if normalize(label) not in MISSING_WORDS]
    numbers = [number for number in map(as_number, present) if number is not None]
    numeric = len(numbers) == len(present) > 1
    classes = present if numeric else list(groups)
    scattered = len(classes) > 10 and len(classes) > sum(groups.values()) / 3
    fractional = numeric and any(number != number.to_integral_value() for number in numbers)
    continuous = numeric and (scattered or len(classes) > (20 if fractional else 100))
    if len(classes) > limits.CLASSES or (not forced and (continuous or scattered)):
        raise _too_many(name, len(classes), continuous=continuous)
    if merged := [spelling for group in spellings if len(group) > 1 for spelling in group]:
        progress(
            Note(f"Spellings of one class are read as one in {quoted(name)}: {listed(merged)}.")
        )
    return in_order(classes)


def _too_many(name: str, count: int, *, continuous: bool) -> DataError:
    what = "looks continuous" if continuous else "has too many classes"
    if count > limits.CLASSES:
        advice = f"The limit is {limits.CLASSES:,} classes: group the values, or choose another."
    else:
        advice = "Group them into classes, or name it with --categorical if they are classes."
    return DataError(f"The target {quoted(name)} {what}: {count:,} different values. {advice}")


def make_target(name: str, classes: Sequence[str], positive: str | None) -> Target:
    if positive is None:
        return Target(name, list(classes), classes[-1] if len(classes) == 2 else None)
    if len(classes) > 2:
        raise UsageError(f"--positive needs two classes, and {quoted(name)} has {len(classes)}.")
    index = class_lookup(classes).code(positive) - FIRST_LEVEL
    if index < 0:
        raise DataError(
            f"--positive {quoted(positive)} is not a class. {suggestion(positive, classes)}"
        )
    return Target(name, list(classes), classes[index])


def class_lookup(classes: Sequence[str]) -> Lookup:
    return Lookup({label: code for code, label in enumerate(classes, FIRST_LEVEL)})


def read_labels(
    table: Table, name: str, classes: Sequence[str], cells: pl.Series, lines: Integers
) -> Integers:
    """Each row's class index, or NO_LABEL where the cell is empty."""
    codes = class_lookup(classes)(cells)
    for row in np.flatnonzero(codes == UNSEEN)[:1].tolist():
        label = as_text(cells)[row].strip()
        cause = f"holds {quoted(label)}, which is not a class of this model. "
        raise table.error(Fault(int(lines[row]), name, cause + suggestion(label, classes)))
    return codes - FIRST_LEVEL


def labelled_rows(source: str, name: str, labels: Integers, progress: Progress) -> Integers:
    rows = np.flatnonzero(labels != NO_LABEL)
    if not len(rows):
        raise DataError(f"{source}: the target {quoted(name)} is empty in every row. Fill it in.")
    if empty := len(labels) - len(rows):
        text = f"{source}: left out {counted(empty, 'row')} with an empty {quoted(name)}."
        progress(Note(text, warning=True))
    return rows


def check_classes(name: str, classes: Sequence[str], labels: Integers, progress: Progress) -> None:
    counts = np.bincount(labels, minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise DataError(
            f"The target {quoted(name)} has only one class, {quoted(classes[labels[0]])}. "
            "A classifier needs rows of at least two."
        )
    if rare := [label for label, count in zip(classes, counts, strict=True) if count < _FEW_ROWS]:
        text = (
            f"Fewer than {_FEW_ROWS} rows have the class {listed(rare)}: too few to learn or "
            "measure well. The rows are kept, and some metrics may be undefined."
        )
        progress(Note(text, warning=True))
