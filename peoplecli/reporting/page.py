"""Gathers a model's evidence and fills the page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2

from peoplecli import __version__, display
from peoplecli.config import SplitName
from peoplecli.display import effects as effect_views
from peoplecli.display import groups as group_views
from peoplecli.evaluation import importance
from peoplecli.evaluation.decisions import Cuts
from peoplecli.evaluation.effects import FEWEST_NAMED, find_columns, partial_dependence
from peoplecli.evaluation.evaluate import Evaluation, evaluate_evidence
from peoplecli.evaluation.groups import (
    SMALL_GROUP,
    Groups,
    groups_of_codes,
    groups_of_numbers,
    largest_gaps,
    measure_groups,
    results_by,
)
from peoplecli.evaluation.importance import Importance
from peoplecli.evaluation.sources import Evidence, Population, gather_evidence, training_population
from peoplecli.events import Advance, Event, Note, Progress
from peoplecli.exporting.export import build_export
from peoplecli.exporting.parity import check_directions, check_parity, real_cells
from peoplecli.exporting.results import TOLERANCE
from peoplecli.inference.engines import OnnxEngine, saved_export
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, listed, percent, printable, worded
from peoplecli.model.model import Model, Results, Rule
from peoplecli.model.origin import are_same, label_of
from peoplecli.reporting import plots, provenance, verdict
from peoplecli.reporting.drawing import COLOURS
from peoplecli.reporting.effect_plots import effect_chart
from peoplecli.reporting.privacy import Privacy
from peoplecli.reporting.series_plots import forecast_plots, series_plots
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Classification, Target

_DEFAULT_GROUPINGS = 3
_GAPS_OF_A_GROUPING = 3
_CHARTED_COLUMNS = 8
_MOST_DEFAULT_LEVELS = 20


def render_report(
    model: Model,
    data: Sequence[Source],
    *,
    by: Sequence[str],
    threshold: float | None,
    notes: Sequence[str],
    sample: Sample,
    options: ReadOptions,
    progress: Progress,
) -> str:
    schema = model.card.schema
    target = schema.target.with_threshold(threshold)
    predictor = Predictor(model)
    privacy = Privacy(model.card)
    warnings = list(model.run.warnings)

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
        sample=sample,
        options=options,
        progress=noting,
    )
    result = evaluate_evidence(model.name, schema, target, replace(evidence, groupings={}), noting)
    importances, words = _reliance(predictor, evidence, progress)
    effects = _effects(model, predictor, evidence, importances, sample, privacy, noting)
    progress(Advance("Writing the report", 0, None))
    has_rule = threshold is not None or replace(model.rule or Rule(), positive=None) != Rule()
    found = verdict.judge(target, result, evidence.results, has_rule=has_rule)
    seen = bool(data and model.origin and are_same(data, model.origin.data))
    return _template().render(
        model=model,
        result=result,
        split=evidence.split,
        verdict=replace(found, standing="untested") if split == "train" or seen else found,
        leading=[each.column for each in importances if each.is_clear][:3],
        warnings=_shareable(warnings, model, data, privacy),
        columns=privacy.schema().describe(),
        notes=notes,
        importances=importances,
        words=words,
        **_results(model, target, result, evidence.results),
        **_groupings(model, target, evidence, importances, privacy),
        **effects,
        **_parity(model),
    )


def _results(model: Model, target: Target, result: Evaluation, results: Results) -> dict[str, Any]:
    ranked = _ranked_class(target, result.baseline_class, result.baseline_accuracy)
    return {
        "ranked": ranked,
        "lift": ranked and display.choice_rows(Cuts(ranked, results).choices()),
        "plots": [
            *plots.result_plots(ranked or target, result, results),
            *plots.loss_plots(model.run),
        ],
        "forecast_plots": forecast_plots(model, results),
        "series_plots": series_plots(model.card.schema, results),
    }


def _effects(
    model: Model,
    predictor: Predictor,
    evidence: Evidence,
    importances: list[Importance],
    sample: Sample,
    privacy: Privacy,
    progress: Progress,
) -> dict[str, Any]:
    """Charts of the most important columns, and of every column that has a promise."""
    if evidence.examples and evidence.split != "test":
        population = Population(evidence.examples.rows, evidence.examples.weights, evidence.source)
    else:
        population = training_population(predictor, sample, progress)
    promises = provenance.promises(model)
    leading = [each.column for each in importances[:_CHARTED_COLUMNS]]
    chosen = find_columns(predictor.schema, [*leading, *promises]) if leading else []
    effects = partial_dependence(predictor, population, chosen, progress)
    shown = [*(leading or list(effects)[:_CHARTED_COLUMNS]), *(c for c in promises if c in effects)]
    charts = [
        effect_chart(effects, title, part, promises.get(name, ""))
        for name in dict.fromkeys(shown)
        for title, part in effect_views.parts(name, privacy.effect(name, effects[name])).items()
    ]
    return {"effects": effects, "charts": charts, "n_charted": len(set(shown))}


def _ranked_class(
    target: Target, commonest: str | None, share: float | None
) -> Classification | None:
    """The target of the curves and the lift table. Of two classes, a rare one is positive."""
    if not isinstance(target, Classification) or target.positive is None:
        return None
    if target.positive == commonest and (share or 0) > 1 - verdict.RARE_SHARE:
        other = next(label for label in target.classes if label != commonest)
        return target.with_positive(other).with_threshold(1 - target.threshold)
    return target


def _reliance(
    predictor: Predictor, evidence: Evidence, progress: Progress
) -> tuple[list[Importance], dict[str, display.Cells]]:
    """The importance of columns and of words. Empty if the rows cannot be read again."""
    schema = predictor.schema
    examples = evidence.examples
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
            groupings[column.name] = groups_of_numbers(column, values)
        elif isinstance(column, CategoryColumn) and len(column.levels) <= _MOST_DEFAULT_LEVELS:
            groupings[column.name] = groups_of_codes(values, column.levels)
        if len(groupings) == _DEFAULT_GROUPINGS:
            break
    return groupings


def _groupings(
    model: Model,
    target: Target,
    evidence: Evidence,
    importances: list[Importance],
    privacy: Privacy,
) -> dict[str, Any]:
    groupings = evidence.groupings
    measured = {}
    if not groupings and evidence.examples:
        groupings = _important_groupings(model.card.schema, evidence.examples.rows, importances)
    for by, groups in groupings.items():
        results = results_by(by, model.card.schema, evidence.results)
        measured[by] = measure_groups(model.name, target, results, privacy.groups(by, groups))
    most = _GAPS_OF_A_GROUPING if evidence.groupings else 1
    gaps = [gap for pair in measured.items() for gap in verdict.large_gaps(*pair)[:most]]
    return {"groupings": measured, "large_gaps": gaps, "chose_groups": bool(evidence.groupings)}


def _parity(model: Model) -> dict[str, Any]:
    state, saved = saved_export(model)
    cells = real_cells(model)
    engine = saved if isinstance(saved, OnnxEngine) else build_export(model, cells)
    checks = check_parity(model, engine, cells)
    directions = check_directions(model, engine.export, cells)
    return {
        "export_state": state,
        "parity": checks,
        "directions": directions,
        "tolerance": f"{TOLERANCE:g}",
    }


def _shareable(
    warnings: list[str], model: Model, data: Sequence[Source], privacy: Privacy
) -> list[str]:
    """The warnings for a page that is passed around: with no folder, and no rare value."""
    files = [*model.origin.data, *model.origin.test] if model.origin else []
    labels = {file.places[-1]: file.label for file in files if file.places}
    labels |= {path: label_of([source]) for source in data if (path := path_of(source))}
    for path, label in labels.items():
        warnings = [
            text.replace(f"{path}:", f"{label}:").replace(f"{path} ", f"{label} ")
            for text in warnings
        ]
    texts = (privacy.message(worded(text, "command line"), [model.name]) for text in warnings)
    return list(dict.fromkeys(texts))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("peoplecli.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"amount": amount, "percent": percent, "listed": listed}
    environment.globals |= {
        "display": display,
        "effect_views": effect_views,
        "group_views": group_views,
        "fewest_named": FEWEST_NAMED,
        "provenance": provenance,
        "largest_gaps": largest_gaps,
        "worded": worded,
        "colours": COLOURS,
        "shuffles": importance.SHUFFLES,
        "small_group": SMALL_GROUP,
        "version": __version__,
    }
    return environment.get_template("page.html")
