"""A saved model, run in PyTorch."""

import torch

from peoplecli.arrays import Floats
from peoplecli.model.trained import Model
from peoplecli.networks.architecture import Architecture
from peoplecli.networks.classifier import Classifier
from peoplecli.schema.rows import Rows


class TorchEngine:
    name = "torch"

    def __init__(self, model: Model) -> None:
        contents = model.contents
        self.card = contents.card
        # Building a module draws random weights; the caller's generator should not notice.
        with torch.random.fork_rng(devices=[]):
            self.classifier = Classifier(self.card.schema, Architecture(**contents.architecture))
        self.classifier.load_state_dict({k: torch.tensor(v) for k, v in contents.weights.items()})
        self.classifier.eval().requires_grad_(False)

    def probabilities(self, rows: Rows) -> Floats:
        return self.classifier.probabilities(rows)
