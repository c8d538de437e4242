"""A model's results on its own rows or on new ones, with what is known of those rows."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from peoplecli.config import SplitName
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.decisions import Choice, choice_after_refit
from peoplecli.evaluation.groups import MOST_VALUES, Groups, groups_of
from peoplecli.evaluation.metrics import count_repeats
from peoplecli.evaluation.sources import (
    FileCells,
    data_hint,
    describe_own_rows,
    find_files,
    has_test_files,
    is_training_data,
    model_columns,
    own_files,
    read_labelled,
    read_own_rows,
    sample_for,
    sampled_rows,
)
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting import baselines
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.file import tested_fit
from peoplecli.model.model import Model, Results
from peoplecli.model.origin import are_same, label_of
from peoplecli.model.sketch import find_repeats
from peoplecli.schema import kinds
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import IDENTIFIER, Schema
from peoplecli.tables.cells import blanked, normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Target

_MOST_IDENTIFIERS_NAMED = 3
# Copies of training rows count if their share exceeds this multiple of the share that is expected
# by chance, plus this allowance.
_CHANCE_MULTIPLE = 2
_CHANCE_ALLOWANCE = 0.01


@dataclass(frozen=True)
class Evidence:
    """A model's results on some rows, with what is known of those rows.

    Attributes:
        source: The rows, in words.
        split: Which of the model's own rows they are, or None for new rows.
        chance_copy_share: The share of the rows that would equal a training row by chance alone.
        copies_hint: What to do about copies of training rows.
        examples: The rows, if they were read.
        cells: If they were read, the cells of the columns that were asked for.
        groupings: The groups in each column that was asked for.
        tested_prior: For test rows, the prior of the fit that scored them, which a refit changes.
        choice_after_refit: For test rows, what a rule that was set on the refit's scores does.
        held_out: For new rows, the model's results on its own test rows.
        is_own_data: For new rows, whether they are the model's own training files after all.
        seconds: For new rows, the time that scoring them took.
    """

    results: Results
    source: str
    split: SplitName | None
    chance_copy_share: float = 0.0
    copies_hint: str = ""
    examples: Examples | None = None
    cells: FileCells | None = None
    groupings: dict[str, Groups] = field(default_factory=dict)
    tested_prior: list[float] | None = None
    choice_after_refit: Choice | None = None
    held_out: Results | None = None
    is_own_data: bool = False
    seconds: float = 0.0

    @property
    def copy_share(self) -> float:
        """The share of the rows that are copies of training rows, or 0 if chance explains it."""
        share = (count_repeats(self.results) or 0) / len(self.results)
        return share if share > _CHANCE_MULTIPLE * self.chance_copy_share + _CHANCE_ALLOWANCE else 0

    @property
    def is_learnt(self) -> bool:
        """Whether the model that scored these rows was trained on most of them."""
        if self.split is None:
            return self.is_own_data or self.copy_share > 0.5
        return self.split == "train"

    def with_tested_prior(self, target: Target) -> Target:
        """The target whose baseline has seen none of these rows."""
        return target.with_prior(self.tested_prior or target.prior)


def gather_evidence(
    predictor: Predictor,
    data: Sequence[Source],
    split: SplitName | None,
    *,
    by: Sequence[str] = (),
    with_rows: bool = False,
    with_cells: bool = False,
    sample: Sample | None = None,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    """Evidence on the rows of `data`, or on a `split` of the model's own, which `data` may locate.

    Args:
        by: Columns to group the rows by.
        with_rows: Read the test rows again if their file allows, although results are stored.
        with_cells: Keep the cells of the features and the target. The file must be readable.
        sample: Which rows to use. By default, as many as fit in memory.
    """
    schema = predictor.schema
    model = predictor.model
    sample = sample or sample_for(schema, None)
    columns = [*by, *model_columns(schema)] if with_cells else list(by)
    if data and not _holds_split(model, data, split):
        if split:
            text = f"These are not the model's own files, so {option('split')} picks no rows out."
            progress(Note(text))
        evidence = _evidence_on_new_rows(predictor, data, columns, sample, options, progress)
    elif model is None or model.origin is None:
        raise UsageError("Only a saved model has rows of its own.", hint=data_hint())
    else:
        split = split or "test"
        files = own_files(model, split)
        options = model.origin.options.overlaid(options)
        if options != model.origin.options and not by:
            progress(Note("The model's own rows are read as in training, whatever is given now."))
        can_read = all(file.digest for file in files)
        stored = model.results("test") if split == "test" else None
        if stored and not columns and not (with_rows and can_read):
            if can_read and not data:
                find_files(model, files)  # Metrics for a file that has changed would mislead.
            units = stored.series if stored.groups is None else stored.groups
            stored = stored[sample.among(len(stored), units, progress)]
            return own_evidence(model, stored, describe_own_rows(model, split), split)
        evidence = _evidence_on_own_rows(predictor, data, split, columns, sample, progress)
    assert evidence.cells is not None
    groupings = {name: _groups(schema, name, evidence.cells, options) for name in by}
    return replace(evidence, groupings=groupings)


def unlearnt_rows(
    predictor: Predictor, evidence: Evidence, sample: Sample
) -> tuple[Predictor, Examples | None]:
    """The evidence's rows and their predictor, which for test rows has not learnt them."""
    tested = tested_fit(predictor.model) if predictor.model and evidence.split == "test" else None
    if tested is None or evidence.examples is None:
        return predictor, evidence.examples
    examples, _ = read_own_rows(tested, (), "test", (), silent)
    rows = sampled_rows(sample, tested.card.schema, examples, silent)
    return Predictor(tested), examples[rows]


