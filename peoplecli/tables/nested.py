"""Python objects in cells: their text, and the columns inside them.

The `area` of `{"home": {"area": 81.5}}` is the column `home.area`, a *member* of `home`.
"""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import MAX_NESTING, cell_text, normalize, typed_cells

# The keys that lead from a cell to a value inside it.
KeyPath = tuple[str, ...]

# A column of objects with more keys than this is taken for a dictionary of data, and stays text.
MAX_MEMBERS = 200
_MAX_PATH_LENGTH = 5


def object_column(values: Sequence[Any]) -> pl.Series:
    return pl.Series(list(values), dtype=pl.Object)


def object_cells(values: Sequence[Any]) -> tuple[pl.Series, Floats | None]:
    """As `typed_cells`, for values of any type."""
    cells = [value if type(value) is str else typed_cell(value) for value in values]
    try:
        return typed_cells(cells)
    except UnicodeEncodeError:  # A string holds raw bytes, from `errors="surrogateescape"`.
        return typed_cells([_without_surrogates(cell) for cell in cells])


def typed_cell(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        return str(value).encode()  # `typed_cells` takes bytes for a number, and keeps its digits.
    return plain_value(value)


def _without_surrogates(cell: Any) -> Any:
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell


def plain_value(value: Any, depth: int = 0) -> Any:
    """A NumPy or pandas value as a built-in one: None if missing, and a list for a collection."""
    match value:
        case None | bool() | int():
            return value
        case str():
            return str.__str__(value)  # A subclass may override `__str__`, as an enum does.
        case bytes():
            return cell_text(value)
        case float() | np.floating() | Decimal():
            if math.isnan(value):
                return None
            return value if type(value) is Decimal else float(value)
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.kind}8[us]").tolist()
        case np.generic() | np.ndarray() | pl.Series():
            return plain_value(np.asarray(value).tolist(), depth)
        case Mapping() if depth <= MAX_NESTING:
            return {key: plain_value(item, depth + 1) for key, item in value.items()}
        case list() | tuple() | set() | frozenset() if depth <= MAX_NESTING:
            items = value if isinstance(value, Sequence) else sorted(value, key=str)
            return [plain_value(item, depth + 1) for item in items]
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def seconds_in(value: Any) -> float | None:
    """The length of a duration, or None for any other value."""
    if isinstance(value, np.timedelta64):
        value = plain_value(value)
    return value.total_seconds() if isinstance(value, dt.timedelta) else None


class Members:
    """The columns inside a table's objects. Their positions follow those of its other columns."""

    def __init__(self, names: Sequence[str], paths: Mapping[int, Collection[KeyPath]]) -> None:
        self.names: list[str] = []
        self.locations: dict[int, tuple[int, KeyPath]] = {}  # Each one's outer column and path.
        self.of_column: dict[int, list[int]] = {}  # Each outer column's members.
        taken_names = set(map(normalize, names)) if paths else set()
        for outer, column_paths in paths.items():
            if len(column_paths) > MAX_MEMBERS:
                continue
            parents = {path[:length] for path in column_paths for length in range(1, len(path))}
            for path in column_paths:
                name = ".".join([names[outer], *map(str, path)])
                if path in parents or normalize(name) in taken_names:
                    continue
                position = len(names) + len(self.names)
                taken_names.add(normalize(name))
                self.names.append(name)
                self.locations[position] = (outer, path)
                self.of_column.setdefault(outer, []).append(position)

    def locate(self, columns: Sequence[int]) -> dict[int, tuple[int, KeyPath]]:
        """Each column's outer column and path. One that is no member has itself and no keys."""
        return {position: self.locations.get(position, (position, ())) for position in columns}


def paths_in(value: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[KeyPath]:
    """The path to each leaf of an object."""
    for key, item in value.items():
        path = (*prefix, key)
        if isinstance(item, Mapping) and len(path) < _MAX_PATH_LENGTH:
            yield from paths_in(item, path)
        else:
            yield path


def paths_among(values: Iterable[Any]) -> list[KeyPath]:
    """The distinct paths in a column's objects. It stops adding them once past `MAX_MEMBERS`."""
    paths: dict[KeyPath, None] = {}
    for value in values:
        if isinstance(value, dict) and len(paths) <= MAX_MEMBERS:
            paths.update(dict.fromkeys(paths_in(value)))
    return list(paths)


def value_at(value: Any, path: KeyPath) -> Any:
    """The value that a path leads to, or None if a key is absent. Keys match as names do."""
    for key in path:
        if not isinstance(value, Mapping):
            return value  # Kept, so that a value of the wrong shape is not taken for a missing one.
        if key not in value:
            key = next((other for other in value if normalize(str(other)) == normalize(key)), key)
        value = value.get(key)
    return value


def flattened(record: Mapping[Any, Any], names: Sequence[str]) -> Mapping[Any, Any]:
    """A record with the members that `names` asks for, in place of the objects that hold them."""
    flat: dict[Any, Any] = {}
    for key, value in record.items():
        is_object = value is None or isinstance(value, Mapping)
        prefix = f"{normalize(str(key))}."
        members = [name for name in names if is_object and normalize(name).startswith(prefix)]
        if not members:
            flat[key] = value
        elif value is None:
            flat = dict.fromkeys(members) | flat
        else:
            items = {f"{key}.{inner_key}": item for inner_key, item in value.items()}
            flat |= flattened(items, members)
    return flat
