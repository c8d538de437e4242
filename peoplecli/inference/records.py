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
from peoplecli.tables.nested import flattened, object_column, seconds_in
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Header

Record = Mapping[Any, Any]
# Each column's values as they were given, in the order of `Rows.columns`.
GivenValues = list[list[Any]]

_DEFAULT_OPTIONS = ReadOptions()
# How similar, by difflib's ratio, an unknown category must be to a level to count as a misspelling.
_MISSPELLING_SIMILARITY = 0.8
# If rare categories held this share of the training rows, an unknown one may well be real.
_MANY_RARE_SHARE = 0.01


def given_values(schema: Schema, records: Sequence[Record]) -> GivenValues:
    """The records' values by column. Keys are matched as a header's names are.

    A column that a record lacks is an error.
    """
    for position, record in enumerate(records):
        if not isinstance(record, Mapping):
            kind = type(record).__name__
            cause = f"A record must map each column to its value, but is of type {kind}."
            raise record_error(records, position, None, cause)
    with suppress(KeyError):  # Most callers spell every name exactly.
        return [[record[column.name] for record in records] for column in schema.in_row_order]
    records = flat_records(schema, records)
    matches_by_keys: dict[tuple[object, ...], list[object]] = {}
    rows = []
    for position, record in enumerate(records):
        keys = tuple(record)
        if keys not in matches_by_keys:
            matches_by_keys[keys] = _matching_keys(schema, records, position)
        rows.append([record[key] for key in matches_by_keys[keys]])
    return [list(column) for column in zip(*rows, strict=True)]


def read_records(
    card: Card, records: Sequence[Record], given: GivenValues, options: ReadOptions | None
) -> Rows:
    """The records as `Rows`. Plainly written values are spared the cost of making a table."""
    if options is None or options == _DEFAULT_OPTIONS:
        rows = _read_plain_values(card.schema, given, len(records))
        if rows is not None:
            return rows
    return _read_as_table(card, records, given, options or _DEFAULT_OPTIONS)


def novelty(
    schema: Schema, rows: Rows, given: GivenValues
) -> tuple[list[Note], dict[int, list[str]]]:
    """Notes on what the records as a whole hold that training did not, and each one's warnings."""
    low, high = schema.ranges
    is_below_range = rows.numbers < low
    is_out_of_range = is_below_range | (rows.numbers > high)
    if schema.frequency:  # A forecaster is meant for later dates.
        place = schema.place(str(schema.time))
        is_too_late = is_late(schema.numbers[place], rows.numbers[place])
        is_out_of_range[place] = is_below_range[place] | is_too_late
    is_novel = np.concatenate([is_out_of_range, rows.codes == UNSEEN])  # [columns, N]
    novel_columns = np.flatnonzero(is_novel.any(axis=1)).tolist() if is_novel.any() else []
    notes = []
    record_warnings = defaultdict(list)
    for index in novel_columns:
        column = schema.in_row_order[index]
        values = given[index]
        novel_rows = np.flatnonzero(is_novel[index]).tolist()
        late_rows = set(np.flatnonzero(is_late(column, rows.columns[index])).tolist())
        example = str(values[novel_rows[0]])
        notes.append(novelty_note(column, len(novel_rows), example, len(rows), len(late_rows)))
        is_number = index < len(rows.numbers)
        for row in novel_rows:
            note = novelty_note(column, 1, str(values[row]), 1, row in late_rows)
            if note.warning or (is_number and is_below_range[index, row]):
                record_warnings[row].append(worded(note.text))
    if schema.known_series:
        new_pairing_rows = np.flatnonzero(schema.are_new_pairings(rows)).tolist()
        if new_pairing_rows:
            notes.append(pairings_note(schema.categories, len(new_pairing_rows)))
        for row in new_pairing_rows:
            record_warnings[row].append(worded(pairings_note(schema.categories, 1).text))
    return notes, dict(record_warnings)


def check_spelling(
    schema: Schema, records: Sequence[Record], given: GivenValues, rows: Rows
) -> None:
    """Refuse a misspelt category, in values that a person typed."""
    for column, values, codes in zip(schema.in_row_order, given, rows.columns, strict=True):
        # A new series is no mistake, and gets a warning.
        if not isinstance(column, CategoryColumn) or column.is_series:
            continue
        for position in np.flatnonzero(column.is_novel(codes)).tolist():
            value = str(values[position])
            if _is_misspelt(value, column):
                hint = suggestion(value, column.codes())
                cause = with_hint(f"has no category {quoted(value)}.", hint)
                raise record_error(records, position, column.name, cause)


