"""The columns that are not features: the target and its task, exposures, weights and groups."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import Config
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, option, quoted, split_hint, with_hint
from peoplecli.schema.cells import TableCells
from peoplecli.schema.contract import ColumnSchema
from peoplecli.schema.kinds import looks_numeric
from peoplecli.schema.notation import NotationGuess
from peoplecli.tables.categories import as_number, category_key, grouped_spellings, in_order
from peoplecli.tables.cells import MISSING_WORDS, as_text, normalize, sample_of
from peoplecli.tables.faults import Fault
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.classification import LabelType

_REGRESSION_FLAG = option("task", choice="regression")
_MAX_SPELLINGS_PER_CLASS = 4
# Up to this many classes raise no doubt. More need this many rows each, on average.
_FEW_CLASSES = 10
_MIN_MEAN_CLASS_ROWS = 3
# A target with more different numbers than these is a quantity.
_MAX_FRACTIONAL_CLASSES = 20
_MAX_INTEGER_CLASSES = 100
_RARE_CLASS_ROWS = 5
_TINY_WEIGHT = 1e-20


# The task.


def infer_classes(
    name: str, cells: pl.Series, guess: NotationGuess, progress: Progress, *, forced: bool
) -> list[str] | None:
    """The target's classes, or None if it is a quantity. A `forced` target is never one."""
    text = as_text(cells)
    may_be_quantity = not forced and looks_numeric(guess.notation.without_unit(sample_of(cells)))
    n_spellings = text.n_unique()
    if n_spellings > _MAX_SPELLINGS_PER_CLASS * limits.CLASSES:
        if may_be_quantity:
            return None
        raise _too_many_classes(name, n_spellings, text, guess)

    groups = grouped_spellings(text)
    labels = [next(iter(spellings)) for spellings in groups]
    present = [label for label in labels if normalize(label) not in MISSING_WORDS]
    numbers = [number for number in map(as_number, present) if number is not None]
    # Among numbers, a word like `NA` is a missing target and not a class.
    classes = present if len(numbers) == len(present) > 1 else labels

    has_fractions = any(number != number.to_integral_value() for number in numbers)
    max_numbers = _MAX_FRACTIONAL_CLASSES if has_fractions else _MAX_INTEGER_CLASSES
    is_sparse = len(classes) > max(_FEW_CLASSES, text.count() / _MIN_MEAN_CLASS_ROWS)
    is_over_limit = len(classes) > limits.CLASSES
    if may_be_quantity and (is_sparse or is_over_limit or len(numbers) > max_numbers):
        return None
    if is_over_limit or (is_sparse and not forced):
        raise _too_many_classes(name, len(classes), text, guess)

    merged = [spelling for spellings in groups if len(spellings) > 1 for spelling in spellings]
    if merged:
        note = f"Spellings of one class are read as one in {quoted(name)}: {listed(merged)}."
        progress(Note(note))
    are_many = len(classes) > _FEW_CLASSES
    if may_be_quantity and (are_many or guess.notation.unit):
        note = f"{quoted(name)} is learnt as {len(classes)} classes."
        hint = f"If it is a quantity, give {_REGRESSION_FLAG}."
        progress(Note(note, warning=are_many, hint=hint))
    return in_order(classes)


def _too_many_classes(name: str, count: int, text: pl.Series, guess: NotationGuess) -> DataError:
    n_rows = text.count()
    cause = f"The target {quoted(name)} has too many classes: {count:,} in {n_rows:,} rows."
    hint = "Group its values into fewer classes, or choose another target."
    if count > limits.CLASSES:
        cause += f" The limit is {limits.CLASSES:,} classes."
    elif n_rows >= 2 * count:
        hint += f" To train on them as they are, give {option('task', choice='classification')}."
    if guess.warning:
        cause += f" {split_hint(guess.warning)[0]}"
    first_cells = text.head(1_000)
    if first_cells.str.contains(r"^\s*\d").sum() > 0.9 * first_cells.count():
        hint += f" If it is a quantity, write it as plain numbers and give {_REGRESSION_FLAG}."
    return DataError(cause, hint=hint)


def make_classification(
    name: str, classes: list[str], cells: pl.Series, *, from_frame: bool
) -> Classification:
    """A target of these classes. A frame's labels keep their type, and a file's go by spelling."""
    label_type: LabelType | None = None
    if cells.dtype.is_float():
        label_type = "float"
    elif from_frame and cells.dtype == pl.String:
        label_type = "text"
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


