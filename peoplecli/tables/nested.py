"""Objects inside cells. The `area` of `{"home": {"area": 81.5}}` is the column `home.area`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from peoplecli.tables.names import normalize

# The keys that lead from a cell to a value inside it.
Path = tuple[str, ...]

# An object with more is a map from names to values, and stays text.
MOST_MEMBERS = 200
_DEEPEST = 5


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
        if isinstance(inner, Mapping) and len(above) + 1 < _DEEPEST:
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
