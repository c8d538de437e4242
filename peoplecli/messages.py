"""Puts users' own text into messages without letting it act on a terminal."""

import difflib
import re
from collections.abc import Iterable

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_VALUE = 60
_LONGEST_LIST = 5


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
