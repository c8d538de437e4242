"""One thread's share of training: a network of one or more folds, its optimiser and its EMA."""

import math
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor

from peoplecli.networks.base import Network, all_logits
from peoplecli.networks.context import own_defaults
from peoplecli.networks.ensemble import Ensemble
from peoplecli.networks.link import Softmax
from peoplecli.training.feed import Batch, Feed
from peoplecli.training.losses import Loss
from peoplecli.training.optimiser import EMA, Optimiser, fast_precision
from peoplecli.training.recipes import Recipe
from peoplecli.training.schedule import Deadline, rate
from peoplecli.training.splits import Split

_LONGEST_AVERAGE = 250
_DROPOUT, _MOST_DROPOUT = 0.4, 0.3
_DECAY, _LEAST_DECAY = 0.1, 0.1


class Trainer:
    """Where folds differ in size, the smaller ones repeat some rows in an epoch."""

    def __init__(
        self,
        network: Network,
        splits: list[Split],
        feed: Feed,
        loss: Loss,
        recipe: Recipe,
        *,
        steps_per_epoch: int,
        generator: torch.Generator,
    ) -> None:
        self._network, self._feed, self._loss, self._recipe = network, feed, loss, recipe
        self._splits, self._steps_per_epoch, self._generator = splits, steps_per_epoch, generator
        self._n_rows = max(steps_per_epoch, *(len(split.train) for split in splits))
        self._batches: list[Tensor] = []
        self._step = 0
        if isinstance(network, Ensemble):
            network.precision = fast_precision()
        self._optimiser = Optimiser(network, recipe)
        horizon = min(steps_per_epoch, _LONGEST_AVERAGE)
        self._ema = EMA(network, horizon) if recipe.patience else None
        # The network that is judged and kept.
        self.result = self._ema.network if self._ema else network
        self.regularise(0.25)

    def regularise(self, unexplained: float) -> None:
        """Hold an ensemble back in step with the share of the loss that it cannot explain.

        Noisy tables need dropout and decay that would blur a sharp rule or a precise regression.
        """
        if isinstance(self._network, Ensemble):
            self._network.dropout.reset(min(_DROPOUT * unexplained, _MOST_DROPOUT), self._generator)
            self._optimiser.muon_decay = _LEAST_DECAY + _DECAY * min(unexplained, 1.0)

    def train(self, n_steps: int, deadline: Deadline) -> list[tuple[float, float]]:
        """The loss and accuracy of each step. It takes at least one, and stops at the deadline."""
        figures, recipe = [], self._recipe
        for _ in range(n_steps):
            self._step += 1
            done = max(self._step / (self._steps_per_epoch * recipe.epochs + 1), deadline.used())
            lr = recipe.lr * rate(recipe.schedule, self._step, min(done, 1.0))
            figures.append(self._take_step(self._next_batch(), lr))
            if deadline.used() >= 1 or not math.isfinite(figures[-1][0]):
                break
        return figures

    @torch.no_grad()
    def validate(self, *, later: bool) -> list[Tensor]:
        """Each fold's raw outputs on its test rows. If those are `later`, their time is hidden."""
        tests = [torch.from_numpy(split.test).long() for split in self._splits]
        if not any(map(len, tests)):
            return []
        padded, parts = torch.nn.utils.rnn.pad_sequence(tests, batch_first=True), []
        for rows in padded.split(max((1 << 19) // self.result.d_widest, 16), dim=1):
            batch = self._feed(rows, self._past_the_end(rows) if later else None)
            parts.append(self.result.by_fold(batch.inputs))
        outputs = torch.cat(parts, dim=2)
        return [own[:, : len(test)] for own, test in zip(outputs, tests, strict=True)]

    def _past_the_end(self, rows: Tensor) -> Tensor | None:
        """Which dates of these `[folds, N]` rows lie past those that their fold trains on."""
        if not self._feed.encoder.calendar:
            return None
        dates = torch.unflatten(self._feed.dates(rows.flatten()), 1, rows.shape)
        return (dates > self._last_dates).flatten(1)

    @cached_property
    def _last_dates(self) -> Tensor:
        dates = (self._feed.dates(torch.from_numpy(split.train)) for split in self._splits)
        return torch.stack([own.nan_to_num(-math.inf).amax(1) for own in dates], dim=1)[:, :, None]

    def _next_batch(self) -> Batch:
        if not self._batches:
            folds = []
            for split in self._splits:
                order = torch.randperm(len(split.train), generator=self._generator)
                rows = torch.from_numpy(split.train).long()[order]
                folds.append(rows.repeat(-(-self._n_rows // len(rows)))[: self._n_rows])
            shuffled = self._feed.with_some_hidden(torch.stack(folds), self._generator)
            # Batches of nearly equal size: a last one of a row or two would be all noise.
            self._batches = list(reversed(shuffled.tensor_split(self._steps_per_epoch, dim=1)))
        return self._feed(self._batches.pop())

    def _take_step(self, batch: Batch, lr: float) -> tuple[float, float]:
        (inputs, targets, weights), recipe = batch, self._recipe
        if recipe.noise:
            inputs = inputs._replace(
                scaled=self._noisy(inputs.scaled), indicators=self._noisy(inputs.indicators)
            )
        # torch's own dropout, in the classic transformer, draws from the default generator.
        with own_defaults(self._generator) if recipe.architecture.dropout else nullcontext():
            outputs = self._network.by_fold(inputs)
        objective = self._loss.to_minimise(outputs, targets, weights)
        loss, accuracy = objective.item(), math.nan
        if isinstance(self._loss.link, Softmax):
            predicted = all_logits(outputs.detach()).numpy().argmax(axis=1)
            accuracy = float((predicted == targets.numpy()).mean())
        else:
            objective = objective + loss * self._loss.of_spread(outputs, targets, weights)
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
