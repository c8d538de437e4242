"""JSON Lines: one object on each line, whose keys are the columns.

A block is *flat* if each of its lines is one object of known keys, with no object inside. msgspec
cuts such a block into values, and polars reads them by column. Others are read line by line.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.messages import listed, quoted, with_hint
from peoplecli.tables.cells import normalize, typed_cells
from peoplecli.tables.faults import Fault
from peoplecli.tables.nested import MAX_MEMBERS, KeyPath, Members, object_column, paths_in, value_at
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Block, Piece, Table, too_many_columns
from peoplecli.tables.text import Lines, TextReader

_Object = dict[str, Any]

# `{}`, `{"key":`, or Python's `{'key':`, which then gets the error for invalid JSON.
_OBJECT_START = re.compile(rb"""\s*\{\s*(?:\}|"(?:[^"\n]|\\")*"\s*:|'[^'\n]*'\s*:)""")
_WHOLE_OBJECT = re.compile(rb'\s*\{\s*".*\}\s*')
_DOCUMENT_START = re.compile(
    rb'\s*(?:\[\s*(?:\{\s*["}]|\[\s*[-"\d]|\]\s*\Z)'  # An array of objects, of arrays, or empty,
    rb'|\{[ \t]*\n\s*")'  # or an object that is printed over several lines.
)

# A number with a fraction or exponent is kept as written, as bytes, to tell it from a string.
_OBJECT_DECODER = msgspec.json.Decoder(_Object, float_hook=str.encode)
_ARRAY_DECODER = msgspec.json.Decoder(list[Any], float_hook=str.encode)
_KEY_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SEPARATOR = b"\x1f"  # Valid JSON never holds this byte.


def is_json(text: TextReader) -> bool:
    """Whether the text is JSON Lines. Any other JSON raises."""
    top = text.top.data
    if _DOCUMENT_START.match(top):
        raise DataError(
            f"{text.stream.name} is a JSON array or document, not JSON Lines.",
            hint="Write one object on each line, as jq -c '.[]' does for an array.",
        )
    lines = top.split(b"\n", 10)[:-1]
    n_objects = sum(bool(_WHOLE_OBJECT.fullmatch(line)) for line in lines)
    return bool(_OBJECT_START.match(top)) or 2 * n_objects > len(lines)


