"""Builds an export, checks it, and only then writes it."""

from pathlib import Path

import msgspec
import onnx

from peoplecli.arrays import Array
from peoplecli.errors import ModelError
from peoplecli.events import Advance, Note, Progress
from peoplecli.exporting.core import core_graph
from peoplecli.exporting.graph import public_graph
from peoplecli.exporting.parity import check_directions, check_parity, real_cells
from peoplecli.exporting.results import TOLERANCE, Export
from peoplecli.inference.engines import OnnxEngine
from peoplecli.learning.loading import TorchEngine
from peoplecli.messages import listed, option, quoted
from peoplecli.model.card import Card
from peoplecli.model.export_file import ExportFile
from peoplecli.model.file import save_export
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.schema.columns import CategoryColumn


def export_model(model: Model, path: Path, progress: Progress) -> Export:
    check_outputs([path], [model])
    progress(Advance(f"Exporting {model.name}", 0, None))
    cells = real_cells(model)
    engine = build_export(model, cells)
    checks = check_parity(model, engine, cells)
    difference = max(check.max_abs_diff for check in checks)
    mismatches = sum(check.label_mismatches for check in checks)
    if not all(check.passed for check in checks):
        raise ModelError(
            f"The export of {quoted(model.name)} failed parity: its outputs differ from "
            f"PyTorch's by up to {difference:.2g} (the limit is {TOLERANCE:g}), and {mismatches} "
            f"labels differ. {path} was not written.",
            hint=f"Retrain, or score with {option('engine', choice='torch')}.",
        )
    directions = check_directions(model, engine.export, cells)
    if broken := [check.column for check in directions if check.against]:
        raise ModelError(
            f"The export of {quoted(model.name)} breaks the direction promised for "
            f"{listed(broken)}. {path} was not written.",
            hint="Retrain it.",
        )
    if cells is None:
        text = "The training rows cannot be read again, so parity was checked on made-up rows."
        # Rows from a frame or a pipe were never going to be found.
        progress(Note(text, warning=bool(model.origin and model.origin.data[0].digest)))
    save_export(model, path, engine.export.content)
    return Export(
        name=model.name,
        path=path,
        rows_checked=sum({check.kind: check.rows for check in checks}.values()),
        max_abs_diff=difference,
        label_mismatches=mismatches,
        checks=checks,
        directions=directions,
    )


def build_export(model: Model, cells: list[Array] | None) -> OnnxEngine:
    network = TorchEngine(model.card.schema, model.architecture, model.weights)
    card = _with_spellings(model.card, cells) if cells else model.card
    graph = public_graph(core_graph(network), card.without_pooled_names(), network.rows_per_run)
    onnx.checker.check_model(graph, full_check=not card.schema.texts)
    source = f"The export of {quoted(model.name)}"
    return OnnxEngine(ExportFile.parse(graph.SerializeToString(), source))


def _with_spellings(card: Card, cells: list[Array]) -> Card:
    """Training has learnt those of its data, but not of a test file, nor any in format 1."""
    schema = card.schema
    raw = {c.name: set(own) for c, own in zip(schema.in_row_order, cells, strict=True)}
    features = [
        c.with_spellings(raw[c.name], schema.missing) if isinstance(c, CategoryColumn) else c
        for c in schema.features
    ]
    return msgspec.structs.replace(card, schema=msgspec.structs.replace(schema, features=features))
