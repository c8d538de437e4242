"""The blend: non-negative weights for the members' raw outputs, from out-of-fold ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from peoplecli.learning.calibration import Judge
from peoplecli.learning.encoders.base import joined
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.learners.base import Member, Problem

# The prior shares count for as much as this gain in log likelihood, so a few rows move them little.
_PRIOR_STRENGTH = 6.0
_LEAST_WEIGHT = 0.3  # Of an equal share. A member with less is not worth asking.


def blended(outputs: Sequence[Tensor], weights: Sequence[float | Tensor]) -> Tensor:
    """The weighted sum. An output that only the first has, such as a spread, stays as it is."""
    n_shared = min(len(each) for each in outputs)
    terms = [weight * each[:n_shared] for weight, each in zip(weights, outputs, strict=True)]
    return joined([sum(terms[1:], terms[0]), outputs[0][n_shared:]])


def fit_weights(problem: Problem, members: Sequence[Member]) -> list[float]:
    """Weights that add up to 1, drawn towards each member's `prior_share`."""
    prior = torch.tensor([member.prior_share for member in members], dtype=torch.float32)
    prior, rows = prior / prior.sum(), problem.validation_rows
    if len(members) == 1 or not len(rows):
        return prior.tolist()
    judge, n_outputs = Judge(problem, rows), len(problem.prior)
    outputs = [own[:n_outputs] for member in members if (own := member.outputs) is not None]
    stacked = torch.stack([own + judge.drift(own) for own in outputs], dim=2)
    judge.calibrated_loss(stacked @ prior)
    stacked = stacked / judge.temperature
    # In rows that are equally weighted, the log of a mean loss is a log likelihood to within this.
    n_rows = float(judge.weights.sum().square() / judge.weights.square().sum()) / 2

    def loss(logits: Tensor) -> Tensor:
        logs = (logits + prior.log()).log_softmax(0)
        fit = n_rows * (judge.loss(stacked @ logs.exp()) + 1e-12).log()
        return (fit - start + _PRIOR_STRENGTH * (prior * (prior.log() - logs)).sum()) / scale + 1

    start = n_rows * float((judge.loss(stacked @ prior) + 1e-12).log())
    scale = _PRIOR_STRENGTH + n_rows / 200
    weights = (minimise(loss, torch.zeros_like(prior), 40) + prior.log()).softmax(0)
    weights = weights * (weights >= _LEAST_WEIGHT / len(members))
    return (weights / weights.sum()).tolist()
