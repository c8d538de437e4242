"""A training's advice on its split, its loss, its classes, and rows that dominate the fit."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.inspection.panel_key import find_panel_key
from peoplecli.inspection.profile import Numbers, Profile
from peoplecli.messages import counted, listed, option, percent, quoted
from peoplecli.model.model import Results
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import has_identifier_name
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import as_number
from peoplecli.tasks import Classification

_ENOUGH_TEST_ROWS = 200
_DATE_COLUMNS_TRIED = 3

# An entity is what several rows may share, such as a customer.
_MIN_ROWS_PER_ENTITY = 1.2
_MIN_ENTITIES = 20
# For a column that is not named like an identifier.
_MIN_UNNAMED_ENTITIES = 50
_MAX_ROWS_PER_UNNAMED_ENTITY = 100
_SAMPLED_CELLS = 1_000
_MIN_SHORT_SHARE = 0.9
_MAX_TAG_LIST_SHARE = 0.1
_MIN_MEASUREMENT_SHARE = 0.8
_MAX_UNITS = 12

# Whole numbers that are mostly 0, and otherwise have a median above this, are amounts of money.
_MAX_TYPICAL_COUNT = 20
_MAX_GRADES = 10

_MIN_ROWS_OF_MISSED_CLASS = 3
_RARELY_PREDICTED_RATIO = 0.25

_FEW_ROWS = 5
_MIN_ROWS_FOR_DOMINANCE = 20
_NEARLY_CONSTANT_SHARE = 0.9
_ROWS_SHOWN = 3


def folds_notes(n_test_rows: int, config: Config) -> Iterator[Note]:
    """Suggests cross-validation where the holdout is too small to measure on."""
    is_split_chosen = config.folds or not config.holdout or config.split_time is not None
    if not is_split_chosen and config.article is None and n_test_rows < _ENOUGH_TEST_ROWS:
        yield Note(
            f"Metrics from {counted(n_test_rows, 'test row')} are rough.",
            hint=f"To test on every row, give {option('folds', 5)}.",
        )


def split_notes(dataset: Dataset, config: Config) -> Iterator[Note]:
    """Suggests a split by time if there is a date, and by group if an identifier repeats."""
    if config.split_time is not None or config.split_group is not None:
        return
    dates = [column.name for column in dataset.columns if column.kind == "date"]
    if dates:
        yield Note(
            f"The rows have a date, {quoted(dates[0])}. If the model will score later rows, a "
            "random split flatters it.",
            hint=f"Give {option('split_time', dates[0])}.",
        )
    for column in filter(_may_name_entities, dataset.columns):
        cells = column.present()
        n_entities = cells.n_unique()
        if n_entities >= _MIN_ENTITIES and len(cells) >= _MIN_ROWS_PER_ENTITY * n_entities:
            yield Note(
                f"{quoted(column.name)} looks like an identifier, with "
                f"{len(cells) / n_entities:.1f} rows for each value. If the model will score new "
                "ones, a random split flatters it.",
                warning=has_identifier_name(column.name),
                hint=f"Give {option('split_group', column.name)}.",
            )
            return


def _may_name_entities(column: RawColumn) -> bool:
    """Whether it is named like an identifier, or holds many codes, addresses or short names."""
    if column.kind not in ("string", "category") or column.unusable:
        return False
    if has_identifier_name(column.name):
        return True
    cells = column.present()
    sample = cells.head(_SAMPLED_CELLS).str.strip_chars()
    n_short = sample.str.contains(r"^\S+( \S+)?$").sum()  # One or two words.
    n_tag_lists = sample.str.contains("|", literal=True).sum()
    if n_short <= _MIN_SHORT_SHARE * len(sample) or n_tag_lists > _MAX_TAG_LIST_SHARE * len(sample):
        return False
    if sample.str.contains(r"^[A-Z]{2,3}$").sum() > _MIN_SHORT_SHARE * len(sample):
        return False  # States, countries and airports, which later rows will share.
    min_entities = max(_MIN_UNNAMED_ENTITIES, len(cells) / _MAX_ROWS_PER_UNNAMED_ENTITY)
    return cells.n_unique() >= min_entities and not _are_measurements(sample)


def _are_measurements(cells: pl.Series) -> bool:
    """Whether the cells are numbers in a few forms: `2.2kg`, `500 g`, `1.5`, `10-20`, `9:30`."""
    is_numeric = cells.str.contains(r"^[<>~(+\-\p{Sc} ]*\d")
    is_code = cells.str.contains(r"^\d+$|^[\d ()+]+([-. ]\d+){2,}$|^\d{3,}-\d{3,}$")
    units = cells.filter(is_numeric).str.replace_all(r"[\d.,\s]+", "").str.to_lowercase()
    n_measurements = (is_numeric & ~is_code).sum()
    return n_measurements > _MIN_MEASUREMENT_SHARE * len(cells) and units.n_unique() <= _MAX_UNITS


def series_note(dataset: Dataset, config: Config) -> Note | None:
    """Suggests forecasting where a quantity has one row for each key and date."""
    if config.series or config.split_group is not None:
        return None
    values = _numeric_targets(dataset, config)
    if values is None or (dataset.target.classes and not _is_count(values)):
        return None
    chosen_times = [column for column in dataset.columns if column.is_time]
    dates = [column for column in dataset.columns if column.kind == "date"]
    for time in chosen_times or dates[:_DATE_COLUMNS_TRIED]:
        if not time.values.dtype.is_float():
            continue
        others = [column for column in dataset.columns if column is not time]
        key = find_panel_key(others, time.values.to_numpy())
        if not key:
            continue
        flags = [option("series", name) for name in key]
        if not chosen_times:
            flags.append(option("split_time", time.name))
        return Note(
            f"There is one row for each {listed(key)} and {quoted(time.name)}, as in a panel.",
            hint="To forecast each series from its latest level and its season, "
            f"give {' '.join(flags)}.",
        )
    return None


def loss_notes(dataset: Dataset, config: Config) -> Iterator[Note]:
    """Suggests a loss for a target that is a count or mostly zeros, unless the user chose one."""
    if dataset.frequency:  # The forecaster predicts a series' mean under any of them.
        return
    if any(setting is not None for setting in (config.loss, config.quantile, config.exposure)):
        return
    values = _numeric_targets(dataset, config)
    if values is None or values.min() < 0:
        return
    name = quoted(dataset.target.name)
    zero_share = float(np.mean(values == 0))
    exposure_hint = (
        "If rows were observed for different lengths of time, "
        f"name that column with {option('exposure', metavar='COLUMN')}."
    )
    if _is_count(values):
        as_classes = ", and is learnt as classes" if dataset.target.classes else ""
        poisson = option("loss", choice="poisson")
        hint = f"To predict the expected count, give {poisson}. {exposure_hint}"
        yield Note(f"{name} looks like a count{as_classes}.", hint=hint)
    elif zero_share >= 0.5 and len(np.unique(values)) > _MAX_GRADES:
        tweedie = option("loss", choice="tweedie")
        hint = f"For an amount such as a cost of claims, give {tweedie}. {exposure_hint}"
        yield Note(f"{name} is 0 in {percent(zero_share)} of the rows.", hint=hint)


def _numeric_targets(dataset: Dataset, config: Config) -> Floats | None:
    """The targets as numbers, also where they train as classes only for having few values."""
    target = dataset.target
    if not target.classes:
        return dataset.targets
    is_declared_categorical = target.name.casefold() in map(str.casefold, config.categorical)
    numbers = [as_number(label) for label in target.classes]
    if is_declared_categorical or config.task == "classification" or None in numbers:
        return None
    return np.array(numbers, dtype=np.float64).take(dataset.targets)


def _is_count(values: Floats) -> bool:
    """Whether they are whole numbers from 0 or 1 that grow rarer upwards, unlike ratings."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3 or distinct[0] not in (0, 1) or (distinct % 1).any():
        return False
    if counts[0] >= len(values) / 2 and np.median(values[values > 0]) > _MAX_TYPICAL_COUNT:
        return False
    # A few values from 1 up are more often grades.
    if distinct[0] == 1 and len(distinct) <= _MAX_GRADES:
        return False
    # Past the mode, no value has more than three times the rows of a smaller one, plus 1% of all.
    tail = counts[counts.argmax() :]
    tail_limits = 3 * np.minimum.accumulate(tail)[:-1] + 0.01 * len(values)
    tail_falls = (tail[1:] <= tail_limits).all() and tail[-1] <= tail[0] / 10
    is_right_skewed = values.mean() < (distinct[0] + distinct[-1]) / 2
    return bool(tail_falls and is_right_skewed)


