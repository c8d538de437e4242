"""`train`: from a table to a saved model."""

import re
import shlex
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from peoplecli.api import Data, retraining, sources_of, taking
from peoplecli.api.decisions import carry_rule_over
from peoplecli.config import DEFAULT_HOLDOUT, Config, Settings
from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.evaluation.checks import check_test_results
from peoplecli.events import Note, Progress, Reporter
from peoplecli.forecasting.calendar import fill_their_steps
from peoplecli.home import PREVIOUS, Home, StrPath
from peoplecli.inspection.diagnostics import class_notes
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.file import (
    check_replaceable,
    load_model,
    open_model,
    readable_model,
    save_training,
)
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, Origin, is_pipe, label_of
from peoplecli.presets import COLUMNS, PRESETS, Preset, holds_people, preset_for, sample_path
from peoplecli.schema.dataset import Dataset, make_dataset, read_cells
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.scoring.stream import rejects_to
from peoplecli.tables.encoded import decode_layout
from peoplecli.tables.faults import Reject
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.reader import STDIN, Source, check_readable, open_table, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Table
from peoplecli.tasks import Classification


@dataclass(frozen=True)
class Arguments(Settings):
    """The signature of `train`."""

    name: StrPath
    data: Data | None = None
    target: str | int | None = None
    _: KW_ONLY
    like: Model | StrPath | None = None
    test: Source | None = None
    rejects: StrPath | None = None
    options: ReadOptions | None = None
    home: StrPath | None = None
    progress: Progress | None = None


@dataclass(frozen=True)
class Job:
    """A training as it is settled before any row is read.

    `settings` are those that were given, on top of any from the model that it is `like`. `given`
    names the former, with the reading options. `strict` is as for `read_dataset`.
    """

    path: Path
    sources: Sequence[Source]
    tests: Sequence[Source]
    options: ReadOptions
    settings: dict[str, Any]
    given: set[str]
    like: Model | None
    preset: Preset | None
    strict: bool
    rejects: Path | None

    def config(self, preset: Preset | None) -> Config:
        """The settings, on top of the defaults of any table or of a built-in task."""
        is_tested_otherwise = self.tests or self.settings.keys() & {"folds", "ahead"}
        defaults: dict[str, Any] = {"holdout": 0 if is_tested_otherwise else DEFAULT_HOLDOUT}
        if preset:
            defaults |= {"network": preset.network, "loss": preset.loss, "article": preset.article}
        return Config(**defaults | self.settings)


def plan_job(arguments: Arguments, given: dict[str, Any], progress: Progress) -> Job:
    name, sources = _name_and_data(arguments)
    path = Home.at(arguments.home).new_model_path(name)
    tests = sources_of(arguments.test)
    check_options(options := arguments.options or ReadOptions())
    named = {*given, *(key for key, value in vars(options).items() if value is not None)}
    target = None if arguments.target is None else str(arguments.target)
    settings = given if target is None else given | {"target": target}
    if like := _model_to_follow(arguments, path, sources):
        inherited = retraining.inherited_settings(like, settings, has_test=bool(tests))
        settings = inherited | settings
        options = like.origin.options.overlaid(options) if like.origin else options
    preset = preset_for((like.card.preset or "") if like else name, settings.get("target"))
    if preset:
        settings = settings | {"target": preset.target}
    elif "target" not in settings or not sources:
        raise _lacking(name, arguments, sources, is_trained=path.exists())
    if like:
        retraining.announce(like, inherited, progress)
    if not sources:
        sources = [sample_path("train")]
        if not (tests or settings.keys() & {"holdout", "folds", "ahead"}):
            tests = [sample_path("test")]
    rejects = None if arguments.rejects is None else Path(arguments.rejects)
    job = Job(path, sources, tests, options, settings, named, like, preset, target is None, rejects)
    _check_settings(job)
    return job


def _name_and_data(arguments: Arguments) -> tuple[str, Sequence[Source]]:
    """With no data, a name that is a file's stands for that file, and the model takes its stem."""
    name, sources = str(arguments.name), sources_of(arguments.data)
    path = Path(name)
    needs_rows = arguments.target is not None or arguments.like is not None
    is_table = path.is_file() or (needs_rows and (path.is_dir() or name != path.stem))
    if sources or name in PRESETS or not is_table:
        return name, sources
    stem = Path(path.absolute().name.removesuffix(".gz")).stem
    return re.sub(r"[^\w.\-]+", "_", stem).strip("_.-")[:60] or "model", [name]


def _model_to_follow(arguments: Arguments, path: Path, sources: Sequence[Source]) -> Model | None:
    if arguments.like is not None:
        return open_model(arguments.like, arguments.home)
    if arguments.target is not None or not sources or not path.exists():
        return None
    return readable_model(path) if path.stem in PRESETS else load_model(path)


