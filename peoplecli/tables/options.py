"""The flags that settle what a file leaves in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from peoplecli.choices import DateOrder, check_choice
from peoplecli.errors import UsageError
from peoplecli.messages import quoted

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
    """How to read a table. An ordinary file needs none of these."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    columns: Sequence[str] | None = None
    missing: Sequence[str] = ()
    date_order: DateOrder | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _NAMED_SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise UsageError(
                    f"--separator cannot be {quoted(separator)}. Give one character, tab or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise UsageError('--decimal is "." or ",".')
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except LookupError:
                raise UsageError(
                    f"--encoding {quoted(self.encoding)} is unknown. Try utf-8, utf-16 or cp1252."
                ) from None
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", [self.missing])
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", [name.strip() for name in self.columns.split(",")])
        check_choice("--date-order", self.date_order, DateOrder)

    def overlaid(self, other: "ReadOptions") -> "ReadOptions":
        """These options, except where `other` gives its own."""
        return replace(self, **{name: value for name, value in vars(other).items() if value})