def absence_notes(schema: Schema, training: Examples, test: Examples) -> Iterator[Note]:
    """Warns of a class with no training row, and of test rows that all have zero weight."""
    classes = schema.target.classes
    if classes:
        counts = np.bincount(training.targets, training.weights, len(classes))
        absent = [label for label, count in zip(classes, counts, strict=True) if not count]
        if absent:
            yield Note(
                f"No training row has the class {listed(absent)}, so the model cannot predict it.",
                warning=True,
            )
    if test.weights is not None and len(test) and not test.weights.any():
        yield Note(
            "Every test row has a weight of 0, so the test figures count rows equally.",
            warning=True,
        )


def class_notes(
    target: Classification, results: Results | None, name: str, chosen: bool
) -> Iterator[Note]:
    """Notes a common positive class that was not `chosen`, and classes seldom predicted."""
    positive = target.positive_index
    if positive is not None and target.has_common_positive and not chosen:
        yield Note(
            f"The positive class {quoted(target.classes[positive])} is the common one "
            f"({percent(target.shares[positive])}), so precision and recall describe it.",
            hint=f"For the rarer one, give {option('positive', target.classes[1 - positive])}.",
        )
    if results is None:
        return
    n_true = np.bincount(results.targets, minlength=len(target.classes))
    n_predicted = np.bincount(target.decide(results.outputs), minlength=len(target.classes))
    is_rarely_predicted = n_predicted <= _RARELY_PREDICTED_RATIO * n_true
    missed = np.flatnonzero(is_rarely_predicted & (n_true >= _MIN_ROWS_OF_MISSED_CLASS)).tolist()
    if missed:
        how_often = "rarely" if n_predicted[missed].any() else "never"
        yield Note(
            f"The model {how_often} predicts {listed(target.classes[index] for index in missed)}.",
            warning=True,
            hint=f"To choose a rule that finds such rows, run: people decide {name}",
        )


