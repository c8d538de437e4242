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
from typing import Any, NamedTuple

from google.protobuf import empty_pb2, message, unknown_fields, wrappers_pb2

from peoplecli.errors import ModelError
from peoplecli.model import stored
from peoplecli.model.card import Card
from peoplecli.model.model import CoreGraph
from peoplecli.schema.schema import Schema

# The metadata that "checksum" covers.
_CHECKSUMMED_KEYS = ("schema", "model", "inputs", "core", "rows_per_run")
TRAINING_FILES = "training_files"

# Field numbers in ONNX's ModelProto.
_IR_VERSION = 1
_GRAPH = 7
_OPSET = 8
_METADATA = 14
# In its GraphProto.
_NODE = 1
_INITIALIZER = 5
# In an entry of its metadata.
_KEY = 1
_VALUE = 2
# The wire types of protocol buffers.
_VARINT = 0
_LENGTH_DELIMITED = 2


class _Field(NamedTuple):
    """A field of a protocol buffer. `data` is bytes, or an int for a varint."""

    number: int
    data: Any


@dataclass(frozen=True)
class CoreSpan:
    """Where the core lies in the public graph. `signature` is a graph of its inputs and output."""

    first_node: int
    n_nodes: int
    n_initializers: int
    signature: bytes

    def cut_from(self, model_fields: list[_Field]) -> bytes:
        """The core as an ONNX model of its own. Concatenating protocol buffers merges them."""
        graph_fields = _parse_fields(dict(model_fields)[_GRAPH])
        nodes = [field for field in graph_fields if field.number == _NODE]
        initializers = [field for field in graph_fields if field.number == _INITIALIZER]
        core_nodes = nodes[self.first_node : self.first_node + self.n_nodes]
        core_initializers = initializers[: self.n_initializers]
        core_graph = self.signature + _serialise_fields(core_nodes + core_initializers)
        versions = [field for field in model_fields if field.number in (_IR_VERSION, _OPSET)]
        return _serialise_fields([*versions, _Field(_GRAPH, core_graph)])


@dataclass(frozen=True, eq=False)
class ExportFile:
    """An export that has been read and checked.

    `inputs` names each column's input. `training_files` has each one's size by its SHA-256.
    """

    source: str
    content: bytes
    version: int
    card: Card
    inputs: dict[str, str]
    core: CoreGraph
    training_files: dict[str, int]

    @classmethod
    def read(cls, path: Path) -> "ExportFile":
        try:
            return cls.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error

    @classmethod
    def parse(cls, content: bytes, source: str) -> "ExportFile":
        try:
            fields = _parse_fields(content)
            metadata = _read_metadata(fields)
            version = stored.check_version(source, int(metadata["format_version"]))
            checksummed = {key: metadata[key] for key in _CHECKSUMMED_KEYS}
            if metadata["checksum"] != stored.checksum(checksummed):
                raise ValueError("checksum")
            card = _read_card(metadata, version)
            core = _read_core(metadata, version, fields)
            training_files = dict(json.loads(metadata.get(TRAINING_FILES, "{}")))
            # Other runtimes read these two copies, which no checksum covers.
            classes = json.loads(metadata["classes"])
            fingerprint = metadata["fingerprint"]
            same_graph = version == 1 or metadata["graph_checksum"] == _graph_checksum(fields)
        except (message.DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged_error(source) from error
        same_copies = classes == card.schema.target.classes and fingerprint == card.fingerprint
        if not (same_graph and same_copies):
            raise edited_error(source)
        inputs = json.loads(metadata["inputs"])
        graph = CoreGraph(core, int(metadata["rows_per_run"]))
        return cls(source, content, version, card, inputs, graph, training_files)


def input_names(schema: Schema) -> dict[str, str]:
    """Each column's input has the column's name, unless that is empty or an output's."""
    output_names = ["label", "probabilities"] if schema.target.classes else ["prediction"]
    names = {column.name: column.name for column in schema.features}
    for column in ("", *output_names):
        if column in names:
            name = "input_" + column
            while name in names.values():
                name = "input_" + name
            names[column] = name
    return names


def export_metadata(
    card: Card, inputs: dict[str, str], core: CoreSpan, rows_per_run: int, public: bytes
) -> dict[str, str]:
    """The metadata to store in an export. `public` is the whole export without any."""
    document = stored.to_json(card)
    checksummed = {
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
        "checksum": stored.checksum(checksummed),
        "graph_checksum": _graph_checksum(_parse_fields(public)),
        **checksummed,
    }


def damaged_error(source: str) -> ModelError:
    return ModelError(
        f"{source} is damaged, or is not a people export. Copy it again, or run: people export NAME"
    )


def edited_error(source: str) -> ModelError:
    return ModelError(
        f"{source} was edited or damaged after its export: its graph or classes differ from those "
        "that passed parity. Copy it again, or run: people export NAME"
    )


def _read_metadata(model_fields: list[_Field]) -> dict[str, str]:
    metadata = {}
    for field in model_fields:
        if field.number == _METADATA:
            entry = dict(_parse_fields(field.data))
            metadata[entry[_KEY].decode()] = entry.get(_VALUE, b"").decode()
    return metadata


def _read_card(metadata: dict[str, str], version: int) -> Card:
    document = json.loads(metadata["model"]) | {"schema": json.loads(metadata["schema"])}
    if version == 1:
        document = stored.migrate_card(document)
    return stored.from_json(document, Card)


def _read_core(metadata: dict[str, str], version: int, model_fields: list[_Field]) -> bytes:
    if version < 3:
        return zlib.decompress(base64.b64decode(metadata["core"]))
    span = stored.from_json(json.loads(metadata["core"]), CoreSpan)
    return span.cut_from(model_fields)


def _graph_checksum(model_fields: list[_Field]) -> str:
    parts = [field.data for field in model_fields if field.number in (_GRAPH, _OPSET)]
    return stored.checksum(None, parts)


def _parse_fields(content: bytes) -> list[_Field]:
    """The top-level fields of a protocol buffer."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
    return [_Field(field.field_number, field.data) for field in fields]


def _serialise_fields(fields: list[_Field]) -> bytes:
    """The inverse of `_parse_fields`, for field numbers under 16 that hold bytes or an integer."""
    parts = []
    for number, data in fields:
        if isinstance(data, bytes):
            wire_type = _LENGTH_DELIMITED
            wrapped = wrappers_pb2.BytesValue(value=data)
        else:
            wire_type = _VARINT
            wrapped = wrappers_pb2.Int64Value(value=data)
        # A wrapper encodes the value as its field 1. Swap that one-byte tag for this field's.
        tag = bytes([number << 3 | wire_type])
        parts.append(tag + wrapped.SerializeToString()[1:])
    return b"".join(parts)
