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
    return " ".join(tidy(text).casefold().split())


class Header:
    """A table's column names, found by name and known afterwards by position.

    `index` holds the positions of a pandas index, which is read only when asked for by name.
    """

    def __init__(self, source: str, names: Sequence[str], index: Collection[int] = ()) -> None:
        self.source = source
        self.names = [tidy(name) for name in names]
        self.index = set(index)
        self.copies: dict[int, list[int]] = {}  # From a repeated name's first position.
        self._first: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for at, name in enumerate(self.names):
            if name not in self._first:
                self._first[name] = at
                self._spellings[normalize(name)].append(name)
            elif name:
                self.copies.setdefault(self._first[name], []).append(at)
        self.repeated = set(self.copies)

    def distinct(self) -> list[int]:
        """The positions to use: the first of each name and every unnamed one, but no index."""
        return [
            at
            for at, name in enumerate(self.names)
            if at not in self.index and (not name or self._first[name] == at)
        ]

    def has(self, name: str) -> bool:
        return normalize(name) in self._spellings

    def find(self, name: str, aliases: Sequence[str] = ()) -> int | None:
        for spelling in (name, *aliases):
            if (at := self._first.get(tidy(spelling))) is not None:
                return at
            similar = self._spellings.get(normalize(spelling), [])
            if len(similar) > 1:
                raise DataError(
                    f"{self.source} has a repeated column: {quoted(spelling)} could be any of "
                    f"{listed(similar)}.",
                    hint="Rename or remove the copy.",
                )
            if similar:
                return self._first[similar[0]]
        return None

    def require(self, name: str, aliases: Sequence[str] = ()) -> int:
        position = self.find(name, aliases)
        if position is None:
            raise DataError(
                f"{self.source} has no column {quoted(name)}.", hint=suggestion(name, self.names)
            )
        return position