def weight_note(table: Profile, weights: Numbers) -> Note | None:
    """Warns if a few rows hold most of the weight."""
    rows, share = _dominant_rows(weights.values / weights.values.max())
    if not len(rows):
        return None
    name = quoted(weights.name)
    cause = f"{_rows_hold(rows, share)} of the weight {name}, so the others hardly count"
    return Note(
        f"{cause}: {_quote_cells(table, weights, rows)}.",
        warning=True,
        discreet=f"{cause}.",
        hint="Correct what is wrong, or cap the weights.",
    )


def variance_note(table: Profile, target: Numbers, weights: Floats | None) -> Note | None:
    """Warns if a few rows hold most of the target's variance."""
    scaled_weights = np.ones(table.n_rows) if weights is None else weights / weights.max()
    deviations = target.values - np.average(target.values, weights=scaled_weights)
    # Scaled first, so that the squares neither overflow nor underflow.
    squares = scaled_weights * np.square(deviations / (np.abs(deviations).max() or 1))
    rows, share = _dominant_rows(squares)
    if not len(rows):
        return None
    # In a target that is nearly always 0, the other rows are all that there is to learn.
    if len(rows) > _FEW_ROWS and target.tally[1].max() > _NEARLY_CONSTANT_SHARE * table.n_rows:
        return None
    cause = (
        f"{_rows_hold(rows, share)} of the variance of {quoted(target.name)}, which can ruin the "
        "predictions and the metrics"
    )
    return Note(
        f"{cause}: {_quote_cells(table, target, rows)}.",
        warning=True,
        discreet=f"{cause}.",
        hint="Correct or empty what is wrong. If the values are right, "
        f"{option('loss', choice='mae')} predicts the median, which they do not sway.",
    )


def _dominant_rows(amounts: Floats) -> tuple[Integers, float]:
    """The few rows that hold most of the total, largest first, and their share. Often none.

    Either up to 5% of the rows hold over 90%, and each is ten times any other row; or up to 1% of
    the rows, and at most five, hold over half.
    """
    n_rows = len(amounts)
    total = amounts.sum()
    if n_rows < _MIN_ROWS_FOR_DOMINANCE or not total:
        return np.arange(0), 0.0
    max_rows = n_rows // 20
    largest = np.sort(np.argpartition(-amounts, max_rows)[: max_rows + 1])
    largest = largest[np.argsort(-amounts[largest], kind="stable")]
    # Entry i of each array below describes the i + 1 largest rows.
    shares = np.cumsum(amounts[largest[:-1]]) / total
    dominates = (amounts[largest[:-1]] > 10 * amounts[largest[1:]]) & (shares > 0.9)
    if not dominates.any():
        dominates = (np.arange(max_rows) < np.clip(n_rows // 100, 1, _FEW_ROWS)) & (shares > 0.5)
    if not dominates.any():
        return np.arange(0), 0.0
    last = int(dominates.argmax())
    return largest[: last + 1], float(shares[last])


def _rows_hold(rows: Integers, share: float) -> str:
    return f"{counted(len(rows), 'row holds', 'rows hold')} {percent(share)}"


def _quote_cells(table: Profile, column: Numbers, rows: Integers) -> str:
    cells = [f"{table.place(row)} holds {column.cell(row)}" for row in rows[:_ROWS_SHOWN].tolist()]
    if len(rows) > _ROWS_SHOWN:
        cells.append("and so on")
    return "; ".join(cells)
