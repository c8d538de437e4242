"""Calibrates the link: a classifier's temperature and class shares, a total, or a quantile."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.criteria import Criterion, CrossEntropy, NumberCriterion
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.problem import TrainingSet, ValidationLoss
from peoplecli.learning.train import Trained
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

_HELD_OUT = 0.632
_SHIFT_PENALTY = 2.0  # Keeps a class's shift small where its rows leave the model in no doubt.


def calibrate_link(schema: Schema, trained: Trained, sample: TrainingSet) -> Criterion:
    """The criterion, with a calibrated link. `sample` has the training rows, or enough of them."""
    criterion = trained.problem.criterion
    if isinstance(criterion, CrossEntropy):
        return _for_classes(criterion, trained, sample)
    assert isinstance(criterion, NumberCriterion)
    if criterion.predicts_mean:
        bias = _bias_for_total(criterion, trained, schema)
    else:
        bias = _bias_for_quantile(criterion, trained, sample)
    return replace(criterion, link=criterion.link.with_bias(bias))


def _for_classes(criterion: CrossEntropy, trained: Trained, sample: TrainingSet) -> Criterion:
    """A temperature from the validation rows, and then the shift that gives each class its share.

    A recipe that takes no validation rows, as the articles' do, is left as it trained.
    """
    problem = trained.problem
    if not len(problem.validation_rows):
        return criterion
    validation_loss = ValidationLoss(problem, problem.validation_rows)
    validation_loss.calibrated(trained.blend.out_of_fold)
    # How sure a model may be in one period says only so much about the next.
    temperature = validation_loss.temperature ** (0.5 if problem.folds.ordered else 1)
    logits = trained.predict(sample) / temperature
    shift = fit_class_shift(CrossEntropy(criterion.link), logits, sample.targets, sample.weights)
    return replace(criterion, link=criterion.link.calibrated(temperature, shift))


def fit_class_shift(
    criterion: CrossEntropy, logits: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """The `[outputs, 1]` shift under which each class's probabilities add up to its rows."""
    # Roughly the Hessian's diagonal, so that L-BFGS takes steps of the right size in rare classes.
    counts = criterion.as_columns(targets).T @ weights
    units = (counts.minimum(weights.sum() - counts)[:, None] / 2 + _SHIFT_PENALTY).rsqrt()
    start = criterion.losses(logits[None], targets[None])[0].double()

    def loss(steps: Tensor) -> Tensor:
        shift = steps * units
        losses = criterion.losses((logits.double() + shift)[None], targets[None])[0]
        change = (losses - start) @ weights.double()
        return change + _SHIFT_PENALTY / 2 * shift.square().sum()

    return minimise(loss, torch.zeros_like(units), 20) * units


def _bias_for_total(criterion: NumberCriterion, trained: Trained, schema: Schema) -> float:
    """The factor, or the shift, under which the predictions for all rows add up to their targets.

    Under an exposure these are rates, and are weighted by it, so their total is the user's too.
    """
    link = criterion.link
    data = trained.problem.data
    raw = trained.pipeline.raw_outputs(trained.rows, trained.problem.pool)
    means = _floats(link.mean(raw)[0])
    weights = _floats(data.weights)
    wanted = np.average(_floats(data.targets), weights=weights)
    assert isinstance(schema.target, Regression)
    bounds = [schema.target.low, schema.target.high] if not schema.is_series else [None, None]
    low, high = (b if b is None else float(link.standardise(torch.tensor([b]))) for b in bounds)
    bias = float(link.positive)
    for _ in range(20):  # Predictions are clipped to the target's bounds, which moves their total.
        moved = means * bias if link.positive else means + bias
        found = np.average(np.clip(moved, low, high), weights=weights)
        bias = (
            bias * (wanted / found if found > 0 else 1) if link.positive else bias + wanted - found
        )
    return float(bias)


def _bias_for_quantile(criterion: NumberCriterion, trained: Trained, sample: TrainingSet) -> float:
    """The factor, or the shift, that leaves the wanted share of new rows below the prediction.

    Training and validation rows count by Efron's .632 rule: one fold errs more on its test rows
    than the whole bag will, and the bag less on its own.
    """
    problem = trained.problem
    outputs = trained.predict(sample)
    targets = sample.targets
    weights = sample.weights
    if len(problem.validation_rows) and not problem.folds.ordered:
        held = ValidationLoss(problem, problem.validation_rows)
        scale = weights.sum() / len(held.weights) * _HELD_OUT / (1 - _HELD_OUT)
        outputs = torch.cat([outputs, trained.blend.out_of_fold], dim=1)
        targets = torch.cat([targets, held.targets])
        weights = torch.cat([weights, held.weights * scale])
    link = criterion.link
    if not weights.any():
        return float(link.positive)
    means = _floats(link.mean(outputs)[0])
    if not link.positive:
        return criterion.objective.best_constant(_floats(targets) - means, _floats(weights))
    means = means.clip(min=1e-6 * link.centre)
    return criterion.objective.best_constant(_floats(targets) / means, _floats(weights)) or 1.0


def _floats(values: Tensor) -> Floats:
    return values.numpy().astype(np.float64)
