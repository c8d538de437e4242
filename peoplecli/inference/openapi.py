"""The OpenAPI description of the service, for one model's own columns."""

from typing import Any

from peoplecli import limits
from peoplecli.inference.predictor import Predictor
from peoplecli.schema.columns import CategoryColumn, Column

FINGERPRINT_HEADER = "X-Model-Fingerprint"
_STRINGS = {"type": "array", "items": {"type": "string"}}
_NUMBER = {"type": "number"}


def describe_service(predictor: Predictor) -> dict[str, Any]:
    columns = {column.name: _column(column) for column in predictor.schema.features}
    answer: dict[str, Any] = {"prediction": _NUMBER, "low": _NUMBER, "high": _NUMBER}
    if predictor.classes:
        answer = {
            "prediction": {"type": "string", "enum": predictor.classes},
            "probabilities": _object(dict.fromkeys(predictor.classes, _NUMBER)),
            "prediction_set": _STRINGS,
        }
    refusal = {"error": {"type": "string"}, "position": {"type": "integer"}}
    refusal |= {"column": {"type": ["string", "null"]}, "cause": {"type": "string"}}  # type: ignore[dict-item]
    parameters = {
        "reasons": {"type": "integer", "minimum": 0, "maximum": limits.REASONS},
        "coverage": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    }
    predict = {
        "summary": f"Predict {predictor.schema.target.name} for one record, or for a list.",
        "parameters": [{"name": k, "in": "query", "schema": v} for k, v in parameters.items()],
        "requestBody": {"required": True, "content": _one_or_many("Record")},
        "responses": {
            "200": {"description": "An answer for each record.", "content": _one_or_many("Answer")},
            "400": _refused("The body is not JSON."),
            "413": _refused("The body, or the answer, is too large."),
            "422": _refused("A record or a parameter cannot be read."),
        },
    }
    health = {"responses": {"200": {"description": "The model's name and fingerprint."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": predictor.name, "version": predictor.card.fingerprint},
        "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
        "components": {
            "schemas": {
                "Record": _object(columns) | {"required": list(columns)},
                "Answer": _object(answer | {"reasons": _STRINGS, "warnings": _STRINGS}),
                "Refusal": _object(refusal),
            }
        },
    }


def _column(column: Column) -> dict[str, Any]:
    types = {
        "number": ["number", "string"],
        "category": ["string", "number"],
        "boolean": ["boolean", "string", "number"],
    }.get(column.kind, ["string"])
    described = {"type": [*types, "null"], "description": f"{column.kind}: {column.describe()}"}
    return described | (
        {"examples": column.levels[:50]} if isinstance(column, CategoryColumn) else {}
    )


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _one_or_many(name: str) -> dict[str, Any]:
    one = {"$ref": f"#/components/schemas/{name}"}
    return {"application/json": {"schema": {"oneOf": [one, {"type": "array", "items": one}]}}}


def _refused(description: str) -> dict[str, Any]:
    schema = {"$ref": "#/components/schemas/Refusal"}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
