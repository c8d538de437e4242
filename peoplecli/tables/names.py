"""Matching names and categories however they are cased or padded."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

from peoplecli.errors import DataError
from peoplecli.messages import listed, quoted, suggestion


def tidy(text: str) -> str:
    """Drop padding, and compose the accents that macOS stores as separate characters."""
    return unicodedata.normalize("NFC", text).strip()


def normalize(text: str) -> str:
    """The form in which names are compared: tidied, case-folded, and with single spaces."""
    return " ".join(tidy(text).casefold().split())


class Header:
    """A table's column names. It finds a column's position from its name.

    Attributes:
        source: The table's name, for messages.
        index: Positions of the columns that are read only if asked for by name, as a pandas index.
        copies: For a repeated name, from its first position to the later ones.
        repeated: The first position of each repeated name.
    """

    def __init__(self, source: str, names: Sequence[str], index: Collection[int] = ()) -> None:
        self.source = source
        self.names = [tidy(name) for name in names]
        self.index = set(index)
        self.copies: dict[int, list[int]] = {}
        self._first_position: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = defaultdict(list)  # By normalized name.
        for position, name in enumerate(self.names):
            if name not in self._first_position:
                self._first_position[name] = position
                self._spellings[normalize(name)].append(name)
            elif name:
                self.copies.setdefault(self._first_position[name], []).append(position)
        self.repeated = set(self.copies)

    def distinct(self) -> list[int]:
        """The positions of the first column of each name and of all unnamed ones, but no index."""
        return [
            position
            for position, name in enumerate(self.names)
            if position not in self.index and (not name or self._first_position[name] == position)
        ]

    def has(self, name: str) -> bool:
        return normalize(name) in self._spellings

    def find(self, name: str, aliases: Sequence[str] = ()) -> int | None:
        """A column's position, or None. An exact match wins over one that differs in case."""
        for spelling in (name, *aliases):
            position = self._first_position.get(tidy(spelling))
            if position is not None:
                return position
            similar = self._spellings.get(normalize(spelling), [])
            if len(similar) > 1:
                raise DataError(
                    f"{self.source} has a repeated column: {quoted(spelling)} could be any of "
                    f"{listed(similar)}.",
                    hint="Rename or remove the copy.",
                )
            if similar:
                return self._first_position[similar[0]]
        return None

    def require(self, name: str, aliases: Sequence[str] = ()) -> int:
        """As `find`, but raises if there is no such column."""
        position = self.find(name, aliases)
        if position is None:
            raise DataError(
                f"{self.source} has no column {quoted(name)}.", hint=suggestion(name, self.names)
            )
        return position
