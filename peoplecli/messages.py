"""Formatting for messages: users' text, figures, the names of options, and hints.

An option is `--holdout` on the command line and `holdout=` in Python, so `option` and `with_hint`
put marks in a message, and `worded` expands them for a front end just before it is shown. A message
stays a plain string, which can be joined, pickled and stored. Marks are delimited by NUL
characters, which no path holds and which `quoted` escapes in users' text.
"""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import polars as pl

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_VALUE_LENGTH = 60
_MAX_LISTED = 5
UNDEFINED = "n/a"

FrontEnd = Literal["command line", "python", "estimator", "http"]
FRONT_END: ContextVar[FrontEnd] = ContextVar("front_end", default="python")
HTTP_PARAMETERS = ("reasons", "coverage")
_ESTIMATOR_PARAMETERS = (
    *("network", "loss", "quantile", "increasing", "decreasing", "epochs", "lr", "batch_size"),
    *("categorical", "text", "ignore", "time_limit", "threads"),
)
_IRREGULAR_FLAGS = {"output": "-o", "costs": "--cost"}
_READ_OPTIONS = (
    "separator",
    "decimal",
    "encoding",
    "columns",
    "missing",
    "date_order",
    "sheet",
    "skip_rows",
)
_OPTION_MARK = re.compile(r"\0<(?P<name>\w+)\0(?P<kind>\w*)\0(?P<value>[^\0]*)\0>")
_HINT_MARK = re.compile(r"\0\((.*?)\0\)", re.DOTALL)


