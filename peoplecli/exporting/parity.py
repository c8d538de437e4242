"""Holds an export to PyTorch, from raw cells, and to its promised directions."""

from contextlib import suppress

import numpy as np

from peoplecli.arrays import Array, Floats
from peoplecli.errors import DataError
from peoplecli.exporting.results import TOLERANCE, DirectionCheck, ParityCheck
from peoplecli.inference.engines import OnnxEngine, edge_cells, encode_cells, run_public_graph
from peoplecli.learning.loading import TorchEngine
from peoplecli.model.export_file import ExportFile
from peoplecli.model.model import Model
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.read import RowReader
from peoplecli.tables.cells import as_text
from peoplecli.tasks import Classification, Target

_REAL_ROWS = 2_000
_OUTSIZE = 20  # Standard deviations of the target, from the typical output.
_ROWS, _EVEN_STEPS = 100, 30
# Runtimes may round two rows of one batch differently, by about a float32's last digit.
_ROUNDING = 2e-7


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


def check_directions(
    model: Model, export: ExportFile, real: list[Array] | None
) -> list[DirectionCheck]:
    """Each promised column is swept, far past its range, on real rows and on made-up edge rows."""
    schema, checks = model.card.schema, []
    if not (schema.increasing or schema.decreasing):
        return []
    sets = [[own[:_ROWS] for own in cells] for cells in (real, edge_cells(schema)) if cells]
    rows = [np.concatenate(column) for column in zip(*sets, strict=True)]
    # The promise concerns the class that was positive in training, whatever is decided later.
    output = int(model.architecture.get("monotone", 0) >= 0) if schema.target.classes else 0
    for direction, sign in {"increasing": 1, "decreasing": -1}.items():
        for name in getattr(schema, direction):
            values = _sweep(schema.numbers[at := schema.place(name)])
            cells = [np.repeat(column, len(values)) for column in rows]
            cells[at] = np.tile(values, len(rows[0]))
            found = run_public_graph(export, cells)[-1].reshape(len(rows[0]), len(values), -1)
            found = found[:, :, output].astype(np.float64)
            steps, allowed = sign * np.diff(found), _ROUNDING * np.abs(found[:, 1:])
            against = int(np.sum(~(steps >= -allowed)))
            checks.append(
                DirectionCheck(column=name, direction=direction, steps=steps.size, against=against)
            )
    return checks


def _sweep(column: NumberColumn) -> Floats:
    across = np.append(np.linspace(-0.25, 1.25, _EVEN_STEPS), [-1e6, -10, 10, 1e6])
    with np.errstate(over="ignore", invalid="ignore"):
        values = (1 - across) * column.low + across * column.high
    values = np.append(values, [*column.edges, -np.inf, -1e300, 1e300, np.inf])
    return np.unique(values[~np.isnan(values)])
