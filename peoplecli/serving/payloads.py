"""From the body and parameters of an HTTP request to records and arguments."""

import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from peoplecli.errors import DataError, RecordError, UsageError
from peoplecli.inference.records import flat_records, record_error
from peoplecli.messages import HTTP_PARAMETERS, counted, listed, quoted
from peoplecli.schema.columns import Column
from peoplecli.schema.schema import Schema
from peoplecli.tables.cells import normalize
from peoplecli.tables.table import Header
from peoplecli.tables.text import PARQUET_MAGIC

MLFLOW_FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
# What clients send when nobody chose a type.
_DEFAULT_MEDIA_TYPES = ("", "application/x-www-form-urlencoded", "text/plain")
_JSON_START = re.compile(rb'\s*(?:\{\s*"|\[\s*[\[\]{])')
_GZIP_START = b"\x1f\x8b"
_SNIFFED_BYTES = 4_096

Query = list[tuple[str, str]]


class _ObjectWithRepeat(dict[str, Any]):
    """A JSON object that gave a key twice, or holds one that did. A nested key is dotted."""

    repeated_key: str


def check_unwrapped(body: bytes, headers: Mapping[str, str]) -> None:
    """Refuse a body that is compressed, or wrapped in a form."""
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding != "identity" or body.startswith(_GZIP_START):
        raise HTTPException(415, "A compressed body is not read. Send it as it is.")
    if _media_type(headers).startswith("multipart/"):
        raise HTTPException(
            415,
            "A multipart form, as curl -F sends, is not read. "
            "Send the file itself as the body, as curl --data-binary @FILE does.",
        )


