"""A model's settings as the flags that ask for them, and the command that would train it again."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from peoplecli.config import DEFAULT_HOLDOUT, SETTINGS
from peoplecli.home import PREVIOUS
from peoplecli.model.model import Model


def settings_of(model: Model) -> dict[str, Any]:
    """The settings that differ from those of a training with no flags."""
    config = model.config
    origin = model.origin
    settings = {
        name: getattr(config, name)
        for name, setting in SETTINGS.items()
        if getattr(config, name) != setting.default
    }
    is_tested_otherwise = config.folds or config.ahead or (origin and origin.test)
    is_bundled = origin and origin.data[0].bundled  # By default, it has test rows of its own.
    if is_tested_otherwise or (config.holdout == DEFAULT_HOLDOUT and not is_bundled):
        del settings["holdout"]
    if config.network == "ensemble" and not model.card.preset:
        del settings["network"]
    return settings


def flags_of(model: Model) -> dict[str, Any]:
    """The model's settings, and the reading options that it was given."""
    options = asdict(model.origin.options) if model.origin else {}
    given = {name: value for name, value in options.items() if value not in (None, ())}
    return settings_of(model) | given


def train_command(model: Model, data: Sequence[str], test: Sequence[str]) -> str:
    """The command that repeats a training. `data` and `test` are empty for the bundled sample."""
    flags = {"data": data, "test": test, "target": model.config.target} | flags_of(model)
    if "columns" in flags:
        flags["columns"] = ",".join(flags["columns"])
    if flags.get("separator") == "\t":
        flags["separator"] = "tab"
    return shell_command("train", model.card.preset or model.name.removesuffix(PREVIOUS), flags)


def shell_command(verb: str, name: str, flags: Mapping[str, object]) -> str:
    """A quoted command line. A list repeats its flag, a bool is a switch, and None is left out."""
    words = ["people", verb, name]
    for setting, given in flags.items():
        flag = setting.replace("_", "-")
        values = given if isinstance(given, list | tuple) else [given]
        for value in values:
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif value is not None:
                words += [f"--{flag}", str(value)]
    return shlex.join(words)
