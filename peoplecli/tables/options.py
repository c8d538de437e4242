"""The flags that settle what a file leaves in doubt."""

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

    `skip_rows` is how many rows under the header to pass over. Left as None, only the extra header
    rows of survey exports are.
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
        for name in ("separator", "decimal", "encoding", "date_order", "sheet"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))
        if self.separator is not None:
            separator = _NAMED_SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise UsageError(
                    f"{option('separator')} cannot be {quoted(separator)}.",
                    hint="Give one character, tab or space.",
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{option('decimal')} is {quoted('.')} or {quoted(',')}.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise UsageError(
                    f"{option('encoding')} {quoted(self.encoding)} is unknown.",
                    hint="Try utf-8, utf-16 or cp1252.",
                ) from None
        object.__setattr__(self, "missing", _words(self.missing))
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", [name.strip() for name in self.columns.split(",")])
        if self.columns is not None:
            object.__setattr__(self, "columns", _words(self.columns))
        if self.skip_rows is not None:
            rows: object = self.skip_rows
            if not isinstance(rows, Integral) or int(rows) < 0:
                raise UsageError(f"{option('skip_rows')} is a whole number from 0 up, not {rows}.")
            object.__setattr__(self, "skip_rows", int(rows))
        check_choice(option("date_order"), self.date_order, DateOrder)

    def overlaid(self, other: "ReadOptions") -> "ReadOptions":
        """These options, except where `other` gives its own."""
        given = {name: value for name, value in vars(other).items() if value or value == 0}
        return replace(self, **given)


def _words(values: object) -> tuple[str, ...]:
    """One value or several, of any type, as text."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return () if values is None else (str(values),)
    return tuple(map(str, values))


def check_options(options: object) -> None:
    if not isinstance(options, ReadOptions):
        raise UsageError(f"options must be a ReadOptions, not a {type(options).__name__}.")
