"""The settings of a fit, and the interface's named choices. `--help` reads this, so it is light."""

import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from peoplecli.errors import UsageError
from peoplecli.messages import quoted, suggestion

TaskName = Literal["classification", "regression"]
NetworkName = Literal["transformer", "mlp", "linear", "ensemble"]
LossName = Literal["cross-entropy", "mse"]
RecipeName = Literal["fast", "classic"]
SplitName = Literal["train", "test"]
EngineName = Literal["onnx", "torch"]
OnError = Literal["stop", "skip"]
DateOrder = Literal["dmy", "mdy"]
SampleLayout = Literal["encoded", "table"]

DEFAULT_HOLDOUT = 0.2


@dataclass(frozen=True)
class Declared:
    """A column whose kind is known beforehand: a number, or one of a fixed set of `levels`."""

    name: str
    levels: tuple[str, ...] | None = None
    aliases: tuple[str, ...] = ()
    spellings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Article:
    """What a published recipe fixes: its table's columns, its hidden width and its schedule."""

    name: str
    columns: tuple[Declared, ...]
    d_hidden: int
    lr: float
    epochs: int


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a fit. Fields are named after the flags of `people train`.

    `loss` is None for the task's own. `epochs`, `lr` and `batch_size` are None for the recipe's.
    """

    target: str
    task: TaskName | None = None
    positive: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    weight: str | None = None

    holdout: float = 0.0
    split_time: str | None = None
    split_group: str | None = None
    unique: bool = False
    refit: bool = False

    network: NetworkName = "ensemble"
    loss: LossName | None = None
    recipe: RecipeName = "fast"
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    seed: int = 0
    threads: int | None = None
    time_limit: float | None = None
    article: Article | None = None

    def __post_init__(self) -> None:
        """Check every field, and turn NumPy's scalars and numeric names into plain values."""
        for name, value in self._plain_values().items():
            object.__setattr__(self, name, value)
        check_choice("--task", self.task, TaskName)
        check_choice("--network", self.network, NetworkName)
        check_choice("--loss", self.loss, LossName)
        check_choice("--recipe", self.recipe, RecipeName)
        if not 0 <= self.holdout < 1:
            raise UsageError(
                f"--holdout is a share from 0 up to 1, such as 0.2, not {self.holdout}."
            )
        if self.split_time is not None and self.split_group is not None:
            raise UsageError("Rows are split in one way: give --split-time or --split-group.")

    def _plain_values(self) -> dict[str, Any]:
        plain: dict[str, Any] = {
            "seed": whole_number("--seed", self.seed, least=0),
            "holdout": real_number("--holdout", self.holdout),
            "unique": bool(self.unique),
            "refit": bool(self.refit),
        }
        for name, value in vars(self).items():
            flag = f"--{name.replace('_', '-')}"
            if name in ("ignore", "categorical", "numeric", "text"):
                plain[name] = column_names(value)
            elif value is None:
                continue
            elif name in ("target", "positive", "weight", "split_time", "split_group"):
                plain[name] = str(value)
            elif name in ("epochs", "batch_size", "threads"):
                plain[name] = whole_number(flag, value, least=1)
            elif name in ("lr", "time_limit"):
                plain[name] = real_number(flag, value)
                if plain[name] <= 0:
                    raise UsageError(f"{flag} must be above 0, not {value}.")
        return plain


def check_choice(option: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise UsageError(
            f"{option} cannot be {quoted(str(value))}. {suggestion(str(value), get_args(choices))}"
        )


def real_number(option: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UsageError(f"{option} must be a finite number, not {quoted(str(value))}.")
    return float(str(value)) if hasattr(value, "dtype") else float(value)  # float32's 0.9 is 0.9.


def whole_number(option: str, value: Any, *, least: int) -> int:
    if not real_number(option, value).is_integer() or not least <= value < 2**63:
        raise UsageError(f"{option} must be a whole number from {least} up, not {value}.")
    return int(value)


def column_names(names: object) -> tuple[str, ...]:
    """One name or several, as text. A lone string is one name, not a sequence of letters."""
    if names is None:
        return ()
    if isinstance(names, Iterable) and not isinstance(names, str):
        return tuple(map(str, names))
    return (str(names),)


def allowed_cores(most: int | None = None) -> int:
    """The cores that this process may use, and at most `most`."""
    has_set = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_set else os.cpu_count() or 1
    return min(cores, most or cores)
