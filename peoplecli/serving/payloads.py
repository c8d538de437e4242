"""From the body and parameters of an HTTP request to records and arguments."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from peoplecli.errors import DataError, RecordError, UsageError
from peoplecli.inference.records import flat_records
from peoplecli.messages import HTTP_PARAMETERS, counted, listed, quoted
from peoplecli.schema.schema import Schema
from peoplecli.tables.names import Header, normalize

MLFLOW_FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
# What clients send when nobody chose a type.
_DEFAULT_TYPES = ("", "application/x-www-form-urlencoded", "text/plain")
_JSON_START = re.compile(rb'\s*(?:\{\s*"|\[\s*[\[\]{])')
_GZIP, _BOM = b"\x1f\x8b", b"\xef\xbb\xbf"


class _Repeating(dict[str, Any]):
    """A JSON object that gave a key twice, or holds one that did."""

    key: str


def check_uncompressed(body: bytes, headers: Mapping[str, str]) -> None:
    if headers.get("content-encoding", "identity").lower() != "identity" or body[:2] == _GZIP:
        raise HTTPException(415, "A compressed body is not read. Send it as it is.")


def is_csv(body: bytes, headers: Mapping[str, str]) -> bool:
    """Whether a body is declared as CSV, and is not JSON all the same."""
    declared = headers.get("content-type", "").partition(";")[0].strip().lower()
    return declared == "text/csv" and not _JSON_START.match(body.removeprefix(_BOM))


def decode(body: bytes, headers: Mapping[str, str], *, allow_nan: bool = False) -> Any:
    """The body's JSON. `allow_nan` reads NaN, which Python writes for pandas' gaps, as null."""
    body = strict = body.removeprefix(_BOM)
    try:
        if allow_nan and b"NaN" in body:
            strict = json.dumps(json.loads(body, parse_constant=_constant)).encode()
        given = msgspec.json.decode(strict)
        # msgspec keeps the last of two keys in silence. Where every colon has its key, none was.
        objects = given if isinstance(given, list) else [given]
        if body.count(b":") != sum(len(each) for each in objects if type(each) is dict):
            given = json.loads(body, object_pairs_hook=_object, parse_constant=_constant)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        wanted = "The body must be a JSON object of column to value, or a list of them"
        if _is_other_format(body, headers.get("content-type", "")):
            raise HTTPException(415, f"{wanted}. Send CSV or another table to /score.") from error
        raise HTTPException(400, f"{wanted}: {error}.") from error
    return given


def _constant(word: str) -> float | None:
    return None if word == "NaN" else float(word)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    inner = [f"{key}.{value.key}" for key, value in pairs if type(value) is _Repeating]
    if len(plain) == len(pairs) and not inner:
        return plain
    repeating = _Repeating(plain)
    repeating.key = inner[0] if inner else _repeats(key for key, _ in pairs)[0]
    return repeating


def _repeats(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _is_other_format(body: bytes, content_type: str) -> bool:
    media = content_type.partition(";")[0].strip().lower()
    if media not in _DEFAULT_TYPES and not media.endswith("json"):
        return True
    header = body[:4_096].lstrip().partition(b"\n")[0]
    return header[:1] not in b"[{" and any(mark in header for mark in b",;\t")


def check_keys(records: Sequence[Any], schema: Schema) -> None:
    """Refuse a record that gives a key twice, or a column in two spellings."""
    seen = set()
    for position, record in enumerate(records):
        key = record.key if type(record) is _Repeating else None
        has_extras = type(record) is dict and len(record) > len(schema.features)
        if has_extras and (keys := tuple(record)) not in seen:
            seen.add(keys)
            key = _second_spelling(keys, schema)
        if key is not None:
            cause = "is given twice. Give it once."
            place = f"Record {position}, counting from 0: " * (len(records) > 1)
            raise RecordError(f"{place}{quoted(key)} {cause}", position, key, cause)


def _second_spelling(keys: Sequence[str], schema: Schema) -> str | None:
    features = {column.name for column in schema.features}
    known = {*features, schema.target.name, *(column.name for column in schema.left_out)}
    doubled = set(_repeats(map(normalize, keys))) & set(map(normalize, features))
    return next((key for key in keys if key not in known and normalize(key) in doubled), None)


def arguments(parameters: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The arguments of `Predictor.predict` that a request's parameters give."""
    found: dict[str, Any] = {}
    for name, value in parameters:
        if name not in HTTP_PARAMETERS:
            raise UsageError(
                f"There is no parameter {quoted(name)}.", hint="Use reasons or coverage."
            )
        if name in found:
            raise UsageError(f"The parameter {name} is given twice.", hint="Give it once.")
        try:
            found[name] = int(value) if name == "reasons" else float(value)
        except ValueError:
            kind = "a whole number" if name == "reasons" else "a number"
            raise UsageError(f"{name} must be {kind}, not {quoted(value)}.") from None
    return found