class JsonLinesTable(Table):
    """A file is read twice: for its keys, then its values. A pipe has the keys at its top."""

    def __init__(self, text: TextReader, options: ReadOptions) -> None:
        self.name = text.stream.name
        self._spellings: list[list[str]] = []  # For each column, the keys that name it.
        self._positions: dict[str, int] = {}  # By key.
        self._normalized_positions: dict[str, int] = {}
        self._late_keys: dict[str, None] = {}  # Those of a pipe that were not at its top.
        self._known_keys = _decoder_of([])
        is_file = text.stream.status is not None
        paths = self._find_keys(text if is_file else [text.top])
        self._text = text.reopened() if is_file else text
        if not self._spellings:
            faults = _decode(self._text.top).faults
            if faults:
                raise DataError(f"{self.name}, line {faults[0].line}: {faults[0]}")
            raise DataError(f"{self.name} has no keys.")
        names = [keys[0] for keys in self._spellings]
        self._members = Members(names, paths)
        super().__init__(self.name, names + self._members.names, options, self._members.locations)
        self.members = self._members.of_column

    def _find_keys(self, blocks: Iterable[Lines]) -> dict[int, dict[KeyPath, None]]:
        """Add a column for each key. Returns the paths inside each column of objects."""
        paths: dict[int, dict[KeyPath, None]] = defaultdict(dict)
        for lines in blocks:
            if self._with_known_keys(lines) is None:
                for keys in _distinct_key_lists(lines):
                    self._add_keys(keys)
                self._known_keys = _decoder_of([keys[0] for keys in self._spellings])
            for key, value in _inner_objects(lines):
                position = self._positions.get(key)
                if position is not None and len(paths[position]) <= MAX_MEMBERS:
                    paths[position].update(dict.fromkeys(paths_in(value)))
        return paths

    def _with_known_keys(self, lines: Lines) -> list[msgspec.Struct] | None:
        """A block's objects, or None if one is invalid or has another key."""
        try:
            return self._known_keys.decode_lines(lines.data)
        except (ValueError, RecursionError):
            return None

    def _add_keys(self, keys: Collection[str]) -> None:
        """Add one object's keys. `Age` and `age` are one column, unless one object holds both."""
        for key in keys:
            if key in self._positions:
                continue
            new_position = len(self._spellings)
            position = self._normalized_positions.setdefault(normalize(key), new_position)
            if position == new_position or any(
                other in keys for other in self._spellings[position]
            ):
                position = new_position
                self._spellings.append([])
            self._spellings[position].append(key)
            self._positions[key] = position
        if len(self._spellings) > limits.COLUMNS:
            raise too_many_columns(self.name)

    def share_read(self) -> float | None:
        return self._text.stream.share_read()

    def notes(self) -> list[str]:
        notes = super().notes() + self._text.notes()
        if self._late_keys:
            notes.append(
                f"{self.name}: left out {listed(self._late_keys)}, first seen far down. A pipe's "
                "columns are the keys at its top; give a file to have them all."
            )
        return notes

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        n_lines_to_skip = self.options.skip_rows or 0
        for lines in self._text:
            self.last_line = lines.first + lines.count - 1
            if lines.first <= n_lines_to_skip:
                last_skipped = min(n_lines_to_skip, self.last_line)
                self.skipped["line"] = last_skipped
                lines = lines.after(last_skipped - lines.first + 1)
            yield partial(self._parse, lines, columns)

    def _parse(
        self, lines: Lines, columns: Sequence[int], number_columns: Collection[int]
    ) -> Block:
        return self._parse_flat(lines, columns) or self._parse_lines(lines, columns)

    def _parse_flat(self, lines: Lines, columns: Sequence[int]) -> Block | None:
        """None if the block is not flat."""
        is_one_per_line = lines.starts == b"{" * lines.data.count(b"}\n")
        if not is_one_per_line or self._members.locations.keys() & columns:
            return None
        objects = self._with_known_keys(lines)
        if not objects or len(objects) != lines.count:
            return None
        # An empty first field keeps polars from taking a row for a blank line or for zlib data.
        rows = map(_SEPARATOR.join, map(msgspec.structs.astuple, objects))
        frame = pl.read_csv(
            _SEPARATOR + (b"\n" + _SEPARATOR).join(rows) + b"\n",
            has_header=False,
            separator=_SEPARATOR.decode(),
            quote_char=None,
            infer_schema=False,
        )
        _, *values = frame.get_columns()
        if sum(column.count() for column in values) != lines.data.count(b'":'):
            return None  # A key may be repeated.
        block = Block({}, np.arange(lines.first, lines.first + lines.count))
        for position in columns:
            texts = values[position].set(values[position] == "null", None)
            try:
                block.add_column(position, *_cells_of(texts))
                if position in self.keeps_stored:
                    block.stored[position] = object_column(_values_in(texts))
            except (ValueError, RecursionError):
                return None
        return block

    def _parse_lines(self, lines: Lines, columns: Sequence[int]) -> Block:
        objects, line_numbers, faults = _decode(lines)
        late_spellings = self._match_late_keys(objects)
        block = Block({}, np.array(line_numbers, dtype=np.int64), faults)
        for position, (outer, path) in self._members.locate(columns).items():
            values = _values_of(objects, self._spellings[outer] + late_spellings.get(outer, []))
            if path:
                values = [value_at(value, path) for value in values]
            block.add_column(position, *typed_cells(values))
            if position in self.keeps_stored:
                block.stored[position] = object_column(values)
        return block

    def _match_late_keys(self, objects: list[_Object]) -> dict[int, list[str]]:
        """New spellings of known columns, by position. Other new keys are noted, and left out."""
        spellings: dict[int, list[str]] = {}
        for key in sorted(set().union(*objects) - self._positions.keys()):
            position = self._normalized_positions.get(normalize(key))
            if position is not None:
                spellings.setdefault(position, []).append(key)
            elif len(self._late_keys) < limits.COLUMNS:
                self._late_keys[key] = None
        return spellings


