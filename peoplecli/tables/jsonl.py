"""JSON Lines: one object on each line, whose keys are the columns."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import listed, quoted, with_hint
from peoplecli.tables.cells import typed_cells
from peoplecli.tables.names import normalize
from peoplecli.tables.nested import MOST_MEMBERS, Members, Path, paths_in, value_at
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Block, Fault, Piece, Table, too_many_columns
from peoplecli.tables.text import Lines, TextReader

_Object = dict[str, Any]

_OBJECT_START = re.compile(rb"""\s*\{\s*(?:\}|"[^"\n]*"\s*:|'[^'\n]*'\s*:)""")
_WHOLE_OBJECT = re.compile(rb'\s*\{\s*".*\}\s*')
_DOCUMENT_START = re.compile(rb'\s*(?:\[\s*(?:\{\s*["}]|\[\s*[-"\d]|\]\s*\Z)|\{[ \t]*\n\s*")')
# Fractions are kept as written, in bytes, which tells them from strings.
_VALUES = msgspec.json.Decoder(_Object, float_hook=str.encode)
_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_json(text: TextReader) -> bool:
    top = text.top.data
    if _DOCUMENT_START.match(top):
        raise DataError(
            f"{text.stream.name} is a JSON array or document, not JSON Lines.",
            hint="Write one object on each line, as jq -c '.[]' does for an array.",
        )
    lines = top.split(b"\n", 10)[:-1]
    whole = sum(bool(_WHOLE_OBJECT.fullmatch(line)) for line in lines)
    return bool(_OBJECT_START.match(top)) or 2 * whole > len(lines)


class JsonLinesTable(Table):
    """A file is read once for its keys and once for its values. A pipe's keys are its top's."""

    def __init__(self, text: TextReader, options: ReadOptions) -> None:
        self.name, self._text = text.stream.name, text
        self._keys: list[list[str]] = []  # Each column's spellings.
        self._positions: dict[str, int] = {}
        self._similar: dict[str, int] = {}
        self._late: dict[str, None] = {}
        inner: dict[int, dict[Path, None]] = defaultdict(dict)
        for lines in text if text.stream.status else [text.top]:
            self._add_keys(_keys_in(lines))
            for key, value in _inner_objects(lines):
                if key in self._positions and len(inner[self._positions[key]]) <= MOST_MEMBERS:
                    inner[self._positions[key]].update(dict.fromkeys(paths_in(value)))
        self._text = text.reopened() if text.stream.status else text
        if not self._keys:
            fault = _decode(self._text.top)[2][:1]
            cause = f", line {fault[0].line}: {fault[0]}" if fault else " has no keys."
            raise DataError(self.name + cause)
        names = [keys[0] for keys in self._keys]
        self._members = Members(names, inner)
        super().__init__(self.name, names + self._members.names, options, self._members.places)
        self.members = self._members.of_column

    def _add_keys(self, objects: Iterable[Collection[str]]) -> None:
        """`Age` and `age` are one column, unless one object holds both."""
        for keys in objects:
            for key in keys:
                if key in self._positions:
                    continue
                at = self._similar.setdefault(normalize(key), len(self._keys))
                if at == len(self._keys) or any(other in keys for other in self._keys[at]):
                    at = len(self._keys)
                    self._keys.append([])
                self._keys[at].append(key)
                self._positions[key] = at
            if len(self._keys) > limits.COLUMNS:
                raise too_many_columns(self.name)

    def share_read(self) -> float | None:
        return self._text.stream.share_read()

    def notes(self) -> list[str]:
        notes = super().notes() + self._text.notes()
        if self._late:
            notes.append(
                f"{self.name}: left out {listed(self._late)}, first seen far down. A pipe's "
                "columns are the keys at its top; give a file to have them all."
            )
        return notes

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        n_skipped = self.options.skip_rows or 0
        for lines in self._text:
            self.last_line = lines.first + lines.count - 1
            if lines.first <= n_skipped:
                self.skipped["line"] = min(n_skipped, self.last_line)
                lines = lines.after(self.skipped["line"] - lines.first + 1)
            yield partial(self._parse, lines, columns)

    def _parse(self, lines: Lines, columns: Sequence[int], numbers: Collection[int]) -> Block:
        objects, found, faults = _decode(lines)
        places = {at: self._members.places.get(at, (at, ())) for at in columns}
        spellings = {at: list(self._keys[at]) for at, _ in places.values()}
        for key in sorted(set().union(*objects) - self._positions.keys()):
            if (at := self._similar.get(normalize(key))) is not None:
                spellings.get(at, []).append(key)
            elif len(self._late) < limits.COLUMNS:
                self._late[key] = None
        block = Block({}, np.array(found, dtype=np.int64), faults)
        for at, (outer, path) in places.items():
            key, *others = spellings[outer]
            values = [each.get(key) for each in objects]
            for other in others:
                values = [each.get(other, old) for each, old in zip(objects, values, strict=True)]
            values = [value_at(each, path) for each in values] if path else values
            if any(type(value) is str and value.isdigit() for value in values[:100]):
                self.texts.add(at)
            block.cells[at], floats = typed_cells(values)
            if floats is not None:
                block.floats[at] = floats
        return block


def _keys_in(lines: Lines) -> Iterable[Collection[str]]:
    try:
        objects: Sequence[_Object] = _KEYS.decode_lines(lines.data)
    except (ValueError, RecursionError):
        objects = _decode(lines)[0]
    return dict.fromkeys(map(tuple, objects))


def _inner_objects(lines: Lines) -> Iterator[tuple[str, _Object]]:
    if lines.data.count(b"{") > lines.data.count(b"\n{") + 1:
        for found in _decode(lines)[0]:
            yield from ((key, value) for key, value in found.items() if type(value) is dict)


def _decode(lines: Lines) -> tuple[list[_Object], list[int], list[Fault]]:
    """The objects, their line numbers, and a fault for each other line that is not blank."""
    objects, numbers, faults = [], [], []
    for number, line in enumerate(lines.data.split(b"\n"), lines.first):
        try:
            found = _VALUES.decode(line)
        except (ValueError, RecursionError):
            found = None
        if found is None or line.count(b'":') != len(found):
            if not line.strip():
                continue
            try:
                found = _decode_closely(line)
            except (ValueError, RecursionError) as error:
                cause = f"the line is not one JSON object ({error})."
                faults.append(Fault.at(number, None, with_hint(cause, "Correct or remove it.")))
                continue
        objects.append(found)
        numbers.append(number)
    return objects, numbers, faults


def _decode_closely(line: bytes) -> _Object:
    """Slower, but sees a key given twice, and reads the `NaN` that Python itself writes."""
    try:
        found = _CLOSE.decode(line.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} at character {error.colno}") from None
    if not isinstance(found, dict):
        raise ValueError("it does not start with {")
    if b"\\u" in line:
        msgspec.json.encode(found)  # Refuses half of a surrogate pair.
    return found


def _without_repeats(pairs: list[tuple[str, Any]]) -> _Object:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value != found[key]:
                raise ValueError(f"the key {quoted(key)} is repeated")
    return found


_CLOSE = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_float=str.encode,
    parse_constant=lambda word: None if word == "NaN" else word,
)
