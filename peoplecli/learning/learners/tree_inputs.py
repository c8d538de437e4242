"""Rows as trees take them: a category is its target encoding and its count, not one-hot."""

import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.encoders.base import Inputs, Raw
from peoplecli.learning.encoders.categories import CategoryEncoder
from peoplecli.learning.learners.base import Problem
from peoplecli.learning.learners.target_encoding import target_means
from peoplecli.learning.training_set import TrainingSet
from peoplecli.tables.categories import UNSEEN

_MOST_PLAIN_CODES = 9  # So few that a tree can tell them apart by their numbers.
_PRIOR_ROWS = 5.0


class TreeInputs:
    """Makes `[N, inputs]` matrices. A training row's target encodings leave its own fold out."""

    def __init__(self, problem: Problem) -> None:
        self._data = data = problem.data
        categories = data.encoder.part(CategoryEncoder)
        n_indicators = data.encoder.n_indicators
        n_kept = n_indicators - (categories.n_indicators if categories else 0)
        n_all = n_indicators + data.features.shape[1]
        self._indicators = [*range(n_kept), *range(n_indicators, n_all)]
        targets = problem.criterion.as_columns(data.targets)
        targets = targets - data.weights @ targets / len(data)
        sums = torch.cat([targets, torch.ones(len(data), 1).float()], 1) * data.weights[:, None]
        codes = _codes(data.raw)
        splits = problem.folds.covering(len(data))[0]
        self._tables: dict[int, Tensor] = {}
        encoded = [torch.zeros(len(data), 0, dtype=torch.float32)]
        for at, column in enumerate(codes):
            if (size := int(column.max()) + 1) > _MOST_PLAIN_CODES:
                self._tables[at] = _encodings(column, sums, size)
                held_out = self._tables[at][column]
                held_out[:, -1] -= (data.weights > 0).float()
                for train, test in splits:
                    held_out[test, :-1] = _encodings(column[train], sums[train], size)[
                        column[test], :-1
                    ]
                encoded.append(held_out)
        self._encoded = torch.cat(encoded, dim=1)
        self._plain = [at for at in range(len(codes)) if at not in self._tables]
        width = self.of_training(torch.arange(1)).shape[1]
        known = data.encoder.directions
        self.directions = [*known, *[0] * (width - len(known))]

    def of_training(self, rows: Tensor, masked: Tensor | None = None) -> Floats:
        originals = rows % len(self._data)
        codes = _codes(self._data.raw.take(originals))
        return self._matrix(self._data.inputs(rows, masked), codes, [self._encoded[originals]])

    def of_new(self, data: TrainingSet, rows: Tensor) -> Floats:
        codes = _codes(data.raw.take(rows))
        encoded = [table[codes[at]] for at, table in self._tables.items()]
        return self._matrix(data.inputs(rows), codes, encoded)

    def _matrix(self, inputs: Inputs, codes: Tensor, encoded: list[Tensor]) -> Floats:
        parts = inputs.scaled, inputs.indicators[self._indicators], codes[self._plain].float()
        return torch.cat([*(part.T for part in parts), *encoded], dim=1).numpy()


def _codes(raw: Raw) -> Tensor:
    return torch.cat([raw.codes.long() - UNSEEN, raw.cells])


def _encodings(codes: Tensor, sums: Tensor, size: int) -> Tensor:
    """Each code's mean target, shrunk to 0, and last its count of rows.

    A total weight, less a training row's own, would tell the trees that row's weight.
    """
    means, counts = target_means(sums, codes, size, _PRIOR_ROWS)
    return torch.cat([means[:, :-1], counts[:, None].float()], dim=1)
