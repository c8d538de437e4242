"""Kernel ridge regression with a Laplace kernel. It teaches, and never ships, as it holds the rows.

Each input is scaled by the size of the fitted function's gradient along it, as in recursive feature
machines (Radhakrishnan et al., 2024). A large table is cut into leaves, each with its own model, so
the time grows as the rows do. It is strong where rows nearly repeat or the target is sharply local.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.networks.ensemble import soft_clip
from peoplecli.learning.problem import Problem, Teacher, TrainingSet

_PENALTIES = (0.02, 0.2, 1.5)
_TUNING_ROWS = 800
_LEAF_ROWS = 1_500
_SHARP_GROWTH = 1.8
_BLOCK = 2_048
_N_RESCALINGS = 2
_MOST_GRADIENTS = 8
_WHITENING = 0.25  # The power of the variances. Full whitening's is 0.5.
_CLEAR_GAIN = 0.99
_MEAN_SHARE = 0.06  # Of the classes' shares in a predicted probability, to keep it off 0 and 1.

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class KernelRidge:
    """The learner. The scales behind an out-of-fold output are chosen without that fold."""

    cost: float
    prior_weight: float
    name = "kernel ridge"

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        data = problem.data
        if any(data.encoder.directions) or not problem.criterion.predicts_mean:
            return None
        if problem.folds.ordered:  # It would lean on the rows just before, which later ones lack.
            return None
        generator = torch.Generator().manual_seed(int(random.integers(1 << 62)))
        inputs = data.inputs(data.sample_masking(torch.arange(len(data)), generator))
        coordinates = partial(_coordinates, like=inputs.positions[:, :5_000])
        targets = problem.criterion.as_columns(data.targets)
        mean = data.weights @ targets / len(data)
        rows = _Rows(coordinates(inputs), targets - mean, data.weights.clamp(min=1e-4))
        tests = [torch.from_numpy(split.test) for split in problem.folds.bagging]
        halves = [tests[: len(tests) // 2], tests[len(tests) // 2 :]]
        # In a small table, half of the rows would choose worse scales than all of them.
        parts = halves if len(data) > _LEAF_ROWS else [*halves, []]
        models, held_out = zip(
            *problem.pool.map(partial(_fit_without, rows, problem.shuffled), parts), strict=True
        )
        out_of_fold = problem.out_of_fold(torch.cat(held_out).T)
        link = _fit_link(problem, out_of_fold, mean[:, None])

        def predict(rows_of: TrainingSet, block: Tensor) -> Tensor:
            x = coordinates(rows_of.inputs(block))
            return link(torch.stack([model(x) for model in models[2:] or models]).mean(0).T)

        return Teacher(
            name=self.name,
            predict=problem.in_blocks(predict, _BLOCK),
            out_of_fold=link(out_of_fold),
            prior_weight=self.prior_weight,
        )


@dataclass(frozen=True)
class _Rows:
    """`[N, inputs]` coordinates, centred `[N, outputs]` targets, and weights."""

    x: Tensor
    y: Tensor
    weights: Tensor

    def __getitem__(self, rows: Tensor) -> "_Rows":
        return _Rows(self.x[rows], self.y[rows], self.weights[rows])

    def under(self, metric: Tensor) -> "_Rows":
        return _Rows(self.x @ metric, self.y, self.weights)

    def distances(self) -> Tensor:
        return torch.cdist(self.x, self.x).fill_diagonal_(0)

    def inverse(self, kernel: Tensor, penalty: float) -> Tensor:
        """The inverse of the kernel matrix with the penalty on its diagonal."""
        factor = torch.linalg.cholesky_ex(kernel + (penalty / self.weights + 2e-3).diag())[0]
        return torch.cholesky_inverse(factor)


def _coordinates(inputs: Inputs, like: Tensor) -> Tensor:
    """`[N, inputs]`, with each number halfway between its standardised value and its rank."""
    if not len(like):
        return inputs.indicators.T
    ranks = (inputs.positions - like.mean(1, keepdim=True)) / (like.std(1, keepdim=True) + 0.1)
    return torch.cat([(soft_clip(inputs.scaled) + ranks) / 2, inputs.indicators]).T


def _fit_without(rows: _Rows, shuffled: Tensor, tests: Sequence[Tensor]) -> tuple[Function, Tensor]:
    """A model tuned without the `tests`, and its outputs on each of them had that been left out."""
    is_tested = torch.zeros(len(tests), len(shuffled), dtype=torch.bool)
    for flags, test in zip(is_tested, tests, strict=True):
        flags[test] = True
    tuned = _tune(rows[shuffled[~is_tested.any(0)[shuffled]][:_TUNING_ROWS]])
    # A target with little noise gains most from each row's neighbours, which a cut takes away.
    leaf_rows = _LEAF_ROWS * (_SHARP_GROWTH if tuned.penalty == _PENALTIES[0] else 1)
    n_leaves = math.ceil(len(shuffled) / leaf_rows)
    model, held_out = _fit_leaves(rows.under(tuned.metric), tuned.penalty, is_tested, n_leaves)
    return lambda x: model(x @ tuned.metric), held_out[is_tested]


class _Trial(NamedTuple):
    """A `metric`, by which the inputs are multiplied, with its best penalty and that fit."""

    error: float
    metric: Tensor
    penalty: float
    duals: Tensor


def _tune(rows: _Rows) -> _Trial:
    """The trial with the least leave-one-out error."""
    trials = [_try(rows, torch.ones_like(rows.x[0]).diag())]
    for _ in range(_N_RESCALINGS):
        trials.append(_try(rows, _gradient_sizes(rows, trials[-1]).diag()))
    best = min(trials, key=lambda trial: trial.error)
    # Among inputs that move together, the target may lie in their small differences.
    variances, axes = _principal_axes(rows.x @ best.metric)
    stretches = (variances.clamp(min=0) + 0.003 * variances.mean() + 1e-12) ** -_WHITENING
    whitened = _try(rows, best.metric @ axes * stretches)
    return whitened if whitened.error < _CLEAR_GAIN * best.error else best


def _try(rows: _Rows, metric: Tensor) -> _Trial:
    distances = rows.under(metric).distances()
    bandwidth = distances.mean().clamp(min=1e-6)
    kernel = (-distances / bandwidth).exp()
    trials = []
    for penalty in _PENALTIES:
        inverse = rows.inverse(kernel, penalty)
        duals = inverse @ rows.y
        errors = (duals / inverse.diagonal()[:, None]).square().sum(1)
        trials.append(_Trial(float(errors @ rows.weights), metric / bandwidth, penalty, duals))
    return min(trials, key=lambda trial: trial.error)


def _gradient_sizes(rows: _Rows, trial: _Trial) -> Tensor:
    """The root mean square of the fitted function's gradient along each input, at most 1."""
    distances = rows.under(trial.metric).distances()
    slopes = (-distances).exp() / distances.clamp(min=0.01) * (distances > 0.01)
    # The gradients of a few mixtures of many classes say as much as those of every class.
    duals = trial.duals @ torch.linalg.svd(rows.y, full_matrices=False).Vh[:_MOST_GRADIENTS].T
    gradients = slopes @ (duals.T[:, :, None] * rows.x) - (slopes @ duals).T[:, :, None] * rows.x
    squares = trial.metric.diagonal() ** 4 * gradients.square().mean((0, 1))
    sizes: Tensor = (squares / squares.max().clamp(min=1e-30)).sqrt()
    return sizes


