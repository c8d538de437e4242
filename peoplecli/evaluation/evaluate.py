"""Evaluates a saved model on one of its splits, or on new rows."""

from peoplecli.arrays import Floats, Integers
from peoplecli.choices import Split, check_choice
from peoplecli.evaluation.groups import (
    Groups,
    group_metrics,
    groups_of_cells,
    largest_gaps,
)
from peoplecli.evaluation.metrics import Metrics, measure
from peoplecli.evaluation.results import Evaluation
from peoplecli.events import Progress
from peoplecli.model.splits import Labelled, file_of, read_new, read_split, split_label
from peoplecli.model.trained import Model
from peoplecli.networks.engine import TorchEngine
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source


def evaluate_model(
    model: Model,
    data: Source | None,
    *,
    split: Split | None,
    threshold: float | None,
    by: str | None,
    options: ReadOptions,
    progress: Progress,
) -> Evaluation:
    check_choice("--split", split, Split)
    model.contents.card.check_threshold(threshold)
    if data is not None:
        labelled = read_new(model, data, split, options, progress, by)
    elif split != "train" and by is None and file_of(model, "test").digest is None:
        # Rows from stdin or a frame cannot be read again, so training saved their results.
        extras, source = model.contents.extras, split_label(model, "test")
        return evaluation_of(
            model, source, extras["test_labels"], extras["test_probabilities"], threshold
        )
    else:
        labelled = read_split(model, split or "test", options, progress, by)
    probabilities = TorchEngine(model).probabilities(labelled.examples.rows)
    groups = groups_in(model, labelled, by, options)
    labels = labelled.examples.labels
    return evaluation_of(model, labelled.source, labels, probabilities, threshold, by, groups)


def groups_in(
    model: Model, labelled: Labelled, by: str | None, options: ReadOptions
) -> Groups | None:
    if by is None or labelled.groups is None:
        return None
    schema = model.contents.card.schema
    categories = {
        normalize(schema.target.name),
        *(normalize(column.name) for column in schema.categories),
    }
    decimal = options.decimal or model.contents.origin.options.decimal
    return groups_of_cells(
        labelled.groups, categorical=normalize(by) in categories, decimal=decimal
    )


def evaluation_of(
    model: Model,
    source: str,
    labels: Integers,
    probabilities: Floats,
    threshold: float | None = None,
    by: str | None = None,
    groups: Groups | None = None,
) -> Evaluation:
    target = model.contents.card.schema.target
    if target.positive is not None and threshold is None:
        threshold = 0.5

    def metrics_of(rows: Integers | slice) -> Metrics:
        return measure(model.name, target, labels[rows], probabilities[rows], threshold)

    measured = [group_metrics(name, metrics_of(rows)) for name, rows in groups or []]
    return Evaluation(
        **vars(metrics_of(slice(None))),
        source=source,
        threshold=threshold,
        by=by,
        groups=measured or None,
        gaps=largest_gaps(measured) if measured else None,
    )
