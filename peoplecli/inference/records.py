"""Reads records: dictionaries of column to value, with the same checks as a file's rows."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from peoplecli.errors import DataError, RecordError
from peoplecli.events import Note
from peoplecli.messages import listed, quoted, suggestion, with_hint, worded
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, Column, NotPlainError, NumberColumn
from peoplecli.schema.drift import is_late, novelty_note, pairings_note
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN
from peoplecli.tables.names import Header
from peoplecli.tables.nested import flattened, object_column, seconds_in
from peoplecli.tables.options import ReadOptions

Record = Mapping[Any, Any]
# Each column's values as they were given, in the order of `Rows`.
Given = list[list[Any]]

_PLAIN_OPTIONS = ReadOptions()


def given_values(schema: Schema, records: Sequence[Record]) -> Given:
    """Keys are matched as a header's names are. A column that a record lacks is an error."""
    for position, record in enumerate(records):
        if not isinstance(record, Mapping):
            cause = f"must map each column to its value, but is of type {type(record).__name__}."
            raise _error(records, position, None, f"A record {cause}")
    with suppress(KeyError):
        return [[record[column.name] for record in records] for column in schema.in_row_order]
    records = flat_records(schema, records)
    keys_for: dict[tuple[object, ...], list[object]] = {}
    rows = []
    for position, record in enumerate(records):
        if (keys := tuple(record)) not in keys_for:
            keys_for[keys] = _matching_keys(schema, records, position)
        rows.append([record[key] for key in keys_for[keys]])
    return [list(column) for column in zip(*rows, strict=True)]


def read_records(
    card: Card, records: Sequence[Record], given: Given, options: ReadOptions | None
) -> Rows:
    """Values that are all written plainly are spared the cost of making a table of them."""
    schema = card.schema
    if options is None or options == _PLAIN_OPTIONS:
        with suppress(NotPlainError):
            columns = [
                list(map(column.encode_value, values))
                for column, values in zip(schema.in_row_order, given, strict=True)
            ]
            rows = schema.rows(columns, len(records))
            exposures = schema.exposures(rows)
            if not _need_a_table(schema, given) and (exposures is None or (exposures >= 0).all()):
                return rows
    return _read_as_table(card, records, given, options or _PLAIN_OPTIONS)


def novelty(schema: Schema, rows: Rows, given: Given) -> tuple[list[Note], dict[int, list[str]]]:
    """Notes on what the records as a whole hold that training did not, and each one's warnings."""
    low, high = schema.ranges
    early = rows.numbers < low
    novel = np.concatenate([early | (rows.numbers > high), rows.codes == UNSEEN])
    notes, by_record = [], defaultdict(list)
    for at in np.flatnonzero(novel.any(axis=1)).tolist() if novel.any() else ():
        column, found = schema.in_row_order[at], np.flatnonzero(novel[at]).tolist()
        late = set(np.flatnonzero(is_late(column, rows.columns[at])).tolist())
        example = str(given[at][found[0]])
        notes.append(novelty_note(column, len(found), example, len(rows), len(late)))
        for row in found:
            note = novelty_note(column, 1, str(given[at][row]), 1, row in late)
            if note.warning or (at < len(early) and early[at, row]):
                by_record[row].append(worded(note.text))
    if schema.known_series and (paired := np.flatnonzero(schema.are_new_pairings(rows)).tolist()):
        notes.append(pairings_note(schema.categories, len(paired)))
        for row in paired:
            by_record[row].append(worded(pairings_note(schema.categories, 1).text))
    return notes, dict(by_record)


def check_spelling(schema: Schema, records: Sequence[Record], given: Given, rows: Rows) -> None:
    """For values that a person typed: a misspelt category is an error, never a guess."""
    for column, values, codes in zip(schema.in_row_order, given, rows.columns, strict=True):
        if not isinstance(column, CategoryColumn):
            continue
        for position in np.flatnonzero(column.is_novel(codes)).tolist():
            value = str(values[position])
            # Rare values are not stored. Where they are many, an unknown one may well be real.
            close = difflib.get_close_matches(
                value.lower(), [*map(str.lower, column.levels)], 1, 0.8
            )
            if column.is_series:
                continue  # A new series is no slip, and gets a warning.
            if not column.pooled or (close and column.pooled_share < 0.01):
                hint = suggestion(value, column.codes())
                cause = with_hint(f"has no category {quoted(value)}.", hint)
                raise _error(records, position, column.name, cause)


