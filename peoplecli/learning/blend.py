"""The blend: a weighted mean of teachers' raw outputs, with weights fitted out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from peoplecli.learning.encoders.base import joined
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.problem import Problem, Teacher, TrainingSet, ValidationLoss

_PRIOR_STRENGTH = 6.0  # In units of log likelihood, so that a few rows move the weights little.
_MIN_WEIGHT = 0.3  # Times an equal share. A teacher with less is not worth running, and gets 0.


@dataclass(frozen=True)
class Blend:
    """Teachers, with weights that add up to 1. The first is a network, which has every output."""

    weights: dict[Teacher, float]

    @classmethod
    def fit(cls, problem: Problem, teachers: Sequence[Teacher]) -> "Blend":
        weights = _fit_weights(problem, teachers)
        return cls(dict(zip(teachers, weights, strict=True)))

    @property
    def out_of_fold(self) -> Tensor:
        """Raw `[outputs, N]` on the validation rows."""
        outputs = [teacher.out_of_fold for teacher in self.weights]
        return blended(outputs, list(self.weights.values()))

    @property
    def needed(self) -> list[Teacher]:
        """The teachers with any weight, and always the network, as it alone has a spread."""
        network, *others = self.weights
        return [network, *(teacher for teacher in others if self.weights[teacher])]

    def predict(self, data: TrainingSet) -> Tensor:
        """Raw `[outputs, N]`."""
        teachers = self.needed
        outputs = [teacher.predict(data) for teacher in teachers]
        return blended(outputs, [self.weights[teacher] for teacher in teachers])

    def without(self, removed: Teacher) -> "Blend":
        """The blend of the other teachers, with their weights scaled to add up to 1."""
        weights = dict(self.weights)
        del weights[removed]
        network = next(iter(weights))
        weights[network] += 1e-9  # The removed teacher may have had all the weight.
        total = sum(weights.values())
        return Blend({teacher: weight / total for teacher, weight in weights.items()})


def blended(outputs: Sequence[Tensor], weights: Sequence[float | Tensor]) -> Tensor:
    """The weighted sum of some `[outputs, N]`. One that only the first has, its spread, is kept."""
    n_shared = min(len(member) for member in outputs)
    terms = [weight * member[:n_shared] for weight, member in zip(weights, outputs, strict=True)]
    total = sum(terms[1:], start=terms[0])
    return joined([total, outputs[0][n_shared:]])


def _fit_weights(problem: Problem, teachers: Sequence[Teacher]) -> list[float]:
    """The weights with the least validation loss, shrunk towards the teachers' prior weights.

    They minimise `n / 2 * log(loss) + strength * KL(prior || weights)`, where n is the effective
    number of rows. For squared error, the first term is the negative Gaussian log likelihood.
    """
    prior = torch.tensor([teacher.prior_weight for teacher in teachers], dtype=torch.float32)
    prior = prior / prior.sum()
    if len(teachers) == 1 or not len(problem.validation_rows):
        return prior.tolist()

    validation_loss = ValidationLoss(problem, problem.validation_rows)
    outputs = [teacher.out_of_fold[: problem.n_outputs] for teacher in teachers]
    without_drift = [member + validation_loss.drift(member) for member in outputs]
    stacked = torch.stack(without_drift, dim=2)  # [outputs, N, teachers]
    validation_loss.calibrated(stacked @ prior)
    stacked = stacked / validation_loss.temperature

    row_weights = validation_loss.weights
    half_n = float(row_weights.sum().square() / row_weights.square().sum()) / 2
    misfit_at_prior = half_n * float((validation_loss(stacked @ prior) + 1e-12).log())
    rough_curvature = _PRIOR_STRENGTH + half_n / 200

    def objective(logits: Tensor) -> Tensor:
        log_weights = (logits + prior.log()).log_softmax(0)
        misfit = half_n * (validation_loss(stacked @ log_weights.exp()) + 1e-12).log()
        divergence = (prior * (prior.log() - log_weights)).sum()
        # L-BFGS expects a value and a curvature of about 1.
        return (misfit - misfit_at_prior + _PRIOR_STRENGTH * divergence) / rough_curvature + 1

    logits = minimise(objective, torch.zeros_like(prior), n_steps=40)
    weights = (logits + prior.log()).softmax(0)
    weights[weights < _MIN_WEIGHT / len(teachers)] = 0
    return (weights / weights.sum()).tolist()
