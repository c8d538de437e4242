"""The settings of a fit, and the interface's named choices. `--help` reads this, so it is light."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from peoplecli.errors import UsageError
from peoplecli.messages import option, quoted, suggestion

TaskName = Literal["classification", "regression"]
NetworkName = Literal["transformer", "mlp", "linear", "ensemble"]
LossName = Literal["cross-entropy", "mse", "mae", "poisson", "tweedie"]
RecipeName = Literal["fast", "classic"]
SplitName = Literal["train", "test"]
EngineName = Literal["onnx", "torch"]
OnError = Literal["stop", "skip"]
DateOrder = Literal["dmy", "mdy"]
SampleLayout = Literal["encoded", "table"]

CLASS_LOSSES: tuple[LossName, ...] = ("cross-entropy", "mse")
DEFAULT_HOLDOUT = 0.2
# The fields of `Config` that name columns: those that list several, and those that name one.
COLUMN_LISTS = ("ignore", "categorical", "numeric", "text", "increasing", "decreasing", "series")
SINGLE_COLUMNS = ("weight", "exposure", "split_time", "split_group")
_EXCLUSIVE = (
    ("Rows are split in one way.", "split_time", "split_group"),
    ("A quantile has a loss of its own.", "quantile", "loss"),
    ("Folds take the place of a holdout.", "folds", "holdout"),
    ("The periods ahead are the holdout.", "ahead", "holdout"),
    ("The periods ahead are the holdout.", "ahead", "folds"),
)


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
    `holdout` is 0 where `folds`, `ahead` or a file gives the test rows.
    """

    target: str
    task: TaskName | None = None
    positive: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    weight: str | None = None
    on_error: OnError = "stop"

    quantile: float | None = None
    exposure: str | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    series: tuple[str, ...] = ()

    holdout: float = 0.0
    folds: int | None = None
    ahead: int | None = None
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
        choices = {"task": TaskName, "network": NetworkName, "loss": LossName}
        for name, allowed in (choices | {"recipe": RecipeName, "on_error": OnError}).items():
            check_choice(option(name), getattr(self, name), allowed)
        if not 0 <= self.holdout < 1:
            raise UsageError(
                f"{option('holdout')} is a share from 0 up to 1, such as 0.2, not {self.holdout}."
            )
        if self.quantile is not None and not 0 < self.quantile < 1:
            raise UsageError(
                f"{option('quantile')} lies between 0 and 1, such as 0.9, not {self.quantile}."
            )
        self._check_combinations()

    def _check_combinations(self) -> None:
        for cause, first, second in _EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise UsageError(cause, hint=f"Give {option(first)} or {option(second)}.")
        for name in ("series", "ahead"):
            if getattr(self, name) and self.split_time is None:
                raise UsageError(
                    f"{option(name)} needs the column that dates the rows.",
                    hint=f"Give {option('split_time', metavar='COLUMN')}.",
                )
        if (self.increasing or self.decreasing) and self.network != "ensemble":
            raise UsageError(
                f"A direction cannot be promised with {option('network', choice=self.network)}.",
                hint=f"Give {option('network', choice='ensemble')}, which can keep it.",
            )

    @property
    def implies_regression(self) -> bool:
        """Whether any setting makes sense only for a numeric target."""
        given = (self.quantile, self.exposure, self.series or None)
        return self.loss not in (None, *CLASS_LOSSES) or any(each is not None for each in given)

    def _plain_values(self) -> dict[str, Any]:
        plain: dict[str, Any] = {
            "seed": whole_number(option("seed"), self.seed, least=0),
            "holdout": real_number(option("holdout"), self.holdout),
            "unique": bool(self.unique),
            "refit": bool(self.refit),
        }
        for name, value in vars(self).items():
            flag = option(name)
            if name in COLUMN_LISTS:
                plain[name] = column_names(value)
            elif value is None:
                continue
            elif name in ("target", "positive", *SINGLE_COLUMNS):
                plain[name] = str(value)
            elif name in ("ahead", "epochs", "batch_size", "threads"):
                plain[name] = whole_number(flag, value, least=1)
            elif name == "folds":
                plain[name] = whole_number(flag, value, least=2)
            elif name == "quantile":
                plain[name] = real_number(flag, value)
            elif name in ("lr", "time_limit"):
                plain[name] = real_number(flag, value)
                if plain[name] <= 0:
                    raise UsageError(f"{flag} must be above 0, not {value}.")
        return plain


def check_choice(name: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise UsageError(
            f"{name} cannot be {quoted(str(value))}. {suggestion(str(value), get_args(choices))}"
        )


def real_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {quoted(str(value))}.")
    return float(str(value)) if hasattr(value, "dtype") else float(value)  # float32's 0.9 is 0.9.


def whole_number(name: str, value: Any, *, least: int) -> int:
    if not real_number(name, value).is_integer() or not least <= value < 2**63:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value}.")
    return int(value)


def column_names(names: object) -> tuple[str, ...]:
    """One name or several, as text. A lone string is one name, not a sequence of letters."""
    if names is None:
        return ()
    if isinstance(names, Iterable) and not isinstance(names, str):
        return tuple(map(str, names))
    return (str(names),)
