"""The options for reading a table, for what cannot be detected from the file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from peoplecli.config import DateOrder, check_choice
from peoplecli.errors import UsageError
from peoplecli.messages import option, quoted

_NAMED_SEPARATORS = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
    "spaces": " ",
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. An ordinary file needs none of these.

    `skip_rows` is how many rows under the header to pass over. Left as None, only a row of units
    and the extra header rows of survey exports are.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    columns: Sequence[str] | None = None
    missing: Sequence[str] = ()
    date_order: DateOrder | None = None
    sheet: str | None = None
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        """Check each option, and store it in one standard type."""
        for name in ("separator", "decimal", "encoding", "date_order", "sheet"):
            if getattr(self, name) is not None:
                self._set(name, str(getattr(self, name)))
        if self.separator is not None:
            self._set("separator", _separator_character(self.separator))
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{option('decimal')} is {quoted('.')} or {quoted(',')}.")
        if self.encoding is not None:
            _check_encoding(self.encoding)
        self._set("missing", _as_strings(self.missing))
        if isinstance(self.columns, str):
            self._set("columns", [name.strip() for name in self.columns.split(",")])
        if self.columns is not None:
            self._set("columns", _as_strings(self.columns))
        if self.skip_rows is not None:
            self._set("skip_rows", _row_count(self.skip_rows))
        check_choice(option("date_order"), self.date_order, DateOrder)

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)  # The dataclass is frozen.

    def overlaid(self, other: "ReadOptions") -> "ReadOptions":
        """These options, overridden by those that are set in `other`."""
        overrides = {name: value for name, value in vars(other).items() if value or value == 0}
        return replace(self, **overrides)


def _separator_character(given: str) -> str:
    separator = _NAMED_SEPARATORS.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise UsageError(
            f"{option('separator')} cannot be {quoted(separator)}.",
            hint="Give one character, tab or space.",
        )
    return separator


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise UsageError(
            f"{option('encoding')} {quoted(encoding)} is unknown.",
            hint="Try utf-8, utf-16 or cp1252.",
        ) from None


def _row_count(given: object) -> int:
    if not isinstance(given, Integral) or int(given) < 0:
        raise UsageError(f"{option('skip_rows')} is a whole number from 0 up, not {given}.")
    return int(given)


def _as_strings(values: object) -> tuple[str, ...]:
    """None, one value or several values, of any type, as a tuple of strings."""
    if values is None:
        return ()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (str(values),)
    return tuple(map(str, values))


def check_options(options: object) -> None:
    if not isinstance(options, ReadOptions):
        raise UsageError(f"options must be a ReadOptions, not a {type(options).__name__}.")
