"""Computes the content of each section of the report, and renders `page.html` with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jinja2

from peoplecli import __version__
from peoplecli.config import SplitName
from peoplecli.display import effects as effect_views
from peoplecli.display import results as display
from peoplecli.evaluation.decisions import ThresholdCurve
from peoplecli.evaluation.effects import find_columns, partial_dependence
from peoplecli.evaluation.evaluate import Evaluation, evaluate_evidence
from peoplecli.evaluation.grids import FEWEST_NAMED
from peoplecli.evaluation.groups import (
    SMALL_GROUP,
    Groups,
    groups_of_codes,
    groups_of_numbers,
    largest_gaps,
    measure_groups,
    results_by,
)
from peoplecli.evaluation.importance import (
    SHUFFLES,
    Importance,
    permutation_importance,
    strongest_words,
)
from peoplecli.evaluation.sources import (
    Evidence,
    Population,
    gather_evidence,
    training_population,
    unlearnt_rows,
)
from peoplecli.events import Advance, Event, Note, Progress
from peoplecli.exporting.export import check_against_pytorch
from peoplecli.exporting.results import TOLERANCE
from peoplecli.inference.engines import ExportEngine, saved_export
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, listed, percent, printable, worded
from peoplecli.model.model import Model, Results, Rule
from peoplecli.model.origin import are_same, label_of
from peoplecli.reporting import plots, provenance, verdict
from peoplecli.reporting.plots import COLOURS, effect_chart
from peoplecli.reporting.privacy import Privacy
from peoplecli.reporting.series_plots import forecast_plots, series_plots
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Classification, Target

_COLUMNS_IN_SUMMARY = 3
_CHARTED_COLUMNS = 8
_DEFAULT_GROUPINGS = 3
_MAX_LEVELS_OF_DEFAULT_GROUPING = 20
_GAPS_PER_CHOSEN_GROUPING = 3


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

    def record_warnings(event: Event) -> None:
        if isinstance(event, Note) and event.warning:
            warnings.append(event.text)
        progress(event)

    split: SplitName | None = None
    if not data:
        split = "test" if model.run.test_rows else "train"
    evidence = gather_evidence(
        predictor,
        data,
        split,
        by=by,
        with_rows=True,
        sample=sample,
        options=options,
        progress=record_warnings,
    )
    result = evaluate_evidence(
        model.name, schema, target, replace(evidence, groupings={}), record_warnings
    )
    importances = _column_importances(predictor, evidence, sample, progress)
    words = _word_tables(predictor, evidence)
    effects = _effects_section(
        model, predictor, evidence, importances, sample, privacy, record_warnings
    )
    progress(Advance("Writing the report", 0, None))
    # A choice of the positive class alone is no rule.
    has_rule = threshold is not None or replace(model.rule or Rule(), positive=None) != Rule()
    judgement = verdict.judge(target, result, evidence.results, has_rule=has_rule)
    if split == "train" or (data and model.origin and are_same(data, model.origin.data)):
        judgement = replace(judgement, standing="untested")
    clear_columns = [importance.column for importance in importances if importance.is_clear]
    return _template().render(
        model=model,
        result=result,
        split=evidence.split,
        verdict=judgement,
        leading_columns=clear_columns[:_COLUMNS_IN_SUMMARY],
        warnings=_shareable_warnings(warnings, model, data, privacy),
        columns=privacy.redacted_schema().describe(),
        notes=notes,
        importances=importances,
        words=words,
        **_metrics_sections(model, target, result, evidence.results),
        **_groups_section(model, target, evidence, importances, privacy),
        **effects,
        **_parity_section(model),
    )


def _metrics_sections(
    model: Model, target: Target, result: Evaluation, results: Results
) -> dict[str, Any]:
    ranked = _ranking_target(target, result)
    return {
        "ranked_class": ranked.positive if ranked else None,
        "lift": display.choice_rows(ThresholdCurve(ranked, results).choices()) if ranked else None,
        "plots": [
            *plots.result_plots(ranked or target, result, results),
            *plots.loss_plots(model.run),
        ],
        "forecast_plots": forecast_plots(model, results),
        "series_plots": series_plots(model.card.schema, results),
    }


def _effects_section(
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
    leading = [importance.column for importance in importances[:_CHARTED_COLUMNS]]
    # Without importances, compute the effect of every column, and chart the strongest.
    chosen = find_columns(predictor.schema, [*leading, *promises]) if leading else []
    effects = partial_dependence(predictor, population, chosen, progress)
    charted = leading or list(effects)[:_CHARTED_COLUMNS]
    charted += [name for name in promises if name in effects and name not in charted]
    charts = []
    for name in charted:
        redacted = privacy.redact_effect(name, effects[name])
        for title, effect in effect_views.plots_by_title(name, redacted).items():
            charts.append(effect_chart(effects, title, effect, promises.get(name, "")))
    return {"effects": effects, "charts": charts, "n_charted": len(charted)}


def _ranking_target(target: Target, result: Evaluation) -> Classification | None:
    """The two-class target of the curves and the lift table, with a rare class made positive."""
    if target.positive is None:
        return None
    target = target.require_classes("Ranking")
    commonest = result.baseline_class
    if target.positive == commonest and (result.baseline_accuracy or 0) > 1 - verdict.RARE_SHARE:
        rare = next(label for label in target.classes if label != commonest)
        return target.with_positive(rare).with_threshold(1 - target.threshold)
    return target


def _column_importances(
    predictor: Predictor, evidence: Evidence, sample: Sample, progress: Progress
) -> list[Importance]:
    """Empty if the rows cannot be read again."""
    tested, examples = unlearnt_rows(predictor, evidence, sample)
    if examples is None:
        return []
    importances = permutation_importance(tested.outputs, tested.schema, examples, progress)
    features = {column.name for column in predictor.schema.features}  # A refit chooses its own.
    return [importance for importance in importances if importance.column in features]


def _word_tables(predictor: Predictor, evidence: Evidence) -> dict[str, display.Cells]:
    """The strongest words of each text column. Empty if the rows cannot be read again."""
    if evidence.examples is None:
        return {}
    schema = predictor.schema
    tables = {}
    for index, column in enumerate(schema.texts):
        cells = [["word", "rows", "effect"]]
        for word in strongest_words(predictor.engine, schema, evidence.examples.rows, index):
            if word.label is None:
                effect = amount(word.effect, 3)
            else:
                effect = f"{100 * word.effect:+.1f} points for {word.label}"
            cells.append([word.word, f"{word.rows:,}", effect])
        tables[column.name] = cells
    return tables


def _important_groupings(
    schema: Schema, rows: Rows, importances: list[Importance]
) -> dict[str, Groups]:
    """Groups by the most important columns that are numbers or have few categories."""
    pairs = zip(schema.in_row_order, rows.columns, strict=True)
    by_name = {column.name: (column, values) for column, values in pairs}
    groupings = {}
    for importance in importances:
        column, values = by_name[importance.column]
        if isinstance(column, NumberColumn):
            groupings[column.name] = groups_of_numbers(column, values)
        elif (
            isinstance(column, CategoryColumn)
            and len(column.levels) <= _MAX_LEVELS_OF_DEFAULT_GROUPING
        ):
            groupings[column.name] = groups_of_codes(values, column.levels)
        if len(groupings) == _DEFAULT_GROUPINGS:
            break
    return groupings


def _groups_section(
    model: Model,
    target: Target,
    evidence: Evidence,
    importances: list[Importance],
    privacy: Privacy,
) -> dict[str, Any]:
    groupings = evidence.groupings
    if not groupings and evidence.examples:
        groupings = _important_groupings(model.card.schema, evidence.examples.rows, importances)
    max_gaps = _GAPS_PER_CHOSEN_GROUPING if evidence.groupings else 1
    measured = {}
    gaps = []
    for by, groups in groupings.items():
        results = results_by(by, model.card.schema, evidence.results)
        measured[by] = measure_groups(
            model.name, target, results, privacy.redact_groups(by, groups)
        )
        gaps += verdict.large_gaps(by, measured[by])[:max_gaps]
    return {"groupings": measured, "large_gaps": gaps, "chose_groups": bool(evidence.groupings)}


def _parity_section(model: Model) -> dict[str, Any]:
    state, saved = saved_export(model)
    checked = check_against_pytorch(
        model, saved.export if isinstance(saved, ExportEngine) else None
    )
    return {
        "export_state": state,
        "parity": checked.checks,
        "directions": checked.directions,
        "tolerance": f"{TOLERANCE:g}",
    }


def _shareable_warnings(
    warnings: list[str], model: Model, data: Sequence[Source], privacy: Privacy
) -> list[str]:
    """The distinct warnings, without the folders of files and without rare values."""
    files = [*model.origin.data, *model.origin.test] if model.origin else []
    labels = {file.places[-1]: file.label for file in files if file.places}
    for source in data:
        path = path_of(source)
        if path:
            labels[path] = label_of([source])
    for path, label in labels.items():
        warnings = [
            text.replace(f"{path}:", f"{label}:").replace(f"{path} ", f"{label} ")
            for text in warnings
        ]
    texts = (
        privacy.redact_message(worded(text, "command line"), [model.name]) for text in warnings
    )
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
        "fewest_named": FEWEST_NAMED,
        "provenance": provenance,
        "largest_gaps": largest_gaps,
        "worded": worded,
        "colours": COLOURS,
        "shuffles": SHUFFLES,
        "small_group": SMALL_GROUP,
        "version": __version__,
    }
    return environment.get_template("page.html")
