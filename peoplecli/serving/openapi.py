"""The OpenAPI description of the service, for one model's own columns."""

from typing import Any

from peoplecli import limits
from peoplecli.inference.predictor import Predictor
from peoplecli.schema.columns import CategoryColumn, Column
from peoplecli.schema.schema import Schema

FINGERPRINT_HEADER = "X-Model-Fingerprint"
WARNINGS_HEADER = "X-Warnings"
_STRING = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_STRINGS = {"type": "array", "items": _STRING}
_JSON = "application/json"
_TABLE = {"*/*": {"type": "string", "format": "binary"}}
_PARAMETERS = {
    "reasons": {"type": "integer", "minimum": 0, "maximum": limits.REASONS},
    "coverage": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
}
_MAX_EXAMPLES = 50
# The JSON types that each kind of column accepts. Any other kind takes strings.
_TYPES_BY_KIND = {
    "number": ["number", "string"],
    "date": ["string", "number"],
    "category": ["string", "number"],
    "boolean": ["boolean", "string", "number"],
}
_REFUSALS = {
    "400": "The body is not JSON of the right shape.",
    "413": "The body is too large, or holds too many records.",
    "415": "The body is compressed, or in another format.",
    "422": "A record or a parameter cannot be read.",
}


def describe_service(predictor: Predictor) -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {"title": predictor.name, "version": predictor.card.fingerprint},
        "paths": _paths(predictor.schema),
        "components": {"schemas": _components(predictor.schema)},
    }


def _paths(schema: Schema) -> dict[str, Any]:
    health = {"get": {"responses": {"200": _response("The model's name and fingerprint.")}}}
    value = {"type": ["string", "number", "boolean"], "description": "In the target's own type."}
    whole_answer = _object(_answer_properties(schema) | {"prediction": value})
    return {
        "/predict": _post(
            f"Predict {schema.target.name} for one record, or for a list.",
            request={_JSON: _one_or_many("Record")},
            response={_JSON: _one_or_many("Answer")},
        ),
        "/invocations": _post(
            "Predict as MLflow's scoring server does. A parameter gives whole answers.",
            request={
                _JSON: _mlflow_request(),
                "text/csv": _STRING,
                "application/vnd.apache.parquet": _STRING,
            },
            response={_JSON: _object({"predictions": _list({"oneOf": [value, whole_answer]})})},
        ),
        "/score": _post(
            "Score a table's bytes, and answer in the same format with every column kept.",
            request=_TABLE,
            response=_TABLE,
            parameters=_PARAMETERS | {"name": _STRING},
        ),
        "/health": health,
        "/ping": health,
    }


def _components(schema: Schema) -> dict[str, Any]:
    columns = {column.name: _column_schema(column, schema) for column in schema.features}
    refusal = {
        "error": _STRING,
        "position": _INTEGER,
        "line": _INTEGER,
        "column": {"type": ["string", "null"]},
        "cause": _STRING,
    }
    return {
        "Record": _object(columns) | {"required": list(columns)},
        "Answer": _object(_answer_properties(schema)),
        "Refusal": _object(refusal),
    }


def _post(
    summary: str,
    *,
    request: dict[str, Any],
    response: dict[str, Any],
    parameters: dict[str, Any] = _PARAMETERS,
) -> dict[str, Any]:
    """A POST operation. `request` and `response` map media types to schemas."""
    responses = {"200": _response("An answer for each record.", response)}
    for status, description in _REFUSALS.items():
        responses[status] = _response(description, {_JSON: _ref("Refusal")})
    operation = {
        "summary": summary,
        "parameters": [
            {"name": name, "in": "query", "schema": schema} for name, schema in parameters.items()
        ],
        "requestBody": {"required": True, "content": _content(request)},
        "responses": responses,
    }
    return {"post": operation}


def _response(description: str, bodies: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "description": description,
        "headers": {name: {"schema": _STRING} for name in (FINGERPRINT_HEADER, WARNINGS_HEADER)},
        "content": _content(bodies or {_JSON: {"type": "object"}}),
    }


def _content(schemas: dict[str, Any]) -> dict[str, Any]:
    return {media_type: {"schema": schema} for media_type, schema in schemas.items()}


def _mlflow_request() -> dict[str, Any]:
    rows = _list({"type": "array"})
    any_form = {"anyOf": [_list(_ref("Record")), rows, {"type": "object"}]}
    return _object(
        {
            "dataframe_records": _list(_ref("Record")),
            "dataframe_split": _object({"columns": _STRINGS, "data": rows}),
            "instances": any_form,
            "inputs": any_form,
            "params": _object(_PARAMETERS),
        }
    )


def _answer_properties(schema: Schema) -> dict[str, Any]:
    target = schema.target
    properties: dict[str, Any]
    if target.classes:
        properties = {
            "prediction": {"type": "string", "enum": target.classes},
            "probabilities": _object(dict.fromkeys(target.classes, _NUMBER)),
            "prediction_set": _STRINGS,
        }
    else:
        meaning = f"The {target.statistic or 'mean'} of {target.name}"
        if schema.exposure:
            meaning += f", over the given {schema.exposure}"
        prediction = _NUMBER | {"description": f"{meaning}."}
        properties = {"prediction": prediction, "low": _NUMBER, "high": _NUMBER}
    return properties | {"reasons": _STRINGS, "warnings": _STRINGS}


def _column_schema(column: Column, schema: Schema) -> dict[str, Any]:
    types = _TYPES_BY_KIND.get(column.kind, ["string"])
    text = f"{column.kind}: {column.describe()}"
    if column.name == schema.exposure:
        text += ". The exposure: the prediction is proportional to it, and 1 gives the rate."
        return {"type": types, "minimum": 0, "description": text}
    if column.name in schema.series:
        text += ". Names the series; a new one gets a guess from the others."
    column_schema = {"type": [*types, "null"], "description": text}
    levels = column.levels if isinstance(column, CategoryColumn) else getattr(column, "order", [])
    if levels:
        column_schema["examples"] = levels[:_MAX_EXAMPLES]
    return column_schema


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(name: str) -> dict[str, Any]:
    return {"oneOf": [_ref(name), _list(_ref(name))]}