def is_table(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether a body is Parquet, or is declared as a table and does not start as JSON does."""
    is_declared = _media_type(headers).endswith(("text/csv", "parquet"))
    is_json = _JSON_START.match(body.removeprefix(BOM_UTF8))
    return body.startswith(PARQUET_MAGIC) or (is_declared and not is_json)


def decode(body: bytes, headers: Mapping[str, str], *, allow_nan: bool = False) -> Any:
    """The body's JSON. `allow_nan` reads NaN, which Python writes for pandas' gaps, as null."""
    body = body.removeprefix(BOM_UTF8)
    try:
        standard_json = body
        if allow_nan and b"NaN" in body:
            standard_json = json.dumps(json.loads(body, parse_constant=_parse_constant)).encode()
        content = msgspec.json.decode(standard_json)
        # msgspec silently keeps the last of two equal keys. If the records have as many keys as
        # the body has colons, none was repeated. Otherwise the slower parser has to look.
        records = content if isinstance(content, list) else [content]
        n_keys = sum(len(record) for record in records if type(record) is dict)
        if body.count(b":") != n_keys:
            content = json.loads(
                body, object_pairs_hook=_parse_object, parse_constant=_parse_constant
            )
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        wanted = "The body must be a JSON object of column to value, or a list of them"
        if _is_other_format(body, headers):
            raise HTTPException(415, f"{wanted}. Send CSV or another table to /score.") from error
        raise HTTPException(400, f"{wanted}: {error}.") from error
    return content


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _parse_constant(word: str) -> float | None:
    return None if word == "NaN" else float(word)


def _parse_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    repeated_keys = [
        f"{key}.{value.repeated_key}" for key, value in pairs if type(value) is _ObjectWithRepeat
    ]
    if len(members) < len(pairs):
        repeated_keys += _repeated(key for key, _ in pairs)
    if not repeated_keys:
        return members
    marked = _ObjectWithRepeat(members)
    marked.repeated_key = repeated_keys[0]
    return marked


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _is_other_format(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether a body that failed to parse was never meant as JSON, by its type or first line."""
    media_type = _media_type(headers)
    if media_type not in _DEFAULT_MEDIA_TYPES and not media_type.endswith("json"):
        return True
    first_line = body[:_SNIFFED_BYTES].lstrip().partition(b"\n")[0]
    has_separator = any(separator in first_line for separator in b",;\t")
    return has_separator and not first_line.startswith((b"[", b"{"))


def check_keys(records: Sequence[Any], schema: Schema) -> None:
    """Refuse a record that gives a key twice, or a column in two spellings."""
    checked_keys = set()
    for position, record in enumerate(records):
        repeated_key = None
        if type(record) is _ObjectWithRepeat:
            repeated_key = record.repeated_key
        elif type(record) is dict and len(record) > len(schema.features):
            keys = tuple(record)
            if keys not in checked_keys:
                checked_keys.add(keys)
                repeated_key = _second_spelling(keys, schema)
        if repeated_key is not None:
            raise record_error(records, position, repeated_key, "is given twice. Give it once.")


def _second_spelling(keys: Sequence[str], schema: Schema) -> str | None:
    """A key that is no name of the model's, and means the same feature as another key."""
    features = {column.name for column in schema.features}
    known = {*features, schema.target.name, *(column.name for column in schema.left_out)}
    repeated_features = set(_repeated(map(normalize, keys))) & set(map(normalize, features))
    for key in keys:
        if key not in known and normalize(key) in repeated_features:
            return key
    return None


def parse_arguments(query: Query) -> dict[str, Any]:
    """The arguments of `Predictor.predict` that a request's parameters give."""
    arguments: dict[str, Any] = {}
    for name, value in query:
        if name not in HTTP_PARAMETERS:
            raise UsageError(
                f"There is no parameter {quoted(name)}.", hint="Use reasons or coverage."
            )
        if name in arguments:
            raise UsageError(f"The parameter {name} is given twice.", hint="Give it once.")
        try:
            arguments[name] = int(value) if name == "reasons" else float(value)
        except ValueError:
            kind = "a whole number" if name == "reasons" else "a number"
            raise UsageError(f"{name} must be {kind}, not {quoted(value)}.") from None
    return arguments


def mlflow_request(request: Any, features: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """The records and `params` of a body for MLflow's scoring server.

    Rows without names hold the `features`, in order.
    """
    if isinstance(request, list):
        request = {"dataframe_records": request}
    forms = [form for form in MLFLOW_FORMS if isinstance(request, dict) and form in request]
    if len(forms) != 1:
        raise HTTPException(400, f"The body must hold exactly one of {listed(MLFLOW_FORMS)}.")
    if isinstance(request, _ObjectWithRepeat):
        raise DataError(f"{quoted(request.repeated_key)} is given twice.", hint="Give it once.")
    params = request.get("params") or {}
    if not isinstance(params, dict):
        raise HTTPException(400, '"params" must be an object.')
    params = {name: value for name, value in params.items() if value is not None}

    form = forms[0]
    content = request[form]
    if form == "dataframe_split":
        return _records_from_split(content, features), params
    if isinstance(content, dict):
        return _records_from_columns(content), params
    if not isinstance(content, list):
        raise HTTPException(400, f"{quoted(form)} must be a list of rows.")
    return _records_from_rows(content, features), params


def with_omitted_keys(records: list[Any], schema: Schema) -> tuple[list[Any], list[str]]:
    """The records as one frame, as MLflow takes them: a key that one of them omits is missing.

    A column that all of them omit is missing only if training had gaps in it, as an optional
    column of MLflow's is. Those columns are returned too, since a key may have been misspelt.
    """
    if not all(isinstance(record, dict) for record in records):
        return records, []
    flat = flat_records(schema, records)
    omitted_by_keys = {keys: _omitted_columns(keys, schema) for keys in set(map(tuple, flat))}
    if not any(omitted_by_keys.values()):
        return records, []
    omitted_names = [{column.name for column in omitted} for omitted in omitted_by_keys.values()]
    omitted_by_all = set.intersection(*omitted_names)
    nulls_by_keys = {}
    for keys, omitted in omitted_by_keys.items():
        nulls_by_keys[keys] = {
            column.name: None
            for column in omitted
            if column.missing or column.name not in omitted_by_all
        }
    filled = [{**record, **nulls_by_keys[tuple(record)]} for record in flat]
    return filled, sorted(omitted_by_all)


def _omitted_columns(keys: Sequence[str], schema: Schema) -> list[Column]:
    header = Header("The record", keys)
    return [
        column
        for column in schema.features
        if not any(header.has(name) for name in (column.name, *column.aliases))
    ]


def _records_from_split(frame: Any, features: Sequence[str]) -> list[Any]:
    """The records of a frame in pandas' "split" orientation."""
    names = frame.get("columns", list(features)) if isinstance(frame, dict) else None
    if not isinstance(names, list) or not isinstance(frame.get("data"), list):
        raise HTTPException(400, '"dataframe_split" must hold the lists "columns" and "data".')
    names = [str(name) for name in names]
    repeated = _repeated(names)
    if repeated:
        raise DataError(f"The column {quoted(repeated[0])} is given twice.", hint="Give it once.")
    return _records_from_rows(frame["data"], names)


def _records_from_columns(columns: dict[str, Any]) -> list[Any]:
    """The records of an object that holds a list for each column. Any other is one record."""
    if not columns or not all(isinstance(values, list) for values in columns.values()):
        return [columns]
    if len(set(map(len, columns.values()))) > 1:
        raise DataError("The columns differ in length.", hint="Give each a value for every row.")
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return _records_from_rows(rows, list(columns))


def _records_from_rows(rows: list[Any], names: Sequence[str]) -> list[Any]:
    """Give `names` to each row that is a list, or one bare value. A record stays as it is."""
    records = []
    for position, row in enumerate(rows):
        if isinstance(row, dict):
            records.append(row)
            continue
        values = row if isinstance(row, list) else [row]
        if len(values) != len(names):
            cause = f"has {counted(len(values), 'value')} for the columns {listed(names)}."
            raise RecordError(f"Row {position}, counting from 0, {cause}", position, None, cause)
        records.append(dict(zip(names, values, strict=True)))
    return records
