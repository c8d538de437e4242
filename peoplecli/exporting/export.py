"""Builds an export, checks it, and only then keeps it: in the model's file, or as an .onnx file.

Only the step that records the PyTorch pipeline imports torch. A model that holds its checked graph
is exported again, after a new decision, without it.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx

from peoplecli.arrays import Array
from peoplecli.errors import ModelError
from peoplecli.events import Advance, Note, Progress
from peoplecli.exporting.graph import public_graph
from peoplecli.exporting.parity import (
    check_directions,
    check_parity,
    largest_difference,
    real_cells,
)
from peoplecli.exporting.results import TOLERANCE, DirectionCheck, Export, ParityCheck
from peoplecli.files.check import check_destination
from peoplecli.inference.engines import Engine, OnnxEngine, edge_cells, encode_cells
from peoplecli.messages import listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.model.export_file import TRAINING_FILES, ExportFile
from peoplecli.model.file import save_export, tested_fit, with_tested_fit
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import CoreGraph, Model
from peoplecli.schema.columns import CategoryColumn


@dataclass(frozen=True)
class CheckedExport:
    """An export in memory, with the results of its checks."""

    export: ExportFile
    checks: list[ParityCheck]
    directions: list[DirectionCheck]
    used_real_rows: bool

    @property
    def max_abs_diff(self) -> float:
        return max(check.max_abs_diff for check in self.checks)

    @property
    def label_mismatches(self) -> int:
        return sum(check.label_mismatches for check in self.checks)

    @property
    def failure(self) -> str | None:
        """Why it must not be used, as the rest of a sentence about it."""
        if not all(check.passed for check in self.checks):
            return (
                "failed parity: its outputs differ from PyTorch's by up to "
                f"{self.max_abs_diff:.2g} (the limit is {TOLERANCE:g}), and "
                f"{self.label_mismatches} labels differ"
            )
        broken = [check.column for check in self.directions if check.against]
        return f"breaks the direction promised for {listed(broken)}" if broken else None


def with_checked_graph(model: Model, progress: Progress) -> Model:
    """A new model with its core graph, or with a warning if that fails a check."""
    tested = tested_fit(model)
    if tested and model.card.schema.other_features:  # Only their importance needs that fit.
        model = with_tested_fit(model, _as_graph(replace(tested, origin=None)))
    graph, network = _recorded(model)
    failure = _checked(model, graph, network).failure
    if failure is None:
        return replace(model, graph=graph)
    text = f"The model's ONNX graph {failure}. The model answers through PyTorch instead."
    progress(Note(text, warning=True, hint="To export it, train it again with another seed."))
    return replace(model, run=replace(model.run, failed_parity=True))


def _as_graph(tested: Model) -> Model:
    """A tested fit with a graph in place of its weights, if that agrees with PyTorch."""
    schema = tested.card.schema
    graph, network = _recorded(tested)
    rows = encode_cells(schema, edge_cells(schema))
    outputs = OnnxEngine(graph, schema).outputs(rows)
    if largest_difference(outputs, network.outputs(rows), schema.target.scale) > TOLERANCE:
        return tested
    return replace(tested, graph=graph, weights={})


def check_export(model: Model, export: ExportFile | None, *, reuse_graph: bool) -> CheckedExport:
    """The checks of this export of the model, or of a new one.

    With `reuse_graph`, any graph that passed parity in training stands in for PyTorch.
    """
    reference: Engine
    if reuse_graph and model.graph:
        graph = model.graph
        reference = OnnxEngine(graph, model.card.schema)
    else:
        graph, reference = _recorded(model)
    if export is None:
        return _checked(model, graph, reference)
    return _with_checks(model, export, reference, real_cells(model))


def export_model(model: Model, path: Path, progress: Progress, *, reuse_graph: bool) -> Export:
    """Writes the export if it passes `check_export`."""
    check_destination(path)
    check_outputs([path], [model])
    progress(Advance(f"Exporting {model.name}", 0, None))
    candidate = check_export(model, None, reuse_graph=reuse_graph)
    if candidate.failure:
        raise ModelError(
            f"The export of {quoted(model.name)} {candidate.failure}. {path} was not written.",
            hint=f"Retrain, or score with {option('engine', choice='torch')}.",
        )
    if not candidate.used_real_rows:
        text = "The training rows cannot be read again, so parity was checked on made-up rows."
        # Rows from a frame or a pipe were never going to be found.
        progress(Note(text, warning=bool(model.origin and model.origin.data[0].digest)))
    save_export(model, path, candidate.export.content)
    rows_by_kind = {check.kind: check.rows for check in candidate.checks}
    return Export(
        name=model.name,
        path=path,
        rows_checked=sum(rows_by_kind.values()),
        max_abs_diff=candidate.max_abs_diff,
        label_mismatches=candidate.label_mismatches,
        checks=candidate.checks,
        directions=candidate.directions,
    )


def _recorded(model: Model) -> tuple[CoreGraph, Engine]:
    """The core graph of the model's PyTorch pipeline, and that pipeline to check it against."""
    from peoplecli.exporting.core import core_graph
    from peoplecli.learning.loading import TorchEngine

    network = TorchEngine(model.card.schema, model.architecture, model.weights)
    content = core_graph(network.pipeline, model.card.schema).SerializeToString()
    return CoreGraph(content, network.rows_per_run), network


def _checked(model: Model, graph: CoreGraph, reference: Engine) -> CheckedExport:
    cells = real_cells(model)
    card = _with_spellings(model.card, cells) if cells else model.card
    core = onnx.load_from_string(graph.content).graph
    whole = public_graph(core, card.without_pooled_names(), graph.rows_per_run)
    if model.origin:
        whole.metadata_props.add(key=TRAINING_FILES, value=json.dumps(model.origin.sizes_by_digest))
    # The checker cannot infer shapes through onnxruntime's Tokenizer.
    onnx.checker.check_model(whole, full_check=not card.schema.texts)
    export = ExportFile.parse(whole.SerializeToString(), f"The export of {quoted(model.name)}")
    return _with_checks(model, export, reference, cells)


def _with_checks(
    model: Model, export: ExportFile, reference: Engine, cells: list[Array] | None
) -> CheckedExport:
    return CheckedExport(
        export,
        check_parity(model.card.schema, reference, export, cells),
        check_directions(model, export, cells),
        used_real_rows=cells is not None,
    )


def _with_spellings(card: Card, cells: list[Array]) -> Card:
    """The card with each category's spellings in these cells.

    Training has recorded those of its own table, but not of a test file, nor any in format 1.
    """
    schema = card.schema
    names = [column.name for column in schema.in_row_order]
    cells_by_name = dict(zip(names, cells, strict=True))
    features = [
        column.with_spellings(set(cells_by_name[column.name]), schema.missing)
        if isinstance(column, CategoryColumn)
        else column
        for column in schema.features
    ]
    return msgspec.structs.replace(card, schema=msgspec.structs.replace(schema, features=features))
