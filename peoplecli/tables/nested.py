"""Objects inside cells. The `area` of `{"home": {"area": 81.5}}` is the column `home.area`."""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import cell_text, typed_cells
from peoplecli.tables.names import normalize

_DEEPEST = 100


def object_column(values: Sequence[Any]) -> pl.Series:
    """A column that holds any values as they are."""
    return pl.Series(list(values), dtype=pl.Object)


def object_cells(values: Sequence[Any]) -> tuple[pl.Series, Floats | None]:
    """The values as text, and the floats of those that came as fractions, if any did."""
    cells = [value if type(value) is str else _cell(value) for value in values]
    try:
        return typed_cells(cells)
    except UnicodeEncodeError:  # Bytes that `surrogateescape` let into a string.
        return typed_cells([_encodable(cell) for cell in cells])


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        return str(value).encode()  # A fraction as it was written.
    return plain_value(value)


def plain_value(value: Any, depth: int = 0) -> Any:
    """A value of NumPy's or pandas' as Python's own: None for a gap, a list for a sequence."""
    match value:
        case None | bool() | int():
            return value
        case str():
            return str.__str__(value)
        case bytes():
            return cell_text(value)
        case float() | np.floating() | Decimal():
            return None if math.isnan(value) else value if type(value) is Decimal else float(value)
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.kind}8[us]").tolist()
        case np.generic() | np.ndarray() | pl.Series():
            return plain_value(np.asarray(value).tolist(), depth)
        case Mapping() if depth <= _DEEPEST:
            return {key: plain_value(inner, depth + 1) for key, inner in value.items()}
        case list() | tuple() | set() | frozenset() if depth <= _DEEPEST:
            members = value if isinstance(value, Sequence) else sorted(value, key=str)
            return [plain_value(inner, depth + 1) for inner in members]
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def seconds_in(value: Any) -> float | None:
    """The length of a duration, or None for any other value."""
    value = plain_value(value) if isinstance(value, np.timedelta64) else value
    return value.total_seconds() if isinstance(value, dt.timedelta) else None


def _encodable(cell: Any) -> Any:
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell


# The keys that lead from a cell to a value inside it.
Path = tuple[str, ...]

# An object with more is a map from names to values, and stays text.
MOST_MEMBERS = 200
_DEEPEST_NESTED = 5


class Members:
    """The columns inside a table's objects, numbered on from its own.

    `places` gives each one's outer column and path, and `of_column` an outer column's members.
    """

    def __init__(self, names: Sequence[str], paths: Mapping[int, Collection[Path]]) -> None:
        self.names: list[str] = []
        self.places: dict[int, tuple[int, Path]] = {}
        self.of_column: dict[int, list[int]] = {}
        taken = set(map(normalize, names)) if paths else set()
        for outer, own in paths.items():
            holders = {path[:depth] for path in own for depth in range(1, len(path))}
            for path in own if len(own) <= MOST_MEMBERS else ():
                name, at = ".".join([names[outer], *map(str, path)]), len(names) + len(self.names)
                if path not in holders and normalize(name) not in taken:
                    taken.add(normalize(name))
                    self.names.append(name)
                    self.places[at] = outer, path
                    self.of_column.setdefault(outer, []).append(at)


def paths_in(value: Mapping[str, Any], above: Path = ()) -> Iterator[Path]:
    for key, inner in value.items():
        if isinstance(inner, Mapping) and len(above) + 1 < _DEEPEST_NESTED:
            yield from paths_in(inner, (*above, key))
        else:
            yield (*above, key)


def paths_among(values: Iterable[Any]) -> list[Path]:
    """The members of a column's objects, or more than `MOST_MEMBERS` of them."""
    paths: dict[Path, None] = {}
    for value in values:
        if isinstance(value, dict) and len(paths) <= MOST_MEMBERS:
            paths.update(dict.fromkeys(paths_in(value)))
    return list(paths)


def value_at(value: Any, path: Path) -> Any:
    """None where a key is absent. Keys match as a header's names do."""
    for key in path:
        if not isinstance(value, Mapping):
            return value  # Where an object belongs, anything else is for the reader to refuse.
        if key not in value:
            key = next((k for k in value if normalize(str(k)) == normalize(key)), key)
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
            flat |= flattened({f"{key}.{inner}": own for inner, own in value.items()}, members)
    return flat