def check_classes(target: Classification, labels: Integers, progress: Progress) -> None:
    """Raise if the rows have only one class, and warn of classes with very few rows."""
    target.fit(labels, None)
    counts = np.bincount(labels, minlength=len(target.classes))
    rare = [target.classes[index] for index in np.flatnonzero(counts < _RARE_CLASS_ROWS)]
    if rare:
        text = (
            f"Fewer than {_RARE_CLASS_ROWS} rows have the class {listed(rare)}: too few to learn "
            "or measure well. The rows are kept, and some metrics may be undefined."
        )
        progress(Note(text, warning=True))


# Rows with no target or no exposure.


def usable_rows(
    cells: TableCells,
    target: Target,
    target_column: ColumnSchema,
    exposure_column: ColumnSchema | None,
    progress: Progress,
) -> Integers:
    """The rows of a training table that have a target and an exposure. A bad cell counts as one."""
    source = cells.table.name
    labels = cells.read_one(target_column)
    is_unlabelled = target.is_missing(labels.values) & ~labels.is_bad(cells.lines)
    rows = labelled_rows(source, target.name, is_unlabelled, progress)
    if exposure_column is None:
        return rows
    exposures = cells.read_one(exposure_column)
    is_unexposed = lacks_exposure(exposures.values.to_numpy()) & ~exposures.is_bad(cells.lines)
    return rows[exposed_rows(source, exposures.name, is_unexposed[rows], progress)]


def labelled_rows(source: str, name: str, is_unlabelled: Flags, progress: Progress) -> Integers:
    """The rows that have a target. Warns of the others, and raises if there is none."""
    if is_unlabelled.all():
        cause = f"{source}: the target {quoted(name)} is empty in every row."
        raise DataError(cause, hint="Fill it in.")
    if is_unlabelled.any():
        rows = counted(int(is_unlabelled.sum()), "row")
        progress(Note(f"{source}: left out {rows} with an empty {quoted(name)}.", warning=True))
    return np.flatnonzero(~is_unlabelled)


def exposed_rows(source: str, name: str, is_unexposed: Flags, progress: Progress) -> Integers:
    """The rows that have an exposure. Warns of the others, and raises if there is none."""
    if is_unexposed.all():
        raise DataError(f"{source}: the exposure {quoted(name)} is empty or 0 in every row.")
    if is_unexposed.any():
        rows = counted(int(is_unexposed.sum()), "row")
        text = f"{source}: left out {rows} with no exposure: {quoted(name)} is empty or 0."
        progress(Note(text, warning=True))
    return np.flatnonzero(~is_unexposed)


# Exposures, weights and groups.


def lacks_exposure(exposures: Floats) -> Flags:
    lacks: Flags = np.isnan(exposures) | (exposures == 0)
    return lacks


def negative_exposures(name: str, exposures: Floats, lines: Integers) -> list[Fault]:
    cause = with_hint("holds {}, but an exposure cannot be negative.", "Correct the row.")
    return Fault.of_numbers(exposures < 0, name, exposures, lines, cause)


def missing_exposures(name: str, exposures: Floats, lines: Integers) -> list[Fault]:
    cause = "is empty, but the prediction is proportional to this exposure."
    cause = with_hint(cause, "Fill it in; 1 gives the rate.")
    return Fault.of_numbers(np.isnan(exposures), name, exposures, lines, cause)


def bad_weights(name: str, weights: Floats, lines: Integers) -> list[Fault]:
    rule = with_hint(", but a weight is a number from 0 up, and not negative.", "Correct the row.")
    limit = with_hint(f", past the limit of {limits.WEIGHT_SIZE:g}.", "Rescale the weights.")
    flags_by_cause = {
        "is empty" + rule: np.isnan(weights),
        "holds {}" + rule: weights < 0,
        "holds {}" + limit: weights > limits.WEIGHT_SIZE,
    }
    bad_cells = []
    for cause, flags in flags_by_cause.items():
        bad_cells += Fault.of_numbers(flags, name, weights, lines, cause)
    return bad_cells


def scaled_weights(source: str, name: str, weights: Floats) -> Floats:
    """Weights whose squares and products do not underflow.

    Only their ratios matter, but a confusion matrix adds them up, so usual ones stay as they are.
    """
    if not weights.any():
        raise DataError(f"{source}: the weight {quoted(name)} is 0 in every row.")
    if weights.max() < _TINY_WEIGHT:
        weights = weights / weights.max()
    return np.where(weights < weights.max() / limits.WEIGHT_SIZE, 0.0, weights)


def group_codes(cells: pl.Series) -> Integers:
    """One integer for each group, however it is spelt. A row with no group is a group of one."""
    text = as_text(cells).fill_null("")
    spellings = text.unique()
    keys = text.replace_strict(spellings, [category_key(cell) or None for cell in spellings])
    ranks = keys.cast(pl.String).rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    unused_ranks = ranks.max() + 1 + np.arange(len(ranks))
    return np.unique(np.where(ranks == 0, unused_ranks, ranks), return_inverse=True)[1]
