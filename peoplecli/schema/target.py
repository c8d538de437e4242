"""The columns that are not features: the target and its task, weights and groups."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import Config
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, option, quoted, split_hint, with_hint
from peoplecli.schema.kinds import looks_numeric
from peoplecli.schema.notation import Notation
from peoplecli.tables.categories import as_number, category_key, grouped_spellings, in_order
from peoplecli.tables.cells import MISSING_WORDS, as_text, sample_of
from peoplecli.tables.faults import BadCells
from peoplecli.tables.names import normalize
from peoplecli.tasks import Classification
from peoplecli.tasks.classification import LabelType

_FEW_ROWS = 5
_REGRESSION = option("task", choice="regression")
_TINY_WEIGHT = 1e-20


def infer_classes(
    name: str, cells: pl.Series, notation: Notation, progress: Progress, forced: bool
) -> list[str] | None:
    """The target's classes, or None if it is a quantity. `forced` says that it is not."""
    text, is_numeric = as_text(cells), looks_numeric(notation.plain(sample_of(cells)))
    distinct, n_rows = text.n_unique(), len(text) - text.null_count()
    if distinct > 4 * limits.CLASSES:
        if forced or not is_numeric:
            raise _too_many(name, distinct, text, notation)
        return None
    spellings = grouped_spellings(text)
    labels = [next(iter(group)) for group in spellings]
    present = [label for label in labels if normalize(label) not in MISSING_WORDS]
    numbers = [number for number in map(as_number, present) if number is not None]
    classes = present if len(numbers) == len(present) > 1 else labels
    fractional = any(number != number.to_integral_value() for number in numbers)
    scattered = len(classes) > max(10, n_rows / 3)
    continuous = len(numbers) > (20 if fractional else 100)
    if not forced and is_numeric and (scattered or continuous or len(classes) > limits.CLASSES):
        return None
    if len(classes) > limits.CLASSES or (scattered and not forced):
        raise _too_many(name, len(classes), text, notation)
    if merged := [spelling for group in spellings if len(group) > 1 for spelling in group]:
        progress(
            Note(f"Spellings of one class are read as one in {quoted(name)}: {listed(merged)}.")
        )
    if not forced and is_numeric and (len(classes) > 10 or notation.unit):
        hint = f"If it is a quantity, give {_REGRESSION}."
        progress(
            Note(f"{quoted(name)} is learnt as {len(classes)} classes.", len(classes) > 10, hint)
        )
    return in_order(classes)


def _too_many(name: str, count: int, text: pl.Series, notation: Notation) -> DataError:
    n_rows = text.count()
    cause = f"The target {quoted(name)} has too many classes: {count:,} in {n_rows:,} rows."
    hint = "Group its values into fewer classes, or choose another target."
    if count > limits.CLASSES:
        cause += f" The limit is {limits.CLASSES:,} classes."
    elif n_rows >= 2 * count:
        hint += f" To train on them as they are, give {option('task', choice='classification')}."
    if notation.warning:
        cause += f" {split_hint(notation.warning)[0]}"
    if text.head(1_000).str.contains(r"^\s*\d").sum() > 0.9 * text.head(1_000).count():
        hint += f" If it is a quantity, write it as plain numbers and give {_REGRESSION}."
    return DataError(cause, hint=hint)


def make_classification(
    name: str, classes: list[str], cells: pl.Series, *, from_frame: bool
) -> Classification:
    """A frame's labels keep their type. A file's are typed by how they are spelt."""
    label_type: LabelType | None = "text" if from_frame and cells.dtype == pl.String else None
    if cells.dtype.is_float():
        label_type = "float"
    target = Classification(name, classes, label_type=label_type)
    return replace(target, positive=classes[-1]) if len(classes) == 2 else target


def choose_loss(config: Config, values: Floats) -> str | None:
    """The loss asked for. Under an exposure the default is Poisson for counts, or else Tweedie."""
    if config.loss == "cross-entropy":
        raise UsageError(
            f"{option('loss', choice=config.loss)} is for classes, and {quoted(config.target)} "
            "is a number.",
            hint=f"Leave it out, or give {option('task', choice='classification')}.",
        )
    if config.loss or config.exposure is None:
        return config.loss
    return "tweedie" if (np.nan_to_num(values) % 1).any() else "poisson"


