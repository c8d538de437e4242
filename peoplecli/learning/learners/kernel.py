"""Kernel ridge regression with a Laplace kernel. It teaches, and never ships, as it holds the rows.

Each input is scaled by the size of the fitted function's gradient along it, as in recursive feature
machines (Radhakrishnan et al., 2024). A large table is cut into leaves, each with its own model, so
the time grows as the rows do. It is strong where rows nearly repeat or the target is sharply local.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.learners.base import Problem, Teacher
from peoplecli.learning.learners.neural.ensemble import soft_clip
from peoplecli.learning.training_set import TrainingSet

_PENALTIES = (0.02, 0.2, 1.5)
_TUNING_ROWS = 800
_LEAF_ROWS = 1_500
_BLOCK = 2_048
_N_RESCALINGS = 2
_MOST_GRADIENTS = 8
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

    def scaled(self, scales: Tensor) -> "_Rows":
        return _Rows(self.x * scales, self.y, self.weights)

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
    scales, penalty = _tune(rows[shuffled[~is_tested.any(0)[shuffled]][:_TUNING_ROWS]])
    model, held_out = _fit_leaves(rows.scaled(scales), penalty, is_tested)
    return lambda x: model(x * scales), held_out[is_tested]


def _tune(rows: _Rows) -> tuple[Tensor, float]:
    """The inputs' scales and the penalty with the least leave-one-out error."""
    scales = torch.ones_like(rows.x[0])
    # The gradients of a few mixtures of many classes say as much as those of every class.
    mixing = torch.linalg.svd(rows.y, full_matrices=False).Vh[:_MOST_GRADIENTS].T
    trials = []
    for _ in range(_N_RESCALINGS + 1):
        distances = rows.scaled(scales).distances()
        bandwidth = distances.mean().clamp(min=1e-6)
        scales = scales / bandwidth
        distances /= bandwidth
        kernel = (-distances).exp()
        fits = []
        for penalty in _PENALTIES:
            inverse = rows.inverse(kernel, penalty)
            duals = inverse @ rows.y
            errors = (duals / inverse.diagonal()[:, None]).square().sum(1)
            fits.append((float(errors @ rows.weights), penalty, duals))
        error, penalty, duals = min(fits, key=lambda fit: fit[0])
        trials.append((error, scales, penalty))
        slopes = kernel / distances.clamp(min=0.01) * (distances > 0.01)
        sizes = scales**4 * _squared_gradients(slopes, duals @ mixing, rows.x)
        scales = (sizes / sizes.max().clamp(min=1e-30)).sqrt()
    _, scales, penalty = min(trials, key=lambda trial: trial[0])
    return scales, penalty


def _squared_gradients(slopes: Tensor, duals: Tensor, x: Tensor) -> Tensor:
    """The mean square of the fitted function's gradient along each input, before its scale."""
    gradients = slopes @ (duals.T[:, :, None] * x) - (slopes @ duals).T[:, :, None] * x
    return gradients.square().mean((0, 1))


def _fit_leaves(rows: _Rows, penalty: float, is_tested: Tensor) -> tuple[Function, Tensor]:
    """The model, and `[folds, N, outputs]` with each fold's outputs on the rows that it tests."""
    held_out = rows.y.new_zeros(*is_tested.shape, rows.y.shape[1])
    if len(rows.x) <= _LEAF_ROWS:
        inverse = rows.inverse(rows.distances().neg_().exp_(), penalty)
        duals = inverse @ rows.y
        for outputs, test in zip(held_out, is_tested, strict=True):
            outputs[test] = rows.y[test] - torch.linalg.solve(inverse[test][:, test], duals[test])
        return lambda x: torch.cdist(x, rows.x).neg_().exp_() @ duals, held_out
    centred = rows.x - rows.x.mean(0)
    axis = torch.linalg.eigh(centred.T @ centred)[1][:, -1]  # The first principal component.
    positions, order = (rows.x @ axis).sort()
    sides = []
    for side in order.chunk(2):
        model, held_out[:, side] = _fit_leaves(rows[side], penalty, is_tested[:, side])
        sides.append(model)

    def predict(x: Tensor) -> Tensor:
        outputs = x.new_empty(len(x), rows.y.shape[1])
        is_low = x @ axis < positions[len(positions) // 2]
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
