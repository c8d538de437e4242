"""The arguments of `train`, and all that they settle before any row is read."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from peoplecli.api import Data, inheritance, sources_of
from peoplecli.config import DEFAULT_HOLDOUT, Config, Settings
from peoplecli.errors import UsageError
from peoplecli.events import Progress
from peoplecli.home import Home, StrPath
from peoplecli.messages import option, quoted
from peoplecli.model.file import load_model, open_model, readable_model
from peoplecli.model.model import Model
from peoplecli.presets import PRESETS, Preset, preset_for, sample_path
from peoplecli.schema.kept import Contract
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.reader import Source

_TEST_ROW_SETTINGS = ("holdout", "folds", "ahead")
_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class TrainArguments(Settings):
    """The signature of `train`."""

    name: StrPath | Data
    data: Data | None = None
    target: str | int | None = None
    _: KW_ONLY
    like: Model | StrPath | None = None
    test: Source | None = None
    rejects: StrPath | None = None
    options: ReadOptions | None = None
    home: StrPath | None = None
    progress: Progress | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A training as it is settled before any row is read.

    `config` has the given settings on top of those of the model that it is `like`. `chosen` names
    all of them, and a built-in task's defaults replace none. `given` names only the caller's, with
    the reading options. `contract` is what that model's callers rely on. `strict` is as for
    `read_training_rows`.
    """

    path: Path
    sources: Sequence[Source]
    tests: Sequence[Source]
    options: ReadOptions
    config: Config
    chosen: set[str]
    given: set[str]
    like: Model | None
    contract: Contract | None
    preset: Preset | None
    strict: bool
    rejects: Path | None


def plan_job(arguments: TrainArguments, given: dict[str, Any], progress: Progress) -> TrainingJob:
    """Resolves names, files and settings, and refuses those that contradict each other."""
    name, sources = _name_and_data(arguments)
    path = Home.at(arguments.home).new_model_path(name)
    tests = sources_of(arguments.test)
    options = arguments.options or ReadOptions()
    check_options(options)
    given_options = {key for key, value in vars(options).items() if value is not None}

    settings = dict(given)
    if arguments.target is not None:
        settings["target"] = str(arguments.target)
    like = _model_to_inherit_from(arguments, path, sources)
    contract = None
    if like:
        inherited = inheritance.settings_for(like, settings, has_test=bool(tests))
        settings |= inherited
        options = inheritance.options_for(like, options)
        contract = inheritance.contract_of(like, given)
    preset = preset_for((like.card.preset or "") if like else name, settings.get("target"))
    if preset:
        settings["target"] = preset.target
    elif "target" not in settings or not sources:
        raise _missing_input_error(name, arguments, sources, is_trained=path.exists())
    if like:
        inheritance.announce(like, inherited, progress)
    if not sources:
        sources = [sample_path("train")]
        if not tests and not settings.keys() & _TEST_ROW_SETTINGS:
            tests = [sample_path("test")]

    is_tested_otherwise = tests or settings.keys() & {"folds", "ahead"}
    defaults: dict[str, Any] = {"holdout": 0 if is_tested_otherwise else DEFAULT_HOLDOUT}
    job = TrainingJob(
        path=path,
        sources=sources,
        tests=tests,
        options=options,
        config=Config(**defaults | settings),
        chosen=set(settings),
        given=given.keys() | given_options,
        like=like,
        contract=contract,
        preset=preset,
        strict=arguments.target is None,
        rejects=None if arguments.rejects is None else Path(arguments.rejects),
    )
    _check_settings(job)
    return job


def _name_and_data(arguments: TrainArguments) -> tuple[str, Sequence[Source]]:
    """A table may stand in the name's place. A file gives the name, and for a frame the target."""
    sources = sources_of(arguments.data)
    if not isinstance(arguments.name, str | PathLike):
        if sources or arguments.target is None:
            raise UsageError(
                "A table in place of the model's name needs the column to predict, by keyword.",
                hint='Call train(frame, target="COLUMN"), or train("NAME", frame, "COLUMN").',
            )
        return _model_name(str(arguments.target)), sources_of(arguments.name)
    name = str(arguments.name)
    path = Path(name)
    needs_rows = arguments.target is not None or arguments.like is not None
    is_table = path.is_file() or (needs_rows and (path.is_dir() or name != path.stem))
    if sources or name in PRESETS or not is_table:
        return name, sources
    stem = Path(path.absolute().name.removesuffix(".gz")).stem
    return _model_name(stem), [name]


def _model_name(text: str) -> str:
    return re.sub(r"[^\w.\-]+", "_", text).strip("_.-")[:_MAX_NAME_LENGTH] or "model"


def _model_to_inherit_from(
    arguments: TrainArguments, path: Path, sources: Sequence[Source]
) -> Model | None:
    """The model that `like` names, or given new rows and no target, the one being replaced."""
    if arguments.like is not None:
        return open_model(arguments.like, arguments.home)
    if arguments.target is not None or not sources or not path.exists():
        return None
    return readable_model(path) if path.stem in PRESETS else load_model(path)


def _missing_input_error(
    name: str, arguments: TrainArguments, sources: Sequence[Source], *, is_trained: bool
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
    return unknown_task_error(name, sources)


def unknown_task_error(name: str, sources: Sequence[Source]) -> UsageError:
    """The error for a name that is no built-in task, and comes with no table or no target."""
    data = option("data", metavar="FILE")
    target = option("target", metavar="COLUMN")
    return UsageError(
        f"{quoted(name)} is not a built-in task (gender, politics), so it needs a table and the "
        "column to predict.",
        hint=f"Give {target}." if sources else f"Give {data} and {target}.",
    )


def _check_settings(job: TrainingJob) -> None:
    config = job.preset.configure(job.config, job.chosen) if job.preset else job.config
    holding_out = [name for name in _TEST_ROW_SETTINGS if getattr(config, name)]
    if job.tests and holding_out:
        both = f"{option('test')} and {option(holding_out[0])}"
        raise UsageError(f"{both} both give the test rows.", hint="Use one of them.")
    if config.refit and not holding_out:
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
