"""Fits a network on a frame, with nothing saved, and gives its outputs for other frames."""

import math
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.learning import recipes
from peoplecli.learning.engine import TorchEngine
from peoplecli.learning.loading import describe
from peoplecli.learning.splits import Splitter
from peoplecli.learning.train import train_pipeline
from peoplecli.schema.dataset import make_dataset, read_cells
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table


class Learnt:
    """Trained on the first `n_rows` of the frame, by default half, and tested on the others.

    Unless it is `distilled`, the first network ships as it is, which is quicker.
    """

    def __init__(self, frame, n_rows=None, progress=silent, distilled=False, **settings):
        config = Config(target="y", **settings)
        with open_table(frame, ReadOptions(), ["y"]) as table:
            dataset = make_dataset(table, read_cells(table, config, silent), config, silent)
        first, rest = np.split(np.arange(frame.height), [n_rows or frame.height // 2])
        schema = Schema.fit(dataset, first)
        self.training, self.test = schema.examples(dataset, first), schema.examples(dataset, rest)
        self.schema = schema = recipes.with_default_loss(schema, self.training, config)
        splitter = Splitter.of(dataset).take(first)
        with nullcontext() if distilled else patch.object(recipes, "_FEWEST_TO_TEACH", math.inf):
            self.fitted = fitted = train_pipeline(schema, self.training, splitter, config, progress)
        self.engine = TorchEngine(schema, describe(fitted.architecture), fitted.weights)
        self.outputs = self.engine.outputs(self.test.rows)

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
        truth = self.training.targets[self.fitted.validation_rows]
        return log_loss(self.fitted.validation_outputs, truth)


def log_loss(probabilities, classes):
    return -np.log(probabilities[np.arange(len(classes)), classes]).mean()


def draw(logits, random):
    """Labels with these log odds, and the log loss on the second half of one who knew them."""
    labels = random.logistic(size=len(logits)) < logits
    return labels, np.logaddexp(0, np.where(labels, -logits, logits))[len(logits) // 2 :].mean()
