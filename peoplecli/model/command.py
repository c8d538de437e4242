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
    found = {
        name: value
        for name, setting in SETTINGS.items()
        if (value := getattr(config, name)) != setting.default
    }
    is_tested_otherwise = config.folds or config.ahead or (origin and origin.test)
    is_bundled = origin and origin.data[0].bundled  # By default, it has test rows of its own.
    if is_tested_otherwise or (config.holdout == DEFAULT_HOLDOUT and not is_bundled):
        del found["holdout"]
    if config.network == "ensemble" and not model.card.preset:
        del found["network"]
    return found


def flags_of(model: Model) -> dict[str, Any]:
    """The model's settings, and the reading options that it was given."""
    options = asdict(model.origin.options) if model.origin else {}
    return settings_of(model) | {k: v for k, v in options.items() if v not in (None, ())}


def train_command(model: Model, data: Sequence[str], test: Sequence[str]) -> str:
    """The whole command, with these words for its files. The bundled sample needs none."""
    flags = {"data": data, "test": test, "target": model.config.target} | flags_of(model)
    if "columns" in flags:
        flags["columns"] = ",".join(flags["columns"])
    if flags.get("separator") == "\t":
        flags["separator"] = "tab"
    return shell_command("train", model.card.preset or model.name.removesuffix(PREVIOUS), flags)


def shell_command(verb: str, name: str, flags: Mapping[str, object]) -> str:
    """A list repeats its flag, True is a switch, and None is left out."""
    words = ["people", verb, name]
    for flag, given in flags.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None:
                words.append(f"--{flag.replace('_', '-')}")
            if value is not None and value is not True:
                words.append(str(value))
    return shlex.join(words)