def _principal_axes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The variances in rising order, and their axes as columns."""
    centred = x - x.mean(0)
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(x))
    return variances.float(), axes.float()


def _fit_leaves(
    rows: _Rows, penalty: float, is_tested: Tensor, n_leaves: int
) -> tuple[Function, Tensor]:
    """The model, and `[folds, N, outputs]` with each fold's outputs on the rows that it tests."""
    held_out = rows.y.new_zeros(*is_tested.shape, rows.y.shape[1])
    if n_leaves == 1:
        inverse = rows.inverse(rows.distances().neg_().exp_(), penalty)
        duals = inverse @ rows.y
        for outputs, test in zip(held_out, is_tested, strict=True):
            outputs[test] = rows.y[test] - torch.linalg.solve(inverse[test][:, test], duals[test])
        return lambda x: torch.cdist(x, rows.x).neg_().exp_() @ duals, held_out
    axis = _principal_axes(rows.x)[1][:, -1]
    positions, order = (rows.x @ axis).sort()
    n_low = n_leaves // 2
    cut = len(order) * n_low // n_leaves
    sides = []
    for side, n_own in ((order[:cut], n_low), (order[cut:], n_leaves - n_low)):
        model, held_out[:, side] = _fit_leaves(rows[side], penalty, is_tested[:, side], n_own)
        sides.append(model)

    def predict(x: Tensor) -> Tensor:
        outputs = x.new_empty(len(x), rows.y.shape[1])
        is_low = x @ axis < positions[cut]
        outputs[is_low] = sides[0](x[is_low])
        outputs[~is_low] = sides[1](x[~is_low])
        return outputs

    return predict, held_out


def _fit_link(problem: Problem, out_of_fold: Tensor, mean: Tensor) -> Function:
    """From centred `[outputs, N]` predictions to raw outputs.

    Least squares gives no probabilities. So a class's logit is fitted as a sum of two terms: the
    logit of the clipped prediction, and the prediction itself.
    """
    criterion = problem.criterion
    if problem.data.targets.is_floating_point():
        return lambda centred: criterion.from_means(centred + mean)

    def link(centred: Tensor, slopes: Tensor) -> Tensor:
        logits = criterion.from_means((centred + mean).clamp(0, 1).lerp(mean, _MEAN_SHARE))
        return problem.prior + slopes[0] * (logits - problem.prior) + 4 * slopes[1] * centred

    data = problem.data.take(problem.validation_rows)

    def loss(slopes: Tensor) -> Tensor:
        return criterion(link(out_of_fold, slopes)[None], data.targets[None], data.weights[None])

    return partial(link, slopes=minimise(loss, torch.tensor([1.0, 0.0], dtype=torch.float32), 10))
