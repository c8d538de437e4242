"""Everything that a training says about its table before it starts."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.inspection.advice import (
    absence_notes,
    folds_notes,
    loss_notes,
    series_note,
    split_notes,
    variance_note,
    weight_note,
)
from peoplecli.inspection.checks import find_leaks, run_checks
from peoplecli.inspection.directions import direction_notes
from peoplecli.inspection.findings import Finding
from peoplecli.inspection.profile import Categories, Numbers, Profile, target_column
from peoplecli.messages import counted, listed, quoted, with_hint
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

_MAX_NOTES_OF_A_KIND = 3
# The shares of duplicate rows from which they get a note, and a warning.
_DUPLICATE_NOTE_SHARE = 0.002
_DUPLICATE_WARNING_SHARE = 0.01
# These findings quote rare values, which may be personal. A model file stores this wording instead.
_WORDING_WITHOUT_VALUES = {
    "outlier": "a value far from the others",
    "near_duplicate_levels": "what may be a misspelling of a common value",
}
_INSPECT_HINT = "To see each, run: people inspect"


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
    series_advice = series_note(dataset, config)
    if series_advice:
        yield series_advice
    else:
        yield from split_notes(dataset, config)
    yield from folds_notes(len(test), config)


def leak_notes(schema: Schema, examples: Examples) -> Iterator[Note]:
    """A warning for each column that gives the target away by itself."""
    columns = zip(schema.in_row_order, examples.rows.columns, strict=True)
    features: list[Numbers | Categories] = [
        Numbers(column.name, values.astype(np.float64))
        for column, values in columns
        if column.array != "texts" and column.name not in _series_columns(schema)
    ]
    target = target_column(schema.target, examples.targets)
    profile = Profile(len(examples), features, others=[], target=target, place=str)
    return _as_notes(find_leaks(profile), len(examples))


def _series_columns(schema: Schema) -> list[str | None]:
    """The time and keys of a series. A forecast always knows them, so they are never leaks."""
    return [schema.time, *schema.series] if schema.is_series else []


def _value_notes(dataset: Dataset, schema: Schema, config: Config) -> Iterator[Note]:
    """What `inspect` would find, and the rows whose target or weight outweighs all others."""
    target = target_column(dataset.target, dataset.targets)
    profile = Profile.of(dataset.columns, schema.features, target, len(dataset), dataset.place)
    findings = [
        finding
        for finding in run_checks(profile)
        if not (finding.kind == "leak" and finding.column in _series_columns(schema))
    ]
    if config.unique:
        findings = [finding for finding in findings if finding.kind != "duplicate_rows"]
    weight_warning = None
    if config.weight is not None and dataset.weights is not None:
        weight_warning = weight_note(profile, Numbers(config.weight, dataset.weights))
    if isinstance(target, Numbers):
        # A dominant weight would also make its row dominate the weighted variance.
        weights = None if weight_warning else dataset.weights
        variance_warning = variance_note(profile, target, weights)
        if variance_warning:
            yield variance_warning
            findings = [
                finding
                for finding in findings
                if not (finding.kind == "outlier" and finding.column == target.name)
            ]
    if weight_warning:
        yield weight_warning
    yield from _as_notes(findings, len(dataset))


def _as_notes(findings: Iterable[Finding], n_rows: int) -> Iterator[Note]:
    """A warning for each of the first few findings of a kind, and one for all the rest."""
    for kind, group in groupby(findings, key=lambda finding: finding.kind):
        of_kind = list(group)
        for finding in of_kind[:_MAX_NOTES_OF_A_KIND]:
            # One outlier can ruin a fit, but duplicates matter only by their share.
            share = finding.rows / n_rows if kind == "duplicate_rows" else 1
            if share >= _DUPLICATE_NOTE_SHARE:
                is_warning = share >= _DUPLICATE_WARNING_SHARE
                yield Note(finding.cause, is_warning, finding.hint, _without_values(finding))
        other_columns = [str(finding.column) for finding in of_kind[_MAX_NOTES_OF_A_KIND:]]
        if other_columns:
            text = f"The same goes for {listed(other_columns)}."
            yield Note(text, warning=True, hint=_INSPECT_HINT)


def _without_values(finding: Finding) -> str:
    """The finding as a model file stores it, or "" if its own words will do."""
    if finding.kind not in _WORDING_WITHOUT_VALUES:
        return ""
    name = quoted(str(finding.column))
    rows = counted(finding.rows, "row")
    cause = f"{name} holds {_WORDING_WITHOUT_VALUES[finding.kind]} in {rows}."
    return with_hint(cause, _INSPECT_HINT)
