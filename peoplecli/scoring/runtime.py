"""Runs an export with onnxruntime.

An export holds its graph twice: with public inputs, and in its metadata as a numeric core that
takes `Rows`. Scoring runs the core, which spares onnxruntime a Python string for every cell.
"""

import base64
import json
import zlib
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime

from peoplecli.arrays import Floats
from peoplecli.errors import ModelError
from peoplecli.model.card import FORMAT_VERSION, Card, check_version, checksum
from peoplecli.schema.rows import Rows

_SEALED = ("schema", "model", "inputs", "core", "rows_per_run")


class Engine(Protocol):
    """Anything that turns rows into `[N, classes]` probabilities, from any thread."""

    @property
    def card(self) -> Card: ...

    @property
    def name(self) -> str: ...

    def probabilities(self, rows: Rows) -> Floats: ...


def export_metadata(
    card: Card, inputs: dict[str, str], core: bytes, rows_per_run: int
) -> dict[str, str]:
    model = card.to_json()
    sealed = {
        "schema": json.dumps(model.pop("schema")),
        "model": json.dumps(model),
        "inputs": json.dumps(inputs),
        "core": base64.b64encode(zlib.compress(core)).decode(),
        "rows_per_run": str(rows_per_run),
    }
    return {
        "format_version": str(FORMAT_VERSION),
        "classes": json.dumps(card.schema.target.classes),
        "fingerprint": card.fingerprint,
        "checksum": checksum(sealed),
        **sealed,
    }


def open_session(graph: bytes, *, optimise: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The caller's threads do the sharing out. Left to count cores itself, onnxruntime also tries
    # to pin threads to cores that a restricted CPU set forbids.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxEngine:
    name = "onnx"

    def __init__(self, content: bytes, source: str) -> None:
        self.content = content
        try:
            metadata = open_session(content, optimise=False).get_modelmeta().custom_metadata_map
            check_version(source, int(metadata["format_version"]))
            if metadata["checksum"] != checksum({key: metadata[key] for key in _SEALED}):
                raise ValueError("checksum")
            self._core = open_session(zlib.decompress(base64.b64decode(metadata["core"])))
        except ModelError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise ModelError(
                f"{source} is damaged, or is not a people export. "
                "Copy it again, or run: people export onnx"
            ) from error
        stored = json.loads(metadata["model"]) | {"schema": json.loads(metadata["schema"])}
        self.card = Card.from_json(stored)
        self.inputs: dict[str, str] = json.loads(metadata["inputs"])
        self.rows_per_run = int(metadata["rows_per_run"])
        self._takes = [each.name for each in self._core.get_inputs()]

    @classmethod
    def from_file(cls, path: Path) -> "OnnxEngine":
        try:
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error

    def probabilities(self, rows: Rows) -> Floats:
        result = np.empty((len(self.card.schema.target.classes), len(rows)), dtype=np.float32)
        for start in range(0, len(rows), self.rows_per_run):
            span = slice(start, start + self.rows_per_run)
            part = rows[span]
            result[:, span] = self._core.run(None, {n: getattr(part, n) for n in self._takes})[0]
        return result.T
