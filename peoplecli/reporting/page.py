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
from peoplecli.evaluation.effects import Effects, find_columns, partial_dependence
from peoplecli.evaluation.evaluate import Evaluation, evaluate_evidence, rule_for_results
from peoplecli.evaluation.evidence import Evidence, gather_evidence, unlearnt_rows
from peoplecli.evaluation.grids import FEWEST_NAMED
from peoplecli.evaluation.groups import (
    SMALL_GROUP,
    GroupMetrics,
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
from peoplecli.evaluation.population import Population, training_population
from peoplecli.events import Advance, Event, Note, Progress
from peoplecli.exporting.export import check_export
from peoplecli.exporting.results import TOLERANCE
from peoplecli.inference.engines import ExportEngine, saved_export
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import amount, listed, percent, printable, quoted, worded
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.reporting import plots, provenance, series, summary, verdict
from peoplecli.reporting.forecast import summarise_forecast
from peoplecli.reporting.plots import COLOURS, effect_chart
from peoplecli.reporting.privacy import Privacy
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Target

_COLUMNS_IN_SUMMARY = 3
_CHARTED_COLUMNS = 8
_DEFAULT_GROUPINGS = 3
_MAX_LEVELS_OF_DEFAULT_GROUPING = 20
_GAPS_PER_GROUPING = 3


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
    # The page says in its own words when the model learnt the rows.
    evidence = replace(evidence, source=evidence.source.removesuffix(", before the refit"))
    result = evaluate_evidence(
        model.name, schema, target, replace(evidence, groupings={}), record_warnings
    )
    importances = _column_importances(predictor, evidence, sample, progress)
    effects, charts = _effect_charts(model, predictor, evidence, importances, sample, progress)
    progress(Advance("Writing the report", 0, None))
    results = evidence.results
    tested, _ = rule_for_results(target, evidence)
    is_chosen = model.config.positive or model.rule or threshold is not None
    sought = tested if is_chosen else _with_rarer_class_positive(tested, result)
    judgement = verdict.judge(tested, result, results)
    if evidence.is_learnt:
        judgement = judgement._replace(standing="untested")
    groupings = _measured_groups(model, tested, evidence, importances, privacy)
    # Groups of the model's own strongest columns are expected to differ.
    gaps = {name: verdict.large_gaps(name, groupings[name]) for name in evidence.groupings}
    forecast = summarise_forecast(predictor, result, evidence)
    return _template().render(
        model=model,
        result=result,
        split=evidence.split,
        verdict=judgement,
        summary=forecast or summary.summarise(sought, result, results),
        drivers=_drivers(schema, sought, importances, effects),
        warnings=_shareable_warnings(warnings, model, data, privacy),
        columns=privacy.redacted_schema().describe(),
        notes=notes,
        has_rows=evidence.examples is not None,
        importances=importances,
        effects=effects,
        charts=charts,
        words=_word_tables(predictor, evidence),
        groupings=groupings,
        gaps={name: sentences[:_GAPS_PER_GROUPING] for name, sentences in gaps.items()},
        sought_class=sought.positive,
        lift=None if sought.positive is None else ThresholdCurve(sought, results).choices(),
        plots=[*plots.result_plots(sought, result, results), *plots.loss_plots(model.run)],
        series_plots=series.series_plots(schema, results),
        **_parity_section(model),
    )


def _with_rarer_class_positive(target: Target, result: Evaluation) -> Target:
    if target.positive is None or not result.has_common_positive:
        return target
    rarer = next(label for label in target.classes if label != target.positive)
    return target.with_positive(rarer).with_threshold(1 - target.threshold)


def _explained_columns(schema: Schema) -> list[str]:
    """The features, but for a series' keys and time, which only say whose history to continue."""
    features = schema.other_features if schema.is_series else schema.features
    return [column.name for column in features]


def _drivers(
    schema: Schema, sought: Target, importances: list[Importance], effects: Effects | None
) -> str:
    clear = [importance.column for importance in importances if importance.is_clear]
    measured = dict(effects or {})
    names = [name for name in (clear if importances else measured) if name != schema.exposure]
    leading = {name: measured[name] for name in names[:_COLUMNS_IN_SUMMARY] if name in measured}
    sign = 1 if sought.positive == schema.target.positive else -1
    text = summary.describe_drivers(sought, leading, sign=sign)
    if not schema.is_series:
        return text
    history = f"It continues the history of {quoted(sought.name)}, with any trend and seasons."
    return f"{history} {text}" if leading else history


def _effect_charts(
    model: Model,
    predictor: Predictor,
    evidence: Evidence,
    importances: list[Importance],
    sample: Sample,
    progress: Progress,
) -> tuple[Effects | None, list[plots.Plot | plots.LevelChart]]:
    """Effects and charts of the most important columns, and of every column with a promise."""
    schema = predictor.schema
    explained = _explained_columns(schema)
    if not explained:
        return None, []
    if evidence.examples and evidence.split != "test":
        population = Population(evidence.examples.rows, evidence.examples.weights, evidence.source)
    else:
        population = training_population(predictor, sample, progress)
    promises = provenance.promises(model)
    # Clear columns come first, so that those of the summary have a chart.
    ranked = sorted(importances, key=lambda importance: not importance.is_clear)
    leading = [importance.column for importance in ranked[:_CHARTED_COLUMNS]]
    # Without importances, compute the effect of every column, and chart the strongest.
    names = [*leading, *promises] if leading else explained if schema.is_series else []
    effects = partial_dependence(predictor, population, find_columns(schema, names), progress)
    charted = leading or list(effects)[:_CHARTED_COLUMNS]
    charted += [name for name in promises if name in effects and name not in charted]
    privacy = Privacy(model.card)
    charts = []
    for name in charted:
        redacted = privacy.redact_effect(name, effects[name])
        for title, effect in effect_views.plots_by_title(name, redacted).items():
            charts.append(effect_chart(effects, title, effect, promises.get(name, "")))
    return effects, charts


def _column_importances(
    predictor: Predictor, evidence: Evidence, sample: Sample, progress: Progress
) -> list[Importance]:
    """Empty if the rows cannot be read again."""
    explained = set(_explained_columns(predictor.schema))
    if not explained:
        return []
    tested, examples = unlearnt_rows(predictor, evidence, sample)
    if examples is None:
        return []
    importances = permutation_importance(tested.outputs, tested.schema, examples, progress)
    return [importance for importance in importances if importance.column in explained]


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


def _measured_groups(
    model: Model,
    target: Target,
    evidence: Evidence,
    importances: list[Importance],
    privacy: Privacy,
) -> dict[str, list[GroupMetrics]]:
    schema = model.card.schema
    groupings = evidence.groupings
    if not groupings and evidence.examples:
        groupings = _important_groupings(schema, evidence.examples.rows, importances)
    measured = {}
    for by, groups in groupings.items():
        results = results_by(by, schema, evidence.results)
        redacted = privacy.redact_groups(by, groups)
        measured[by] = measure_groups(model.name, target, results, redacted)
    return measured


def _parity_section(model: Model) -> dict[str, Any]:
    state, saved = saved_export(model)
    export = saved.export if isinstance(saved, ExportEngine) else None
    checked = check_export(model, export, reuse_graph=True)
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
        for after in ":, ":
            warnings = [text.replace(path + after, label + after) for text in warnings]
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