def check_names(schema: Schema, records: Sequence[Record]) -> None:
    """Refuse an unknown column, in names that a person typed. Any of training's may be given."""
    left_out = [column.name for column in schema.left_out]
    known = Header("The model", [*schema.spelt_names, schema.target.name, *left_out])
    records = flat_records(schema, records)
    for position, record in enumerate(records):
        for name in map(str, record):
            if not known.has(name):
                hint = suggestion(name, schema.spelt_names)
                cause = with_hint(f"The model has no column {quoted(name)}.", hint)
                raise record_error(records, position, None, cause)
        _matching_keys(schema, records, position)


def flat_records(schema: Schema, records: Sequence[Record]) -> Sequence[Record]:
    """Records in which `{"home": {"area": 81.5}}` is `home.area`, if the model has such columns."""
    names = [column.name for column in (*schema.features, *schema.left_out) if "." in column.name]
    return [flattened(record, names) for record in records] if names else records


def record_error(
    records: Sequence[Record], position: int, column: str | None, cause: str
) -> RecordError:
    """The error for one record. If a column is at fault, `cause` follows its name."""
    message = cause if column is None else f"{quoted(column)} {cause}"
    return RecordError(_with_position(records, position, message), position, column, cause)


def _with_position(records: Sequence[Record], position: int, message: str) -> str:
    return message if len(records) == 1 else f"Record {position}, counting from 0: {message}"


def _is_misspelt(value: str, column: CategoryColumn) -> bool:
    """Whether an unknown category is a mistake. It may be a rare one, as those are not stored."""
    if not column.pooled:
        return True
    levels = [level.lower() for level in column.levels]
    similar = difflib.get_close_matches(value.lower(), levels, 1, _MISSPELLING_SIMILARITY)
    return bool(similar) and column.pooled_share < _MANY_RARE_SHARE


def _matching_keys(schema: Schema, records: Sequence[Record], position: int) -> list[object]:
    """One record's key for each of the model's columns, in the order of `Rows.columns`."""
    keys = list(records[position])
    header = Header("The record", [str(key) for key in keys])
    try:
        index_by_name = {
            column.name: header.find(column.name, column.aliases) for column in schema.in_row_order
        }
    except DataError as error:
        raise record_error(records, position, None, error.message) from None

    absent = [column.name for column in schema.features if index_by_name[column.name] is None]
    if absent:
        cause = with_hint(
            f"No value is given for {listed(absent)}.",
            "Give every column, with an empty value where it is missing.",
        )
        raise RecordError(_with_position(records, position, cause), position, absent[0], cause)

    features = Header("The model", list(index_by_name))
    unmatched_indices = set(range(len(keys))) - set(index_by_name.values())
    for index in unmatched_indices:
        if features.has(header.names[index]):
            cause = with_hint("is given twice.", "Give it once.")
            raise record_error(records, position, header.names[index], cause)
    return [keys[index] for index in index_by_name.values() if index is not None]


def _read_plain_values(schema: Schema, given: GivenValues, n_rows: int) -> Rows | None:
    """The values as `Rows`, or None if any needs a table's reader to interpret or refuse it."""
    try:
        columns = [
            list(map(column.encode_value, values))
            for column, values in zip(schema.in_row_order, given, strict=True)
        ]
    except NotPlainError:
        return None
    if _may_hold_missing_marker(schema, given):
        return None
    rows = schema.rows(columns, n_rows)
    exposures = schema.exposures(rows)
    return rows if exposures is None or (exposures >= 0).all() else None


def _may_hold_missing_marker(schema: Schema, given: GivenValues) -> bool:
    """Whether a plain-looking value may be one that `--missing` named in training."""
    if not schema.missing:
        return False
    markers = {_comparable_text(marker) for marker in schema.missing}
    return any(_comparable_text(value) in markers for values in given for value in values)


def _comparable_text(value: object) -> str:
    """A value in lower case, and a number in one spelling, so that -999 equals "-999.0"."""
    text = str(value).strip().lower()
    if text[:1] in "-+.0123456789":
        with suppress(ValueError):
            return str(float(text))
    return text


def _read_as_table(
    card: Card, records: Sequence[Record], given: GivenValues, options: ReadOptions
) -> Rows:
    schema = card.schema
    cells = {
        column.name: object_column([_duration_as_number(column, value) for value in values])
        for column, values in zip(schema.in_row_order, given, strict=True)
    }
    parts = []
    with card.open(pl.DataFrame(cells), options) as table:
        reader = RowReader(table, schema, unrelated=True)
        for piece in reader.pieces():
            block = piece()
            if block.faults:
                fault = block.faults[0]
                raise record_error(records, fault.line - 1, fault.column, fault.cause)
            parts.append(reader.rows(block))
    return Rows.concatenate(parts)


def _duration_as_number(column: Column, value: Any) -> Any:
    """A duration in its column's unit, since the records beside it may give bare numbers."""
    seconds = seconds_in(value)
    if seconds is None or not isinstance(column, NumberColumn):
        return value
    return column.unit.of_seconds(pl.Series([seconds]))[0] if column.unit else seconds
