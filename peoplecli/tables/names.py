"""Matching names and categories however they are cased or padded."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from peoplecli.errors import DataError
from peoplecli.messages import listed, quoted, suggestion


def tidy(text: str) -> str:
    """Drop padding, and compose the accents that macOS stores as separate characters."""
    return unicodedata.normalize("NFC", text).strip()


def fold(text: str) -> str:
    return " ".join(tidy(text).casefold().split())


class Header:
    """A table's column names, found by name and known afterwards by position."""

    def __init__(self, source: str, names: Sequence[str]) -> None:
        self.source = source
        self.names = [tidy(name) for name in names]
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[fold(name)].append(position)

    def has(self, name: str) -> bool:
        return fold(name) in self._positions

    def find(self, name: str, aliases: Sequence[str] = ()) -> int | None:
        for spelling in (name, *aliases):
            similar = self._positions.get(fold(spelling), [])
            found = [at for at in similar if self.names[at] == tidy(spelling)] or similar
            if len(found) > 1:
                raise self._repeated([spelling])
            if found:
                return found[0]
        return None

    def require(self, name: str, aliases: Sequence[str] = ()) -> int:
        position = self.find(name, aliases)
        if position is None:
            raise DataError(
                f"{self.source} has no column {quoted(name)}. {suggestion(name, self.names)}"
            )
        return position

    def refuse_repeats(self, positions: Sequence[int]) -> None:
        counts = Counter(self.names[at] for at in positions)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise self._repeated(repeated)

    def _repeated(self, names: Sequence[str]) -> DataError:
        return DataError(
            f"{self.source} has a repeated column: {listed(names)} appears more than once. "
            "Rename or remove the copy."
        )
