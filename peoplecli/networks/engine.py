"""A saved model, run in PyTorch."""

from typing import Any

import torch

from peoplecli.arrays import Array, Floats
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.classifier import Classifier, one_thread
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema


class TorchEngine:
    def __init__(
        self, schema: Schema, architecture: dict[str, Any], weights: dict[str, Array]
    ) -> None:
        self.schema = schema
        # Building a module draws random weights; the caller's generator should not notice.
        with torch.random.fork_rng(devices=[]):
            self.classifier = Classifier(schema, Architecture(**architecture))
        self.classifier.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
        self.classifier.eval().requires_grad_(False)
        self.rows_per_run = self.classifier.rows_per_run

    def outputs(self, rows: Rows) -> Floats:
        with one_thread():
            return self.classifier.probabilities(rows)
