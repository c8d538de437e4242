"""What `train` is asked to do, settled and checked before any row is read."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from peoplecli.api import Data, retraining, sources_of
from peoplecli.config import DEFAULT_HOLDOUT, Config, Settings
from peoplecli.errors import UsageError
from peoplecli.events import Progress
from peoplecli.home import Home, StrPath
from peoplecli.messages import option, quoted
from peoplecli.model.file import load_model, open_model, readable_model
from peoplecli.model.model import Model
from peoplecli.presets import PRESETS, Preset, preset_for, sample_path
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.reader import Source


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
