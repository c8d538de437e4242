"""`decide`: the function that stores a rule, and its carrying over to a retrained model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from peoplecli.api import Data, sources_of
from peoplecli.errors import DataError, PeopleError, UsageError, installed_packages
from peoplecli.evaluation.decisions import Cuts, Decision, apply_rule, checked_rule
from peoplecli.evaluation.sources import gather_evidence
from peoplecli.events import Note, Progress, Reporter
from peoplecli.home import StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, split_hint
from peoplecli.model.file import load_model, open_model, save_decision
from peoplecli.model.model import Model, Results, Rule
from peoplecli.model.origin import are_same, digest_of, label_of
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
    target = model.card.schema.target
    if not isinstance(target, Classification):
        target.require_two_classes("A decision rule")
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
    results, source, label = _decision_rows(model, sources, options or ReadOptions(), reporter)
    if rule.top is not None or rule.recall is not None:
        rule = replace(rule, data=label)
    saved = rule != Rule(positive=rule.positive)
    if saved:
        model = save_decision(apply_rule(model, rule, results))
    target = model.card.schema.target
    assert isinstance(target, Classification)
    ruled = target
    cuts = None
    if target.positive is not None and results is not None:
        if rule.positive != target.positive:  # The same rule, seen from the other class.
            target = target.with_positive(rule.positive).with_threshold(1 - target.threshold)
        cuts = Cuts(target, results)
    at = target.positive_index
    if at is not None and target.shares and target.shares[at] > 0.6 and not (saved and costs):
        text = f"This flags {quoted(target.classes[at])}, the common class."
        hint = f"To flag the rarer one, give {option('positive', target.classes[1 - at])}."
        reporter(Note(text, warning=positive is None, hint=hint))
    if cuts and saved:
        for note in cuts.doubts(rule, target.threshold):
            reporter(note)
    return Decision(
        name=model.name,
        positive=target.positive,
        threshold=None if target.positive is None else target.threshold,
        costs=target.costs or None,
        rule=ruled.describe_rule(),
        saved=saved,
        source=source if cuts else None,
        current=cuts.at(target.threshold) if cuts else None,
        choices=cuts.choices() if cuts else [],
        warnings=reporter.warnings,
    )


def _decision_rows(
    model: Model, data: Sequence[Source], options: ReadOptions, progress: Progress
) -> tuple[Results | None, str, str | None]:
    """Validation rows or those of `data`, never test rows; words for them; and any file's label."""
    origin = model.origin
    validation = model.results("validation")
    is_own = bool(data and origin and are_same(data, origin.data))
    if not data or (is_own and validation):
        if is_own:
            progress(Note("These are the model's own rows, so its validation rows are used."))
        return validation, f"{len(validation or ()):,} validation rows", None
    predictor = Predictor(model)
    target = model.card.schema.target
    if is_own:
        text = "The model was trained on these rows, so the rule may not hold on new ones."
        progress(Note(text, warning=True))
        evidence = gather_evidence(predictor, data, "train", options=options, progress=progress)
        return evidence.results, f"{len(evidence.results):,} {evidence.source}", label_of(data)
    tested = (origin.test or origin.data) if origin and model.run.test_rows else []
    if ({file.digest for file in tested} - {None}) & set(map(digest_of, data)):
        raise UsageError(
            "These hold the model's test rows, and a rule set on them would flatter its figures.",
            hint=f"Give other rows, or leave {option('data')} out.",
        )
    with model.card.open(data, options) as table:
        # Rows with no targets are enough to say how many are flagged.
        reader = RowReader(table, model.card.schema, labelled=table.header.has(target.name))
        examples = reader.read_examples(progress, or_unlabelled=True)[0]
    results = Results(examples.targets, predictor.outputs(examples.rows), examples.weights)
    return results, f"{len(results):,} rows of {label_of(data)}", label_of(data)


def carry_rule_over(
    model: Model, path: Path, progress: Progress, like: Model | None = None
) -> Model:
    """Asks of a new model the decision of the one that it is `like`, or else that it replaces."""
    earlier = like if like and like.rule else None
    if path.exists():
        kept = f"which is kept as {model.name}@previous if it differs"
        progress(Note(f"This replaces the earlier model, {kept}."))
        with suppress(PeopleError):
            earlier = earlier or load_model(path)
    if earlier is None or earlier.rule is None:
        return model
    target = model.card.schema.target
    try:
        if not isinstance(target, Classification) or earlier.target != model.target:
            raise DataError("The new model predicts something else.")
        rule = checked_rule(target, earlier.rule)
        if model.config.positive is not None and rule.positive != target.positive:
            raise DataError(f"{option('positive')} names the other class.")
        model = apply_rule(model, rule, model.results("validation"))
    except PeopleError as error:
        cause = split_hint(error.message)[0]
        text = f"The earlier model's decision was not applied, and is lost. {cause}"
        progress(Note(text, warning=True, hint="Decide again, on the new model."))
        return model
    rule_now = model.card.schema.target.describe_rule()
    if earlier.rule.data is None:
        progress(Note(f"The earlier model's decision was applied to this one. {rule_now}"))
        return model
    text = (
        f"The earlier model's decision was set on {quoted(earlier.rule.data)}. This one's is set "
        f"on other rows, its validation rows, so it may flag another share there. {rule_now}"
    )
    hint = f"To set it on the same rows, decide again with {option('data', metavar='FILE')}."
    progress(Note(text, warning=True, hint=hint))
    return model
