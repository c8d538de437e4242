"""Fits a model on a frame, with nothing saved, and gives its outputs for other frames."""

import math
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.forecasting.rows import settle_rows
from peoplecli.learning import recipes
from peoplecli.learning.fit import fit
from peoplecli.learning.loading import TorchEngine
from peoplecli.learning.splits import Split
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table


def dataset_of(frame, config):
    with open_table(frame, ReadOptions(), ["y"]) as table:
        cells = read_cells(table, config, silent)
        dataset = read_dataset(cells, infer_schema(cells, config, silent), silent)
    return settle_rows(dataset, config, silent)


class Learnt:
    """Trained on the first `n_rows` of the frame, by default half, and tested on the others.

    With `teachers=False`, the first network ships as it is, for tests of that network alone.
    """

    def __init__(self, frame, n_rows=None, progress=silent, teachers=True, **settings):
        config = Config(target="y", **settings)
        dataset = dataset_of(frame, config)
        first, rest = np.split(np.arange(frame.height), [n_rows or frame.height // 2])
        with nullcontext() if teachers else patch.object(recipes, "_FEWEST_TO_TEACH", math.inf):
            self.model = model = fit(dataset, config, Split(first, rest), progress=progress)
        self.schema = schema = model.card.schema
        self.training, self.test = schema.examples(dataset, first), schema.examples(dataset, rest)
        self.engine = TorchEngine(schema, model.architecture, model.weights)
        self.outputs = model.results("test").outputs
        self.weights, self.run = model.weights, model.run

    @property
    def loss(self):
        """Log loss or RMSE on the test rows."""
        if self.schema.target.classes:
            return log_loss(self.outputs, self.test.targets)
        return np.sqrt(np.mean((self.outputs[:, 0] - self.test.targets) ** 2))

    def predict(self, **columns):
        """The outputs for the first test row, with these number columns put in."""
        rows = self.test.rows[np.zeros(max(map(len, columns.values())), dtype=int)]
        for name, values in columns.items():
            rows.numbers[self.schema.place(name)] = values
        return self.engine.outputs(rows)

    @property
    def validation_loss(self):
        validation = self.model.results("validation")
        return log_loss(validation.outputs, validation.targets)


def log_loss(probabilities, classes):
    return -np.log(probabilities[np.arange(len(classes)), classes]).mean()


def draw(logits, random):
    """Labels with these log odds, and the log loss on the second half of one who knew them."""
    labels = random.logistic(size=len(logits)) < logits
    return labels, np.logaddexp(0, np.where(labels, -logits, logits))[len(logits) // 2 :].mean()
