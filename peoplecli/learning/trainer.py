"""Trains a bag of networks, one for each fold, until their joint validation loss stalls.

`NetworkLearner.fit` runs the epochs. A `Trainer` takes the steps of one pack: some of the folds,
stacked along a first axis so that they train in one pass. Each pack has a thread.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.errors import ModelError
from peoplecli.events import Epoch
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks import build_network
from peoplecli.learning.networks.base import Network
from peoplecli.learning.networks.ensemble import Ensemble
from peoplecli.learning.optimiser import EMA, Optimiser, Recipe, fast_precision, rate
from peoplecli.learning.problem import Problem, Teacher, TrainingBatch, ValidationLoss
from peoplecli.learning.splits import Split
from peoplecli.messages import option

# Early stopping.
_MIN_RELATIVE_GAIN = 0.001  # A smaller gain in validation loss does not renew the patience.
_SPREAD_LOSS_WEIGHT = 0.1  # Without it, training could stop before the spread is learnt.
# Regularisation and the length of the schedule follow the noise share: the validation loss over
# that of the best constant. Below its initial value, the schedule lengthens in proportion.
_INITIAL_NOISE_SHARE = 0.25
_MAX_NOISE_SHARE_FOR_DROPOUT = 0.75
_MAX_EMA_STEPS = 250  # Weights are averaged over one epoch, or this many steps if fewer.

_INITIALISATION_ROWS = 4_000
_STEPS_PER_TASK = 16  # Between tasks, progress is reported and an interrupt can end the fit.
_FLOATS_PER_BLOCK = 1 << 19  # In the widest layer, when predicting.


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedNetwork(Teacher):
    """A teacher that can also ship."""

    network: Network
    architecture: Architecture
    history: list[Epoch]


@dataclass(frozen=True)
class NetworkLearner:
    """Fits a bag of networks by a recipe."""

    name: str
    recipe: Recipe
    cost: float = 1.0
    prior_weight: float = 1.0
    seed: int | None = None  # for a single pack; by default each pack draws one
    reports_epochs: bool = False
    warm_start: nn.Module | None = None  # a bag whose last fold gives a bag of one its weights
    noise_shares: Sequence[float] = ()  # an earlier fit's after each epoch, up to its best one

    def fit(self, problem: Problem, random: np.random.Generator) -> FittedNetwork:
        trainers = self._make_trainers(problem, random)
        stopping = _EarlyStopping(problem, self.recipe, trainers, self.noise_shares)
        history: list[Epoch] = []
        while len(history) < stopping.last_epoch:
            epoch = len(history) + 1
            loss, accuracy = self._train_epoch(problem, trainers, epoch, stopping.last_epoch)
            validation_loss, is_best = stopping.validate(epoch)
            history.append(Epoch(epoch, loss, accuracy, validation_loss, is_best))
            if self.reports_epochs and not self.noise_shares:
                problem.progress(history[-1])
            if problem.deadline.used() >= 1:
                break

        network = _merge_packs(stopping.best_networks, problem, self.recipe)
        sample = problem.data.inputs(problem.shuffled[:200])
        _check_finite(float(network(sample).sum()), len(history), self.recipe)
        block_rows = max(_FLOATS_PER_BLOCK // network.d_widest, 64)
        return FittedNetwork(
            name=self.name,
            network=network,
            architecture=self.recipe.architecture,
            predict=problem.in_blocks(lambda data, rows: network(data.inputs(rows)), block_rows),
            out_of_fold=stopping.best_out_of_fold,
            prior_weight=self.prior_weight,
            found={"noise_shares": stopping.noise_shares},
            history=history,
        )

    def _make_trainers(self, problem: Problem, random: np.random.Generator) -> list["Trainer"]:
        splits = problem.folds.bagging
        if self.seed is None:
            n_packs = min(len(splits), self.recipe.n_packs)
            seeds = random.integers(1 << 62, size=n_packs).tolist()
        else:
            seeds = [self.seed]
        batch = problem.data.batch(problem.shuffled[None, :_INITIALISATION_ROWS])
        sample = Inputs(*(part[0] for part in batch.inputs))

        trainers = []
        packs = np.array_split(np.arange(len(splits)), len(seeds))
        for folds, seed in zip(packs, seeds, strict=True):
            generator = torch.Generator().manual_seed(seed)
            network = _new_network(problem, self.recipe, len(folds), generator)
            network.prepare(sample, problem.prior)
            if self.warm_start is not None:
                parameters = self.warm_start.named_parameters()
                last_fold = {name: weight[-1:] for name, weight in parameters}
                network.load_state_dict(self.warm_start.state_dict() | last_fold)
            pack_splits = [splits[fold] for fold in folds]
            trainers.append(Trainer(network, pack_splits, problem, self.recipe, generator))
        return trainers

    def _train_epoch(
        self, problem: Problem, trainers: list["Trainer"], epoch: int, last_epoch: int
    ) -> tuple[float, float | None]:
        """Trains all packs side by side. Returns the mean loss and, for classes, the accuracy."""
        # For the progress bar, guess the end as halfway between early stopping and the limit.
        expected_epochs = (last_epoch + trainers[0].n_epochs) / 2
        if self.noise_shares:
            expected_epochs = last_epoch
        steps_per_epoch = trainers[0].steps_per_epoch
        metrics: list[StepMetrics] = []
        for start in range(0, steps_per_epoch, _STEPS_PER_TASK):
            n_steps = min(_STEPS_PER_TASK, steps_per_epoch - start)
            for pack_metrics in problem.pool.map(partial(Trainer.train, n_steps=n_steps), trainers):
                _check_finite(pack_metrics[-1].loss, epoch, self.recipe)
                metrics += pack_metrics
            epochs_done = epoch - 1 + (start + n_steps) / steps_per_epoch
            problem.advance(epochs_done / expected_epochs)
            if problem.deadline.used() >= 1:
                break
        loss, accuracy = np.mean(metrics, axis=0).tolist()
        return loss, None if math.isnan(accuracy) else accuracy


class _EarlyStopping:
    """Validates all packs together, and keeps their networks from the best epoch.

    Without validation rows, `best_networks` are those still in training. Training then follows
    any given `noise_shares` and ends with them, and otherwise runs every epoch.
    """

    def __init__(
        self,
        problem: Problem,
        recipe: Recipe,
        trainers: list["Trainer"],
        noise_shares: Sequence[float],
    ) -> None:
        self._problem = problem
        self._recipe = recipe
        self._trainers = trainers
        rows = problem.test_rows_by_fold
        self._n_rows = len(rows)
        self._loss = ValidationLoss(problem, rows)
        self._best_score = math.inf
        self.best_networks = [trainer.result for trainer in trainers]
        self.best_out_of_fold = torch.zeros(problem.criterion.link.d_out, 0, dtype=torch.float32)
        self.noise_shares = list(noise_shares)
        self.last_epoch = len(noise_shares) or recipe.epochs
        if len(rows):
            self.last_epoch = min(recipe.patience, recipe.epochs)

    def validate(self, epoch: int) -> tuple[float | None, bool]:
        """The validation loss after this epoch, and whether the epoch is the best so far."""
        if not self._n_rows:
            if self.noise_shares:
                self._adapt(self.noise_shares[epoch - 1])
            return None, False
        packs = self._problem.pool.map(Trainer.validate, self._trainers)
        outputs = torch.cat([fold for pack in packs for fold in pack], dim=1)
        loss = self._loss.calibrated(outputs)
        _check_finite(loss, epoch, self._recipe)

        score = loss * math.exp(_SPREAD_LOSS_WEIGHT * self._loss.auxiliary(outputs))
        if not score < self._best_score:
            return loss, False

        constant_loss = self._loss(self._problem.prior.expand(-1, self._n_rows)).item()
        noise_share = loss / max(constant_loss, 1e-9)
        self._adapt(noise_share)
        n_epochs_without_gain = epoch - 1 - len(self.noise_shares)
        self.noise_shares += self.noise_shares[-1:] * n_epochs_without_gain + [noise_share]
        if score < self._best_score * (1 - _MIN_RELATIVE_GAIN):
            n_epochs = self._trainers[0].n_epochs
            patience = self._recipe.patience * n_epochs // self._recipe.epochs
            self.last_epoch = min(epoch + patience, n_epochs)
        self._best_score = score
        self.best_networks = [copy.deepcopy(trainer.result) for trainer in self._trainers]
        self.best_out_of_fold = self._problem.out_of_fold(outputs)
        return loss, True

    def _adapt(self, noise_share: float) -> None:
        for trainer in self._trainers:
            trainer.adapt(noise_share)


class StepMetrics(NamedTuple):
    loss: float
    accuracy: float  # NaN for a regression


class Trainer:
    """Takes the training steps of one pack. Its smaller folds repeat some rows in an epoch.

    `result` is the network to validate and keep: with early stopping, a moving average.
    """

    def __init__(
        self,
        network: Network,
        splits: list[Split],
        problem: Problem,
        recipe: Recipe,
        generator: torch.Generator,
    ) -> None:
        self._network = network
        self._splits = splits
        self._problem = problem
        self._recipe = recipe
        self._generator = generator
        largest_fold = max(len(split.train) for split in problem.folds.bagging)
        self.steps_per_epoch = math.ceil(largest_fold / recipe.batch_size)
        self._rows_per_epoch = max(self.steps_per_epoch, *(len(split.train) for split in splits))
        self._pending_batches: list[Tensor] = []
        self._step = 0
        if isinstance(network, Ensemble):
            network.precision = fast_precision(network)
        self._optimiser = Optimiser(network, recipe)
        horizon = min(self.steps_per_epoch, _MAX_EMA_STEPS)
        self._ema = EMA(network, horizon) if recipe.patience else None
        self.result = self._ema.network if self._ema else network
        self.n_epochs = recipe.epochs
        self.adapt(_INITIAL_NOISE_SHARE)

    def adapt(self, noise_share: float) -> None:
        """Raises dropout and weight decay on noisy data, and lengthens the schedule on clean data.

        The amounts that a noisy table needs would blur a sharp rule or a precise regression.
        """
        dropout = self._recipe.dropout * min(noise_share, _MAX_NOISE_SHARE_FOR_DROPOUT)
        self._network.regularise(dropout, self._generator)
        self._optimiser.muon_decay = self._recipe.muon_decay * (1 + min(noise_share, 1.0))
        lengthening = _INITIAL_NOISE_SHARE / max(noise_share, 1e-9)
        lengthening = min(lengthening, self._recipe.max_lengthening)
        self.n_epochs = max(self.n_epochs, round(lengthening * self._recipe.epochs))

    def train(self, n_steps: int) -> list[StepMetrics]:
        """Takes at least one step, and stops early at the deadline or if the loss diverges."""
        recipe = self._recipe
        deadline = self._problem.deadline
        total_steps = self.steps_per_epoch * self.n_epochs
        metrics = []
        for _ in range(n_steps):
            self._step += 1
            share_done = max(self._step / (total_steps + 1), deadline.used())
            lr = recipe.lr * rate(recipe.schedule, self._step, min(share_done, 1.0))
            metrics.append(self._take_step(self._next_batch(), lr))
            if deadline.used() >= 1 or not math.isfinite(metrics[-1].loss):
                break
        return metrics

    def _next_batch(self) -> TrainingBatch:
        if not self._pending_batches:
            # Batches of nearly equal size: a last one of a row or two would be all noise.
            batches = self._shuffle_epoch().tensor_split(self.steps_per_epoch, dim=1)
            self._pending_batches = list(reversed(batches))
        return self._problem.data.batch(self._pending_batches.pop())

    def _shuffle_epoch(self) -> Tensor:
        """The `[folds, rows per epoch]` row numbers of one epoch."""
        folds = []
        for split in self._splits:
            order = torch.randperm(len(split.train), generator=self._generator)
            rows = torch.from_numpy(split.train).long()[order]
            n_repeats = math.ceil(self._rows_per_epoch / len(rows))
            folds.append(rows.repeat(n_repeats)[: self._rows_per_epoch])
        return self._problem.data.sample_masking(torch.stack(folds), self._generator)

    def _take_step(self, batch: TrainingBatch, lr: float) -> StepMetrics:
        inputs, targets, weights = batch
        recipe = self._recipe
        criterion = self._problem.criterion
        if recipe.noise:
            scaled = self._add_noise(inputs.scaled)
            indicators = self._add_noise(inputs.indicators)
            inputs = inputs._replace(scaled=scaled, indicators=indicators)
        outputs = self._network.by_fold(inputs)
        objective = criterion(outputs, targets, weights)
        loss = objective.item()
        accuracy = criterion.accuracy(outputs, targets)

        auxiliary = criterion.auxiliary(outputs, targets, weights)
        if auxiliary is not None:
            objective = objective + loss * auxiliary
        objective = objective * len(self._splits)  # The sum over the folds, not their mean.
        if recipe.sparsity:
            # Proportional to the loss, so that the penalty fades on a table with little noise.
            strength = recipe.sparsity * loss / self._rows_per_epoch
            objective = objective + strength * self._network.penalty()
        self._optimiser.step(objective, lr)
        if self._ema:
            self._ema.update()
        return StepMetrics(loss, accuracy)

    def _add_noise(self, values: Tensor) -> Tensor:
        noise = torch.randn(values.shape, generator=self._generator, dtype=torch.float32)
        return values + self._recipe.noise * noise

    @torch.no_grad()
    def validate(self) -> list[Tensor]:
        """Each fold's raw `[outputs, N]` on its test rows."""
        sizes = [len(split.test) for split in self._splits]
        if not any(sizes):
            return []
        rows, masked = self._validation_rows
        block_rows = max(_FLOATS_PER_BLOCK // self.result.d_widest, 16)
        blocks = []
        for start in range(0, max(sizes), block_rows):
            block = slice(start, start + block_rows)
            block_mask = None if masked is None else masked[:, :, block].flatten(1)
            batch = self._problem.data.batch(rows[:, block], block_mask)
            blocks.append(self.result.by_fold(batch.inputs))
        padded_outputs = torch.cat(blocks, dim=2)
        return [fold[:, :size] for fold, size in zip(padded_outputs, sizes, strict=True)]

    @cached_property
    def _validation_rows(self) -> tuple[Tensor, Tensor | None]:
        """The `[folds, N]` test rows, padded to one length, and any `[dates, folds, N]` to mask."""
        tests = [torch.from_numpy(split.test).long() for split in self._splits]
        rows = nn.utils.rnn.pad_sequence(tests, batch_first=True)
        by_fold = map(self._problem.masked_in_validation, self._splits, rows)
        masks = [mask for mask in by_fold if mask is not None]
        return rows, torch.stack(masks, dim=1) if masks else None


def _new_network(
    problem: Problem, recipe: Recipe, n_folds: int, generator: torch.Generator
) -> Network:
    n_features = problem.data.features.shape[1]
    d_out = problem.criterion.link.d_out
    architecture = replace(recipe.architecture, n_folds=n_folds)
    return build_network(problem.data.encoder, n_features, d_out, architecture, generator)


def _merge_packs(packs: list[Network], problem: Problem, recipe: Recipe) -> Network:
    """One frozen network with the folds of all packs."""
    state = packs[0].state_dict()
    for name, _ in packs[0].named_parameters():
        state[name] = torch.cat([pack.get_parameter(name).data for pack in packs])
    network = _new_network(problem, recipe, len(problem.folds.bagging), torch.Generator())
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)


def _check_finite(value: float, epoch: int, recipe: Recipe) -> None:
    if not math.isfinite(value):
        raise ModelError(
            f"Training diverged: the loss became NaN in epoch {epoch}.",
            hint=f"Lower {option('lr')} from {recipe.lr:g}. Nothing was saved, and any "
            "earlier model is unchanged.",
        )
