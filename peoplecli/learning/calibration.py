"""Judges raw outputs on validation rows, and calibrates the link that follows the blend."""

import math

import torch
from torch import Tensor

from peoplecli.learning.criteria import Criterion, CrossEntropy, NumberCriterion
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.learners.base import Problem

_HELD_OUT = 0.632


class Judge:
    """The loss of raw `[outputs, N]` on some validation `rows`, once they are calibrated."""

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        weights, self._criterion = problem.data.weights[rows], problem.criterion
        self.weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        self.targets, self._ordered = problem.data.targets[rows], problem.folds.ordered
        self.temperature = 1.0

    def loss(self, outputs: Tensor) -> Tensor:
        return self._criterion(outputs[None], self.targets[None], self.weights[None])

    def calibrated_loss(self, outputs: Tensor) -> float:
        """The loss once a classifier's temperature has moved downhill, within 1/e to e."""
        loss = self._at(outputs, self.temperature)
        for factor in (1.05, 1 / 1.05) if isinstance(self._criterion, CrossEntropy) else ():
            while abs(math.log(moved := self.temperature * factor)) <= 1:
                if not (trial := self._at(outputs, moved)) < loss:
                    break
                loss, self.temperature = trial, moved
        return loss

    def drift(self, outputs: Tensor) -> Tensor:
        """The shift that suits later rows best. It may not last, so nothing is judged by it."""
        start = outputs.new_zeros(len(outputs), 1)
        if not self._ordered:
            return start
        return minimise(lambda shift: self.loss(outputs + shift), start, 8)

    def _at(self, outputs: Tensor, temperature: float) -> float:
        outputs = outputs / temperature
        return self.loss(outputs + self.drift(outputs)).item()


def calibrate(
    problem: Problem, out_of_fold: Tensor | None, rows: Tensor, fitted: Tensor
) -> Criterion:
    """The criterion with its link calibrated. `fitted` are the model's outputs on training `rows`.

    A temperature comes from rows that the model had not seen. A mean comes from the training rows,
    whose predictions then add up to their targets. A quantile comes from both, by Efron's .632
    rule: one fold errs more on its test rows than the whole bag will, and the bag less on its own.
    """
    criterion, judge = problem.criterion, Judge(problem, problem.validation_rows)
    if isinstance(criterion, NumberCriterion):
        targets, weights = problem.data.targets[rows], problem.data.weights[rows]
        if out_of_fold is None or criterion.predicts_mean or problem.folds.ordered:
            return criterion.debiased(fitted, targets, weights)
        held = judge.weights * weights.sum() / len(judge.weights) * _HELD_OUT / (1 - _HELD_OUT)
        return criterion.debiased(
            torch.cat([fitted, out_of_fold], dim=1),
            torch.cat([targets, judge.targets]),
            torch.cat([weights, held]),
        )
    if out_of_fold is not None and isinstance(criterion, CrossEntropy):
        judge.calibrated_loss(out_of_fold)
        # How sure a model may be in one period says only so much about the next.
        return criterion.with_temperature(
            judge.temperature ** (0.5 if problem.folds.ordered else 1)
        )
    return criterion
