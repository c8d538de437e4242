"""The public functions. Each imports what it needs when called: scoring must not load torch."""

from collections.abc import Sequence
from typing import TypeAlias

from peoplecli.tables.reader import Source

# A path, a frame, or several of those, which are joined by column name.
Data: TypeAlias = Source | list[Source] | tuple[Source, ...]


def sources_of(data: Data | None) -> Sequence[Source]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]