def _lacking(
    name: str, arguments: Arguments, sources: Sequence[Source], *, is_trained: bool
) -> UsageError:
    """The error for a training with no table, or no target."""
    command = f"people train {shlex.quote(str(arguments.name))}"
    if sources and arguments.data is None:
        cause = "Training needs the column to predict."
        return UsageError(cause, hint=f"Run: {command} --target COLUMN")
    if not sources and arguments.like is not None:
        hint = f"Give {option('data', metavar='FILE')}."
        return UsageError(f"{option('like')} takes a model's settings, not its rows.", hint=hint)
    if not sources and is_trained:
        cause = f"Training {quoted(name)} again needs the table to learn from."
        return UsageError(cause, hint=f"Run: {command} --data FILE")
    return needs_a_table(name, sources)


def needs_a_table(name: str, sources: Sequence[Source]) -> UsageError:
    data, target = option("data", metavar="FILE"), option("target", metavar="COLUMN")
    return UsageError(
        f"{quoted(name)} is not a built-in task (gender, politics), so it needs a table and the "
        "column to predict.",
        hint=f"Give {target}." if sources else f"Give {data} and {target}.",
    )


def _check_settings(job: Job) -> None:
    config = job.config(job.preset)
    for name in ("holdout", "folds", "ahead") if job.tests else ():
        if getattr(config, name):
            both = f"{option('test')} and {option(name)}"
            raise UsageError(f"{both} both give the test rows.", hint="Use one of them.")
    if config.refit and not (config.holdout or config.folds or config.ahead):
        raise UsageError(
            f"{option('refit', True)} trains again with the held-out rows, so it needs a holdout."
        )
    if job.rejects and config.on_error != "skip":
        skip = option("on_error", choice="skip")
        raise UsageError(f"{option('rejects')} lists skipped rows, so it needs {skip}.")
    check_recipe(config)


def check_recipe(config: Config) -> None:
    if config.recipe == "classic" and config.network == "ensemble":
        raise UsageError(
            f"{option('recipe', choice='classic')} is the articles', and they have no ensemble.",
            hint=f"Add {option('network', choice='mlp')}, or another of theirs.",
        )


# Starting the interpreter and leaving it, which no clock of ours sees.
_PROCESS_SECONDS = 0.8


@taking(Arguments)
@installed_packages()
def train(arguments: Arguments, given: dict[str, Any]) -> Model:
    """Train a model, and save it as models/NAME.safetensors.

    Args:
        name: The model's name, or a file to learn from and name it after. "gender" and "politics"
            need no data or target.
        data: A path, a pandas or polars frame, or a list of those to join by column name.
        target: The column to predict. Without it, a model of this name stands for `like`.
        like: A model, its name or its path, whose settings, reading options and decision are
            taken wherever others are not given.
        test: Test rows, in place of a holdout.
        rejects: A file in which to list the skipped rows.
        options: How to read the data, if that is in doubt.
        home: The folder that holds models/ and exports/.
        progress: Receives events. Without it, warnings go to `warnings.warn`.
    """
    started = time.monotonic() - _PROCESS_SECONDS
    reporter = Reporter(arguments.progress)
    job = plan_job(arguments, given, reporter)
    outputs = [job.path, job.rejects] if job.rejects else [job.path]
    check_outputs(outputs, [*job.sources, *job.tests])
    check_replaceable(job.path)
    with rejects_to(job.rejects, escape=True) as reject:
        model = _fit(job, started, reporter, reject)
    model = carry_rule_over(model, job.path, reporter, job.like)
    _comment_on(model, reporter)
    _warn_of_lost_settings(model, job, reporter)
    _check_time(model.config.time_limit, time.monotonic() - started, reporter)
    return replace(save_training(model, job.path), warnings=reporter.warnings)


@dataclass(frozen=True)
class _Rows:
    """The training table as it was read, and the config that it settles."""

    dataset: Dataset
    config: Config
    sample: Sample
    new_columns: list[str]
    rejected: list[pl.DataFrame]


def _fit(job: Job, started: float, progress: Progress, reject: Reject | None) -> Model:
    """Reads the rows and fits them, and records in the model all that would repeat it."""
    origin = _origin(job)

    # Before the rows are read, so that a missing package is found at once.
    from peoplecli.learning.fit import fit

    rows = _read(job, progress)
    if any(file.digest for file in origin.data) and _origin(job) != origin:
        raise DataError(f"{label_of(job.sources)} changed while it was read.", hint="Try again.")
    if reject and rows.rejected:
        reject(pl.concat(rows.rejected))
    config, sample = rows.config, rows.sample
    check_recipe(config)
    test_sample = Sample.for_training(config, sample.size)
    read_test = partial(_read_test, job, config, test_sample, progress, reject)
    time_left = config.time_limit and max(config.time_limit - (time.monotonic() - started), 1e-3)
    model = fit(
        rows.dataset,
        replace(config, time_limit=time_left),
        read_test=read_test if job.tests else None,
        progress=progress,
    )
    if sample.is_partial or test_sample.is_partial:
        config = replace(config, sample=sample.size)
    sampled_from = sample.n_read if sample.is_partial else None
    origin = replace(origin, new_columns=rows.new_columns, sampled_from=sampled_from)
    return replace(model, name=job.path.stem, config=config, origin=origin)


