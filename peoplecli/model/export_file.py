"""The metadata of an export, read and written without the `onnx` package.

An export holds its graph twice: with public inputs, and in its metadata as a core that takes
`Rows`. Scoring runs the core, which spares onnxruntime a Python string for every category. A
checksum ties the two together, so that scores never come from another graph than the one shipped.
"""

import base64
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import empty_pb2, message, unknown_fields

from peoplecli.errors import ModelError
from peoplecli.model import stored
from peoplecli.model.card import Card

_SEALED = ("schema", "model", "inputs", "core", "rows_per_run")
# Field numbers in ONNX's ModelProto.
_GRAPH, _OPSET, _METADATA = 7, 8, 14


@dataclass(frozen=True, eq=False)
class ExportFile:
    """`inputs` names each column's input. Format 1 has no checksum of the public graph."""

    source: str
    content: bytes
    version: int
    card: Card
    inputs: dict[str, str]
    core: bytes
    rows_per_run: int

    @classmethod
    def read(cls, path: Path) -> "ExportFile":
        try:
            return cls.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error

    @classmethod
    def parse(cls, content: bytes, source: str) -> "ExportFile":
        try:
            fields = _fields(content)
            entries = [dict(_fields(data)) for number, data in fields if number == _METADATA]
            metadata = {entry[1].decode(): entry.get(2, b"").decode() for entry in entries}
            version = stored.check_version(source, int(metadata["format_version"]))
            if metadata["checksum"] != stored.checksum({key: metadata[key] for key in _SEALED}):
                raise ValueError("checksum")
            document = json.loads(metadata["model"]) | {"schema": json.loads(metadata["schema"])}
            card = stored.from_json(
                stored.migrate_card(document) if version == 1 else document, Card
            )
            public = [json.loads(metadata["classes"]), metadata["fingerprint"]]
            intact = version == 1 or metadata["graph_checksum"] == _graph_checksum(fields)
            core = zlib.decompress(base64.b64decode(metadata["core"]))
        except (message.DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(source) from error
        if not intact or public != [card.schema.target.classes, card.fingerprint]:
            raise edited(source)
        inputs, rows_per_run = json.loads(metadata["inputs"]), int(metadata["rows_per_run"])
        return cls(source, content, version, card, inputs, core, rows_per_run)


def export_metadata(
    card: Card, inputs: dict[str, str], core: bytes, rows_per_run: int, public: bytes
) -> dict[str, str]:
    """`public` is the whole export, before it has any metadata."""
    document = stored.to_json(card)
    sealed = {
        "schema": json.dumps(document.pop("schema")),
        "model": json.dumps(document),
        "inputs": json.dumps(inputs),
        "core": base64.b64encode(zlib.compress(core)).decode(),
        "rows_per_run": str(rows_per_run),
    }
    return {
        "format_version": str(stored.FORMAT_VERSION),
        "task": card.schema.target.task,
        "classes": json.dumps(card.schema.target.classes),
        "fingerprint": card.fingerprint,
        "checksum": stored.checksum(sealed),
        "graph_checksum": _graph_checksum(_fields(public)),
        **sealed,
    }


def damaged(source: str) -> ModelError:
    return ModelError(
        f"{source} is damaged, or is not a people export. Copy it again, or run: people export onnx"
    )


def edited(source: str) -> ModelError:
    return ModelError(
        f"{source} was edited or damaged after its export: its graph or classes differ from those "
        "that passed parity. Copy it again, or run: people export onnx"
    )


def _fields(content: bytes) -> list[tuple[int, bytes]]:
    """The top-level fields of a protocol buffer, by number."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
    return [(field.field_number, field.data) for field in fields]


def _graph_checksum(fields: list[tuple[int, bytes]]) -> str:
    return stored.checksum(None, (data for number, data in fields if number in (_GRAPH, _OPSET)))
