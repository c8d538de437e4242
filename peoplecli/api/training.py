"""`train`: from a table to a saved model."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from peoplecli.api import Data, sources_of
from peoplecli.api.decisions import carry_rule_over
from peoplecli.config import (
    DEFAULT_HOLDOUT,
    Config,
    LossName,
    NetworkName,
    OnError,
    RecipeName,
    TaskName,
    column_names,
)
from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.evaluation.checks import check_test_results
from peoplecli.events import Note, Progress, Reporter
from peoplecli.files import check_destination
from peoplecli.home import Home, StrPath
from peoplecli.inspection.diagnostics import class_notes
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.file import save_training
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, Origin, label_of
from peoplecli.presets import COLUMNS, Preset, holds_people, preset_for, sample_path
from peoplecli.schema.dataset import Dataset, make_dataset, read_cells
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.scoring.stream import rejects_to
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.faults import Reject
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import STDIN, Source, check_readable, open_table, path_of
from peoplecli.tasks import Classification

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
    folds: int | None = None,
    ahead: int | None = None,
    task: TaskName | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: str | None = None,
    positive: object = None,
    quantile: float | None = None,
    exposure: str | None = None,
    increasing: Sequence[str] = (),
    decreasing: Sequence[str] = (),
    series: Sequence[str] = (),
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
    on_error: OnError = "stop",
    rejects: StrPath | None = None,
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
        folds: In place of a holdout, test on every row by so many folds, and train on all.
        ahead: In place of a holdout, test on the last so many periods of `split_time`.
        task: "classification" or "regression". By default, the target's values decide.
        ignore: Columns to leave out.
        categorical: Columns whose values are categories, whatever they look like.
        numeric: Columns whose values are numbers.
        text: Columns to learn from by their words.
        weight: A column of row weights, for training and for every figure.
        positive: Of two classes, the positive one. By default, the last.
        quantile: Predict this quantile of the target, such as 0.9.
        exposure: A column, such as years insured, to which the prediction is proportional.
        increasing: Number columns in which a larger value never lowers the prediction.
        decreasing: Number columns in which a larger value never raises it.
        series: The columns that name a series in time, such as a shop. They need `split_time`.
        split_time: A date or number column. The latest rows are held out.
        split_group: A column, such as a customer's ID, whose groups are held out whole.
        unique: Drop copies of a row before any split.
        refit: After measuring on the holdout, train again on all rows.
        network: "ensemble" (the default), "mlp", "linear" or "transformer".
        loss: "cross-entropy" or "mse"; for a number also "mae", "poisson" or "tweedie".
        recipe: "fast", or "classic" for the articles' own.
        epochs: The most passes over the rows.
        lr: The learning rate.
        batch_size: The rows in a step.
        seed: One seed gives one model.
        time_limit: Seconds in which to finish. More than the default takes buys a better model.
        threads: The most cores to use. By default, all.
        on_error: "stop" at a row that cannot be read, or "skip" it.
        rejects: A file in which to list the skipped rows.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    started, reporter, options = time.monotonic(), Reporter(progress), options or ReadOptions()
    preset = preset_for(name, None if target is None else str(target))
    if not preset and (target is None or data is None):
        raise needs_a_table(name)
    others = {"test": test, "ahead": ahead, "folds": folds, "holdout": holdout or None}
    ways = [name for name, value in others.items() if value is not None]
    if test is not None and len(ways) > 1:
        both = f"{option('test')} and {option(ways[1])}"
        raise UsageError(f"{both} both give the test rows.", hint="Use one of them.")
    if data is None:
        data = sample_path("train")
        test = sample_path("test") if not ways and holdout is None else test
    held_out = 0 if test is not None or ways else DEFAULT_HOLDOUT
    config = Config(
        target=preset.target if preset else str(target),
        task=task,
        positive=None if positive is None else str(positive),
        ignore=column_names(ignore),
        categorical=column_names(categorical),
        numeric=column_names(numeric),
        text=column_names(text),
        weight=weight,
        on_error=on_error,
        quantile=quantile,
        exposure=exposure,
        increasing=column_names(increasing),
        decreasing=column_names(decreasing),
        series=column_names(series),
        holdout=held_out if holdout is None else holdout,
        folds=folds,
        ahead=ahead,
        split_time=split_time,
        split_group=split_group,
        unique=unique,
        refit=refit,
        network=network or (preset.network if preset else "ensemble"),
        loss=loss,
        recipe=recipe,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        seed=seed,
        threads=threads,
        time_limit=time_limit,
    )
    if config.refit and not (config.holdout or config.folds or config.ahead):
        raise UsageError(
            f"{option('refit', True)} trains again with the held-out rows, so it needs a holdout."
        )
    _check_recipe(config)
    check_destination(path := Home.at(home).new_model_path(name))
    sources, tests = sources_of(data), sources_of(test)
    origin = _origin(sources, tests, options, path.parent)
    rejected = _rejects_path(rejects, config, [*sources, *tests])

    from peoplecli.learning.fit import fit

    with rejects_to(rejected, escape=True) as reject:
        dataset, preset = read_dataset(
            sources, config, preset, options, reporter, strict=target is None, reject=reject
        )
        is_known = any(file.digest for file in origin.data)
        if is_known and _origin(sources, tests, options, path.parent) != origin:
            raise DataError(f"{label_of(sources)} changed while it was read.", hint="Try again.")
        if preset:
            config = replace(config, loss=loss or preset.loss, article=preset.article)
        else:
            _check_recipe(config := replace(config, network=network or "ensemble"))
        spent = _PROCESS_SECONDS + time.monotonic() - started
        model = fit(
            dataset,
            replace(config, time_limit=config.time_limit and max(config.time_limit - spent, 1e-3)),
            read_test=partial(_read_test, tests, options, config, reporter, reject)
            if tests
            else None,
            progress=reporter,
        )
    model = carry_rule_over(replace(model, name=name, config=config, origin=origin), path, reporter)
    _comment_on(model, reporter)
    _check_time(config.time_limit, _PROCESS_SECONDS + time.monotonic() - started, reporter)
    return replace(save_training(model, path), warnings=reporter.warnings)


def needs_a_table(name: str) -> UsageError:
    return UsageError(
        f"{quoted(name)} is not a built-in task (gender, politics), so it needs a table and the "
        "column to predict.",
        hint=f"Give {option('data', metavar='FILE')} and {option('target', metavar='COLUMN')}.",
    )


def read_dataset(
    sources: Sequence[Source],
    config: Config,
    preset: Preset | None,
    options: ReadOptions,
    progress: Progress,
    *,
    strict: bool,
    reject: Reject | None = None,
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
        return make_dataset(table, block, config, progress, reject), preset


def _check_recipe(config: Config) -> None:
    if config.recipe == "classic" and config.network == "ensemble":
        raise UsageError(
            f"{option('recipe', choice='classic')} is the articles', and they have no ensemble.",
            hint=f"Add {option('network', choice='mlp')}, or another of theirs.",
        )


def _rejects_path(rejects: StrPath | None, config: Config, inputs: Sequence[Source]) -> Path | None:
    if rejects is None:
        return None
    if config.on_error != "skip":
        skip = option("on_error", choice="skip")
        raise UsageError(f"{option('rejects')} lists skipped rows, so it needs {skip}.")
    path = Path(rejects)
    given = [Path(own) for source in inputs if (own := path_of(source)) not in (None, STDIN)]
    if path.exists() and any(own.exists() and path.samefile(own) for own in given):
        raise UsageError(f"{path} is an input, and would be lost.", hint="Choose another name.")
    check_destination(path)
    return path


def _origin(
    sources: Sequence[Source], tests: Sequence[Source], options: ReadOptions, folder: Path
) -> Origin:
    paths = [path for source in (*sources, *tests) if (path := path_of(source)) is not None]
    if paths.count(STDIN) > 1:
        raise UsageError(
            "stdin can be read only once.",
            hint=f"Give it as {option('data')} or as {option('test')}.",
        )
    for path in paths:
        check_readable(path)
    data, test = ([DataFile.of(source, folder) for source in own] for own in (sources, tests))
    if {file.digest for file in data} & {file.digest for file in test} - {None}:
        raise UsageError(
            f"{option('test')} holds the same rows as {option('data')}.",
            hint="Leave it out to hold out 20%.",
        )
    return Origin(data, test, options)


def _read_test(
    tests: Sequence[Source],
    options: ReadOptions,
    config: Config,
    progress: Progress,
    reject: Reject | None,
    card: Card,
) -> Examples:
    with card.open(tests, options, [card.schema.target.name]) as table:
        return RowReader(table, card.schema, labelled=True).read_examples(
            progress, on_error=config.on_error, reject=reject
        )[0]


def _comment_on(model: Model, progress: Progress) -> None:
    target, test = model.card.schema.target, model.results("test")
    check_test_results(model, progress)
    if isinstance(target, Classification) and model.rule is None:
        chosen = model.config.positive is not None
        for note in class_notes(target, model.results("validation") or test, model.name, chosen):
            progress(note)


def _check_time(limit: float | None, seconds: float, progress: Progress) -> None:
    if limit is not None and seconds > 1.1 * limit:
        text = (
            f"Training took {seconds:.1f} s, past its limit of {limit:g} s. Starting, reading the "
            "rows, listing any text's words and testing cannot be cut short, so little time was "
            "left to learn."
        )
        progress(Note(text, warning=True, hint=f"Raise {option('time_limit')}."))
