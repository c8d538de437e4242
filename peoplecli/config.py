"""The settings of a fit, and the interface's named choices. It imports little, for `--help`.

Each setting is declared once, as a field with a `Flag`. Its checks, its argument in Python, its
flag and help on the command line, `--like` and `info`'s command all follow from that.
"""

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args, get_origin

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
PeriodName = Literal["hour", "day", "week", "month", "quarter", "year"]
CombineName = Literal["sum", "mean"]
SampleLayout = Literal["encoded", "table"]

CLASS_LOSSES: tuple[LossName, ...] = ("cross-entropy", "mse")
DEFAULT_HOLDOUT = 0.2
# Why two settings cannot both be given, and their names.
EXCLUSIVE = (
    ("Rows are split in one way.", "split_time", "split_group"),
    ("A quantile has a loss of its own.", "quantile", "loss"),
    ("Folds take the place of a holdout.", "folds", "holdout"),
    ("The periods ahead are the holdout.", "ahead", "holdout"),
    ("The periods ahead are the holdout.", "ahead", "folds"),
    ("Every row counts towards its period, so none can be dropped as a copy.", "every", "unique"),
)
# The topics of `--help-all`.
COLUMNS = "Columns"
KNOWLEDGE = "What to predict, and what you know"
SPLITS = "Test rows"
RUNNING = "Running"
DIALS = "The network, and the articles' dials"


@dataclass(frozen=True)
class Flag:
    """How a setting is shown. `--help-all` lists it under its `topic`, and `--help` if it has none.

    The `metavar` COLUMN marks a setting that names columns. A whole number is `least` or more.
    """

    metavar: str | None
    help: str
    topic: str | None = None
    least: int = 1


def _column(text: str, topic: str | None = None) -> Flag:
    return Flag("COLUMN", text, topic)


@dataclass(frozen=True, kw_only=True)
class SharedSettings:
    """The settings that `train` and `compare` both take."""

    ignore: Annotated[Sequence[str], _column("Leave it out.")] = ()
    categorical: Annotated[Sequence[str], _column("Treat its values as categories.", COLUMNS)] = ()
    numeric: Annotated[Sequence[str], _column("Treat its values as numbers.", COLUMNS)] = ()
    text: Annotated[Sequence[str], _column("Learn from its words.", COLUMNS)] = ()
    weight: Annotated[
        str | None, _column("Weigh the rows by it, in every figure too.", COLUMNS)
    ] = None

    task: Annotated[
        TaskName | None,
        Flag("TASK", "classification or regression; by default, the target decides.", KNOWLEDGE),
    ] = None
    quantile: Annotated[
        float | None, Flag("Q", "Predict this quantile, such as 0.9, not the mean.", KNOWLEDGE)
    ] = None
    exposure: Annotated[
        str | None, _column("The target is proportional to it, as to years insured.", KNOWLEDGE)
    ] = None
    increasing: Annotated[
        Sequence[str], _column("More of it never lowers the prediction.", KNOWLEDGE)
    ] = ()
    decreasing: Annotated[
        Sequence[str], _column("More of it never raises the prediction.", KNOWLEDGE)
    ] = ()

    split_group: Annotated[str | None, _column("Test on whole groups, such as customers.")] = None
    split_time: Annotated[
        str | None, _column("Test on the latest rows, by this date or number.")
    ] = None
    series: Annotated[Sequence[str], _column("Names each series in time, such as a shop.")] = ()
    every: Annotated[
        PeriodName | None,
        Flag("PERIOD", "Add rows up by hour, day, week, month, quarter or year."),
    ] = None
    combine: Annotated[
        CombineName | None,
        Flag("HOW", "Make a period's value by sum (the default) or mean.", KNOWLEDGE),
    ] = None
    unique: Annotated[bool, Flag(None, "Drop copies of a row first.", SPLITS)] = False

    sample: Annotated[
        int | None, Flag("N", "Use about N rows; by default, all that fit in memory.")
    ] = None
    seed: Annotated[int, Flag("N", "One seed gives one result.", RUNNING, least=0)] = 0
    threads: Annotated[
        int | None, Flag("N", "The most cores to use; by default, all.", RUNNING)
    ] = None


@dataclass(frozen=True, kw_only=True)
class Settings(SharedSettings):
    """The settings of `train`, as they are asked for. None leaves the choice to the tool."""

    ahead: Annotated[int | None, Flag("N", "Periods to forecast; tests on the last N.")] = None
    holidays: Annotated[
        str | None, Flag("COUNTRY", "Learn the effects of its holidays: DE, US-CA.", KNOWLEDGE)
    ] = None
    positive: Annotated[object, Flag("CLASS", "Of two classes, the one to look for.")] = None
    holdout: Annotated[
        float | None, Flag("SHARE", "The share kept for testing: 0.2, or 0 for none.")
    ] = None
    folds: Annotated[
        int | None,
        Flag("K", "Test on every row by cross-validation; for a small table.", SPLITS, least=2),
    ] = None
    refit: Annotated[
        bool | None,
        Flag(None, "After testing, learn from all rows (the default), or do not.", SPLITS),
    ] = None
    time_limit: Annotated[float | None, Flag("SECONDS", "Finish within this time.")] = None
    on_error: Annotated[
        OnError,
        Flag("ACTION", "At a row that cannot be read, stop (the default) or skip.", RUNNING),
    ] = "stop"

    loss: Annotated[
        LossName | None, Flag("LOSS", f"One of {', '.join(get_args(LossName))}.", KNOWLEDGE)
    ] = None
    network: Annotated[
        NetworkName | None,
        Flag("NETWORK", "ensemble (the default), mlp, linear or transformer.", DIALS),
    ] = None
    recipe: Annotated[
        RecipeName, Flag("RECIPE", "fast (the default), or classic, the articles' own.", DIALS)
    ] = "fast"
    epochs: Annotated[int | None, Flag("N", "The most passes over the rows.", DIALS)] = None
    lr: Annotated[float | None, Flag("X", "The learning rate.", DIALS)] = None
    batch_size: Annotated[int | None, Flag("N", "Rows in a step.", DIALS)] = None


