"""Holds an export to its promised directions, by sweeping each column in onnxruntime."""

import numpy as np

from peoplecli.arrays import Array, Floats
from peoplecli.exporting.results import DirectionCheck
from peoplecli.inference.engines import edge_cells, run_public_graph
from peoplecli.model.export_file import ExportFile
from peoplecli.model.model import Model
from peoplecli.schema.columns import NumberColumn

_ROWS, _EVEN_STEPS = 100, 30
# Runtimes may round two rows of one batch differently, by about a float32's last digit.
_ROUNDING = 2e-7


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
