"""Judges raw outputs on validation rows, and fits the few numbers that follow the network."""

import math

import torch
from torch import Tensor

from peoplecli.networks.base import Inputs
from peoplecli.networks.link import MeanAndSpread, Softmax
from peoplecli.networks.pipeline import Pipeline
from peoplecli.training.feed import Feed
from peoplecli.training.losses import Loss
from peoplecli.training.optimiser import lbfgs

_LINEAR_SHARES = (0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1)
# Validation sees one fold at a time, and the folds' average does better than that.
_LINEAR_HANDICAP = 0.005


class Calibrator:
    """`outputs` are `[outputs, N]`, for these `rows` of the feed. `ordered` ones come later."""

    def __init__(self, pipeline: Pipeline, feed: Feed, loss: Loss, *, ordered: bool) -> None:
        self._pipeline, self._feed, self._loss, self._ordered = pipeline, feed, loss, ordered
        self._temperature = 1.0

    def raw_loss(self, outputs: Tensor, rows: Tensor) -> float:
        return self._mean_loss(outputs, rows).item()

    def loss(self, outputs: Tensor, rows: Tensor) -> float:
        """The loss once a classifier's temperature has moved downhill, within 1/e to e."""
        if self._ordered:
            outputs = outputs + self._drift(outputs / self._temperature, rows) * self._temperature
        loss = self.raw_loss(outputs / self._temperature, rows)
        for factor in (1.05, 1 / 1.05) if isinstance(self._pipeline.link, Softmax) else ():
            while abs(math.log(moved := self._temperature * factor)) <= 1:
                if not (trial := self.raw_loss(outputs / moved, rows)) < loss:
                    break
                loss, self._temperature = trial, moved
        return loss

    def fit(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Sets the linear model's share and the temperature, and gives the blended outputs."""
        if stack := self._pipeline.stack:
            linear, losses = self._feed.linear[rows].T, {}
            for share in _LINEAR_SHARES:
                stack.share.fill_(share)
                loss = self.loss(stack.blend(outputs, linear), rows)
                losses[share] = loss * (1 + _LINEAR_HANDICAP * share)
            stack.share.fill_(min(losses, key=losses.__getitem__))
            outputs = stack.blend(outputs, linear)
        if isinstance(link := self._pipeline.link, Softmax):
            self.loss(outputs, rows)
            link.temperature.fill_(self._temperature)
        return outputs

    def remove_bias(self, rows: Tensor) -> None:
        """Makes a regression's predictions for these training rows add up to their targets."""
        link, stack = self._pipeline.link, self._pipeline.stack
        if not isinstance(link, MeanAndSpread):
            return
        totals = torch.zeros(3, dtype=torch.float64)
        for block in rows.split(self._pipeline.rows_per_run):
            inputs, targets, weights = self._feed(block[None])
            raw = self._pipeline.network(Inputs(*(part[0] for part in inputs)))
            means = link.mean(stack.blend(raw, self._feed.linear[block].T) if stack else raw)
            totals += (torch.cat([targets, means, torch.ones_like(means)]) * weights).sum(1)
        truth, predicted, weight = totals.tolist()
        if link.positive and truth and predicted:
            link.bias.fill_(truth / predicted)
        elif weight and not link.positive:
            link.bias.fill_((truth - predicted) / weight)

    def _mean_loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        weights = self._feed.weights[rows]
        weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        return self._loss(outputs[None], self._feed.targets[rows][None], weights[None])

    def _drift(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The shift that suits these later rows best. It may not last, so it decides nothing."""

        def objective(shift: Tensor) -> tuple[float, Tensor]:
            shift = shift.detach().requires_grad_()
            loss = self._mean_loss(outputs + shift, rows)
            return loss.item(), torch.autograd.grad(loss, shift)[0]

        return lbfgs(objective, outputs.new_zeros(len(outputs), 1), 8)
