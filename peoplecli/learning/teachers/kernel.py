"""Kernel ridge regression with a Laplace kernel. It teaches, and never ships, as it holds the rows.

The kernel is `K(x, z) = exp(-|(x - z) M|)`. The metric M scales each input by the size of the
fitted function's gradient along it, as in recursive feature machines (Radhakrishnan et al., 2024).
A large table is cut into leaves, each with its own model, so the time is linear in the rows. It is
strong where rows nearly repeat or the target is sharply local.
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

# The ridge.
_PENALTIES = (0.02, 0.2, 1.5)
_JITTER = 2e-3  # Added to the diagonal whatever a row's weight.
_MIN_ROW_WEIGHT = 1e-4
_LEAF_ROWS = 1_500
# A target with little noise gains most from each row's neighbours, which a cut takes away.
_LOW_NOISE_LEAF_FACTOR = 1.8

# The metric.
_TUNING_ROWS = 800
_N_RESCALINGS = 2
_MAX_GRADIENT_OUTPUTS = 8
_MIN_DISTANCE = 0.01  # Closer pairs are left out of a gradient, as the kernel has a cusp at 0.

_PROBABILITY_SHRINKAGE = 0.06  # The mean's share in a probability, to keep it off 0 and 1.
_BLOCK_ROWS = 2_048

_Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class KernelRidge:
    """The learner. The metric behind a fold's out-of-fold outputs is tuned without that fold."""

    cost: float
    prior_weight: float
    slopes: Tensor | None = None  # of the link of classes; by default they are fitted out of fold
    name = "kernel ridge"

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        data = problem.data
        if any(data.encoder.directions) or not problem.criterion.predicts_mean:
            return None
        if problem.folds.ordered:  # It would rely on rows close in time, which later rows lack.
            return None
        generator = torch.Generator().manual_seed(int(random.integers(1 << 62)))
        inputs = data.inputs(data.sample_masking(torch.arange(len(data)), generator))
        sample_positions = inputs.positions[:, :5_000]
        targets = problem.criterion.as_columns(data.targets)
        mean = data.weights @ targets / len(data)
        points = _Points(
            x=_coordinates(inputs, sample_positions),
            y=targets - mean,
            weights=data.weights.clamp(min=_MIN_ROW_WEIGHT),
        )
        models, test_outputs = _fit_models(problem, points)
        out_of_fold = problem.out_of_fold(test_outputs.T)
        slopes = self.slopes
        if slopes is None and problem.criterion.predicts_classes:
            slopes = _fit_slopes(problem, out_of_fold, mean[:, None])
        to_raw = partial(_raw_outputs, problem, mean=mean[:, None], slopes=slopes)

        def predict(new_data: TrainingSet, rows: Tensor) -> Tensor:
            x = _coordinates(new_data.inputs(rows), sample_positions)
            return to_raw(torch.stack([model(x) for model in models]).mean(0).T)

        return Teacher(
            name=self.name,
            predict=problem.in_blocks(predict, _BLOCK_ROWS),
            out_of_fold=to_raw(out_of_fold),
            prior_weight=self.prior_weight,
            found={"slopes": slopes},
        )


@dataclass(frozen=True)
class _Points:
    """`[N, inputs]` coordinates, centred `[N, outputs]` targets, and `[N]` weights."""

    x: Tensor
    y: Tensor
    weights: Tensor

    def __getitem__(self, rows: Tensor) -> "_Points":
        return _Points(self.x[rows], self.y[rows], self.weights[rows])

    def transformed(self, metric: Tensor) -> "_Points":
        return _Points(self.x * metric, self.y, self.weights)

    def distances(self) -> Tensor:
        return torch.cdist(self.x, self.x).fill_diagonal_(0)

    def penalised_factor(self, kernel: Tensor, penalty: float) -> Tensor:
        """The Cholesky factor of `kernel + diag(penalty / weights)`."""
        diagonal = penalty / self.weights + _JITTER
        factor: Tensor = torch.linalg.cholesky_ex(kernel + diagonal.diag()).L
        return factor


def _coordinates(inputs: Inputs, sample_positions: Tensor) -> Tensor:
    """`[N, inputs]`, with each number halfway between its standardised value and rank."""
    if not len(sample_positions):
        return inputs.indicators.T
    mean = sample_positions.mean(1, keepdim=True)
    ranks = (inputs.positions - mean) / (sample_positions.std(1, keepdim=True) + 0.1)
    numbers = (soft_clip(inputs.scaled) + ranks) / 2
    return torch.cat([numbers, inputs.indicators]).T


