"""Holds an export to PyTorch, from raw cells, through the scorer and through the public inputs."""

from contextlib import suppress

import numpy as np

from peoplecli.arrays import Array, Floats
from peoplecli.errors import DataError
from peoplecli.exporting.results import TOLERANCE, ParityCheck
from peoplecli.inference.engines import OnnxEngine, edge_cells, encode_cells, run_public_graph
from peoplecli.learning.engine import TorchEngine
from peoplecli.model.model import Model
from peoplecli.schema.reading import RowReader
from peoplecli.tables.cells import as_text
from peoplecli.tasks import Classification, Target

_REAL_ROWS = 2_000
_OUTSIZE = 20  # Standard deviations of the target, from the typical output.


def real_cells(model: Model) -> list[Array] | None:
    """The first rows of the model's own files as raw columns, if any file is still there."""
    if not model.origin or not model.path:
        return None
    card, origin, parts = model.card, model.origin, []
    for file in (*origin.data[:1], *origin.test[:1]):
        with suppress(DataError), card.open(file.find(model.path.parent), origin.options) as table:
            reader = RowReader(table, card.schema)
            block = next((b for piece in reader.pieces() if len((b := piece()).lines)), None)
            if block:
                parts.append(
                    [
                        block.floats[at][:_REAL_ROWS]
                        if column.array == "numbers"
                        else column.encode(block.cells[at][:_REAL_ROWS])
                        if column.array == "texts"
                        else as_text(block.cells[at][:_REAL_ROWS]).fill_null("").to_numpy()
                        for column, at in zip(
                            card.schema.in_row_order, reader.positions, strict=True
                        )
                    ]
                )
    return [np.concatenate(column) for column in zip(*parts, strict=True)] or None


def check_parity(model: Model, engine: OnnxEngine, real: list[Array] | None) -> list[ParityCheck]:
    schema, exported = model.card.schema, engine.export.card.schema
    network, checks = TorchEngine(schema, model.architecture, model.weights), []
    for kind, cells in {"real": real, "edge": edge_cells(schema)}.items():
        if cells is None:
            continue
        expected = network.outputs(encode_cells(schema, cells))
        scored = engine.outputs(encode_cells(exported, cells))
        *labels, public = run_public_graph(engine.export, cells)
        results = {
            "scorer": (scored, exported.target.predictions(scored, None).labels),
            "public inputs": (public.reshape(len(expected), -1), labels[0] if labels else []),
        }
        checks += [
            ParityCheck(
                kind=kind,
                through=through,
                rows=len(expected),
                max_abs_diff=largest_difference(found, expected, schema.target.scale),
                label_mismatches=_count_mismatches(schema.target, expected, np.array(said, object)),
            )
            for through, (found, said) in results.items()
        ]
    return checks


def _units(expected: Floats, scale: float) -> Floats:
    """What each difference is measured in. A float32's rounding grows with an outsize output."""
    return np.fmax(scale, np.abs(expected - np.median(expected, axis=0)) / _OUTSIZE)


def largest_difference(found: Floats, expected: Floats, scale: float) -> float:
    """The largest difference, in `_units`. A regression's public graph gives one output alone."""
    expected = expected[:, : found.shape[1]]
    largest = (np.abs(found - expected) / _units(expected, scale)).max()
    return float(largest) if np.isfinite(largest) else np.inf


def _count_mismatches(target: Target, expected: Floats, labels: Array) -> int:
    if not isinstance(target, Classification):
        return 0
    differs = labels != np.array(target.classes, dtype=object)[target.decide(expected)]
    return int((differs & (target.margins(expected) > TOLERANCE)).sum())
