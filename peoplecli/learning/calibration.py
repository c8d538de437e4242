"""Judges raw outputs on validation rows, and fits the few numbers that follow the blend."""

import math

import torch
from torch import Tensor

from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.learners.base import Problem
from peoplecli.learning.links import Softmax


class Judge:
    """The loss of raw `[outputs, N]` on these validation `rows`."""

    def __init__(self, problem: Problem, rows: Tensor, temperature: float = 1.0) -> None:
        weights, self._criterion = problem.data.weights[rows], problem.criterion
        self._weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        self._targets, self._ordered = problem.data.targets[rows], problem.folds.ordered
        self.temperature = temperature

    def loss(self, outputs: Tensor) -> float:
        return self.mean_loss(outputs).item()

    def mean_loss(self, outputs: Tensor) -> Tensor:
        return self._criterion(outputs[None], self._targets[None], self._weights[None])

    def calibrated_loss(self, outputs: Tensor) -> float:
        """The loss once a classifier's temperature has moved downhill, within 1/e to e."""
        if self._ordered:
            outputs = outputs + self.drift(outputs / self.temperature) * self.temperature
        loss = self.loss(outputs / self.temperature)
        for factor in (1.05, 1 / 1.05) if isinstance(self._criterion.link, Softmax) else ():
            while abs(math.log(moved := self.temperature * factor)) <= 1:
                if not (trial := self.loss(outputs / moved)) < loss:
                    break
                loss, self.temperature = trial, moved
        return loss

    def drift(self, outputs: Tensor) -> Tensor:
        """The shift that suits these rows best."""
        start = outputs.new_zeros(len(outputs), 1)
        return minimise(lambda shift: self.mean_loss(outputs + shift), start, 8)
