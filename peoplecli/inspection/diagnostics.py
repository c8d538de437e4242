"""Everything that a training says about its table before it starts."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from peoplecli.arrays import Array
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.inspection.checks import run_checks
from peoplecli.inspection.checks.duplicate_rows import distinct_rows
from peoplecli.inspection.checks.leaks import find_leaks
from peoplecli.inspection.directions import direction_notes
from peoplecli.inspection.findings import Finding
from peoplecli.inspection.influence import variance_note, weight_note
from peoplecli.inspection.profile import Categories, Numbers, Profile
from peoplecli.inspection.splits import folds_notes, series_note, split_notes
from peoplecli.inspection.targets import absence_notes, class_notes, loss_notes
from peoplecli.messages import counted, listed, quoted, with_hint
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Target

__all__ = ["class_notes", "distinct_rows", "leak_notes", "split_notes", "training_notes"]

_MOST_OF_A_KIND = 3
_NOTED_COPIES, _WARNED_COPIES = 0.002, 0.01
# The findings that quote rare values, as a model file words them.
_DISCREET = {
    "outlier": "a value far from the others",
    "near_duplicate_levels": "what may be a misspelling of a common value",
}
_INSPECT = "To see each, run: people inspect"


def training_notes(
    dataset: Dataset, schema: Schema, training: Examples, test: Examples, config: Config
) -> Iterator[Note]:
    """Warnings of what makes the result untrustworthy, then advice.

    `config` is as the user gave it: its `loss` is None if none was chosen.
    """
    yield from _value_notes(dataset, schema, config)
    yield from direction_notes(schema, training)
    yield from absence_notes(schema, training, test)
    yield from loss_notes(dataset, config)
    panel = series_note(dataset, config)
    yield from [panel] if panel else split_notes(dataset, config)
    yield from folds_notes(len(test), config)


def leak_notes(schema: Schema, examples: Examples) -> Iterator[Note]:
    """A warning for each column that gives the target away by itself."""
    columns = zip(schema.in_row_order, examples.rows.columns, strict=True)
    features: list[Numbers | Categories] = [
        Numbers(column.name, values.astype(np.float64))
        for column, values in columns
        if column.array != "texts"
    ]
    target = _target_column(schema.target, examples.targets)
    table = Profile(len(examples), features, [], target, str)
    return _as_notes(find_leaks(table), len(examples))


def _value_notes(dataset: Dataset, schema: Schema, config: Config) -> Iterator[Note]:
    """What `inspect` would find, and the rows whose target or weight outweighs all others."""
    target = _target_column(dataset.target, dataset.targets)
    table = Profile.of(dataset.columns, schema.features, target, len(dataset), dataset.place)
    findings, dominant = run_checks(table), None
    if config.unique:
        findings = [each for each in findings if each.kind != "duplicate_rows"]
    if config.weight is not None and dataset.weights is not None:
        dominant = weight_note(table, Numbers(config.weight, dataset.weights))
    if isinstance(target, Numbers):
        # A weight that dwarfs the others would bring its row's share of the variance with it.
        wild = variance_note(table, target, None if dominant else dataset.weights)
        if wild:
            findings = [f for f in findings if (f.kind, f.column) != ("outlier", target.name)]
            yield wild
    yield from [dominant] if dominant else []
    yield from _as_notes(findings, len(dataset))


def _target_column(target: Target, values: Array) -> Numbers | Categories:
    if target.classes:
        return Categories(target.name, values, target.classes)
    return Numbers(target.name, values)


def _as_notes(findings: Iterable[Finding], n_rows: int) -> Iterator[Note]:
    """A warning for each of the first few findings of a kind, and one for all the rest."""
    for kind, group in groupby(findings, key=lambda finding: finding.kind):
        own = list(group)
        for each in own[:_MOST_OF_A_KIND]:
            # One wild value can ruin a fit, but copies only count by their share.
            share = each.rows / n_rows if kind == "duplicate_rows" else 1
            if share >= _NOTED_COPIES:
                yield Note(each.cause, share >= _WARNED_COPIES, each.hint, _discreet(each))
        if others := [str(each.column) for each in own[_MOST_OF_A_KIND:]]:
            yield Note(f"The same goes for {listed(others)}.", warning=True, hint=_INSPECT)


def _discreet(finding: Finding) -> str:
    if finding.kind not in _DISCREET:
        return ""
    name, rows = quoted(str(finding.column)), counted(finding.rows, "row")
    return with_hint(f"{name} holds {_DISCREET[finding.kind]} in {rows}.", _INSPECT)
