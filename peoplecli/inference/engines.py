"""What runs a model: the protocol, and onnxruntime on an export."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
import onnxruntime
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.errors import ModelError
from peoplecli.model.export_file import ExportFile, damaged, edited
from peoplecli.model.model import Model
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tables.cells import blanked
from peoplecli.tasks import Classification

ExportState = Literal["current", "stale", "missing", "damaged"]

_EDGE_ROWS = 500
# Two forms of one graph differ only by rounding.
_SAME_GRAPH = 1e-5


class Engine(Protocol):
    """Anything that turns rows into the target's `[N, outputs]`, from any thread."""

    def outputs(self, rows: Rows) -> Floats: ...


class OnnxEngine:
    """The core of an export, run in onnxruntime."""

    def __init__(self, export: ExportFile) -> None:
        self.export = export
        try:
            self._core = open_session(export.core)
            self._inputs = {i.name.rpartition("/")[2]: i.name for i in self._core.get_inputs()}
            same = export.version > 1 or self._matches_public_graph()
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise damaged(export.source) from error
        if not same:
            raise edited(export.source)

    def outputs(self, rows: Rows) -> Floats:
        step = self.export.rows_per_run
        if len(rows) <= (1 if len(rows.texts) else step):
            return self._run(rows).T
        if not len(rows.texts):
            parts = [self._run(rows[start : start + step]) for start in range(0, len(rows), step)]
            return np.concatenate(parts, axis=1).T
        blocks = _blocks_of_like_length(rows, step)
        found = np.concatenate([self._run(rows[block]) for block in blocks], axis=1)
        return found[:, np.argsort(np.concatenate(blocks))].T

    def _run(self, rows: Rows) -> Floats:
        if not len(rows):
            return no_outputs(self.export.card.schema).T
        # The graph reads no further, and would first copy and search the whole of a long text.
        feed = {
            f"text_{at}": np.array([text[:MOST_CHARACTERS] for text in texts], dtype=object)
            for at, texts in enumerate(rows.texts)
        }
        feed |= {"numbers": rows.numbers, "codes": rows.codes}
        found: Floats = self._core.run(None, {name: feed[k] for k, name in self._inputs.items()})[0]
        return found

    def _matches_public_graph(self) -> bool:
        """For format 1, whose checksum leaves the public graph out: the two must score alike."""
        schema = self.export.card.schema
        assert isinstance(schema.target, Classification)
        cells = edge_cells(schema)
        for column, own in zip(schema.categories, cells[len(schema.numbers) :], strict=True):
            own[2:] = np.resize(np.array(column.levels or [""], dtype=object), len(own) - 2)
        expected = self.outputs(encode_cells(schema, cells))
        labels, found = run_public_graph(self.export, cells)
        differs = labels != np.array(schema.target.predictions(found, None).labels, dtype=object)
        return not differs.any() and np.allclose(found, expected, rtol=0, atol=_SAME_GRAPH)


def _blocks_of_like_length(rows: Rows, size: int) -> list[Integers]:
    """Row numbers, shortest texts first. The graph pads each text to the longest in its block."""
    lengths = np.max([[len(text) for text in column] for column in rows.texts], axis=0)
    order = np.argsort(lengths, kind="stable")
    doublings = np.log2(lengths[order].clip(64, MOST_CHARACTERS)).astype(int)
    bands = np.split(order, np.flatnonzero(np.diff(doublings)) + 1)
    return [band[start : start + size] for band in bands for start in range(0, len(band), size)]


def no_outputs(schema: Schema) -> Floats:
    dtype = np.float32 if schema.target.classes else np.float64
    return np.empty((0, schema.target.n_outputs), dtype)


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The caller's threads do the sharing out. Left to count cores itself, onnxruntime also tries
    # to pin threads to cores that a restricted CPU set forbids.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_public_graph(export: ExportFile, cells: Sequence[Array]) -> list[Array]:
    """The export's own outputs, for raw columns in row order, as any other runtime gets them."""
    session, step = open_session(export.content), 8 * export.rows_per_run
    names = [export.inputs[column.name] for column in export.card.schema.in_row_order]
    parts = [
        session.run(
            None, {name: own[at : at + step] for name, own in zip(names, cells, strict=True)}
        )
        for at in range(0, len(cells[0]), step)
    ]
    return [np.concatenate(output) for output in zip(*parts, strict=True)]


def edge_cells(schema: Schema) -> list[Array]:
    """Made-up raw columns that hold every level, and missing, unseen and extreme values."""
    random = np.random.default_rng(0)
    n_rows = max([_EDGE_ROWS, *(len(column.levels) + 200 for column in schema.categories)])
    return [column.edge_cells(random, n_rows) for column in schema.in_row_order]


def encode_cells(schema: Schema, cells: Sequence[Array]) -> Rows:
    """Raw columns, read as the scorer would read them."""
    columns = [
        own
        if column.array == "numbers"
        else column.encode(blanked(pl.Series(own.tolist(), dtype=pl.String), schema.missing))
        for column, own in zip(schema.in_row_order, cells, strict=True)
    ]
    return schema.rows(columns, len(cells[0]))


def saved_export(model: Model) -> tuple[ExportState, OnnxEngine | ModelError | None]:
    """The state of a model's export, with its engine if current, or its error if damaged."""
    path = model.export_path
    if path is None or not path.exists():
        return "missing", None
    try:
        export = ExportFile.read(path)
        if export.card.fingerprint != model.card.fingerprint:
            return "stale", None
        return "current", OnnxEngine(export)
    except ModelError as error:
        return "damaged", error