def _read(job: Job, progress: Progress) -> _Rows:
    config = job.config(None)
    sample = Sample.for_training(config, config.sample)
    rejected: list[pl.DataFrame] = []
    with open_training_table(job.sources, job.options, config, job.preset) as table:
        new = retraining.find_new_columns(job.like, config, table, progress) if job.like else []
        config = replace(config, ignore=(*config.ignore, *new))
        reject = rejected.append if job.rejects else None
        dataset, preset = read_dataset(
            table, config, job.preset, sample, progress, strict=job.strict, reject=reject
        )
    if sample.is_partial and not config.series and _is_one_series(dataset, sample.n_read):
        if not sample.is_automatic and not any(map(is_pipe, job.sources)):
            progress(Note("The table is one series, which stays whole, so all of it is read."))
            return _read(replace(job, settings=job.settings | {"sample": None}), progress)
        text = "The table is one series, and a sample of it has too many gaps to forecast from."
        progress(Note(text, warning=True, hint="Train on its latest rows, from a file."))
    return _Rows(dataset, replace(job.config(preset), ignore=config.ignore), sample, new, rejected)


def _is_one_series(dataset: Dataset, n_rows: int) -> bool:
    """Whether these are some of `n_rows` numbers that lie one to each step of a calendar."""
    is_dated = any(column.is_time and column.kind == "date" for column in dataset.columns)
    if not is_dated or dataset.times is None or dataset.target.classes:
        return False
    return fill_their_steps(dataset.times, n_rows)


def open_training_table(
    sources: Sequence[Source], options: ReadOptions, config: Config, preset: Preset | None
) -> AbstractContextManager[Table]:
    if preset is None:
        return open_table(sources, options, [config.target])
    known = [name for column in COLUMNS for name in (column.name, *column.aliases)]
    return open_table(sources, options, known, decoder=decode_layout)


def read_dataset(
    table: Table,
    config: Config,
    preset: Preset | None,
    sample: Sample | None,
    progress: Progress,
    *,
    strict: bool,
    reject: Reject | None = None,
) -> tuple[Dataset, Preset | None]:
    """The rows, and the preset if it applies. `strict` makes a stray category a mistake."""
    block = read_cells(table, config, progress, sample)
    if preset and not holds_people(table, block, check_levels=not strict):
        text = f"{table.name} does not hold the People columns, so it trains as any table does."
        progress(Note(text))
        preset = None
    config = replace(config, article=preset.article if preset else None)
    return make_dataset(table, block, config, progress, reject), preset


def _origin(job: Job) -> Origin:
    paths = [path for each in (*job.sources, *job.tests) if (path := path_of(each)) is not None]
    if paths.count(STDIN) > 1:
        raise UsageError(
            "stdin can be read only once.",
            hint=f"Give it as {option('data')} or as {option('test')}.",
        )
    for path in paths:
        check_readable(path)
    data = [DataFile.of(source, job.path.parent) for source in job.sources]
    test = [DataFile.of(source, job.path.parent) for source in job.tests]
    if {file.digest for file in data} & {file.digest for file in test} - {None}:
        raise UsageError(
            f"{option('test')} holds the same rows as {option('data')}.",
            hint="Leave it out to hold out 20%.",
        )
    return Origin(data, test, job.options)


def _read_test(
    job: Job, config: Config, sample: Sample, progress: Progress, reject: Reject | None, card: Card
) -> Examples:
    with card.open(job.tests, job.options, [card.schema.target.name]) as table:
        reader = RowReader(sample.of(table, progress), card.schema, labelled=True)
        return reader.read_examples(progress, on_error=config.on_error, reject=reject)[0]


def _warn_of_lost_settings(model: Model, job: Job, progress: Progress) -> None:
    earlier = job.like or readable_model(job.path)
    if earlier is None or not (lost := retraining.lost_settings(earlier, model, job.given)):
        return
    like = option("like", model.name + PREVIOUS)
    hint = f"To keep them, train again with {like}; next time, leave {option('target')} out."
    hint = (
        "A flag that is given replaces the earlier ones, so repeat any to keep."
        if job.like
        else hint
    )
    text = f"The earlier model had settings that this one lacks: {lost}."
    progress(Note(text, warning=True, hint=hint))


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
