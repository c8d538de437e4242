"""How messages write users' text, figures, options and hints. Text never acts on a terminal.

A message is a plain string, so it can be joined, pickled and stored. `option` and `with_hint` put
marks in it, and `worded` turns those into a front end's own words just before it is shown. A mark
is made of NUL characters, which no path holds and which `quoted` spells out in users' text.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Literal

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_VALUE = 60
_LONGEST_LIST = 5
UNDEFINED = "n/a"

FrontEnd = Literal["command line", "python", "http"]
FRONT_END: ContextVar[FrontEnd] = ContextVar("front_end", default="python")
HTTP_PARAMETERS = ("reasons", "coverage")
_FLAGS = {"output": "-o", "costs": "--cost"}
_READ_OPTIONS = "separator decimal encoding columns missing date_order sheet skip_rows"
_OPTION = re.compile(r"\0<(?P<name>\w+)\0(?P<kind>\w*)\0(?P<value>[^\0]*)\0>")
_HINT = re.compile(r"\0\((.*?)\0\)", re.DOTALL)


def printable(text: str) -> str:
    """Spell out control characters, so that an escape sequence shows as `\\x1b[31m`."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int = _LONGEST_VALUE) -> str:
    return printable(text if len(text) <= width else text[: width - 3] + "...")


def quoted(text: str) -> str:
    return f'"{shortened(text)}"'


def listed(values: Iterable[str]) -> str:
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:_LONGEST_LIST])
    more = len(values) - _LONGEST_LIST
    return f"{shown} and {more:,} more" if more > 0 else shown


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(text: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or lists the choices when none is close."""
    by_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(text.casefold()[:200], by_case, n=1)
    if close:
        return f"Did you mean {quoted(by_case[close[0]])}?"
    return f"Choose from {listed(by_case.values())}."


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.1%}"


def decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:z.3f}"


def amount(value: float | None, digits: int = 6) -> str:
    """A quantity in the user's own units, however large or small."""
    if value is None:
        return UNDEFINED
    return (
        f"{value:,.0f}" if 10 ** min(digits - 1, 4) <= abs(value) < 1e15 else f"{value:z.{digits}g}"
    )


_units = partial(amount, digits=4)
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
    "mae": ("MAE", _units),
    "rmse": ("RMSE", _units),
    "r2": ("R²", decimal),
    "bias": ("bias", _units),
    "wape": ("WAPE", percent),
    "mase": ("MASE", decimal),
    "loss_value": ("loss", _units),
    "share_below": ("share at or below", percent),
}


def metric_title(metric: str, loss_title: str | None = None) -> str:
    """A metric's name in words. That of `loss_value` is its objective's `loss_title`."""
    return (metric == "loss_value" and loss_title) or METRICS[metric][0]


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
        kind, text = "switch", str(value)
    elif value is not None:
        kind, text = "value", quoted(value) if isinstance(value, str) else str(value)
    else:
        kind, text = "choice" if choice else "value", printable(choice or metavar)
    return f"\0<{name}\0{kind}\0{text}\0>"


def with_hint(cause: str, hint: str) -> str:
    """A message of what is wrong, then what to do about it. An empty hint adds nothing."""
    return f"{cause}\0( {_HINT.sub(lambda inner: inner[1], hint).strip()}\0)" if hint else cause


def split_hint(message: str) -> tuple[str, str]:
    """The cause and the hint of a message, with their options still to be worded."""
    return _HINT.sub("", message), "".join(_HINT.findall(message)).strip()


def worded(message: str, front_end: FrontEnd | None = None) -> str:
    """A message as the user of a front end reads it. The default is the one that is running."""
    front_end = front_end or FRONT_END.get()
    message = _HINT.sub(lambda hint: hint[1] if _can_follow(hint[1], front_end) else "", message)
    return _OPTION.sub(lambda mark: _spell_option(front_end, *mark.groups()), message)


@contextmanager
def wording_for(front_end: FrontEnd) -> Iterator[None]:
    """Word this thread's errors and notes for a front end."""
    token = FRONT_END.set(front_end)
    try:
        yield
    finally:
        FRONT_END.reset(token)


def _can_follow(hint: str, front_end: FrontEnd) -> bool:
    return front_end != "http" or all(m["name"] in HTTP_PARAMETERS for m in _OPTION.finditer(hint))


def _spell_option(front_end: FrontEnd, name: str, kind: str, value: str) -> str:
    if front_end == "command line":
        flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
        if kind == "switch":
            return flag if value == "True" else f"--no-{flag[2:]}"
        return f"{flag} {value}" if value else flag
    value = f'"{value}"' if kind == "choice" else value
    if front_end == "python" and name in _READ_OPTIONS.split():
        return f"ReadOptions({name}={value or '...'})"
    return f"{name}={value}" if value else name