@dataclass(frozen=True)
class Setting:
    """One field of `Settings`. `kind` is its type without None, and `object` stands for text."""

    name: str
    kind: Any
    default: Any
    flag: Flag

    @property
    def is_list(self) -> bool:
        return get_origin(self.kind) is Sequence

    def checked(self, value: Any) -> Any:
        """The value as a plain Python one. NumPy scalars and numeric column names are accepted."""
        name = option(self.name)
        if self.is_list:
            return column_names(value)
        if self.kind is int:
            return whole_number(name, value, least=self.flag.least)
        if self.kind is float:
            return real_number(name, value)
        if self.kind is bool:
            return bool(value)
        if get_origin(self.kind) is Literal:
            check_choice(name, value, self.kind)
        return str(value)


def settings_in(declaration: type[SharedSettings]) -> dict[str, Setting]:
    """The settings that a class declares, by name."""
    settings = {}
    for field in fields(declaration):
        kind, flag = get_args(field.type)
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
        settings[field.name] = Setting(field.name, kind, field.default, flag)
    return settings


SETTINGS = settings_in(Settings)
# The settings that name columns: those that list several, and those that name one.
_COLUMN_SETTINGS = [setting for setting in SETTINGS.values() if setting.flag.metavar == "COLUMN"]
COLUMN_LISTS = tuple(setting.name for setting in _COLUMN_SETTINGS if setting.is_list)
SINGLE_COLUMNS = tuple(setting.name for setting in _COLUMN_SETTINGS if not setting.is_list)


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
class Config(Settings):
    """Everything that decides a fit: checked settings, the target, and any published recipe.

    `loss` is None for the task's own. `epochs`, `lr` and `batch_size` are None for the recipe's.
    `holdout` is 0 where `folds`, `ahead` or a file gives the test rows.
    """

    target: str
    positive: str | None = None
    holdout: float = 0.0
    network: NetworkName = "ensemble"
    article: Article | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", str(self.target))
        for name, setting in SETTINGS.items():
            value = getattr(self, name)
            value = getattr(Config, name) if value is None else setting.checked(value)
            object.__setattr__(self, name, value)
        self._check_ranges()
        self._check_combinations()

    def _check_ranges(self) -> None:
        if not 0 <= self.holdout < 1:
            raise UsageError(
                f"{option('holdout')} is a share from 0 up to 1, such as 0.2, not {self.holdout:g}."
            )
        if self.quantile is not None and not 0 < self.quantile < 1:
            raise UsageError(
                f"{option('quantile')} lies between 0 and 1, such as 0.9, not {self.quantile:g}."
            )
        for name in ("lr", "time_limit"):
            value = getattr(self, name)
            if value is not None and value <= 0:
                raise UsageError(f"{option(name)} must be above 0, not {value:g}.")

    def _check_combinations(self) -> None:
        for cause, first, second in EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise UsageError(cause, hint=f"Give {option(first)} or {option(second)}.")
        if self.combine and not self.every:
            raise UsageError(
                f"{option('combine')} needs the period to combine rows within.",
                hint=f"Give {option('every', metavar='PERIOD')}.",
            )
        if self.folds and self.refit is False:
            raise UsageError(
                f"Each fold tests another model, so {option('refit', False)} has none to save.",
                hint=f"Leave out {option('folds')} or {option('refit', False)}.",
            )
        for name in ("series", "ahead", "every", "holidays"):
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
        if self.loss is not None and self.loss not in CLASS_LOSSES:
            return True
        return bool(self.quantile or self.exposure or self.series or self.every)


def check_choice(name: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise UsageError(
            f"{name} cannot be {quoted(str(value))}. {suggestion(str(value), get_args(choices))}"
        )


def real_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {quoted(str(value))}.")
    if hasattr(value, "dtype"):  # By way of text, so that a float32's 0.9 stays 0.9.
        return float(str(value))
    return float(value)


def whole_number(name: str, value: Any, *, least: int) -> int:
    if not real_number(name, value).is_integer() or not least <= value < 2**63:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value}.")
    return int(value)


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(option(name), value, least=1)


def column_names(names: object) -> tuple[str, ...]:
    """One name or several, as text. A lone string is one name, not a sequence of letters."""
    if names is None:
        return ()
    if isinstance(names, Iterable) and not isinstance(names, str):
        return tuple(map(str, names))
    return (str(names),)
