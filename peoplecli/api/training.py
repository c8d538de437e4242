"""`train` and `decide`: the functions that save a model."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from peoplecli.api import Data, sources_of
from peoplecli.config import DEFAULT_HOLDOUT, Config, LossName, NetworkName, RecipeName, TaskName
from peoplecli.errors import DataError, PeopleError, UsageError, installed_packages
from peoplecli.evaluation.decisions import Cuts, Decision, apply_rule, checked_rule
from peoplecli.evaluation.evaluate import check_copies
from peoplecli.evaluation.sources import gather_evidence, own_evidence
from peoplecli.events import Note, Progress, Reporter
from peoplecli.files import check_destination
from peoplecli.home import Home, StrPath
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted
from peoplecli.model.card import Card
from peoplecli.model.file import load_model, open_model, save_model
from peoplecli.model.model import Model, Results, Rule
from peoplecli.model.origin import DataFile, Origin, are_same, digest_of, label_of
from peoplecli.presets import COLUMNS, Preset, holds_people, preset_for, sample_path
from peoplecli.schema.dataset import Dataset, make_dataset, read_cells
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import STDIN, Source, check_readable, open_table, path_of
from peoplecli.tasks import Classification
from peoplecli.training.diagnostics import class_notes

# Starting the interpreter and leaving it, which no clock of ours sees.
_PROCESS_SECONDS = 0.8


@installed_packages()
def train(
    name: str,
    data: Data | None = None,
    target: str | int | None = None,
    *,
    test: Source | None = None,
    holdout: float | None = None,
    task: TaskName | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: str | None = None,
    positive: object = None,
    split_time: str | None = None,
    split_group: str | None = None,
    unique: bool = False,
    refit: bool = False,
    network: NetworkName | None = None,
    loss: LossName | None = None,
    recipe: RecipeName = "fast",
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    threads: int | None = None,
    options: ReadOptions | None = None,
    home: StrPath | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train a model, and save it as models/NAME.safetensors.

    Args:
        name: The model's name. "gender" and "politics" need no data or target.
        data: A path, a pandas or polars frame, or a list of those to join by column name.
        target: The column to predict.
        test: Test rows, in place of a holdout.
        holdout: The share of the rows kept for testing: 0.2 by default, or 0 for none.
        task: "classification" or "regression". By default, the target's values decide.
        ignore: Columns to leave out.
        categorical: Columns whose values are categories, whatever they look like.
        numeric: Columns whose values are numbers.
        text: Columns to learn from by their words.
        weight: A column of row weights, for training and for every figure.
        positive: Of two classes, the positive one. By default, the last.
        split_time: A date or number column. The latest rows are held out.
        split_group: A column, such as a customer's ID, whose groups are held out whole.
        unique: Drop copies of a row before any split.
        refit: After measuring on the holdout, train again on all rows.
        network: "ensemble" (the default), "mlp", "linear" or "transformer".
        loss: "cross-entropy" or "mse". By default, the task's own.
        recipe: "fast", or "classic" for the articles' own.
        epochs: The most passes over the rows.
        lr: The learning rate.
        batch_size: The rows in a step.
        seed: One seed gives one model.
        time_limit: Seconds in which to finish. More than the default takes buys a better model.
        threads: The most cores to use. By default, all.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    started, reporter, options = time.monotonic(), Reporter(progress), options or ReadOptions()
    preset = preset_for(name, None if target is None else str(target))
    if not preset and (target is None or data is None):
        raise needs_a_table(name)
    if holdout and test is not None:
        raise UsageError("--test and --holdout both give the test rows. Use one of them.")
    if data is None:
        data = sample_path("train")
        test = sample_path("test") if test is None and holdout is None else test
    settings: dict[str, Any] = {
        "target": preset.target if preset else target,
        "task": task,
        "positive": positive,
        "ignore": ignore,
        "categorical": categorical,
        "numeric": numeric,
        "text": text,
        "weight": weight,
        "holdout": 0 if test is not None else DEFAULT_HOLDOUT if holdout is None else holdout,
        "split_time": split_time,
        "split_group": split_group,
        "unique": unique,
        "refit": refit,
        "loss": loss,
        "recipe": recipe,
        "epochs": epochs,
        "lr": lr,
        "batch_size": batch_size,
        "seed": seed,
        "threads": threads,
        "time_limit": time_limit,
    }
    config = Config(network=network or (preset.network if preset else "ensemble"), **settings)
    if config.refit and not config.holdout:
        raise UsageError("--refit trains again with the held-out rows, so it needs a holdout.")
    _check_recipe(config)
    check_destination(path := Home.at(home).model_path(name))
    sources, tests = sources_of(data), sources_of(test)
    origin = _origin(sources, tests, options, path.parent)

    from peoplecli.training.fit import fit

    dataset, preset = read_dataset(
        sources, config, preset, options, reporter, strict=target is None
    )
    if (
        any(file.digest for file in origin.data)
        and _origin(sources, tests, options, path.parent) != origin
    ):
        raise DataError(f"{label_of(sources)} changed while it was read. Try again.")
    if preset:
        config = replace(config, loss=loss or preset.loss, article=preset.article)
    else:
        _check_recipe(config := replace(config, network=network or "ensemble"))
    left = config.time_limit and config.time_limit - _PROCESS_SECONDS - (time.monotonic() - started)
    model = fit(
        dataset,
        config if left is None else replace(config, time_limit=max(left, 1e-3)),
        read_test=partial(_read_test, tests, options, reporter) if tests else None,
        progress=reporter,
    )
    model = _succeeding(replace(model, name=name, config=config, origin=origin), path, reporter)
    _comment_on(model, reporter)
    return replace(save_model(model, path), warnings=reporter.warnings)


def needs_a_table(name: str) -> UsageError:
    return UsageError(
        f"{quoted(name)} is not a built-in task (gender, politics), so it needs a table and the "
        "column to predict: give --data FILE and --target COLUMN."
    )


def read_dataset(
    sources: Sequence[Source],
    config: Config,
    preset: Preset | None,
    options: ReadOptions,
    progress: Progress,
    *,
    strict: bool,
) -> tuple[Dataset, Preset | None]:
    """The table, and the preset if it applies. `strict` makes a stray category a mistake."""
    known = [name for column in COLUMNS for name in (column.name, *column.aliases)]
    expected, decoder = (known, decode_layout) if preset else ([config.target], None)
    with open_table(sources, options, expected, decoder=decoder) as table:
        block = read_cells(table, config, progress)
        if preset and not holds_people(table, block, check_levels=not strict):
            text = f"{table.name} does not hold the People columns, so it trains as any table does."
            progress(Note(text))
            preset = None
        config = replace(config, article=preset.article if preset else None)
        return make_dataset(table, block, config, progress), preset


def _check_recipe(config: Config) -> None:
    if config.recipe == "classic" and config.network == "ensemble":
        raise UsageError(
            "--recipe classic is the articles' own, and they have no ensemble. "
            "Add --network mlp, or another of theirs."
        )


def _origin(
    sources: Sequence[Source], tests: Sequence[Source], options: ReadOptions, folder: Path
) -> Origin:
    paths = [path for source in (*sources, *tests) if (path := path_of(source)) is not None]
    if paths.count(STDIN) > 1:
        raise UsageError("stdin can be read only once. Give it as --data or as --test.")
    for path in paths:
        check_readable(path)
    data, test = ([DataFile.of(source, folder) for source in own] for own in (sources, tests))
    if {file.digest for file in data} & {file.digest for file in test} - {None}:
        raise UsageError("--test holds the same rows as --data. Leave it out to hold out 20%.")
    return Origin(data, test, options)


def _read_test(
    tests: Sequence[Source], options: ReadOptions, progress: Progress, card: Card
) -> Examples:
    with card.open(tests, options, [card.schema.target.name]) as table:
        return RowReader(table, card.schema, labelled=True).read_examples(progress)[0]


def _succeeding(model: Model, path: Path, progress: Progress) -> Model:
    """Says that an earlier model is replaced, and asks its decision of the new one."""
    if not path.exists():
        return model
    progress(Note(f"This replaces the earlier model {quoted(model.name)}."))
    try:
        earlier = load_model(path)
    except PeopleError:
        return model
    if earlier.rule is None:
        return model
    target = model.card.schema.target
    try:
        if not isinstance(target, Classification) or earlier.target != model.target:
            raise DataError("The new model predicts something else.")
        rule = checked_rule(target, earlier.rule)
        if model.config.positive is not None and rule.positive != target.positive:
            raise DataError("--positive names the other class.")
        model = apply_rule(model, rule, model.results("validation"))
    except PeopleError as error:
        cause = error.args[0].replace('--positive "', '"').replace('--cost "', '"')
        text = f"The earlier model's decision was not applied, and is lost. {cause}"
        progress(Note(text, warning=True))
        return model
    rule_now = model.card.schema.target.describe_rule()
    progress(Note(f"The earlier model's decision was applied to this one. {rule_now}"))
    return model


def _comment_on(model: Model, progress: Progress) -> None:
    target, test = model.card.schema.target, model.results("test")
    if test is not None:
        evidence = own_evidence(model, test, "test rows", "test")
        check_copies(model.name, target, evidence, progress)
    if isinstance(target, Classification) and model.rule is None:
        chosen = model.config.positive is not None
        for note in class_notes(target, model.results("validation") or test, model.name, chosen):
            progress(note)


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
    model, reporter = open_model(model, home), Reporter(progress)
    target = model.card.schema.target
    if not isinstance(target, Classification):
        target.require_two_classes("A decision rule")
    if costs is not None and not isinstance(costs, Mapping):
        raise UsageError('--cost takes a dictionary, such as {"bad": 10}.')
    asked = Rule(
        positive=None if positive is None else str(positive),
        threshold=threshold,
        top=top,
        recall=recall,
        costs=dict(costs) if costs else None,
    )
    rule = checked_rule(target, asked)
    results, source = _decision_rows(model, sources_of(data), options or ReadOptions(), reporter)
    saved = rule != Rule(positive=rule.positive)
    if saved:
        if model.path is None:
            raise UsageError("Only a saved model can store a rule.")
        model = save_model(apply_rule(model, rule, results), model.path)
    target = model.card.schema.target
    assert isinstance(target, Classification)
    ruled, cuts = target, None
    if target.positive is not None and results is not None:
        if rule.positive != target.positive:  # The same rule, seen from the other class.
            target = target.with_positive(rule.positive).with_threshold(1 - target.threshold)
        cuts = Cuts(target, results)
    at = target.positive_index
    if at is not None and target.shares and target.shares[at] > 0.6 and not (saved and costs):
        text = (
            f"This flags {quoted(target.classes[at])}, the common class. To flag the rarer one, "
            f"give --positive {quoted(target.classes[1 - at])}."
        )
        reporter(Note(text, warning=positive is None))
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
) -> tuple[Results | None, str]:
    """Validation rows, or those of `data`; never test rows."""
    origin, validation = model.origin, model.results("validation")
    is_own = bool(data and origin and are_same(data, origin.data))
    if not data or (is_own and validation):
        if is_own:
            progress(Note("These are the model's own rows, so its validation rows are used."))
        return validation, f"{len(validation or ()):,} validation rows"
    predictor, target = Predictor(model), model.card.schema.target
    if is_own:
        text = "The model was trained on these rows, so the rule may not hold on new ones."
        progress(Note(text, warning=True))
        evidence = gather_evidence(predictor, data, "train", options=options, progress=progress)
        return evidence.results, f"{len(evidence.results):,} {evidence.source}"
    tested = (origin.test or origin.data) if origin and model.run.test_rows else []
    if ({file.digest for file in tested} - {None}) & set(map(digest_of, data)):
        raise UsageError(
            "These hold the model's test rows, and a rule set on them would flatter its figures. "
            "Give other rows, or leave --data out."
        )
    with model.card.open(data, options) as table:
        # Rows with no targets are enough to say how many are flagged.
        reader = RowReader(table, model.card.schema, labelled=table.header.has(target.name))
        examples = reader.read_examples(progress, or_unlabelled=True)[0]
    results = Results(examples.targets, predictor.outputs(examples.rows), examples.weights)
    return results, f"{len(results):,} rows of {label_of(data)}"