def printable(text: str) -> str:
    """Spell out control characters, so that an escape sequence shows as `\\x1b[31m`."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int = _MAX_VALUE_LENGTH) -> str:
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def quoted(text: str) -> str:
    return f'"{shortened(text)}"'


def listed(values: Iterable[str]) -> str:
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:_MAX_LISTED])
    n_more = len(values) - _MAX_LISTED
    return f"{shown} and {n_more:,} more" if n_more > 0 else shown


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun: "1 row", "2,000 rows"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def suggestion(text: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or lists the choices when none is close."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(text.casefold()[:200], by_casefold, n=1)
    if close:
        return f"Did you mean {quoted(by_casefold[close[0]])}?"
    return f"Choose from {listed(by_casefold.values())}."


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.1%}"


def decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:z.3f}"


def amount(value: float | None, digits: int = 6) -> str:
    """A quantity to `digits` significant digits; or if it is large, as a whole number in full."""
    if value is None:
        return UNDEFINED
    if 10 ** min(digits - 1, 4) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:z.{digits}g}"


_in_target_units = partial(amount, digits=4)
# Each metric's name in words, and how its values are written.
METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "accuracy": ("accuracy", percent),
    "precision": ("precision", percent),
    "recall": ("recall", percent),
    "f1": ("F1", decimal),
    "roc_auc": ("ROC AUC", decimal),
    "average_precision": ("average precision", decimal),
    "log_loss": ("log loss", decimal),
    "expected_cost": ("expected cost", decimal),
    "mae": ("MAE", _in_target_units),
    "rmse": ("RMSE", _in_target_units),
    "r2": ("R²", decimal),
    "bias": ("bias", _in_target_units),
    "wape": ("WAPE", percent),
    "mase": ("MASE", decimal),
    "loss_value": ("loss", _in_target_units),
    "share_below": ("share at or below", percent),
}


def metric_title(metric: str, loss_title: str | None = None) -> str:
    """A metric's name in words. That of `loss_value` is its objective's `loss_title`."""
    if metric == "loss_value" and loss_title:
        return loss_title
    return METRICS[metric][0]


def format_metric(metric: str, value: float | None) -> str:
    return METRICS[metric][1](value)


def option(
    name: str, value: str | float | None = None, *, choice: str = "", metavar: str = ""
) -> str:
    """A mark that names an option in a message, by its Python name.

    Written as                           Command line         Python
    option("holdout")                    --holdout            holdout
    option("holdout", 0.2)               --holdout 0.2        holdout=0.2
    option("ignore", column)             --ignore "id"        ignore="id"
    option("unique", True)               --unique             unique=True
    option("escape", False)              --no-escape          escape=False
    option("task", choice="regression")  --task regression    task="regression"
    option("data", metavar="FILE")       --data FILE          data=FILE
    """
    if isinstance(value, bool):
        return _option_mark(name, "switch", str(value))
    if isinstance(value, str):
        return _option_mark(name, "value", quoted(value))
    if value is not None:
        return _option_mark(name, "value", str(value))
    if choice:
        return _option_mark(name, "choice", printable(choice))
    return _option_mark(name, "value", printable(metavar))


def _option_mark(name: str, kind: str, value: str) -> str:
    return f"\0<{name}\0{kind}\0{value}\0>"


def with_hint(cause: str, hint: str) -> str:
    """A message of what is wrong, then what to do about it. An empty hint adds nothing."""
    if not hint:
        return cause
    # A hint may quote another message, and hint marks do not nest.
    unmarked = _HINT_MARK.sub(lambda inner: inner[1], hint).strip()
    return f"{cause}\0( {unmarked}\0)"


def split_hint(message: str) -> tuple[str, str]:
    """The cause and the hint of a message, with their options still to be worded."""
    return _HINT_MARK.sub("", message), "".join(_HINT_MARK.findall(message)).strip()


def options_named(message: str) -> list[str]:
    return [mark["name"] for mark in _OPTION_MARK.finditer(message)]


def worded(message: str, front_end: FrontEnd | None = None) -> str:
    """A message as the user of a front end reads it. The default is the one that is running."""
    front_end = front_end or FRONT_END.get()
    message = _HINT_MARK.sub(
        lambda hint: hint[1] if _can_follow(hint[1], front_end) else "", message
    )
    if front_end == "estimator":
        message = _without_other_options(message, _ESTIMATOR_PARAMETERS)
    return _OPTION_MARK.sub(lambda mark: _spell_option(front_end, *mark.groups()), message)


def _without_other_options(message: str, options: tuple[str, ...]) -> str:
    """Cuts each clause or sentence that names another option. The opening clause always stays."""
    kept: list[str] = []
    for clause in re.split(r"(?<=\.)(?= )|(?=; |, or )", message):
        if not kept or set(options_named(clause)) <= set(options):
            kept.append(clause)
        elif clause.endswith(".") and not kept[-1].endswith("."):
            kept.append(".")
    return "".join(kept)


@contextmanager
def wording_for(front_end: FrontEnd) -> Iterator[None]:
    """Word this thread's errors and notes for a front end."""
    token = FRONT_END.set(front_end)
    try:
        yield
    finally:
        FRONT_END.reset(token)


def _can_follow(hint: str, front_end: FrontEnd) -> bool:
    """Whether the front end has every option that the hint names."""
    if front_end != "http":
        return True
    return all(name in HTTP_PARAMETERS for name in options_named(hint))


def _spell_option(front_end: FrontEnd, name: str, kind: str, value: str) -> str:
    if front_end == "command line":
        flag = _IRREGULAR_FLAGS.get(name, "--" + name.replace("_", "-"))
        if kind == "switch":
            return flag if value == "True" else f"--no-{flag[2:]}"
        return f"{flag} {value}" if value else flag
    value = f'"{value}"' if kind == "choice" else value
    if front_end == "python" and name in _READ_OPTIONS:
        return f"ReadOptions({name}={value or '...'})"
    return f"{name}={value}" if value else name


def shown_decimals(numbers: "pl.Series", digits: int = 2) -> int:
    """Enough decimals to show these digits of all but the smallest quarter of the numbers."""
    sizes = numbers.abs().filter(numbers != 0)
    small = sizes.quantile(0.25) or 100
    return min(max(digits - 1 - math.floor(math.log10(small)), 0), 6)
