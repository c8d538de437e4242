"""Gathers a model's evidence and fills the page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2

from peoplecli import __version__, display
from peoplecli.config import SplitName
from peoplecli.evaluation import importance
from peoplecli.evaluation.decisions import Cuts
from peoplecli.evaluation.evaluate import evaluate_evidence
from peoplecli.evaluation.groups import (
    SMALL_GROUP,
    Groups,
    groups_of_codes,
    groups_of_numbers,
    largest_gaps,
    measure_groups,
)
from peoplecli.evaluation.importance import Importance
from peoplecli.evaluation.sources import Evidence, gather_evidence
from peoplecli.events import Advance, Event, Note, Progress
from peoplecli.exporting.export import build_export
from peoplecli.exporting.parity import check_parity, real_cells
from peoplecli.exporting.results import TOLERANCE
from peoplecli.inference.engines import OnnxEngine, saved_export
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, percent, printable
from peoplecli.model.model import Model, Results
from peoplecli.model.origin import label_of
from peoplecli.reporting import plots, summary
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tasks import Classification, Target

_DEFAULT_GROUPINGS = 3
_MOST_DEFAULT_LEVELS = 20
_MOST_CLASSES_IN_MATRIX = 30


def render_report(
    model: Model,
    data: Sequence[Source],
    *,
    by: Sequence[str],
    threshold: float | None,
    options: ReadOptions,
    progress: Progress,
) -> str:
    schema, warnings = model.card.schema, list(model.run.warnings)
    target, predictor = schema.target.with_threshold(threshold), Predictor(model)

    def noting(event: Event) -> None:
        if isinstance(event, Note) and event.warning:
            warnings.append(event.text)
        progress(event)

    split: SplitName | None = None if data else "test" if model.run.test_rows else "train"
    evidence = gather_evidence(
        predictor,
        data,
        split,
        by=by,
        with_rows=True,
        options=options,
        progress=noting,
    )
    result = evaluate_evidence(model.name, schema, target, replace(evidence, groupings={}), noting)
    importances, words = _reliance(predictor, evidence, progress)
    progress(Advance("Writing the report", 0, None))
    groupings = evidence.groupings
    if not groupings and evidence.examples:
        groupings = _important_groupings(schema, evidence.examples.rows, importances)
    ranked = _ranked_class(target, result.baseline_class, result.baseline_accuracy)
    return _template().render(
        model=model,
        data=label_of(model.origin.data) if model.origin else "a table",
        result=result,
        split=evidence.split,
        warnings=_without_folders(warnings, model, data),
        summary=summary.summary(model, result, importances),
        headline=display.headline_rows(result),
        baseline=display.baseline_sentence(result),
        per_class=display.class_rows(result),
        show_confusion=len(result.classes) <= _MOST_CLASSES_IN_MATRIX,
        ranked=ranked,
        lift=ranked and display.choice_rows(Cuts(ranked, evidence.results).choices()),
        plots=[
            *plots.result_plots(ranked or target, result, evidence.results),
            plots.loss_plot(model.run),
        ],
        importances=importances,
        shuffles=importance.SHUFFLES,
        words=words,
        groupings=[_grouping(model, target, evidence.results, *pair) for pair in groupings.items()],
        small_group=SMALL_GROUP,
        columns=schema.describe(),
        commands=summary.commands(model),
        version=__version__,
        **_parity(model),
    )


def _ranked_class(
    target: Target, commonest: str | None, share: float | None
) -> Classification | None:
    """Of two classes, the curves and the lift table are the rare one's, if one is rare."""
    if not isinstance(target, Classification) or target.positive is None:
        return None
    if target.positive == commonest and (share or 0) > 1 - summary.RARE_SHARE:
        other = next(label for label in target.classes if label != commonest)
        return target.with_positive(other).with_threshold(1 - target.threshold)
    return target


def _reliance(
    predictor: Predictor, evidence: Evidence, progress: Progress
) -> tuple[list[Importance], dict[str, display.Cells]]:
    """Both need the rows themselves, which a model trained from a pipe or a frame cannot read."""
    schema, examples = predictor.schema, evidence.examples
    if examples is None:
        return [], {}
    importances = importance.permutation_importance(predictor.outputs, schema, examples, progress)
    words = {}
    for at, column in enumerate(schema.texts):
        effects = importance.strongest_words(predictor.engine, schema, examples.rows, at)
        words[column.name] = [["word", "rows", "effect"]] + [
            [
                each.word,
                f"{each.rows:,}",
                amount(each.effect, 3)
                if each.label is None
                else f"{100 * each.effect:+.1f} points for {each.label}",
            ]
            for each in effects
        ]
    return importances, words


def _important_groupings(
    schema: Schema, rows: Rows, importances: list[Importance]
) -> dict[str, Groups]:
    columns = {
        c.name: (c, values) for c, values in zip(schema.in_row_order, rows.columns, strict=True)
    }
    groupings = {}
    for column, values in (columns[each.column] for each in importances):
        if isinstance(column, NumberColumn):
            groupings[column.name] = groups_of_numbers(values, dated=column.kind == "date")
        elif isinstance(column, CategoryColumn) and len(column.levels) <= _MOST_DEFAULT_LEVELS:
            groupings[column.name] = groups_of_codes(values, column.levels)
        if len(groupings) == _DEFAULT_GROUPINGS:
            break
    return groupings


def _grouping(
    model: Model, target: Target, results: Results, by: str, groups: Groups
) -> dict[str, Any]:
    measured = measure_groups(model.name, target, results, groups)
    gaps = [display.gap_sentence(gap) for gap in largest_gaps(measured)]
    return {"by": by, "rows": display.group_rows(by, measured), "gaps": gaps}


def _parity(model: Model) -> dict[str, Any]:
    (state, saved), cells = saved_export(model), real_cells(model)
    engine = saved if isinstance(saved, OnnxEngine) else build_export(model, cells)
    checks = display.parity_rows(check_parity(model, engine, cells))
    return {"export_state": state, "parity": checks, "tolerance": f"{TOLERANCE:g}"}


def _without_folders(warnings: list[str], model: Model, data: Sequence[Source]) -> list[str]:
    """The page is passed around, so it names files and not where they are."""
    files = [*model.origin.data, *model.origin.test] if model.origin else []
    labels = {file.places[-1]: file.label for file in files if file.places}
    labels |= {path: label_of([source]) for source in data if (path := path_of(source))}
    for path, label in labels.items():
        warnings = [
            text.replace(f"{path}:", f"{label}:").replace(f"{path} ", f"{label} ")
            for text in warnings
        ]
    return list(dict.fromkeys(warnings))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("peoplecli.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"amount": amount, "percent": percent, "cell": display.confusion_cell}
    return environment.get_template("page.html")
