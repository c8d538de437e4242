"""Checks an export, from raw cells: against a reference engine, and for its promised directions.

Raw cells are one array for each column, in the order of `Schema.in_row_order`: floats for a number
or a date, and strings for the others. That is how the export's public inputs take them.
"""

from contextlib import suppress

import numpy as np

from peoplecli.arrays import Array, Floats
from peoplecli.errors import DataError
from peoplecli.exporting.results import TOLERANCE, DirectionCheck, ParityCheck
from peoplecli.inference.engines import (
    Engine,
    ExportEngine,
    edge_cells,
    encode_cells,
    run_public_graph,
)
from peoplecli.model.export_file import ExportFile
from peoplecli.model.model import Model
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.read import RowReader
from peoplecli.schema.schema import Schema
from peoplecli.tables.cells import as_text
from peoplecli.tables.table import Block

_REAL_ROWS = 2_000
# Past this many standard deviations from the median output, the tolerance grows with the output.
_OUTSIZE = 20
_SWEPT_ROWS = 100
_EVEN_SWEEP_STEPS = 30
# Runtimes may round two rows of one batch differently, by about a float32's last digit.
_ROUNDING = 2e-7


def real_cells(model: Model) -> list[Array] | None:
    """The first rows of the model's own files as raw cells, if any file is still there."""
    if not model.origin or not model.path:
        return None
    parts = []
    for file in (*model.origin.data[:1], *model.origin.test[:1]):
        with (
            suppress(DataError),
            model.card.open(file.find(model.path.parent), model.origin.options) as table,
        ):
            reader = RowReader(table, model.card.schema)
            blocks = (piece() for piece in reader.pieces())
            first = next((block for block in blocks if len(block.lines)), None)
            if first:
                parts.append(_raw_cells(model.card.schema, first, reader.positions))
    return [np.concatenate(column) for column in zip(*parts, strict=True)] or None


def _raw_cells(schema: Schema, block: Block, positions: list[int]) -> list[Array]:
    columns: list[Array] = []
    for column, position in zip(schema.in_row_order, positions, strict=True):
        if column.array == "numbers":
            columns.append(block.floats[position][:_REAL_ROWS])
            continue
        cells = block.cells[position][:_REAL_ROWS]
        if column.array == "texts":
            columns.append(column.encode(cells))
        else:
            columns.append(as_text(cells).fill_null("").to_numpy())
    return columns


def check_parity(
    schema: Schema, reference: Engine, export: ExportFile, real: list[Array] | None
) -> list[ParityCheck]:
    """Compares both ways of running an export, on real rows and on made-up extreme ones."""
    scorer = ExportEngine(export)
    target = export.card.schema.target
    checks = []
    for kind, cells in {"real": real, "edge": edge_cells(schema)}.items():
        if cells is None:
            continue
        expected = reference.outputs(encode_cells(schema, cells))
        scored = scorer.outputs(encode_cells(export.card.schema, cells))
        *public_labels, public = run_public_graph(export, cells)
        routes = {
            "scorer": (scored, np.array(target.predictions(scored, None).labels, dtype=object)),
            "public inputs": (public.reshape(len(expected), -1), np.ravel(public_labels)),
        }
        for route, (outputs, labels) in routes.items():
            check = ParityCheck(
                kind=kind,
                through=route,
                rows=len(expected),
                max_abs_diff=largest_difference(outputs, expected, target.scale),
                label_mismatches=target.count_changed_decisions(expected, labels, TOLERANCE),
            )
            checks.append(check)
    return checks


def largest_difference(outputs: Floats, expected: Floats, scale: float) -> float:
    """The largest difference in units of `scale`, or of more where a float32 rounds coarsely."""
    expected = expected[:, : outputs.shape[1]]  # A regression's public graph gives no spread.
    units = np.fmax(scale, np.abs(expected - np.median(expected, axis=0)) / _OUTSIZE)
    largest = (np.abs(outputs - expected) / units).max()
    return float(largest) if np.isfinite(largest) else np.inf


def check_directions(
    model: Model, export: ExportFile, real: list[Array] | None
) -> list[DirectionCheck]:
    """Sweeps each promised column far past its range, on real rows and on made-up extreme ones."""
    schema = model.card.schema
    if not (schema.increasing or schema.decreasing):
        return []
    samples = [cells for cells in (real, edge_cells(schema)) if cells]
    rows = [
        np.concatenate([part[:_SWEPT_ROWS] for part in column])
        for column in zip(*samples, strict=True)
    ]
    # The promise concerns the class that was positive in training, whatever is decided later.
    output = int(model.architecture.get("monotone", 0) >= 0) if schema.target.classes else 0
    checks = []
    for direction, sign in {"increasing": 1, "decreasing": -1}.items():
        for name in getattr(schema, direction):
            curves = _swept(export, rows, schema.place(name))[:, :, output]
            steps = sign * np.diff(curves)
            is_kept = steps >= -_ROUNDING * np.abs(curves[:, 1:])  # False for NaN.
            against = int(np.sum(~is_kept))
            checks.append(
                DirectionCheck(column=name, direction=direction, steps=steps.size, against=against)
            )
    return checks


def _swept(export: ExportFile, rows: list[Array], place: int) -> Floats:
    """`[rows, values, outputs]`: each row's outputs as one number column takes rising values."""
    values = _sweep_values(export.card.schema.numbers[place])
    n_rows = len(rows[0])
    cells = [np.repeat(column, len(values)) for column in rows]
    cells[place] = np.tile(values, n_rows)
    outputs = run_public_graph(export, cells)[-1]
    return outputs.reshape(n_rows, len(values), -1).astype(np.float64)


def _sweep_values(column: NumberColumn) -> Floats:
    """Sorted values across the column's range, at its quantiles, and far outside it."""
    shares = np.append(np.linspace(-0.25, 1.25, _EVEN_SWEEP_STEPS), [-1e6, -10, 10, 1e6])
    with np.errstate(over="ignore", invalid="ignore"):
        values = (1 - shares) * column.low + shares * column.high
    values = np.append(values, [*column.edges, -np.inf, -1e300, 1e300, np.inf])
    return np.unique(values[~np.isnan(values)])
