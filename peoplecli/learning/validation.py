"""The validation loss, by which training stops and teachers are weighed."""

import math

import torch
from torch import Tensor

from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.learners.base import Problem


class ValidationLoss:
    """The loss of raw `[outputs, N]` on some validation `rows`."""

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        weights = problem.data.weights[rows]
        self.weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        self.targets = problem.data.targets[rows]
        self.temperature = 1.0
        self._criterion = problem.criterion
        self._ordered = problem.folds.ordered

    def __call__(self, outputs: Tensor) -> Tensor:
        return self._criterion(outputs[None], self.targets[None], self.weights[None])

    def calibrated(self, outputs: Tensor) -> float:
        """The loss once a classifier's `temperature` has moved downhill, within 1/e to e."""
        loss = self._at(outputs, self.temperature)
        for factor in (1.05, 1 / 1.05) if self._criterion.has_temperature else ():
            while abs(math.log(moved := self.temperature * factor)) <= 1:
                if not (trial := self._at(outputs, moved)) < loss:
                    break
                loss = trial
                self.temperature = moved
        return loss

    def auxiliary(self, outputs: Tensor) -> float:
        """The loss of any further output that a network has, and otherwise 0."""
        loss = self._criterion.auxiliary(outputs[None], self.targets[None], self.weights[None])
        return 0.0 if loss is None else min(loss.item(), 100.0)

    def drift(self, outputs: Tensor) -> Tensor:
        """The shift that suits later rows best. It may not last, so no model is judged by it."""
        start = outputs.new_zeros(len(outputs), 1)
        if not self._ordered:
            return start
        return minimise(lambda shift: self(outputs + shift), start, 8)

    def _at(self, outputs: Tensor, temperature: float) -> float:
        outputs = outputs / temperature
        return self(outputs + self.drift(outputs)).item()
