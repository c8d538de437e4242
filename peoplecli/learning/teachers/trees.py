"""Bagged trees from LightGBM, boosted or as a random forest. They teach, and never ship."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.events import Note
from peoplecli.learning.encoders.base import Inputs, Raw
from peoplecli.learning.encoders.categories import CategoryEncoder
from peoplecli.learning.problem import Problem, Teacher, TrainingSet
from peoplecli.learning.splits import Split
from peoplecli.learning.teachers.crosses import target_means
from peoplecli.tables.categories import UNSEEN

_MOST_PLAIN_CODES = 9  # So few that a tree can tell them apart by their numbers.
_PRIOR_ROWS = 5.0


class TreeInputs:
    """Makes `[N, inputs]` matrices. A training row's target encodings leave its own fold out."""

    def __init__(self, problem: Problem) -> None:
        self._data = data = problem.data
        categories = data.encoder.part(CategoryEncoder)
        n_indicators = data.encoder.n_indicators
        n_kept = n_indicators - (categories.n_indicators if categories else 0)
        n_all = n_indicators + data.features.shape[1]
        self._indicators = [*range(n_kept), *range(n_indicators, n_all)]
        targets = problem.criterion.as_columns(data.targets)
        targets = targets - data.weights @ targets / len(data)
        sums = torch.cat([targets, torch.ones(len(data), 1).float()], 1) * data.weights[:, None]
        codes = _codes(data.raw)
        splits = problem.folds.covering(len(data))[0]
        self._tables: dict[int, Tensor] = {}
        encoded = [torch.zeros(len(data), 0, dtype=torch.float32)]
        for at, column in enumerate(codes):
            if (size := int(column.max()) + 1) > _MOST_PLAIN_CODES:
                self._tables[at] = _encodings(column, sums, size)
                held_out = self._tables[at][column]
                held_out[:, -1] -= (data.weights > 0).float()
                for train, test in splits:
                    held_out[test, :-1] = _encodings(column[train], sums[train], size)[
                        column[test], :-1
                    ]
                encoded.append(held_out)
        self._encoded = torch.cat(encoded, dim=1)
        self._plain = [at for at in range(len(codes)) if at not in self._tables]
        width = self.of_training(torch.arange(1)).shape[1]
        known = data.encoder.directions
        self.directions = [*known, *[0] * (width - len(known))]

    def of_training(self, rows: Tensor, masked: Tensor | None = None) -> Floats:
        originals = rows % len(self._data)
        codes = _codes(self._data.raw.take(originals))
        return self._matrix(self._data.inputs(rows, masked), codes, [self._encoded[originals]])

    def of_new(self, data: TrainingSet, rows: Tensor) -> Floats:
        codes = _codes(data.raw.take(rows))
        encoded = [table[codes[at]] for at, table in self._tables.items()]
        return self._matrix(data.inputs(rows), codes, encoded)

    def _matrix(self, inputs: Inputs, codes: Tensor, encoded: list[Tensor]) -> Floats:
        parts = inputs.scaled, inputs.indicators[self._indicators], codes[self._plain].float()
        return torch.cat([*(part.T for part in parts), *encoded], dim=1).numpy()


def _codes(raw: Raw) -> Tensor:
    return torch.cat([raw.codes.long() - UNSEEN, raw.cells])


def _encodings(codes: Tensor, sums: Tensor, size: int) -> Tensor:
    """Each code's mean target, shrunk to 0, and last its count of rows.

    A total weight, less a training row's own, would tell the trees that row's weight.
    """
    means, counts = target_means(sums, codes, size, _PRIOR_ROWS)
    return torch.cat([means[:, :-1], counts[:, None].float()], dim=1)


# With one thread, LightGBM starts no OpenMP team, which on macOS can clash with torch's own.
_SHARED = {"verbose": -1, "num_threads": 1, "force_col_wise": True, "bagging_freq": 1}
_FOREST_PRIOR = 0.02  # The share of the mean in a forest's answer, which keeps it off 0 and 1.
_ROUNDS_AT_ONCE = 8
_BLOCK = 1_024
# Past this many passes of a row through a tree, a made-up row is labelled by some of the folds.
_MOST_TRAVERSALS = 1_500_000


