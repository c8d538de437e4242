"""The learner that trains a network on each bagged fold, until their validation loss stalls."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.errors import ModelError
from peoplecli.events import Epoch, silent
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.learners.base import Problem, Teacher
from peoplecli.learning.learners.neural.network import Network
from peoplecli.learning.learners.neural.networks import build_network
from peoplecli.learning.learners.neural.optimiser import Recipe
from peoplecli.learning.learners.neural.trainer import Trainer
from peoplecli.learning.validation import ValidationLoss
from peoplecli.messages import option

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
