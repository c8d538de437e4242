"""One thread's share of training: a network of one or more folds, its optimiser and its EMA."""

import math
from functools import cached_property

import torch
from torch import Tensor

from peoplecli.learning.learners.base import Deadline, Problem
from peoplecli.learning.learners.neural.ensemble import Ensemble
from peoplecli.learning.learners.neural.network import Network
from peoplecli.learning.learners.neural.optimiser import (
    EMA,
    Optimiser,
    Recipe,
    fast_precision,
    rate,
)
from peoplecli.learning.splits import Split
from peoplecli.learning.training_set import Batch

_LONGEST_AVERAGE = 250
_MOST_UNEXPLAINED = 0.75


class Trainer:
    """Trains some folds of a network in one pass. Smaller folds repeat some rows in an epoch."""

    def __init__(
        self,
        network: Network,
        splits: list[Split],
        problem: Problem,
        recipe: Recipe,
        *,
        steps_per_epoch: int,
        generator: torch.Generator,
    ) -> None:
        self._network = network
        self._problem = problem
        self._recipe = recipe
        self._data = problem.data
        self._criterion = problem.criterion
        self._splits = splits
        self._steps_per_epoch = steps_per_epoch
        self._generator = generator
        self._n_rows = max(steps_per_epoch, *(len(split.train) for split in splits))
        self._batches: list[Tensor] = []
        self._step = 0
        if isinstance(network, Ensemble):
            network.precision = fast_precision(network)
        self._optimiser = Optimiser(network, recipe)
        horizon = min(steps_per_epoch, _LONGEST_AVERAGE)
        self._ema = EMA(network, horizon) if recipe.patience else None
        # The network that is validated and kept.
        self.result = self._ema.network if self._ema else network
        self.regularise(0.25)

    def regularise(self, unexplained: float) -> None:
        """Hold an ensemble back in step with the share of the loss that it cannot explain.

        Noisy tables need dropout and decay that would blur a sharp rule or a precise regression.
        """
        dropout = self._recipe.dropout * min(unexplained, _MOST_UNEXPLAINED)
        self._network.regularise(dropout, self._generator)
        self._optimiser.muon_decay = self._recipe.muon_decay * (1 + min(unexplained, 1.0))

    def train(self, n_steps: int, deadline: Deadline) -> list[tuple[float, float]]:
        """The loss and accuracy of each step. It takes at least one, and stops at the deadline."""
        metrics = []
        recipe = self._recipe
        for _ in range(n_steps):
            self._step += 1
            done = max(self._step / (self._steps_per_epoch * recipe.epochs + 1), deadline.used())
            lr = recipe.lr * rate(recipe.schedule, self._step, min(done, 1.0))
            metrics.append(self._take_step(self._next_batch(), lr))
            if deadline.used() >= 1 or not math.isfinite(metrics[-1][0]):
                break
        return metrics

    @torch.no_grad()
    def validate(self) -> list[Tensor]:
        """Each fold's raw outputs on its test rows."""
        sizes = [len(split.test) for split in self._splits]
        parts = []
        if not any(sizes):
            return []
        padded, masked = self._validation
        step = max((1 << 19) // self.result.d_widest, 16)
        for start in range(0, max(sizes), step):
            block_mask = None if masked is None else masked[:, :, start : start + step].flatten(1)
            batch = self._data.batch(padded[:, start : start + step], block_mask)
            parts.append(self.result.by_fold(batch.inputs))
        return [fold[:, :size] for fold, size in zip(torch.cat(parts, dim=2), sizes, strict=True)]

    @cached_property
    def _validation(self) -> tuple[Tensor, Tensor | None]:
        """The `[folds, N]` test rows, padded to one length, and any `[dates, folds, N]` to mask."""
        tests = [torch.from_numpy(split.test).long() for split in self._splits]
        padded = torch.nn.utils.rnn.pad_sequence(tests, batch_first=True)
        masks = map(self._problem.masked_in_validation, self._splits, padded)
        masked = [mask for mask in masks if mask is not None]
        return padded, torch.stack(masked, dim=1) if masked else None

    def _next_batch(self) -> Batch:
        if not self._batches:
            folds = []
            for split in self._splits:
                order = torch.randperm(len(split.train), generator=self._generator)
                rows = torch.from_numpy(split.train).long()[order]
                folds.append(rows.repeat(-(-self._n_rows // len(rows)))[: self._n_rows])
            shuffled = self._data.sample_masking(torch.stack(folds), self._generator)
            # Batches of nearly equal size: a last one of a row or two would be all noise.
            self._batches = list(reversed(shuffled.tensor_split(self._steps_per_epoch, dim=1)))
        return self._data.batch(self._batches.pop())

    def _take_step(self, batch: Batch, lr: float) -> tuple[float, float]:
        (inputs, targets, weights) = batch
        recipe = self._recipe
        if recipe.noise:
            inputs = inputs._replace(
                scaled=self._noisy(inputs.scaled), indicators=self._noisy(inputs.indicators)
            )
        outputs = self._network.by_fold(inputs)
        objective = self._criterion(outputs, targets, weights)
        loss = objective.item()
        accuracy = self._criterion.accuracy(outputs, targets)
        if (auxiliary := self._criterion.auxiliary(outputs, targets, weights)) is not None:
            objective = objective + loss * auxiliary
        objective = objective * len(self._splits)
        if recipe.sparsity:
            # In step with the loss, so that the penalty fades on a table with little noise.
            objective = objective + recipe.sparsity * loss / self._n_rows * self._network.penalty()
        self._optimiser.step(objective, lr)
        if self._ema:
            self._ema.update()
        return loss, accuracy

    def _noisy(self, values: Tensor) -> Tensor:
        noise = torch.randn(values.shape, generator=self._generator, dtype=torch.float32)
        return values + self._recipe.noise * noise