def own_evidence(model: Model, results: Results, source: str, split: SplitName) -> Evidence:
    """Evidence from results on a split of the model's own rows."""
    evidence = Evidence(results, source, split, model.run.chance_repeats, _copies_hint(model))
    if split != "test":
        return evidence
    return replace(
        evidence, tested_prior=model.run.tested_prior, choice_after_refit=choice_after_refit(model)
    )


def _holds_split(model: Model | None, data: Sequence[Source], split: SplitName | None) -> bool:
    """Whether `data` is the model's own training files, and the `split` is a part of them."""
    if not (split and model and model.origin and are_same(data, model.origin.data)):
        return False
    return split == "train" or not model.origin.test


def _evidence_on_new_rows(
    predictor: Predictor,
    data: Sequence[Source],
    columns: Sequence[str],
    sample: Sample,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    model = predictor.model
    is_own_data = model is not None and is_training_data(model, data, options)
    if is_own_data:
        text = f"{label_of(data)} holds the model's training rows, so these metrics flatter it."
        progress(Note(text, warning=True))
    examples, cells = read_labelled(
        predictor.card, data, options, columns, sample, progress, report_drift=True
    )
    started = time.perf_counter()
    results = _results_on(predictor, examples)
    seconds = time.perf_counter() - started
    chance_copy_share = 0.0
    if model and "sketch" in model.extras:
        repeated, chance_copy_share = find_repeats(examples, model.extras["sketch"])
        results = replace(results, repeated=repeated)
    return Evidence(
        results,
        source=f"rows of {label_of(data)}",
        split=None,
        chance_copy_share=chance_copy_share,
        examples=examples,
        cells=cells,
        held_out=model.results("test") if model else None,
        is_own_data=is_own_data,
        seconds=seconds,
    )


def _evidence_on_own_rows(
    predictor: Predictor,
    data: Sequence[Source],
    split: SplitName,
    columns: Sequence[str],
    sample: Sample,
    progress: Progress,
) -> Evidence:
    """Reads a split again. Test rows keep their stored results, as a refit has learnt from them."""
    model = predictor.model
    assert model is not None
    examples, cells = read_own_rows(model, data, split, columns, progress)
    results = model.results("test") if split == "test" else None
    if sample.size is not None:
        rows = sampled_rows(sample, predictor.schema, examples, progress)
        examples = examples[rows]
        cells = cells[rows]
        results = results[rows] if results else None
    if not results:
        repeated = np.ones(len(examples)) if split == "train" else None
        results = replace(_results_on(predictor, examples), repeated=repeated)
    evidence = own_evidence(model, results, describe_own_rows(model, split), split)
    return replace(evidence, examples=examples, cells=cells)


def _results_on(predictor: Predictor, examples: Examples) -> Results:
    schema = predictor.schema
    model = predictor.model
    rows = examples.rows
    return Results(
        examples.targets,
        predictor.outputs(rows),
        examples.weights,
        examples.groups,
        exposures=schema.exposures(rows),
        times=schema.times(rows),
        series=schema.series_keys(rows),
        **(baselines.naive_forecasts(schema, model.extras, rows) if model else {}),
    )


def _groups(schema: Schema, name: str, file_cells: FileCells, options: ReadOptions) -> Groups:
    """A column's groups. It is typed as in training, so that many numbers or dates get ranges."""
    cells = blanked(file_cells.columns[name], [*schema.missing, *options.missing])
    key = normalize(name)
    feature = next((column for column in schema.features if normalize(column.name) == key), None)
    holds_classes = bool(schema.target.classes) and key == normalize(schema.target.name)
    may_be_numeric = not holds_classes and (feature is None or feature.array == "numbers")
    column = kinds.string_column(name, cells)
    if may_be_numeric and cells.n_unique() > MOST_VALUES:
        learnt_order = feature.date_order if isinstance(feature, DateColumn) else None
        date_order = options.date_order or learnt_order
        typed = kinds.infer_kind(name, cells, file_cells.lines, options.decimal, date_order)
        if not typed.bad:  # A mixture of numbers and words is grouped as text.
            column = typed
    if column.unusable == kinds.DATES_IN_DOUBT:
        raise DataError(f"{quoted(name)} holds {column.unusable}.")
    return groups_of(column)


def _copies_hint(model: Model) -> str:
    if has_test_files(model):
        return "Take them out of the training file."
    left_out = model.card.schema.left_out
    identifiers = [column.name for column in left_out if column.reason == IDENTIFIER]
    flags = [option("unique", True)]
    flags += [option("ignore", name) for name in identifiers[:_MOST_IDENTIFIERS_NAMED]]
    return f"Retrain with {' '.join(flags)} to drop the copies."
