"""Bagged trees from LightGBM, boosted or as a random forest. They teach, and never ship."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.learners.base import Problem, Teacher
from peoplecli.learning.learners.tree_inputs import TreeInputs
from peoplecli.learning.splits import Split
from peoplecli.learning.training_set import TrainingSet

_SHARED = {"verbose": -1, "num_threads": 1, "force_col_wise": True, "bagging_freq": 1}
_FOREST_PRIOR = 0.02  # The share of the mean in a forest's answer, which keeps it off 0 and 1.
_ROUNDS_AT_ONCE, _BLOCK = 8, 2_048
# Past this many passes of a row through a tree, a made-up row is labelled by some of the folds.
_MOST_TRAVERSALS = 6_000_000


@dataclass(frozen=True, kw_only=True)
class Trees:
    """One model for each bagged fold, under LightGBM's `settings`.

    Boosting stops after `patience` rounds without gain. Without patience it is a forest. The folds
    stop together: one that stopped on its own test rows would seem better on them than it is.
    """

    name: str
    cost: float
    prior_weight: float
    settings: Mapping[str, Any]
    rounds: int
    patience: int = 0
    most_rows: int

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        criterion, splits = problem.criterion, problem.folds.bagging
        # A forest predicts means, and LightGBM takes no constraints under a quantile.
        needs_mean = not self.patience or any(problem.data.encoder.directions)
        if criterion.boosting is None or (needs_mean and not criterion.predicts_mean):
            return None
        inputs, seeds = TreeInputs(problem), random.integers(1 << 31, size=len(splits)).tolist()
        folds = list(problem.pool.map(partial(_Fold, self, problem, inputs), splits, seeds))
        rounds = self._grow(folds, problem)
        held_out = problem.pool.map(lambda fold: fold.means(fold.x_test, rounds), folds)

        def predict(data: TrainingSet) -> Tensor:
            n_trees = rounds * len(problem.prior)
            n_used = int(np.clip(_MOST_TRAVERSALS / (len(data) * n_trees), 1, len(folds)))

            def block(at: int, rows: Tensor) -> Tensor:
                x, used = inputs.of_new(data, rows), np.arange(at, at + n_used) % len(folds)
                return _raw(problem, np.mean([folds[own].means(x, rounds) for own in used], axis=0))

            blocks = torch.arange(len(data)).split(_BLOCK)
            return torch.cat(list(problem.pool.map(block, range(len(blocks)), blocks)), dim=1)

        outputs = problem.out_of_fold(_raw(problem, np.concatenate(list(held_out))))
        return Teacher(
            name=self.name, prior_weight=self.prior_weight, out_of_fold=outputs, predict=predict
        )

    def _grow(self, folds: list["_Fold"], problem: Problem) -> int:
        """Grows the folds side by side, and gives the number of rounds that did best."""
        least, best, done = np.inf, 0, 0
        while done < min(self.rounds, best + (self.patience or self.rounds)):
            loss, done = sum(problem.pool.map(_Fold.grow, folds)), done + _ROUNDS_AT_ONCE
            if loss < least or not self.patience or not best:
                least, best = loss, done
            problem.advance(min(done / self.rounds, 1))
            if problem.deadline.used() >= 1:
                break
        return best


class _Fold:
    """The trees of one split. A forest has a booster for each output."""

    def __init__(
        self, recipe: Trees, problem: Problem, inputs: TreeInputs, split: Split, seed: int
    ) -> None:
        import lightgbm  # Slow to import, and only training needs it.

        data, criterion, generator = problem.data, problem.criterion, torch.Generator()
        settings = {**_SHARED, **recipe.settings, "seed": seed}
        if recipe.patience:
            settings |= criterion.boosting or {}
            labels, self._shrinkage = data.targets[:, None].numpy(), 0.0
        else:
            settings |= {"boosting": "rf", "objective": "l2"}
            labels = criterion.as_columns(data.targets).numpy()
            self._shrinkage = 0.0 if data.targets.is_floating_point() else _FOREST_PRIOR
        if any(inputs.directions):
            settings["monotone_constraints"] = inputs.directions
        order = torch.randperm(len(split.train), generator=generator.manual_seed(seed))
        train, test = torch.from_numpy(split.train)[order[: recipe.most_rows]], split.test
        x = inputs.of_training(data.sample_masking(train, generator))
        held, weights = torch.from_numpy(test), data.weights.numpy() + 1e-9
        self.x_test = inputs.of_training(held, problem.masked_in_validation(split, held))
        self._boosters, self._mean, self._n_outputs = [], labels.mean(axis=0), len(problem.prior)
        for own in labels.T:
            rows = lightgbm.Dataset(x, own[train], weight=weights[train], params=settings)
            self._boosters.append(booster := lightgbm.Booster(settings, rows))
            if recipe.patience and len(test):
                booster.add_valid(rows.create_valid(self.x_test, own[test], weights[test]), "test")

    def grow(self) -> float:
        """Adds some rounds, and gives the total loss on any test rows."""
        for booster in self._boosters * _ROUNDS_AT_ONCE:
            booster.update()
        return float(sum(result[2] for result in booster.eval_valid())) * len(self.x_test)

    def means(self, x: Floats, rounds: int) -> Floats:
        if not len(x):
            return np.zeros((0, self._n_outputs))
        answers = [each.predict(x, num_iteration=rounds, num_threads=1) for each in self._boosters]
        means: Floats = (1 - self._shrinkage) * np.column_stack(answers)
        return means + self._shrinkage * self._mean if self._shrinkage else means


def _raw(problem: Problem, means: Floats) -> Tensor:
    return problem.criterion.from_means(torch.from_numpy(means.T).float())