def labelled_rows(
    source: str,
    name: str,
    unlabelled: Flags,
    progress: Progress,
    exposure: tuple[str, Flags] | None = None,
) -> Integers:
    """The rows to train or test on. `exposure` is that column's name and the rows that lack it."""
    if unlabelled.all():
        cause = f"{source}: the target {quoted(name)} is empty in every row."
        raise DataError(cause, hint="Fill it in.")
    if count := int(unlabelled.sum()):
        text = f"{source}: left out {counted(count, 'row')} with an empty {quoted(name)}."
        progress(Note(text, warning=True))
    rows = np.flatnonzero(~unlabelled)
    return (
        rows[_exposed_rows(source, exposure[0], exposure[1][rows], progress)] if exposure else rows
    )


def lacks_exposure(exposures: Floats) -> Flags:
    lacks: Flags = np.isnan(exposures) | (exposures == 0)
    return lacks


def _exposed_rows(source: str, name: str, unexposed: Flags, progress: Progress) -> Integers:
    if unexposed.all():
        raise DataError(f"{source}: the exposure {quoted(name)} is empty or 0 in every row.")
    if count := int(unexposed.sum()):
        text = f"left out {counted(count, 'row')} with no exposure: {quoted(name)} is empty or 0"
        progress(Note(f"{source}: {text}.", warning=True))
    return np.flatnonzero(~unexposed)


def negative_exposures(name: str, exposures: Floats, lines: Integers) -> list[BadCells]:
    cause = with_hint("holds {}, but an exposure cannot be negative.", "Correct the row.")
    return BadCells.of_numbers(exposures < 0, name, exposures, lines, cause)


def missing_exposures(name: str, exposures: Floats, lines: Integers) -> list[BadCells]:
    cause = "is empty, but the prediction is proportional to this exposure."
    cause = with_hint(cause, "Fill it in; 1 gives the rate.")
    return BadCells.of_numbers(np.isnan(exposures), name, exposures, lines, cause)


def check_classes(target: Classification, labels: Integers, progress: Progress) -> None:
    target.fit(labels, None)
    counts = np.bincount(labels, minlength=len(target.classes))
    if rare := [c for c, count in zip(target.classes, counts, strict=True) if count < _FEW_ROWS]:
        text = (
            f"Fewer than {_FEW_ROWS} rows have the class {listed(rare)}: too few to learn or "
            "measure well. The rows are kept, and some metrics may be undefined."
        )
        progress(Note(text, warning=True))


def bad_weights(name: str, weights: Floats, lines: Integers) -> list[BadCells]:
    rule = with_hint(", but a weight is a number from 0 up, and not negative.", "Correct the row.")
    limit = with_hint(f", past the limit of {limits.WEIGHT_SIZE:g}.", "Rescale the weights.")
    causes = {
        "is empty" + rule: np.isnan(weights),
        "holds {}" + rule: weights < 0,
        "holds {}" + limit: weights > limits.WEIGHT_SIZE,
    }
    return [
        each
        for cause, flags in causes.items()
        for each in BadCells.of_numbers(flags, name, weights, lines, cause)
    ]


def scaled_weights(source: str, name: str, weights: Floats) -> Floats:
    """Weights whose squares and products do not vanish.

    Only their ratios matter, but a confusion matrix adds them up, so usual ones stay as they are.
    """
    if not weights.any():
        raise DataError(f"{source}: the weight {quoted(name)} is 0 in every row.")
    if weights.max() < _TINY_WEIGHT:
        weights = weights / weights.max()
    return np.where(weights < weights.max() / limits.WEIGHT_SIZE, 0.0, weights)


def group_codes(cells: pl.Series) -> Integers:
    """One number for each group, however it is spelt. A row with no group is its own."""
    text = as_text(cells).fill_null("")
    distinct = text.unique()
    keys = text.replace_strict(distinct, [category_key(each) or None for each in distinct])
    codes = keys.cast(pl.String).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    alone = codes.max() + 1 + np.arange(len(codes))
    return np.unique(np.where(codes == 0, alone, codes), return_inverse=True)[1]
