"""Calibrates the link: a classifier's temperature and class shares, a total, or a quantile."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.criteria import Criterion, CrossEntropy, NumberCriterion
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.pipeline import Pipeline
from peoplecli.learning.problem import TrainingSet, ValidationLoss
from peoplecli.learning.train import Trained
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_VALIDATION_WEIGHT = 0.632  # Efron's, beside 0.368 for the training rows.
_SHIFT_PENALTY = 2.0  # Keeps a class's shift small where its rows leave the model in no doubt.


def calibrate_link(schema: Schema, rows: Rows, trained: Trained, sample: TrainingSet) -> Criterion:
    """The criterion with a calibrated link. `sample` is the training `rows`, or enough of them."""
    criterion = trained.problem.criterion
    if isinstance(criterion, CrossEntropy):
        return _calibrate_classes(criterion, trained, sample)
    assert isinstance(criterion, NumberCriterion)
    if criterion.predicts_mean:
        bias = _bias_for_total(criterion, trained, schema, rows)
    else:
        bias = _bias_for_quantile(criterion, trained, sample)
    return replace(criterion, link=criterion.link.with_bias(bias))


def _calibrate_classes(criterion: CrossEntropy, trained: Trained, sample: TrainingSet) -> Criterion:
    """A temperature from the validation rows, and then the shift that gives each class its share.

    A recipe that takes no validation rows, as the articles' do, is left as it trained.
    """
    problem = trained.problem
    if not len(problem.validation_rows):
        return criterion
    validation_loss = ValidationLoss(problem, problem.validation_rows)
    validation_loss.calibrated(trained.blend.out_of_fold)  # Fits `temperature` as a side effect.
    temperature = validation_loss.temperature
    if problem.folds.ordered:
        # One period's temperature says only so much about the next, so it is shrunk towards 1.
        temperature = temperature**0.5
    logits = trained.predict(sample) / temperature
    shift = fit_class_shift(CrossEntropy(criterion.link), logits, sample.targets, sample.weights)
    return replace(criterion, link=criterion.link.calibrated(temperature, shift))


def fit_class_shift(
    criterion: CrossEntropy, logits: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """The `[outputs, 1]` shift under which each class's probabilities add up to its rows."""
    counts = criterion.as_columns(targets).T @ weights
    # Roughly the Hessian's diagonal, so that L-BFGS takes steps of the right size in rare classes.
    curvatures = counts.minimum(weights.sum() - counts)[:, None] / 2 + _SHIFT_PENALTY
    step_sizes = curvatures.rsqrt()
    unshifted_losses = criterion.losses(logits[None], targets[None])[0].double()

    def loss(steps: Tensor) -> Tensor:
        shift = steps * step_sizes
        losses = criterion.losses((logits.double() + shift)[None], targets[None])[0]
        change = (losses - unshifted_losses) @ weights.double()
        return change + _SHIFT_PENALTY / 2 * shift.square().sum()

    return minimise(loss, torch.zeros_like(step_sizes), 20) * step_sizes


def _bias_for_total(
    criterion: NumberCriterion, trained: Trained, schema: Schema, rows: Rows
) -> float:
    """The factor, or the shift, under which the predictions for all rows add up to their targets.

    Under an exposure these are rates, and are weighted by it, so their total is the user's too.
    """
    link = criterion.link
    problem = trained.problem
    raw = Pipeline(schema, trained.parts).raw_outputs(rows, problem.pool)
    predictions = _floats(link.mean(raw)[0])
    weights = _floats(problem.data.weights)
    target_mean = np.average(_floats(problem.data.targets), weights=weights)

    def standardised(bound: float | None) -> float | None:
        if bound is None or schema.is_series:  # The target's bounds say nothing of its ratios.
            return None
        return float(link.standardise(torch.tensor([bound])))

    low, high = map(standardised, schema.target.bounds)
    bias = 1.0 if link.positive else 0.0
    # Predictions are clipped to the target's bounds, which moves their total.
    for _ in range(20):
        biased = predictions * bias if link.positive else predictions + bias
        predicted_mean = np.average(np.clip(biased, low, high), weights=weights)
        if not link.positive:
            bias = bias + target_mean - predicted_mean
        elif predicted_mean > 0:
            bias = bias * (target_mean / predicted_mean)
    return float(bias)


def _bias_for_quantile(criterion: NumberCriterion, trained: Trained, sample: TrainingSet) -> float:
    """The factor, or the shift, that leaves the wanted share of new rows below the prediction.

    Training and validation rows count by Efron's .632 rule: one fold errs more on its test rows
    than the whole bag will, and the bag errs less on its training rows.
    """
    problem = trained.problem
    outputs = trained.predict(sample)
    targets = sample.targets
    weights = sample.weights
    if len(problem.validation_rows) and not problem.folds.ordered:
        validation = ValidationLoss(problem, problem.validation_rows)
        equal_scale = weights.sum() / len(validation.weights)
        scale = equal_scale * _VALIDATION_WEIGHT / (1 - _VALIDATION_WEIGHT)
        outputs = torch.cat([outputs, trained.blend.out_of_fold], dim=1)
        targets = torch.cat([targets, validation.targets])
        weights = torch.cat([weights, validation.weights * scale])
    link = criterion.link
    if not weights.any():
        return 1.0 if link.positive else 0.0
    predictions = _floats(link.mean(outputs)[0])
    best_constant = criterion.objective.best_constant
    if not link.positive:
        return best_constant(_floats(targets) - predictions, _floats(weights))
    predictions = predictions.clip(min=1e-6 * link.centre)
    return best_constant(_floats(targets) / predictions, _floats(weights)) or 1.0


def _floats(values: Tensor) -> Floats:
    return values.numpy().astype(np.float64)