def check_names(schema: Schema, records: Sequence[Record]) -> None:
    """For names that a person typed. The target and the columns left out are no mistake."""
    features = [name for column in schema.features for name in (column.name, *column.aliases)]
    known = Header("The model", [*features, schema.target.name, *(c.name for c in schema.left_out)])
    records = flat_records(schema, records)
    for position, record in enumerate(records):
        for name in map(str, record):
            if not known.has(name):
                hint = suggestion(name, features)
                cause = with_hint(f"The model has no column {quoted(name)}.", hint)
                raise _error(records, position, None, cause)
        _matching_keys(schema, records, position)


def flat_records(schema: Schema, records: Sequence[Record]) -> Sequence[Record]:
    """Records in which `{"home": {"area": 81.5}}` is `home.area`, if the model has such columns."""
    names = [c.name for c in (*schema.features, *schema.left_out) if "." in c.name]
    return [flattened(record, names) for record in records] if names else records


def _matching_keys(schema: Schema, records: Sequence[Record], position: int) -> list[object]:
    keys = list(records[position])
    header = Header("The record", [str(key) for key in keys])
    try:
        found = {c.name: header.find(c.name, c.aliases) for c in schema.in_row_order}
    except DataError as error:
        raise _error(records, position, None, error.message) from None
    if absent := [column.name for column in schema.features if found[column.name] is None]:
        cause = with_hint(
            f"No value is given for {listed(absent)}.",
            "Give every column, with an empty value where it is missing.",
        )
        raise RecordError(_placed(records, position, cause), position, absent[0], cause)
    features = Header("The model", list(found))
    for at in set(range(len(keys))) - set(found.values()):
        if features.has(header.names[at]):
            raise _error(
                records, position, header.names[at], with_hint("is given twice.", "Give it once.")
            )
    return [keys[at] for at in found.values() if at is not None]


def _need_a_table(schema: Schema, given: Given) -> bool:
    """Whether a plain-looking value may be one that `--missing` named in training."""
    if not schema.missing:
        return False
    words = {word.strip().lower() for word in schema.missing}
    words |= {str(float(word)) for word in words if _is_float(word)}
    texts = (str(value).strip().lower() for values in given for value in values)
    return any(text in words or (_is_float(text) and str(float(text)) in words) for text in texts)


def _is_float(text: str) -> bool:
    with suppress(ValueError):
        return text[:1] in "-+.0123456789" and float(text) is not None
    return False


def _read_as_table(
    card: Card, records: Sequence[Record], given: Given, options: ReadOptions
) -> Rows:
    schema, parts = card.schema, []
    cells = {
        column.name: object_column([_in_unit(column, value) for value in values])
        for column, values in zip(schema.in_row_order, given, strict=True)
    }
    with card.open(pl.DataFrame(cells), options) as table:
        reader = RowReader(table, schema, unrelated=True)
        for piece in reader.pieces():
            for fault in (block := piece()).faults:
                raise _error(records, fault.line - 1, fault.column, fault.cause)
            parts.append(reader.rows(block))
    return Rows.concatenate(parts)


def _in_unit(column: Column, value: Any) -> Any:
    """A duration as its column counts it, since the records beside it may give bare numbers."""
    if (seconds := seconds_in(value)) is None or not isinstance(column, NumberColumn):
        return value
    return column.unit.of_seconds(pl.Series([seconds]))[0] if column.unit else seconds


def _error(records: Sequence[Record], position: int, column: str | None, cause: str) -> RecordError:
    said = cause if column is None else f"{quoted(column)} {cause}"
    return RecordError(_placed(records, position, said), position, column, cause)


def _placed(records: Sequence[Record], position: int, message: str) -> str:
    return message if len(records) == 1 else f"Record {position}, counting from 0: {message}"
