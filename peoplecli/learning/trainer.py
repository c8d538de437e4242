"""The learner that trains a network on each bagged fold, until their validation loss stalls."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.errors import ModelError
from peoplecli.events import Epoch, silent
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.networks import build_network
from peoplecli.learning.networks.base import Network
from peoplecli.learning.networks.ensemble import Ensemble
from peoplecli.learning.optimiser import EMA, Optimiser, Recipe, fast_precision, rate
from peoplecli.learning.problem import Batch, Deadline, Problem, Teacher, ValidationLoss
from peoplecli.learning.splits import Split
from peoplecli.messages import option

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


_SAMPLE_ROWS = 4_000
_STEPS_AT_ONCE = 16
_WORTHWHILE_GAIN = 0.001
_SPREAD_SHARE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedNetwork(Teacher):
    """A teacher that can also ship."""

    network: Network
    architecture: Architecture
    history: list[Epoch]


@dataclass(frozen=True)
class Neural:
    """A bag of networks, trained by a recipe. The epochs of one that `reports` are shown.

    A bag of one may take its first weights from the last fold of a `start` of the same shape.
    """

    name: str
    recipe: Recipe
    cost: float = 1.0
    prior_weight: float = 1.0
    seed: int | None = None
    reports: bool = False
    start: nn.Module | None = None

    def fit(self, problem: Problem, random: np.random.Generator) -> FittedNetwork:
        n_packs = min(len(problem.folds.bagging), self.recipe.n_packs)
        seeds = (
            random.integers(1 << 62, size=n_packs).tolist() if self.seed is None else [self.seed]
        )
        problem = problem if self.reports else replace(problem, progress=silent)
        loop = _Loop(problem, self.recipe, seeds, self.start)
        network, out_of_fold = loop.run()
        block_rows = max((1 << 19) // network.d_widest, 64)
        return FittedNetwork(
            name=self.name,
            network=network,
            architecture=self.recipe.architecture,
            predict=problem.in_blocks(lambda data, rows: network(data.inputs(rows)), block_rows),
            out_of_fold=out_of_fold,
            prior_weight=self.prior_weight,
            history=loop.history,
        )


class _Loop:
    """The epochs of one bag, whose packs of folds step side by side and stop together."""

    def __init__(
        self, problem: Problem, recipe: Recipe, seeds: list[int], start: nn.Module | None
    ) -> None:
        self._problem = problem
        self._recipe = recipe
        splits = problem.folds.bagging
        self._steps = math.ceil(max(len(split.train) for split in splits) / recipe.batch_size)
        self.history: list[Epoch] = []
        self._trainers = []
        sample = Inputs(
            *(p[0] for p in problem.data.batch(problem.shuffled[None, :_SAMPLE_ROWS])[0])
        )
        for pack, seed in zip(
            np.array_split(np.arange(len(splits)), len(seeds)), seeds, strict=True
        ):
            generator = torch.Generator().manual_seed(seed)
            network = self._build(len(pack), generator)
            network.prepare(sample, problem.prior)
            if start is not None:
                last = {name: weight[-1:] for name, weight in start.named_parameters()}
                network.load_state_dict(start.state_dict() | last)
            folds = [splits[at] for at in pack]
            self._trainers.append(
                Trainer(
                    network,
                    folds,
                    problem,
                    recipe,
                    steps_per_epoch=self._steps,
                    generator=generator,
                )
            )

    def run(self) -> tuple[Network, Tensor]:
        """The folds at their best epoch, as one network, and their out-of-fold outputs."""
        problem = self._problem
        recipe = self._recipe
        trainers = self._trainers
        rows = torch.from_numpy(np.concatenate([s.test for s in problem.folds.bagging])).long()
        networks = [each.result for each in trainers]
        least = math.inf
        outputs = torch.zeros(problem.criterion.link.d_out, 0, dtype=torch.float32)
        loss_of = ValidationLoss(problem, rows)
        last = min(recipe.patience, recipe.epochs) if len(rows) else recipe.epochs
        while (epoch := len(self.history) + 1) <= last:
            loss, accuracy = self._epoch(last)
            validation_loss = None
            is_best = False
            if len(rows):
                packs = problem.pool.map(Trainer.validate, trainers)
                found = torch.cat([fold for pack in packs for fold in pack], dim=1)
                validation_loss = self._check_finite(loss_of.calibrated(found))
                # The spread counts a little, or training could stop before it is learnt.
                monitored = validation_loss * math.exp(_SPREAD_SHARE * loss_of.auxiliary(found))
                if monitored < least * (1 - _WORTHWHILE_GAIN):
                    last = min(epoch + recipe.patience, recipe.epochs)
                if is_best := monitored < least:
                    networks = [copy.deepcopy(each.result) for each in trainers]
                    least = monitored
                    outputs = problem.out_of_fold(found)
                    constant = loss_of(problem.prior.expand(-1, len(rows))).item()
                    for trainer in trainers:
                        trainer.regularise(validation_loss / max(constant, 1e-9))
            self.history.append(Epoch(epoch, loss, accuracy, validation_loss, is_best))
            problem.progress(self.history[-1])
            if problem.deadline.used() >= 1:
                break
        network = self._joined(networks)
        self._check_finite(float(network(problem.data.inputs(problem.shuffled[:200])).sum()), 0)
        return network, outputs

    def _epoch(self, last: int) -> tuple[float, float | None]:
        # The end recedes while the loss falls, so it is put between the soonest and the latest.
        likely = (last + self._recipe.epochs) / 2
        metrics = []
        steps = self._steps
        deadline = self._problem.deadline
        for start in range(0, steps, _STEPS_AT_ONCE):
            n_steps = min(_STEPS_AT_ONCE, steps - start)
            train = partial(Trainer.train, n_steps=n_steps, deadline=deadline)
            for of_pack in self._problem.pool.map(train, self._trainers):
                self._check_finite(of_pack[-1][0])
                metrics += of_pack
            self._problem.advance((len(self.history) + (start + n_steps) / steps) / likely)
            if deadline.used() >= 1:
                break
        loss, accuracy = np.mean(metrics, axis=0).tolist()
        return loss, None if math.isnan(accuracy) else accuracy

    def _build(self, n_folds: int, generator: torch.Generator) -> Network:
        data = self._problem.data
        d_out = self._problem.criterion.link.d_out
        architecture = replace(self._recipe.architecture, n_folds=n_folds)
        return build_network(data.encoder, data.features.shape[1], d_out, architecture, generator)

    def _joined(self, packs: list[Network]) -> Network:
        state = packs[0].state_dict()
        for name, _ in packs[0].named_parameters():
            state[name] = torch.cat([pack.get_parameter(name).data for pack in packs])
        network = self._build(len(self._problem.folds.bagging), torch.Generator())
        network.load_state_dict(state)
        return network.eval().requires_grad_(False)

    def _check_finite(self, value: float, running: int = 1) -> float:
        if not math.isfinite(value):
            raise ModelError(
                f"Training diverged: the loss became NaN in epoch {len(self.history) + running}.",
                hint=f"Lower {option('lr')} from {self._recipe.lr:g}. Nothing was saved, and any "
                "earlier model is unchanged.",
            )
        return value
