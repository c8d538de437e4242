"""Bagged trees from LightGBM, boosted or as a random forest. They teach, and never ship."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.learning.learners.base import Member, Problem
from peoplecli.learning.learners.tree_inputs import TreeInputs
from peoplecli.learning.splits import Split
from peoplecli.learning.training_set import TrainingSet

_SHARED = {"verbose": -1, "num_threads": 1, "force_col_wise": True, "bagging_freq": 1}
_FOREST_PRIOR = 0.02  # The share of the mean in a forest's answer, which keeps it off 0 and 1.
# Past this many passes of a row through a tree, a made-up row is labelled by some of the folds.
_MOST_TRAVERSALS = 40_000_000


@dataclass(frozen=True, kw_only=True)
class Trees:
    """One model for each bagged fold, under LightGBM's `settings`.

    A boosted one stops after `patience` rounds without gain. Without patience it is a forest.
    """

    name: str
    cost: float
    prior_share: float
    settings: Mapping[str, Any]
    rounds: int
    patience: int = 0
    most_rows: int

    def fit(self, problem: Problem, random: np.random.Generator) -> Member | None:
        criterion = problem.criterion
        # A forest predicts means, and LightGBM takes no constraints under a quantile.
        needs_mean = not self.patience or any(problem.data.encoder.directions)
        if criterion.boosting is None or (needs_mean and not criterion.predicts_mean):
            return None
        bag, splits = _Bag(self, problem, random), problem.folds.bagging
        tested = [split for split in splits if len(split.test)]
        try:
            folds = bag.fit_folds(tested, self.rounds)
            rounds = round(np.mean([fold.boosters[0].current_iteration() for fold in folds]))
            folds += bag.fit_folds(splits[len(tested) :], rounds)
        finally:
            bag.stopped.set()
        return Member(
            name=self.name,
            prior_share=self.prior_share,
            outputs=problem.out_of_fold(torch.cat([fold.outputs for fold in folds], dim=1)),
            predict=lambda data: bag.predict(folds, data),
        )


@dataclass(frozen=True)
class _Fold:
    boosters: list[Any]
    outputs: Tensor


class _Bag:
    def __init__(self, recipe: Trees, problem: Problem, random: np.random.Generator) -> None:
        import lightgbm  # Slow to import, and only training needs it.

        self._lightgbm, self._recipe, self._problem, self._random = (
            lightgbm,
            recipe,
            problem,
            random,
        )
        self._inputs, self.stopped = TreeInputs(problem), threading.Event()
        data, criterion = problem.data, problem.criterion
        self._settings = {**_SHARED, **recipe.settings}
        if recipe.patience:
            self._settings |= criterion.boosting or {}
            self._labels = data.targets[:, None].numpy()
        else:
            self._settings |= {"boosting": "rf", "objective": "l2"}
            self._labels = criterion.as_columns(data.targets).numpy()
        if any(self._inputs.directions):
            self._settings["monotone_constraints"] = self._inputs.directions
        self._done = 0

    def fit_folds(self, splits: list[Split], rounds: int) -> list[_Fold]:
        problem, folds = self._problem, []
        seeds = self._random.integers(1 << 31, size=len(splits)).tolist()
        for fold in problem.pool.map(self._fit_fold, splits, seeds, [rounds] * len(splits)):
            folds.append(fold)
            self._done += 1
            problem.advance(self._done / len(problem.folds.bagging))
        return folds

    def _fit_fold(self, split: Split, seed: int, rounds: int) -> _Fold:
        lightgbm, data, generator = self._lightgbm, self._problem.data, torch.Generator()
        order = torch.randperm(len(split.train), generator=generator.manual_seed(seed))
        train, test = torch.from_numpy(split.train)[order[: self._recipe.most_rows]], split.test
        x = self._inputs.of_training(data.sample_masking(train, generator))
        held = torch.from_numpy(test)
        x_test = self._inputs.of_training(held, self._problem.masked_in_validation(split, held))
        weights, boosters = data.weights.numpy() + 1e-9, []
        for labels in self._labels.T:
            rows = lightgbm.Dataset(x, labels[train], weight=weights[train], params=self._settings)
            callbacks, judged = [self._stop_in_time], []
            if self._recipe.patience and len(test):
                judged = [rows.create_valid(x_test, labels[test], weight=weights[test])]
                callbacks.append(lightgbm.early_stopping(self._recipe.patience, verbose=False))
            settings = self._settings | {"seed": seed}
            boosters.append(lightgbm.train(settings, rows, rounds, judged, callbacks=callbacks))
        return _Fold(boosters, self._raw(self._means(boosters, x_test)))

    def _stop_in_time(self, state: Any) -> None:
        if self.stopped.is_set() or self._problem.deadline.used() >= 1:
            raise self._lightgbm.callback.EarlyStopException(state.iteration, [])

    def predict(self, folds: list[_Fold], data: TrainingSet) -> Tensor:
        n_trees = np.mean([sum(each.num_trees() for each in fold.boosters) for fold in folds])
        n_used = int(np.clip(_MOST_TRAVERSALS / (len(data) * n_trees), 1, len(folds)))

        def block(at: int, rows: Tensor) -> Tensor:
            x = self._inputs.of_new(data, rows)
            used = [folds[(at + step) % len(folds)] for step in range(n_used)]
            return self._raw(np.mean([self._means(fold.boosters, x) for fold in used], axis=0))

        blocks = torch.arange(len(data)).split(2_048)
        return torch.cat(list(self._problem.pool.map(block, range(len(blocks)), blocks)), dim=1)

    def _means(self, boosters: list[Any], x: Floats) -> Floats:
        if not len(x):
            return np.zeros((0, len(self._problem.prior)))
        return np.column_stack([each.predict(x, num_threads=1) for each in boosters])

    def _raw(self, means: Floats) -> Tensor:
        if not self._recipe.patience:
            means = means + _FOREST_PRIOR * (self._labels.mean(axis=0) - means) * self._is_share
        return self._problem.criterion.from_means(torch.from_numpy(means.T).float())

    @property
    def _is_share(self) -> bool:
        return not self._problem.data.targets.is_floating_point()
