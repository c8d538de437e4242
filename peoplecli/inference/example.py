"""Made-up rows as an export takes them, with its answers. They let a port test itself."""

from typing import Any

import numpy as np

from peoplecli.arrays import Array
from peoplecli.inference.engines import encode_cells
from peoplecli.inference.predictor import Predictor
from peoplecli.model.export_file import input_names
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.schema import Feature

_TEXTS = ["A made-up text", "Good, and on time", "Late again"]
_N_ROWS = len(_TEXTS)


def example_rows(predictor: Predictor) -> list[dict[str, dict[str, Any]]]:
    """Three rows, each with its `inputs` and `outputs` under the names of the graph's tensors."""
    schema = predictor.schema
    cells = {column.name: _example_cells(column) for column in schema.features}
    rows = encode_cells(schema, [cells[column.name] for column in schema.in_row_order])
    answers = schema.target.predictions(predictor.outputs(rows), None)
    inputs = {name: cells[column].tolist() for column, name in input_names(schema).items()}
    outputs: dict[str, list[Any]]
    if schema.target.classes:
        outputs = {"label": answers.labels, "probabilities": answers.probabilities.tolist()}
    else:
        outputs = {"prediction": answers.values.tolist()}
    return [
        {
            "inputs": {name: values[row] for name, values in inputs.items()},
            "outputs": {name: values[row] for name, values in outputs.items()},
        }
        for row in range(_N_ROWS)
    ]


def _example_cells(column: Feature) -> Array:
    """Values that the model file already holds, as deciles or levels, and so no training row's."""
    if isinstance(column, NumberColumn):
        return np.quantile(column.edges or [column.low], [0.25, 0.5, 0.75], method="nearest")
    values = (column.levels or [""]) if isinstance(column, CategoryColumn) else _TEXTS
    return np.resize(np.array(values, dtype=object), _N_ROWS)
