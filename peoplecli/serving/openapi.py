"""The OpenAPI description of the service, for one model's own columns."""

from typing import Any

from peoplecli import limits
from peoplecli.inference.predictor import Predictor
from peoplecli.schema.columns import CategoryColumn, Column
from peoplecli.schema.schema import Schema

FINGERPRINT_HEADER = "X-Model-Fingerprint"
WARNINGS_HEADER = "X-Warnings"
_STRING, _NUMBER = {"type": "string"}, {"type": "number"}
_STRINGS = {"type": "array", "items": _STRING}
_JSON = "application/json"
_TABLE = {"*/*": {"type": "string", "format": "binary"}}
_PARAMETERS = {
    "reasons": {"type": "integer", "minimum": 0, "maximum": limits.REASONS},
    "coverage": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
}
_REFUSALS = {
    "400": "The body is not JSON of the right shape.",
    "413": "The body is too large, or holds too many records.",
    "415": "The body is compressed, or in another format.",
    "422": "A record or a parameter cannot be read.",
}


def describe_service(predictor: Predictor) -> dict[str, Any]:
    schema = predictor.schema
    columns = {column.name: _column(column, schema) for column in schema.features}
    answer = _answer(predictor)
    health = {"get": {"responses": {"200": _reply("The model's name and fingerprint.")}}}
    refusal = {"error": _STRING, "position": {"type": "integer"}, "line": {"type": "integer"}}
    value = {"type": ["string", "number", "boolean"], "description": "In the target's own type."}
    whole = _object(answer | {"prediction": value, "reasons": _STRINGS, "warnings": _STRINGS})
    return {
        "openapi": "3.1.0",
        "info": {"title": predictor.name, "version": predictor.card.fingerprint},
        "paths": {
            "/predict": _post(
                f"Predict {schema.target.name} for one record, or for a list.",
                {_JSON: _one_or_many("Record")},
                {_JSON: _one_or_many("Answer")},
            ),
            "/invocations": _post(
                "Predict as MLflow's scoring server does. A parameter gives whole answers.",
                {_JSON: _mlflow_request(), "text/csv": _STRING},
                {_JSON: _object({"predictions": _list({"oneOf": [value, whole]})})},
            ),
            "/score": _post(
                "Score a table's bytes, and answer in the same format with every column kept.",
                _TABLE,
                _TABLE,
                name=_STRING,
            ),
            "/health": health,
            "/ping": health,
        },
        "components": {
            "schemas": {
                "Record": _object(columns) | {"required": list(columns)},
                "Answer": _object(answer | {"reasons": _STRINGS, "warnings": _STRINGS}),
                "Refusal": _object(
                    refusal | {"column": {"type": ["string", "null"]}, "cause": _STRING}
                ),
            }
        },
    }


def _post(
    summary: str, request: dict[str, Any], response: dict[str, Any], **others: dict[str, Any]
) -> dict[str, Any]:
    """`request` and `response` map media types to schemas, and `others` are further parameters."""
    responses = {"200": _reply("An answer for each record.", response)}
    responses |= {code: _reply(text, {_JSON: _ref("Refusal")}) for code, text in _REFUSALS.items()}
    parameters = _PARAMETERS | others
    operation = {
        "summary": summary,
        "parameters": [{"name": k, "in": "query", "schema": v} for k, v in parameters.items()],
        "requestBody": {"required": True, "content": _content(request)},
        "responses": responses,
    }
    return {"post": operation}


def _reply(description: str, bodies: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "description": description,
        "headers": {name: {"schema": _STRING} for name in (FINGERPRINT_HEADER, WARNINGS_HEADER)},
        "content": _content(bodies or {_JSON: {"type": "object"}}),
    }


def _content(schemas: dict[str, Any]) -> dict[str, Any]:
    return {media_type: {"schema": schema} for media_type, schema in schemas.items()}


def _mlflow_request() -> dict[str, Any]:
    rows = _list({"type": "array"})
    either = {"anyOf": [_list(_ref("Record")), rows, {"type": "object"}]}
    return _object(
        {
            "dataframe_records": _list(_ref("Record")),
            "dataframe_split": _object({"columns": _STRINGS, "data": rows}),
            "instances": either,
            "inputs": either,
            "params": _object(_PARAMETERS),
        }
    )


def _answer(predictor: Predictor) -> dict[str, Any]:
    schema, target = predictor.schema, predictor.schema.target
    if target.classes:
        return {
            "prediction": {"type": "string", "enum": target.classes},
            "probabilities": _object(dict.fromkeys(target.classes, _NUMBER)),
            "prediction_set": _STRINGS,
        }
    meaning = f"The {predictor.statistic or 'mean'} of {target.name}"
    meaning += f", over the given {schema.exposure}." if schema.exposure else "."
    return {"prediction": _NUMBER | {"description": meaning}, "low": _NUMBER, "high": _NUMBER}


def _column(column: Column, schema: Schema) -> dict[str, Any]:
    types = {
        "number": ["number", "string"],
        "date": ["string", "number"],
        "category": ["string", "number"],
        "boolean": ["boolean", "string", "number"],
    }.get(column.kind, ["string"])
    text = f"{column.kind}: {column.describe()}"
    if column.name == schema.exposure:
        text += ". The exposure: the prediction is proportional to it, and 1 gives the rate."
        return {"type": types, "minimum": 0, "description": text}
    if column.name in schema.series:
        text += ". Names the series; a new one gets the pooled level."
    described = {"type": [*types, "null"], "description": text}
    words = column.levels if isinstance(column, CategoryColumn) else getattr(column, "order", [])
    return described | ({"examples": words[:50]} if words else {})


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(name: str) -> dict[str, Any]:
    return {"oneOf": [_ref(name), _list(_ref(name))]}
