"""The columns that are not features: the target and its task, weights and groups."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import amount, counted, listed, quoted
from peoplecli.schema.inference import looks_numeric
from peoplecli.tables.categories import as_number, category_key, grouped_spellings, in_order
from peoplecli.tables.cells import MISSING_WORDS, as_text
from peoplecli.tables.names import normalize
from peoplecli.tables.table import Fault, Table
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.classification import LabelType

_FEW_ROWS = 5


def infer_classes(
    name: str, cells: pl.Series, progress: Progress, *, forced: bool
) -> list[str] | None:
    """The target's classes, or None if it is a quantity. `forced` says that it is not."""
    text = as_text(cells)
    distinct, n_rows = text.n_unique(), len(text) - text.null_count()
    if distinct > 4 * limits.CLASSES:
        if forced or not looks_numeric(cells):
            raise _too_many(name, distinct, text)
        return None
    spellings = grouped_spellings(text)
    labels = [next(iter(group)) for group in spellings]
    present = [label for label in labels if normalize(label) not in MISSING_WORDS]
    numbers = [number for number in map(as_number, present) if number is not None]
    classes = present if len(numbers) == len(present) > 1 else labels
    fractional = any(number != number.to_integral_value() for number in numbers)
    scattered = len(classes) > max(10, n_rows / 3)
    continuous = len(numbers) > (20 if fractional else 100)
    if not forced and (scattered or continuous or len(classes) > limits.CLASSES):
        if looks_numeric(cells):
            return None
        if scattered:
            raise _too_many(name, len(classes), text)
    if len(classes) > limits.CLASSES:
        raise _too_many(name, len(classes), text)
    if merged := [spelling for group in spellings if len(group) > 1 for spelling in group]:
        progress(
            Note(f"Spellings of one class are read as one in {quoted(name)}: {listed(merged)}.")
        )
    if not forced and len(classes) > 10 and looks_numeric(cells):
        words = f"{quoted(name)} is learnt as {len(classes)} classes"
        progress(Note(f"{words}. If it is a quantity, give --task regression.", warning=True))
    return in_order(classes)


def _too_many(name: str, count: int, text: pl.Series) -> DataError:
    n_rows = text.count()
    advice = "Group its values into fewer classes, or choose another target."
    if count > limits.CLASSES:
        advice = f"The limit is {limits.CLASSES:,} classes. {advice}"
    elif n_rows >= 2 * count:
        advice += " To train on them as they are, give --task classification."
    if text.head(1_000).str.contains(r"^\s*\d").sum() > 0.9 * text.head(1_000).count():
        advice += " If it is a quantity, write it as plain numbers and give --task regression."
    return DataError(
        f"The target {quoted(name)} has too many classes: {count:,} in {n_rows:,} rows. {advice}"
    )


def make_classification(
    name: str, classes: list[str], cells: pl.Series, *, from_frame: bool
) -> Classification:
    """A frame's labels keep their type. A file's are typed by how they are spelt."""
    label_type: LabelType | None = "text" if from_frame and cells.dtype == pl.String else None
    if cells.dtype.is_float():
        label_type = "float"
    target = Classification(name, classes, label_type=label_type)
    return replace(target, positive=classes[-1]) if len(classes) == 2 else target


def labelled_rows(source: str, target: Target, cells: pl.Series, progress: Progress) -> Integers:
    rows, name = np.flatnonzero(~target.is_missing(cells)), quoted(target.name)
    if not len(rows):
        raise DataError(f"{source}: the target {name} is empty in every row. Fill it in.")
    if empty := len(cells) - len(rows):
        progress(Note(f"{source}: left out {counted(empty, 'row')} with an empty {name}.", True))
    return rows


def check_classes(target: Classification, labels: Integers, progress: Progress) -> None:
    target.fit(labels, None)
    counts = np.bincount(labels, minlength=len(target.classes))
    if rare := [c for c, count in zip(target.classes, counts, strict=True) if count < _FEW_ROWS]:
        text = (
            f"Fewer than {_FEW_ROWS} rows have the class {listed(rare)}: too few to learn or "
            "measure well. The rows are kept, and some metrics may be undefined."
        )
        progress(Note(text, warning=True))


def check_weights(table: Table, name: str, weights: Floats, lines: Integers) -> Floats:
    """Only the ratios of weights matter, but a confusion matrix adds them up as they are."""
    for row in np.flatnonzero(~((weights >= 0) & (weights <= 1e100)))[:1].tolist():
        held = "is empty" if np.isnan(weights[row]) else f"holds {amount(weights[row])}"
        cause = f"{held}, but a weight is a number from 0 up, and not negative. Correct the row."
        raise table.error(Fault(int(lines[row]), name, cause))
    if not weights.any():
        raise DataError(f"{table.name}: the weight {quoted(name)} is 0 in every row.")
    return weights


def group_codes(cells: pl.Series) -> Integers:
    """One number for each group, however it is spelt. A row with no group is its own."""
    text = as_text(cells).fill_null("")
    distinct = text.unique()
    keys = text.replace_strict(distinct, [category_key(each) or None for each in distinct])
    codes = keys.cast(pl.String).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    alone = codes.max() + 1 + np.arange(len(codes))
    return np.unique(np.where(codes == 0, alone, codes), return_inverse=True)[1]
