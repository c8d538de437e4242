"""What runs a model: the protocol, and onnxruntime on a model's graph or on its export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import onnxruntime
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.errors import ModelError
from peoplecli.model.export_file import ExportFile, damaged_error, edited_error
from peoplecli.model.model import CoreGraph, Model
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tables.cells import blanked

ExportState = Literal["current", "stale", "missing", "damaged"]

_MIN_EDGE_ROWS = 500
# Rows for missing, unseen and extreme values, beyond one for each level of a category.
_EDGE_ROWS_BESIDE_LEVELS = 200
# Two forms of one graph differ only by rounding.
_SAME_GRAPH_TOLERANCE = 1e-5
# Texts up to this length share blocks, as padding them costs little.
_SHORT_TEXT_CHARACTERS = 64
_CORE_BLOCKS_PER_PUBLIC_RUN = 8


class Engine(Protocol):
    """Anything that turns rows into the target's `[N, outputs]`, from any thread."""

    def outputs(self, rows: Rows) -> Floats: ...


class OnnxEngine:
    """A core graph, run in onnxruntime."""

    def __init__(self, graph: CoreGraph, schema: Schema) -> None:
        self.graph = graph
        self._schema = schema
        self._session = open_session(graph.content)
        # In an export, the core's names have a prefix that ends in "/".
        self._input_names = {
            node.name.rpartition("/")[2]: node.name for node in self._session.get_inputs()
        }

    def outputs(self, rows: Rows) -> Floats:
        block_size = self.graph.rows_per_run
        has_texts = len(rows.texts) > 0
        if len(rows) <= (1 if has_texts else block_size):
            return self._run(rows).T
        if not has_texts:
            starts = range(0, len(rows), block_size)
            parts = [self._run(rows[start : start + block_size]) for start in starts]
            return np.concatenate(parts, axis=1).T
        blocks = _blocks_by_text_length(rows, block_size)
        outputs = np.concatenate([self._run(rows[block]) for block in blocks], axis=1)
        original_order = np.argsort(np.concatenate(blocks))
        return outputs[:, original_order].T

    def _run(self, rows: Rows) -> Floats:
        """The `[outputs, N]` of one block."""
        if not len(rows):
            return no_outputs(self._schema).T
        arrays = {"numbers": rows.numbers, "codes": rows.codes}
        for index, texts in enumerate(rows.texts):
            # The graph cuts texts here too, but only after it has copied and searched them whole.
            cut_texts = [text[:MOST_CHARACTERS] for text in texts]
            arrays[f"text_{index}"] = np.array(cut_texts, dtype=object)
        feed = {name: arrays[key] for key, name in self._input_names.items()}
        outputs: Floats = self._session.run(None, feed)[0]
        return outputs


class ExportEngine(OnnxEngine):
    """The core of an export, which also describes its model."""

    def __init__(self, export: ExportFile) -> None:
        self.export = export
        self.card = export.card
        try:
            super().__init__(export.core, export.card.schema)
            is_intact = export.version > 1 or self._matches_public_graph()
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise damaged_error(export.source) from error
        if not is_intact:
            raise edited_error(export.source)

    @classmethod
    def open(cls, path: Path) -> "ExportEngine":
        return cls(ExportFile.read(path))

    def _matches_public_graph(self) -> bool:
        """Whether the core scores as the public graph does, which format 1's checksum omits."""
        schema = self.card.schema
        target = schema.target.require_classes("Format 1")
        cells = edge_cells(schema)
        category_cells = cells[len(schema.numbers) :]
        for column, values in zip(schema.categories, category_cells, strict=True):
            # Keep the two missing cells at the top, and after them use only the stored levels.
            levels = np.array(column.levels or [""], dtype=object)
            values[2:] = np.resize(levels, len(values) - 2)
        core_probabilities = self.outputs(encode_cells(schema, cells))
        labels, probabilities = run_public_graph(self.export, cells)
        expected_labels = np.array(target.predictions(probabilities, None).labels, dtype=object)
        if (labels != expected_labels).any():
            return False
        return np.allclose(probabilities, core_probabilities, rtol=0, atol=_SAME_GRAPH_TOLERANCE)


def _blocks_by_text_length(rows: Rows, block_size: int) -> list[Integers]:
    """Blocks of row numbers, shortest texts first, within each of which lengths at most double.

    The graph pads each text to the longest in its block.
    """
    lengths = np.max([[len(text) for text in column] for column in rows.texts], axis=0)
    order = np.argsort(lengths, kind="stable")
    log_lengths = np.log2(lengths[order].clip(_SHORT_TEXT_CHARACTERS, MOST_CHARACTERS)).astype(int)
    bands = np.split(order, np.flatnonzero(np.diff(log_lengths)) + 1)
    return [
        band[start : start + block_size]
        for band in bands
        for start in range(0, len(band), block_size)
    ]


def no_outputs(schema: Schema) -> Floats:
    """An engine's `[0, outputs]` for no rows."""
    dtype = np.float32 if schema.target.classes else np.float64
    return np.empty((0, schema.target.n_outputs), dtype)


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The caller's threads provide the parallelism. Left to count cores itself, onnxruntime also
    # tries to pin threads to cores that a restricted CPU set forbids.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # Fatal errors only.
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_public_graph(export: ExportFile, cells: Sequence[Array]) -> list[Array]:
    """The export's own outputs, for raw columns in row order, as any other runtime gets them."""
    session = open_session(export.content)
    block_size = _CORE_BLOCKS_PER_PUBLIC_RUN * export.core.rows_per_run
    names = [export.inputs[column.name] for column in export.card.schema.in_row_order]
    parts = []
    for start in range(0, len(cells[0]), block_size):
        block = [values[start : start + block_size] for values in cells]
        parts.append(session.run(None, dict(zip(names, block, strict=True))))
    return [np.concatenate(output) for output in zip(*parts, strict=True)]


def edge_cells(schema: Schema) -> list[Array]:
    """Made-up raw columns that hold every level, and missing, unseen and extreme values."""
    rng = np.random.default_rng(0)
    n_levels = max((len(column.levels) for column in schema.categories), default=0)
    n_rows = max(_MIN_EDGE_ROWS, n_levels + _EDGE_ROWS_BESIDE_LEVELS)
    return [column.edge_cells(rng, n_rows) for column in schema.in_row_order]


def encode_cells(schema: Schema, cells: Sequence[Array]) -> Rows:
    """Raw columns, read as the scorer would read them."""
    columns = []
    for column, values in zip(schema.in_row_order, cells, strict=True):
        if column.array == "numbers":
            columns.append(values)
        else:
            texts = blanked(pl.Series(values.tolist(), dtype=pl.String), schema.missing)
            columns.append(column.encode(texts))
    return schema.rows(columns, len(cells[0]))


def saved_export(model: Model) -> tuple[ExportState, ExportEngine | ModelError | None]:
    """The state of a model's export, with its engine if current, or its error if damaged."""
    path = model.export_path
    if path is None or not path.exists():
        return "missing", None
    try:
        export = ExportFile.read(path)
        if export.card.fingerprint != model.card.fingerprint:
            return "stale", None
        return "current", ExportEngine(export)
    except ModelError as error:
        return "damaged", error
