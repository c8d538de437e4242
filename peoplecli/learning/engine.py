"""A saved model, run in PyTorch."""

from typing import Any

from peoplecli.arrays import Array, Floats
from peoplecli.learning.loading import load_pipeline
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema


class TorchEngine:
    def __init__(
        self, schema: Schema, architecture: dict[str, Any], weights: dict[str, Array]
    ) -> None:
        self.schema = schema
        self.pipeline = load_pipeline(schema, architecture, weights)
        self.rows_per_run = self.pipeline.rows_per_run

    def outputs(self, rows: Rows) -> Floats:
        return self.pipeline.outputs(rows)
