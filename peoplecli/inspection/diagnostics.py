"""What a fit warns of: leaks, rows that are not independent, and classes that go unpredicted."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Integers
from peoplecli.config import Config
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, percent, quoted
from peoplecli.model.model import Results
from peoplecli.schema.dataset import IGNORED, Dataset
from peoplecli.schema.inference import RawColumn, has_identifier_name, is_identifier
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import is_text
from peoplecli.tasks import Classification

_SAMPLE = 20_000
_FEWEST_ROWS = 12


def distinct_rows(dataset: Dataset, progress: Progress) -> Integers:
    """The first of each set of exact copies. An ignored column tells no two rows apart."""
    columns = [column for column in dataset.columns if column.unusable != IGNORED]
    rows = _first_of_each(dataset, columns)
    text = f"Dropped {counted(len(dataset) - len(rows), 'copy', 'copies')} of other rows."
    if names := [column.name for column in columns if _names_rows(column)]:
        others = [column for column in columns if column.name not in names]
        if more := len(rows) - len(_first_of_each(dataset, others)):
            text += (
                f" {more:,} more differ only in {listed(names)}, which --ignore would disregard."
            )
    progress(Note(text))
    return rows


def _first_of_each(dataset: Dataset, columns: list[RawColumn]) -> Integers:
    arrays = [pl.Series(a) for a in (dataset.targets, dataset.times) if a is not None]
    compared = [*(column.values for column in columns), *arrays]
    frame = pl.DataFrame({str(at): cells for at, cells in enumerate(compared)})
    firsts = frame.select(pl.struct(pl.all()).is_first_distinct().arg_true())
    return firsts.to_series().to_numpy().astype(np.int64)


def _names_rows(column: RawColumn) -> bool:
    return is_identifier(column) and not (column.kind == "string" and is_text(column.present()))


def absence_notes(schema: Schema, training: Examples, test: Examples) -> Iterator[Note]:
    """Warns of what a split has left with nothing to count."""
    if classes := schema.target.classes:
        counts = np.bincount(training.targets, training.weights, len(classes))
        if absent := [label for label, count in zip(classes, counts, strict=True) if not count]:
            text = (
                f"No training row has the class {listed(absent)}, so the model cannot predict it."
            )
            yield Note(text, warning=True)
    if test.weights is not None and len(test) and not test.weights.any():
        yield Note(
            "Every test row has a weight of 0, so the test figures count rows equally.", True
        )


def leak_notes(schema: Schema, examples: Examples) -> Iterator[Note]:
    """A warning for each column that gives the target away by itself."""
    if len(examples) < _FEWEST_ROWS:
        return
    # Shuffled, so that a file sorted by its target does not make ties look informative.
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_SAMPLE]]
    gives_away = _separates if schema.target.classes else _determines
    for column, values in zip(schema.in_row_order, sample.rows.columns, strict=True):
        if column.array != "texts" and gives_away(values, sample.targets):
            name, target = quoted(column.name), quoted(schema.target.name)
            text = (
                f"{name} looks like a leak: it gives {target} away by itself. "
                f"If it is not known at prediction time, retrain with --ignore {name}."
            )
            yield Note(text, warning=True)


def _separates(values: Array, labels: Array) -> bool:
    """Sorted by a leak, neighbouring rows differ in class far less often than chance has it."""
    ordered = labels[np.argsort(values, kind="stable")]
    counts = np.bincount(labels)
    by_chance = len(labels) * (1 - np.square(counts / len(labels)).sum())
    distinct = len(np.unique(values))
    borders = distinct - 1 if distinct <= by_chance / 10 else np.count_nonzero(counts) - 1
    changes = np.count_nonzero(np.diff(ordered))
    return bool(by_chance >= 4 and distinct > 1 and changes - borders <= 0.05 * by_chance)


def _determines(values: Array, targets: Array) -> bool:
    """Sorted by a leak, neighbouring rows are far closer in the target's rank than by chance."""
    ranks = np.searchsorted(np.sort(targets), targets)
    steps = np.abs(np.diff(ranks[np.argsort(values, kind="stable")])).mean()
    return bool(steps <= 1 + 0.01 * np.abs(np.diff(ranks)).mean())


def split_notes(dataset: Dataset, config: Config) -> Iterator[Note]:
    """Suggests the split that a date, or an identifier on many rows, calls for."""
    if config.split_time is not None or config.split_group is not None:
        return
    if dates := [c.name for c in dataset.columns if c.kind == "date"]:
        yield Note(
            f"The rows have a date, {quoted(dates[0])}. If the model will score later rows, a "
            f"random split flatters it: give --split-time {quoted(dates[0])}."
        )
    for column in filter(_may_name_entities, dataset.columns):
        present = column.present()
        if len(present) >= 1.2 * (distinct := present.n_unique()) and distinct >= 20:
            name = quoted(column.name)
            text = (
                f"{name} looks like an identifier, with {len(present) / distinct:.1f} rows for "
                "each value. If the model will score new ones, a random split flatters it: "
                f"give --split-group {name}."
            )
            yield Note(text, warning=has_identifier_name(column.name))
            return


def _may_name_entities(column: RawColumn) -> bool:
    """It is named like an identifier, or holds many codes, addresses or short names."""
    if column.kind not in ("string", "category") or column.unusable not in (None, IGNORED):
        return False
    if has_identifier_name(column.name):
        return True
    present = column.present()
    short = present.head(1_000).str.contains(r"^\s*\S+( \S+)?\s*$").sum() > 0.9 * min(
        len(present), 1_000
    )
    return short and present.n_unique() >= max(50, len(present) / 100)


def class_notes(
    target: Classification, results: Results | None, name: str, chosen: bool
) -> Iterator[Note]:
    """Says where the default rule, or a positive class that was not `chosen`, may not suit."""
    at = target.positive_index
    if at is not None and target.shares[at] > 0.6 and not chosen:
        yield Note(
            f"The positive class {quoted(target.classes[at])} is the common one "
            f"({percent(target.shares[at])}), so precision and recall describe it. For the "
            f"rarer one, give --positive {quoted(target.classes[1 - at])}."
        )
    if results is None:
        return
    true, predicted = (
        np.bincount(labels, minlength=len(target.classes))
        for labels in (results.targets, target.decide(results.outputs))
    )
    if ignored := np.flatnonzero((true >= 3) & (predicted <= true / 4)).tolist():
        how = "rarely" if predicted[ignored].any() else "never"
        text = (
            f"The model {how} predicts {listed(target.classes[each] for each in ignored)}. "
            f"To choose a rule that finds such rows, run: people decide {name}"
        )
        yield Note(text, warning=True)


def training_notes(
    dataset: Dataset, schema: Schema, training: Examples, test: Examples, config: Config
) -> Iterator[Note]:
    """All that a fit has to say of its rows before it starts."""
    yield from leak_notes(schema, training)
    yield from absence_notes(schema, training, test)
    yield from split_notes(dataset, config)