# Fitting.


def _fit_models(problem: Problem, points: _Points) -> tuple[Sequence[_Function], Tensor]:
    """The models to average for new rows, and `[test_rows_by_fold, outputs]` out-of-fold outputs.

    Each half of the folds gets a model whose metric was tuned without them.
    """
    tests = [torch.from_numpy(split.test) for split in problem.folds.bagging]
    if not any(map(len, tests)):
        model, no_outputs = _fit_model(points, problem.shuffled, [])
        return [model], no_outputs
    middle = len(tests) // 2
    fold_groups = [tests[:middle], tests[middle:]]
    is_small = len(problem.data) <= _LEAF_ROWS
    if is_small:  # Half of so few rows would tune a worse metric, so new rows get a third model.
        fold_groups.append([])
    fits = problem.pool.map(partial(_fit_model, points, problem.shuffled), fold_groups)
    models, test_outputs = zip(*fits, strict=True)
    return models[-1:] if is_small else models, torch.cat(test_outputs)


def _fit_model(
    points: _Points, shuffled: Tensor, tests: Sequence[Tensor]
) -> tuple[_Function, Tensor]:
    """A model of all rows, tuned without the `tests`; and each test's outputs, were it left out."""
    is_tested = torch.zeros(len(tests), len(shuffled), dtype=torch.bool)
    for fold, test in enumerate(tests):
        is_tested[fold, test] = True
    untested_rows = shuffled[~is_tested.any(0)[shuffled]]
    tuned = _tune(points[untested_rows[:_TUNING_ROWS]])

    has_low_noise = tuned.penalty == min(_PENALTIES)
    leaf_rows = _LEAF_ROWS * _LOW_NOISE_LEAF_FACTOR if has_low_noise else _LEAF_ROWS
    n_leaves = math.ceil(len(shuffled) / leaf_rows)
    transformed = points.transformed(tuned.metric)
    model, held_out = _fit_leaves(transformed, tuned.penalty, is_tested, n_leaves)
    return lambda x: model(x * tuned.metric), held_out[is_tested]


def _fit_leaves(
    points: _Points, penalty: float, is_tested: Tensor, n_leaves: int
) -> tuple[_Function, Tensor]:
    """Cuts the points in two along their first principal axis, until each part is a leaf.

    `is_tested` is `[folds, N]`. Returns the model, and `[folds, N, outputs]` in which each fold has
    its out-of-fold outputs on the rows that it tests.
    """
    if n_leaves == 1:
        return _fit_leaf(points, penalty, is_tested)
    centred = points.x - points.x.mean(0)
    axis = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -1].float()
    projections, order = (points.x @ axis).sort()
    n_low_leaves = n_leaves // 2
    n_high_leaves = n_leaves - n_low_leaves
    cut = len(order) * n_low_leaves // n_leaves
    low = order[:cut]
    high = order[cut:]
    low_model, low_outputs = _fit_leaves(points[low], penalty, is_tested[:, low], n_low_leaves)
    high_model, high_outputs = _fit_leaves(points[high], penalty, is_tested[:, high], n_high_leaves)
    held_out = points.y.new_zeros(*is_tested.shape, points.y.shape[1])
    held_out[:, low] = low_outputs
    held_out[:, high] = high_outputs

    def predict(x: Tensor) -> Tensor:
        outputs = x.new_empty(len(x), points.y.shape[1])
        is_low = x @ axis < projections[cut]
        outputs[is_low] = low_model(x[is_low])
        outputs[~is_low] = high_model(x[~is_low])
        return outputs

    return predict, held_out


def _fit_leaf(points: _Points, penalty: float, is_tested: Tensor) -> tuple[_Function, Tensor]:
    """One exact kernel ridge.

    With A the penalised inverse, leaving out rows T gives them `y[T] - solve(A[T, T], (A y)[T])`.
    """
    kernel = points.distances().neg_().exp_()
    factor = points.penalised_factor(kernel, penalty)
    duals = torch.cholesky_solve(points.y, factor)
    held_out = points.y.new_zeros(*is_tested.shape, points.y.shape[1])
    if is_tested.any():  # The inverse takes twice as long as the factor.
        inverse = torch.cholesky_inverse(factor)
        for outputs, test in zip(held_out, is_tested, strict=True):
            outputs[test] = points.y[test] - torch.linalg.solve(inverse[test][:, test], duals[test])

    def predict(x: Tensor) -> Tensor:
        return torch.cdist(x, points.x).neg_().exp_() @ duals

    return predict, held_out