def _decoder_of(keys: list[str]) -> msgspec.json.Decoder[Any]:
    """Decodes objects of these keys alone, to each value's JSON text, or to no text if absent."""
    names = {f"key{position}": key for position, key in enumerate(keys)}
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    try:
        row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    except ValueError:  # msgspec takes no key that holds a quote, a backslash or a control code.
        return msgspec.json.Decoder(None)
    return msgspec.json.Decoder(row)


def _cells_of(texts: pl.Series) -> tuple[pl.Series, Floats | None]:
    """As `typed_cells`, for a column of JSON texts."""
    is_string = texts.str.starts_with('"')
    if is_string.all() and not texts.str.contains("\\", literal=True).any():
        return texts.str.strip_chars('"'), None
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.count() == texts.count() == numbers.is_finite().sum():
        return texts, numbers.to_numpy() if texts.str.contains("[.eE]").any() else None
    return typed_cells(_values_in(texts))


def _values_in(texts: pl.Series) -> list[Any]:
    return _ARRAY_DECODER.decode("[" + texts.fill_null("null").str.join(",")[0] + "]")


def _values_of(objects: list[_Object], keys: list[str]) -> list[Any]:
    """Each object's value for the last of the `keys` that it has, or None."""
    first, *others = keys
    values = [row.get(first) for row in objects]
    for key in others:
        values = [row.get(key, value) for row, value in zip(objects, values, strict=True)]
    return values


def _distinct_key_lists(lines: Lines) -> Iterable[tuple[str, ...]]:
    try:
        objects: Sequence[_Object] = _KEY_DECODER.decode_lines(lines.data)
    except (ValueError, RecursionError):
        objects = _decode(lines).objects
    return dict.fromkeys(map(tuple, objects))


def _inner_objects(lines: Lines) -> Iterator[tuple[str, _Object]]:
    """Each value that is itself an object, with its key."""
    if lines.data.count(b"{") <= lines.data.count(b"\n{") + 1:  # Every brace starts a line.
        return
    for row in _decode(lines).objects:
        yield from ((key, value) for key, value in row.items() if type(value) is dict)


class _Decoded(NamedTuple):
    objects: list[_Object]
    line_numbers: list[int]
    faults: list[Fault]  # One for each other line that is not blank.


def _decode(lines: Lines) -> _Decoded:
    objects = []
    line_numbers = []
    faults = []
    for number, line in enumerate(lines.data.split(b"\n"), lines.first):
        try:
            row = _OBJECT_DECODER.decode(line)
        except (ValueError, RecursionError):
            row = None
        # If the line seems to have more keys than were decoded, one of them may be repeated.
        if row is None or line.count(b'":') != len(row):
            if not line.strip():
                continue
            try:
                row = _decode_carefully(line)
            except (ValueError, RecursionError) as error:
                cause = f"the line is not one JSON object ({error})."
                faults.append(Fault.at(number, None, with_hint(cause, "Correct or remove it.")))
                continue
        objects.append(row)
        line_numbers.append(number)
    return _Decoded(objects, line_numbers, faults)


def _decode_carefully(line: bytes) -> _Object:
    """Slower than msgspec, but detects a repeated key, and reads the `NaN` that Python writes."""
    try:
        row = _CAREFUL_DECODER.decode(line.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg.removesuffix(' at')} at character {error.colno}") from None
    if not isinstance(row, dict):
        raise ValueError("it does not start with {")
    if b"\\u" in line:
        msgspec.json.encode(row)  # Raises for half of a surrogate pair.
    return row


def _refuse_conflicting_keys(pairs: list[tuple[str, Any]]) -> _Object:
    row = dict(pairs)
    if len(row) < len(pairs):
        for key, value in pairs:
            if value != row[key]:
                raise ValueError(f"the key {quoted(key)} is repeated")
    return row


_CAREFUL_DECODER = json.JSONDecoder(
    object_pairs_hook=_refuse_conflicting_keys,
    parse_float=str.encode,
    parse_constant=lambda word: None if word == "NaN" else word,
)
