"""The blend: a weighted mean of teachers' raw outputs, with weights from out-of-fold ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from peoplecli.learning.encoders.base import joined
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.problem import Problem, Teacher, TrainingSet, ValidationLoss

# The prior counts for as much as this gain in log likelihood, so a few rows change little.
_PRIOR_STRENGTH = 6.0
_LEAST_WEIGHT = 0.3  # Of an equal share. A teacher with less is not worth asking.


def blended(outputs: Sequence[Tensor], weights: Sequence[float | Tensor]) -> Tensor:
    """The weighted sum. An output that only the first has, such as a spread, stays as it is."""
    n_shared = min(len(each) for each in outputs)
    terms = [weight * each[:n_shared] for weight, each in zip(weights, outputs, strict=True)]
    return joined([sum(terms[1:], terms[0]), outputs[0][n_shared:]])


@dataclass(frozen=True)
class Blend:
    """Teachers, with weights that add up to 1. The first is a network, which has every output."""

    weights: dict[Teacher, float]

    @classmethod
    def fit(cls, problem: Problem, teachers: Sequence[Teacher]) -> "Blend":
        return cls(dict(zip(teachers, _fit_weights(problem, teachers), strict=True)))

    @property
    def out_of_fold(self) -> Tensor:
        return blended([each.out_of_fold for each in self.weights], [*self.weights.values()])

    def predict(self, data: TrainingSet) -> Tensor:
        first, *others = self.weights
        asked = [first, *(each for each in others if self.weights[each])]
        return blended([e.predict(data) for e in asked], [self.weights[e] for e in asked])

    def without(self, teacher: Teacher) -> "Blend":
        kept = {each: weight for each, weight in self.weights.items() if each is not teacher}
        kept[next(iter(kept))] += 1e-9
        return Blend({each: weight / sum(kept.values()) for each, weight in kept.items()})


def _fit_weights(problem: Problem, teachers: Sequence[Teacher]) -> list[float]:
    """The weights with the least validation loss, drawn towards each teacher's `prior_weight`."""
    prior = torch.tensor([teacher.prior_weight for teacher in teachers], dtype=torch.float32)
    prior = prior / prior.sum()
    if len(teachers) == 1 or not len(problem.validation_rows):
        return prior.tolist()
    validation_loss = ValidationLoss(problem, problem.validation_rows)
    outputs = [teacher.out_of_fold[: len(problem.prior)] for teacher in teachers]
    stacked = torch.stack([each + validation_loss.drift(each) for each in outputs], dim=2)
    validation_loss.calibrated(stacked @ prior)
    stacked = stacked / validation_loss.temperature
    # In rows that are equally weighted, the log of a mean loss is a log likelihood to within this.
    row_weights = validation_loss.weights
    n_rows = float(row_weights.sum().square() / row_weights.square().sum()) / 2
    start = n_rows * float((validation_loss(stacked @ prior) + 1e-12).log())
    scale = _PRIOR_STRENGTH + n_rows / 200

    def loss(logits: Tensor) -> Tensor:
        logs = (logits + prior.log()).log_softmax(0)
        fit = n_rows * (validation_loss(stacked @ logs.exp()) + 1e-12).log()
        return (fit - start + _PRIOR_STRENGTH * (prior * (prior.log() - logs)).sum()) / scale + 1

    weights = (minimise(loss, torch.zeros_like(prior), 40) + prior.log()).softmax(0)
    weights = weights * (weights >= _LEAST_WEIGHT / len(teachers))
    return (weights / weights.sum()).tolist()