@dataclass(frozen=True, eq=False, kw_only=True)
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
        if not (self._suits(problem) and _lightgbm_loads(problem)):
            return None
        from lightgbm.basic import LightGBMError

        splits = problem.folds.bagging
        if not all(problem.data.targets[split.train].any() for split in splits):
            return None  # Under a deviance, LightGBM would print an error for a fold of zeros.
        inputs = TreeInputs(problem)
        seeds = random.integers(1 << 31, size=len(splits)).tolist()
        try:
            folds = list(problem.pool.map(partial(_Fold, self, problem, inputs), splits, seeds))
            rounds = self._grow(folds, problem)
        except LightGBMError:  # The other teachers can do without it.
            return None
        held_out = problem.pool.map(lambda fold: fold.means(fold.x_test, rounds), folds)

        def predict(data: TrainingSet, rows: Tensor) -> Tensor:
            n_traversals = len(data) * rounds * len(problem.prior)
            n_used = int(np.clip(_MOST_TRAVERSALS / n_traversals, 1, len(folds)))
            used = (int(rows[0]) // _BLOCK + np.arange(n_used)) % len(folds)
            x = inputs.of_new(data, rows)
            return _raw(problem, np.mean([folds[at].means(x, rounds) for at in used], axis=0))

        return Teacher(
            name=self.name,
            predict=problem.in_blocks(predict, _BLOCK),
            out_of_fold=problem.out_of_fold(_raw(problem, np.concatenate(list(held_out)))),
            prior_weight=self.prior_weight,
        )

    def _suits(self, problem: Problem) -> bool:
        """A forest predicts means, and LightGBM takes no monotone constraints under a quantile."""
        needs_mean = not self.patience or any(problem.data.encoder.directions)
        criterion = problem.criterion
        return criterion.boosting is not None and (criterion.predicts_mean or not needs_mean)

    def _grow(self, folds: list["_Fold"], problem: Problem) -> int:
        """Grows the folds side by side, and gives the number of rounds that did best."""
        least = np.inf
        best = done = 0
        while done < min(self.rounds, best + (self.patience or self.rounds)):
            loss = sum(problem.pool.map(_Fold.grow, folds))
            done += _ROUNDS_AT_ONCE
            if loss < least or not self.patience or not best:
                least = loss
                best = done
            problem.advance(min(done / self.rounds, 1))
            if problem.deadline.used() >= 1:
                break
        return best


def _lightgbm_loads(problem: Problem) -> bool:
    try:
        import lightgbm  # noqa: F401  Slow to import, and only training needs it.
    except OSError:
        text = "LightGBM cannot load its OpenMP library, so no trees teach this model."
        hint = "On macOS, run: brew install libomp. On Linux, install libgomp."
        problem.progress(Note(text, warning=True, hint=hint))
        return False
    return True


class _Fold:
    """The trees of one split. A forest has a booster for each output."""

    def __init__(
        self, recipe: Trees, problem: Problem, inputs: TreeInputs, split: Split, seed: int
    ) -> None:
        import lightgbm

        data = problem.data
        settings = {**_SHARED, **recipe.settings, "seed": seed}
        self._shrinkage = 0.0
        if recipe.patience:
            settings |= problem.criterion.boosting or {}
            labels = data.targets[:, None].numpy()
        else:
            settings |= {"boosting": "rf", "objective": "l2"}
            labels = problem.criterion.as_columns(data.targets).numpy()
            self._shrinkage = 0.0 if data.targets.is_floating_point() else _FOREST_PRIOR
        if any(inputs.directions):
            settings["monotone_constraints"] = inputs.directions
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(split.train), generator=generator)
        train = torch.from_numpy(split.train)[order[: recipe.most_rows]]
        test = torch.from_numpy(split.test)
        x = inputs.of_training(data.sample_masking(train, generator))
        weights = data.weights.numpy() + 1e-9
        self.x_test = inputs.of_training(test, problem.masked_in_validation(split, test))
        self._mean = labels.mean(axis=0)
        self._n_outputs = len(problem.prior)
        self._boosters = []
        for y in labels.T:
            rows = lightgbm.Dataset(x, y[train.numpy()], weight=weights[train], params=settings)
            self._boosters.append(booster := lightgbm.Booster(settings, rows))
            if recipe.patience and len(test):
                # Without `params`, this would reset the count of threads for the whole process.
                held = y[split.test], weights[split.test]
                booster.add_valid(rows.create_valid(self.x_test, *held, params=settings), "test")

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
