"""How messages write users' text, figures and options. Text never acts on a terminal."""

import difflib
import re
from collections.abc import Iterable
from contextvars import ContextVar

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_VALUE = 60
_LONGEST_LIST = 5
UNDEFINED = "n/a"

# Messages are written with the command's flags. A Python caller sees arguments instead.
ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_QUOTED = r'"[^"\n]*"'
_CHOICE = r"dmy|mdy|skip|torch|train|test|classic|ensemble|mlp|mse|classification|regression"
_FLAG = re.compile(
    rf"{_QUOTED}|(?<![\w./-])(?P<flag>--[a-z][a-z-]*|-o)(?![\w/])"
    rf"(?: (?:(?P<value>{_QUOTED}|\d+(?:\.\d+)?|[A-Z][A-Z,=]*\b/?)|(?P<choice>{_CHOICE})\b))?"
)
_READ_OPTIONS = "separator decimal encoding columns missing date_order sheet skip_rows"
_SWITCHES = "unique refit keep_all skip_existing fail_on_drift"
_ARGUMENTS = {
    "o": "output={}",
    "cost": "costs={}",
    "no_escape": "escape=False",
    **{name: f"ReadOptions({name}={{}})" for name in _READ_OPTIONS.split()},
    **{name: f"{name}=True" for name in _SWITCHES.split()},
}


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


def for_caller(message: str) -> str:
    """Outside the command line, `--holdout 0.2` becomes `holdout=0.2`. Quoted text is kept."""
    return message if ON_COMMAND_LINE.get() else _FLAG.sub(_as_argument, message)


def _as_argument(found: re.Match[str]) -> str:
    if not found["flag"]:
        return found[0]
    name = found["flag"].lstrip("-").replace("-", "_")
    value = found["value"] or (f'"{found["choice"]}"' if found["choice"] else "")
    argument = _ARGUMENTS.get(name, f"{name}={{}}").format(value)
    return argument.replace("=)", "=...)").removesuffix("=")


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
