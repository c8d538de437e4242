"""The metadata of an export, read and written without the `onnx` package.

Scoring runs the core of the public graph, which takes `Rows` and so spares onnxruntime a Python
string for every category. The metadata says which nodes those are, and they are cut out of the
file's own bytes, so that scores never come from another graph than the one shipped. Formats 1 and
2 hold a second copy of the core in their metadata.
"""

import base64
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import empty_pb2, message, unknown_fields, wrappers_pb2

from peoplecli.errors import ModelError
from peoplecli.model import stored
from peoplecli.model.card import Card

_SEALED = ("schema", "model", "inputs", "core", "rows_per_run")
# Field numbers in ONNX's ModelProto, and in its GraphProto.
_IR_VERSION, _GRAPH, _OPSET, _METADATA = 1, 7, 8, 14
_NODE, _INITIALIZER = 1, 5


@dataclass(frozen=True)
class CoreSpan:
    """Where the core lies in the public graph. `signature` is a graph of its inputs and output."""

    first_node: int
    n_nodes: int
    n_initializers: int
    signature: bytes

    def cut_from(self, fields: list[tuple[int, bytes]]) -> bytes:
        """The core as a model of its own. Protocol buffers merge when they are laid end to end."""
        graph = _fields(dict(fields)[_GRAPH])
        nodes = [each for each in graph if each[0] == _NODE][self.first_node :][: self.n_nodes]
        constants = [each for each in graph if each[0] == _INITIALIZER][: self.n_initializers]
        shared = [each for each in fields if each[0] in (_IR_VERSION, _OPSET)]
        return _joined([*shared, (_GRAPH, self.signature + _joined(nodes + constants))])


@dataclass(frozen=True, eq=False)
class ExportFile:
    """An export that has been read and checked. `inputs` names each column's input."""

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
            if version < 3:
                core = zlib.decompress(base64.b64decode(metadata["core"]))
            else:
                core = stored.from_json(json.loads(metadata["core"]), CoreSpan).cut_from(fields)
        except (message.DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(source) from error
        if not intact or public != [card.schema.target.classes, card.fingerprint]:
            raise edited(source)
        inputs, rows_per_run = json.loads(metadata["inputs"]), int(metadata["rows_per_run"])
        return cls(source, content, version, card, inputs, core, rows_per_run)


def export_metadata(
    card: Card, inputs: dict[str, str], core: CoreSpan, rows_per_run: int, public: bytes
) -> dict[str, str]:
    """`public` is the whole export, before it has any metadata."""
    document = stored.to_json(card)
    sealed = {
        "schema": json.dumps(document.pop("schema")),
        "model": json.dumps(document),
        "inputs": json.dumps(inputs),
        "core": json.dumps(stored.to_json(core)),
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


def _joined(fields: list[tuple[int, bytes]]) -> bytes:
    """The inverse of `_fields`, for field numbers under 16 that hold bytes or a whole number."""
    parts: list[bytes] = []
    for number, data in fields:
        is_bytes = isinstance(data, bytes)
        wrapper = wrappers_pb2.BytesValue if is_bytes else wrappers_pb2.Int64Value
        parts += bytes([number << 3 | 2 * is_bytes]), wrapper(value=data).SerializeToString()[1:]
    return b"".join(parts)


def _graph_checksum(fields: list[tuple[int, bytes]]) -> str:
    return stored.checksum(None, (data for number, data in fields if number in (_GRAPH, _OPSET)))