def _raw_outputs(problem: Problem, centred: Tensor, mean: Tensor, slopes: Tensor | None) -> Tensor:
    """Centred `[outputs, N]` predictions as raw outputs. Only classes have `slopes`.

    Least squares gives no probabilities. So a class's logit is a sum of two terms: the logit of the
    clipped prediction, and the prediction itself.
    """
    if slopes is None:
        return problem.criterion.from_means(centred + mean)
    probabilities = (centred + mean).clamp(0, 1).lerp(mean, _PROBABILITY_SHRINKAGE)
    logits = problem.criterion.from_means(probabilities)
    # 4 is the logit's slope at one half, which puts both slopes on one scale.
    return problem.prior + slopes[0] * (logits - problem.prior) + 4 * slopes[1] * centred


def _fit_slopes(problem: Problem, out_of_fold: Tensor, mean: Tensor) -> Tensor:
    validation = problem.data.take(problem.validation_rows)

    def loss(slopes: Tensor) -> Tensor:
        logits = _raw_outputs(problem, out_of_fold, mean, slopes)
        return problem.criterion(logits[None], validation.targets[None], validation.weights[None])

    return minimise(loss, torch.tensor([1.0, 0.0], dtype=torch.float32), n_steps=10)


# Tuning the metric and the penalty.


class _Trial(NamedTuple):
    """A metric's `[inputs]` diagonal, its best penalty, and that fit's dual coefficients."""

    error: float  # the weighted sum of squared leave-one-out errors
    metric: Tensor
    penalty: float
    duals: Tensor


def _tune(points: _Points) -> _Trial:
    """The best of the identity and its rescalings by gradient."""
    identity = torch.ones_like(points.x[0])
    trials = [_try_metric(points, identity)]
    for _ in range(_N_RESCALINGS):
        scales = _gradient_sizes(points, trials[-1])
        trials.append(_try_metric(points, scales))
    return min(trials, key=lambda trial: trial.error)


def _try_metric(points: _Points, metric: Tensor) -> _Trial:
    """Scales the metric to a mean distance of 1, and finds its best penalty."""
    distances = points.transformed(metric).distances()
    bandwidth = distances.mean().clamp(min=1e-6)
    kernel = (-distances / bandwidth).exp()
    trials = []
    for penalty in _PENALTIES:
        inverse = torch.cholesky_inverse(points.penalised_factor(kernel, penalty))
        duals = inverse @ points.y
        leave_one_out_errors = duals / inverse.diagonal()[:, None]
        error = float(leave_one_out_errors.square().sum(1) @ points.weights)
        trials.append(_Trial(error, metric / bandwidth, penalty, duals))
    return min(trials, key=lambda trial: trial.error)


def _gradient_sizes(points: _Points, trial: _Trial) -> Tensor:
    """The root mean square of the fit's gradient along each input, scaled to a largest of 1.

    For a diagonal metric M and distances d, the gradient at x_i is
    `M^2 * sum_j duals_j * exp(-d_ij) / d_ij * (x_j - x_i)`.
    """
    distances = points.transformed(trial.metric).distances()
    slopes = (-distances).exp() / distances.clamp(min=_MIN_DISTANCE) * (distances > _MIN_DISTANCE)
    # With many classes, the targets' first principal components stand in for them all.
    components = torch.linalg.svd(points.y, full_matrices=False).Vh[:_MAX_GRADIENT_OUTPUTS]
    duals = trial.duals @ components.T
    x_j_terms = slopes @ (duals.T[:, :, None] * points.x)
    x_i_terms = (slopes @ duals).T[:, :, None] * points.x
    gradients = x_j_terms - x_i_terms  # [outputs, N, inputs]
    mean_squares = trial.metric**4 * gradients.square().mean((0, 1))
    sizes: Tensor = (mean_squares / mean_squares.max().clamp(min=1e-30)).sqrt()
    return sizes
