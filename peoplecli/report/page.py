"""Gathers a model's evidence and fills the page."""

from pathlib import Path

import jinja2

from peoplecli import __version__
from peoplecli.choices import Split
from peoplecli.evaluation import tables
from peoplecli.evaluation.bootstrap import bootstrap_intervals
from peoplecli.evaluation.evaluate import evaluation_of, groups_in
from peoplecli.evaluation.groups import SMALL_GROUP, Groups, groups_of_codes, groups_of_numbers
from peoplecli.evaluation.importance import SHUFFLES, Importance, permutation_importance
from peoplecli.evaluation.results import Evaluation
from peoplecli.events import Advance, Progress, silent
from peoplecli.exporting.export import build_export
from peoplecli.exporting.parity import check_parity
from peoplecli.exporting.results import TOLERANCE, parity_rows
from peoplecli.files import write_bytes
from peoplecli.messages import printable
from peoplecli.model.splits import Labelled, read_new, read_split
from peoplecli.model.trained import Model
from peoplecli.networks.engine import TorchEngine
from peoplecli.report import plots, words
from peoplecli.schema.columns import Schema
from peoplecli.schema.describe import describe
from peoplecli.schema.rows import Rows
from peoplecli.scoring.exports import saved_export
from peoplecli.tables.options import ReadOptions

_DEFAULT_GROUPINGS = 3
_MOST_DEFAULT_LEVELS = 20
_MOST_CLASSES_IN_MATRIX = 30


def write_report(
    model: Model,
    path: Path,
    *,
    data: str | None,
    by: list[str],
    options: ReadOptions,
    progress: Progress,
) -> None:
    card, run = model.contents.card, model.contents.run
    split: Split = "test" if card.calibration else "train"

    def read(column: str | None, progress: Progress) -> Labelled:
        if data is not None:
            return read_new(model, data, None, options, progress, column)
        return read_split(model, split, options, progress, column)

    labelled, engine = read(next(iter(by), None), progress), TorchEngine(model)
    examples, labels = labelled.examples, labelled.examples.labels
    probabilities = engine.probabilities(examples.rows)
    importances = permutation_importance(engine.probabilities, card.schema, examples, progress)
    progress(Advance("Writing the report", 0, None))
    groupings = {
        column: groups_in(model, read(column, silent) if at else labelled, column, options)
        for at, column in enumerate(by)
    } or _important_groupings(card.schema, examples.rows, importances)
    result, *grouped = (
        evaluation_of(model, labelled.source, labels, probabilities, None, column, groups)
        for column, groups in [(None, None), *groupings.items()]
    )
    state, export = saved_export(model)
    page = _template().render(
        model=model,
        result=result,
        seen_in_training=data is None and split == "train",
        summary=words.summary(model, result, importances),
        headline=tables.headline_rows(
            result, bootstrap_intervals(card.schema.target, labels, probabilities)
        ),
        per_class=tables.class_rows(result),
        show_confusion=len(result.classes) <= _MOST_CLASSES_IN_MATRIX,
        plots=[
            plots.loss_plot(run),
            *plots.ranking_plots(result, labels, probabilities),
            plots.calibration_plot(result, labels, probabilities),
        ],
        importances=importances,
        shuffles=SHUFFLES,
        groupings=[_grouping(each) for each in grouped],
        small_group=SMALL_GROUP,
        columns=describe(card.schema),
        export_state=state,
        parity=parity_rows(check_parity(model, export or build_export(model))),
        tolerance=f"{TOLERANCE:g}",
        command=words.training_command(model),
        version=__version__,
    )
    write_bytes(path, page.encode())


def _important_groupings(
    schema: Schema, rows: Rows, importances: list[Importance]
) -> dict[str, Groups]:
    numbers = {c.name: (c, values) for c, values in zip(schema.numbers, rows.numbers, strict=True)}
    codes = {c.name: (c, values) for c, values in zip(schema.categories, rows.codes, strict=True)}
    groupings = {}
    for name in (each.column for each in importances):
        if name in numbers:
            groupings[name] = groups_of_numbers(numbers[name][1], numbers[name][0].kind)
        elif len(codes[name][0].levels) <= _MOST_DEFAULT_LEVELS:
            groupings[name] = groups_of_codes(codes[name][1], codes[name][0].levels)
        if len(groupings) == _DEFAULT_GROUPINGS:
            break
    return groupings


def _grouping(result: Evaluation) -> dict[str, object]:
    gaps = [tables.gap_sentence(gap) for gap in result.gaps or []]
    return {"by": result.by, "rows": tables.group_rows(result), "gaps": gaps}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("peoplecli.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html")
