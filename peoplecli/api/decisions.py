"""`decide`, which stores a decision rule, and the carrying of a rule to a retrained model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from peoplecli.api import Data, sources_of
from peoplecli.errors import DataError, PeopleError, UsageError, installed_packages
from peoplecli.evaluation.decisions import Decision, ThresholdCurve, apply_rule, checked_rule
from peoplecli.evaluation.evidence import gather_evidence
from peoplecli.evaluation.sources import is_training_data
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, split_hint
from peoplecli.model.file import open_model, readable_model, save_decision
from peoplecli.model.model import Model, Results, Rule
from peoplecli.model.origin import digest_of, label_of
from peoplecli.schema.read import RowReader
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tasks import Classification


@installed_packages()
def decide(
    model: Model | StrPath,
    *,
    positive: object = None,
    threshold: float | None = None,
    top: float | None = None,
    recall: float | None = None,
    costs: Mapping[Any, float] | None = None,
    data: Data | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Decision:
    """Store a decision rule in a model's file, or with no rule, list the choices.

    Args:
        model: A saved `Model`, its name, or its path.
        positive: Of two classes, the one to flag.
        threshold: Flag a row from this probability up.
        top: Flag this share of the rows.
        recall: Find this share of the positive rows.
        costs: For each class named, what missing it costs. Any other mistake costs 1.
        data: The rows on which to set `top` or `recall`. By default, the validation rows.
        options: How to read `data`, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    model = open_model(model, home)
    reporter = Reporter(progress)
    target = _classes_of(model)
    if costs is not None and not isinstance(costs, Mapping):
        raise UsageError(f'{option("costs")} takes a dictionary, such as {{"bad": 10}}.')
    asked = Rule(
        positive=None if positive is None else str(positive),
        threshold=threshold,
        top=top,
        recall=recall,
        costs=dict(costs) if costs else None,
    )
    rule = checked_rule(target, asked)
    sources = sources_of(data)
    rows = _decision_rows(model, sources, options or ReadOptions(), reporter)
    if rule.top is not None or rule.recall is not None:
        rule = replace(rule, data=rows.file_label)
    is_stored = rule != Rule(positive=rule.positive)
    if is_stored:
        model = save_decision(apply_rule(model, rule, rows.results))

    stored_target = _classes_of(model)
    target = stored_target
    cuts = None
    if target.positive is not None and rows.results is not None:
        if rule.positive != target.positive:  # The same rule, seen from the other class.
            target = target.with_positive(rule.positive).with_threshold(1 - target.threshold)
        cuts = ThresholdCurve(target, rows.results)
    if not (is_stored and costs):
        _note_common_positive(target, reporter, warning=positive is None)
    if cuts and is_stored:
        for note in cuts.doubts(rule, target.threshold):
            reporter(note)
    return Decision(
        name=model.name,
        positive=target.positive,
        threshold=None if target.positive is None else target.threshold,
        costs=target.costs or None,
        rule=stored_target.describe_rule(),
        saved=is_stored,
        source=rows.description if cuts else None,
        current=cuts.at(target.threshold) if cuts else None,
        choices=cuts.choices() if cuts else [],
        warnings=reporter.warnings,
    )


def _classes_of(model: Model) -> Classification:
    return model.card.schema.target.require_classes("A decision rule")


def _note_common_positive(target: Classification, progress: Progress, *, warning: bool) -> None:
    index = target.positive_index
    if index is not None and target.has_common_positive:
        text = f"This flags {quoted(target.classes[index])}, the common class."
        hint = f"To flag the rarer one, give {option('positive', target.classes[1 - index])}."
        progress(Note(text, warning=warning, hint=hint))


class _DecisionRows(NamedTuple):
    """The rows that a rule is set on. `file_label` is None for the validation rows."""

    results: Results | None
    description: str
    file_label: str | None