def mlflow_request(given: Any, features: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """The records and `params` of a body for MLflow's scoring server.

    Rows without names hold the `features`, in order.
    """
    if isinstance(given, list):
        given = {"dataframe_records": given}
    forms = [form for form in MLFLOW_FORMS if isinstance(given, dict) and form in given]
    if len(forms) != 1:
        raise HTTPException(400, f"The body must hold exactly one of {listed(MLFLOW_FORMS)}.")
    if isinstance(given, _Repeating):
        raise DataError(f"{quoted(given.key)} is given twice.", hint="Give it once.")
    content, params = given[forms[0]], given.get("params") or {}
    if not isinstance(params, dict):
        raise HTTPException(400, '"params" must be an object.')
    parameters = {name: value for name, value in params.items() if value is not None}
    if forms[0] == "dataframe_split":
        return _split_records(content, features), parameters
    if isinstance(content, dict):
        return _column_records(content), parameters
    if not isinstance(content, list):
        raise HTTPException(400, f"{quoted(forms[0])} must be a list of rows.")
    return _named(content, features), parameters


def with_omitted_keys(records: list[Any], schema: Schema) -> tuple[list[Any], list[str]]:
    """The records as one frame, as MLflow takes them: a key that one of them omits is missing.

    A column that all of them omit is missing only if training had gaps in it, as an optional
    column of MLflow's is. Those columns are returned too, since a key may have been misspelt.
    """
    if not all(isinstance(record, dict) for record in records):
        return records, []
    flat = flat_records(schema, records)
    headers = {keys: Header("The record", keys) for keys in set(map(tuple, flat))}
    lacking = {
        keys: [c for c in schema.features if not any(map(header.has, (c.name, *c.aliases)))]
        for keys, header in headers.items()
    }
    if not any(lacking.values()):
        return records, []
    absent = set.intersection(*({c.name for c in own} for own in lacking.values()))
    gaps = {
        keys: {c.name: None for c in own if c.missing or c.name not in absent}
        for keys, own in lacking.items()
    }
    return [{**record, **gaps[tuple(record)]} for record in flat], sorted(absent)


def _split_records(frame: Any, features: Sequence[str]) -> list[Any]:
    names = frame.get("columns", list(features)) if isinstance(frame, dict) else None
    if not isinstance(names, list) or not isinstance(frame.get("data"), list):
        raise HTTPException(400, '"dataframe_split" must hold the lists "columns" and "data".')
    if twice := _repeats(names := list(map(str, names))):
        raise DataError(f"The column {quoted(twice[0])} is given twice.", hint="Give it once.")
    return _named(frame["data"], names)


def _column_records(columns: dict[str, Any]) -> list[Any]:
    """An object holds a list for each column, or else one record."""
    if not columns or not all(isinstance(values, list) for values in columns.values()):
        return [columns]
    if len(set(map(len, columns.values()))) > 1:
        raise DataError("The columns differ in length.", hint="Give each a value for every row.")
    return _named(list(map(list, zip(*columns.values(), strict=True))), list(columns))


def _named(rows: list[Any], names: Sequence[str]) -> list[Any]:
    records = []
    for position, row in enumerate(rows):
        if not isinstance(row, dict):
            values = row if isinstance(row, list) else [row]
            if len(values) != len(names):
                cause = f"has {counted(len(values), 'value')} for the columns {listed(names)}."
                raise RecordError(
                    f"Row {position}, counting from 0, {cause}", position, None, cause
                )
            row = dict(zip(names, values, strict=True))
        records.append(row)
    return records