def _decision_rows(
    model: Model, data: Sequence[Source], options: ReadOptions, progress: Progress
) -> _DecisionRows:
    """The validation rows or those of `data`, and never test rows."""
    validation = model.results("validation")
    is_own = bool(data) and is_training_data(model, data, options)
    if not data or (is_own and validation):
        if is_own:
            progress(Note("These are the model's own rows, so its validation rows are used."))
        return _DecisionRows(validation, f"{len(validation or ()):,} validation rows", None)

    predictor = Predictor(model)
    label = label_of(data)
    if is_own:
        text = "The model was trained on these rows, so the rule may not hold on new ones."
        progress(Note(text, warning=True))
        evidence = gather_evidence(predictor, data, "train", options=options, progress=progress)
        results = evidence.results
        return _DecisionRows(results, f"{len(results):,} {evidence.source}", label)

    _refuse_test_rows(model, data, options)
    with model.card.open(data, options) as table:
        # Rows with no targets are enough to say how many are flagged.
        reader = RowReader(table, model.card.schema, labelled=table.header.has(model.target))
        examples = reader.read_examples(progress, or_unlabelled=True)[0]
    results = Results(examples.targets, predictor.outputs(examples.rows), examples.weights)
    return _DecisionRows(results, f"{len(results):,} rows of {label}", label)


def _refuse_test_rows(model: Model, data: Sequence[Source], options: ReadOptions) -> None:
    if model.origin is None or not model.run.test_rows:
        return
    if options.sheet not in (None, model.origin.options.sheet):
        return
    tested_files = model.origin.test or model.origin.data
    tested_digests = {file.digest for file in tested_files if file.digest}
    if any(digest_of(source) in tested_digests for source in data):
        raise UsageError(
            "These hold the model's test rows, and a rule set on them would flatter its figures.",
            hint=f"Give other rows, or leave {option('data')} out.",
        )


def carry_rule_over(
    model: Model, path: Path, progress: Progress, like: Model | None, *, is_promised: bool
) -> Model:
    """A new model with the rule of the one that it is `like`, or else of the one it replaces.

    If the rule of `like` `is_promised` and cannot be set, that is an error. Any other is lost.
    """
    earlier = like if like and like.rule else None
    if path.exists():
        kept = f"which is kept as {model.name}@previous if it differs"
        progress(Note(f"This replaces the earlier model, {kept}."))
        earlier = earlier or readable_model(path)
    if earlier is None or earlier.rule is None:
        return model
    try:
        model = _with_earlier_rule(model, earlier.rule, earlier.target)
    except PeopleError as error:
        cause = split_hint(error.message)[0]
        if is_promised and earlier is like:
            raise DataError(
                f"The earlier model's decision cannot be set on this one. {cause}",
                hint=f"To start from nothing, give {option('target', model.target)}.",
            ) from error
        text = f"The earlier model's decision was not applied, and is lost. {cause}"
        progress(Note(text, warning=True, hint="Decide again, on the new model."))
        return model

    new_rule = model.card.schema.target.describe_rule()
    if earlier.rule.data is None:
        progress(Note(f"The earlier model's decision was applied to this one. {new_rule}"))
        return model
    text = (
        f"The earlier model's decision was set on {quoted(earlier.rule.data)}. This one's is set "
        f"on other rows, its validation rows, so it may flag another share there. {new_rule}"
    )
    hint = f"To set it on the same rows, decide again with {option('data', metavar='FILE')}."
    progress(Note(text, warning=True, hint=hint))
    return model


def _with_earlier_rule(model: Model, earlier_rule: Rule, earlier_target: str) -> Model:
    """Sets the rule on the model's validation rows, or raises if it does not suit the model."""
    if not model.classes or earlier_target != model.target:
        raise DataError("The new model predicts something else.")
    target = _classes_of(model)
    if earlier_rule.costs and len(target.classes) > 2:
        earlier_rule = replace(earlier_rule, positive=None)
    rule = checked_rule(target, earlier_rule)
    if model.config.positive is not None and rule.positive != target.positive:
        raise DataError(f"{option('positive')} names the other class.")
    return apply_rule(model, rule, model.results("validation"))
