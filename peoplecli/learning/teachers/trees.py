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
from peoplecli.learning.teachers.crosses import target_means, weighted_targets
from peoplecli.tables.categories import UNSEEN

_MAX_ORDINAL_CODES = 9  # A tree can split so few by their numbers. More are target-encoded.
_ENCODING_PRIOR_ROWS = 5.0
_MORE_ROUNDS_IN_REFIT = 1.2  # It has about half as many rows again as a tested fold.
_FOREST_SHRINKAGE = 0.02  # The mean's share in a forest's probability, to keep it off 0 and 1.
_ROUNDS_PER_TASK = 8
_BLOCK_ROWS = 1_024
# Past this many passes of a row through a tree, each block is predicted by only some of the folds.
_MAX_TRAVERSALS = 1_500_000
# With one thread, LightGBM starts no OpenMP team, which on macOS can clash with torch's own.
_BASE_SETTINGS = {"verbose": -1, "num_threads": 1, "force_col_wise": True, "bagging_freq": 1}


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees:
    """Fits one model for each bagged fold, under LightGBM's `settings`.

    Boosting stops after `patience` rounds without gain, if that is not 0. The folds stop together:
    one that stopped on its own test rows would seem better on them than it is. A forest grows all
    its `rounds`, and has a single output: a number, or the probability of one of two classes.
    """

    name: str
    cost: float
    prior_weight: float
    settings: Mapping[str, Any]
    rounds: int
    patience: int
    max_rows: int
    is_forest: bool = False

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        if not (self._supports(problem) and _lightgbm_loads(problem)):
            return None
        from lightgbm.basic import LightGBMError

        splits = problem.folds.bagging
        if not all(problem.data.targets[split.train].any() for split in splits):
            return None  # Under a deviance, LightGBM would print an error for a fold of zeros.
        inputs = TreeInputs(problem)
        seeds = random.integers(1 << 31, size=len(splits)).tolist()
        try:
            folds = list(problem.pool.map(partial(_TreeFold, self, problem, inputs), splits, seeds))
            n_rounds = self._grow(folds, problem)
        except LightGBMError:  # The other teachers can do without it.
            return None
        test_means = list(problem.pool.map(lambda fold: fold.means(fold.x_test, n_rounds), folds))

        def predict(data: TrainingSet, rows: Tensor) -> Tensor:
            n_traversals = len(data) * n_rounds * problem.n_outputs
            n_folds = int(np.clip(_MAX_TRAVERSALS / n_traversals, 1, len(folds)))
            block_number = int(rows[0]) // _BLOCK_ROWS
            chosen = [folds[(block_number + step) % len(folds)] for step in range(n_folds)]
            x = inputs.for_new_rows(data, rows)
            means = np.mean([fold.means(x, n_rounds) for fold in chosen], axis=0)
            return _raw_outputs(problem, means)

        refit_rounds = n_rounds if self.is_forest else round(_MORE_ROUNDS_IN_REFIT * n_rounds)
        return Teacher(
            name=self.name,
            predict=problem.in_blocks(predict, _BLOCK_ROWS),
            out_of_fold=problem.out_of_fold(_raw_outputs(problem, np.concatenate(test_means))),
            prior_weight=self.prior_weight,
            found={"rounds": refit_rounds, "patience": 0},
        )

    def _supports(self, problem: Problem) -> bool:
        criterion = problem.criterion
        if criterion.boosting is None:
            return False
        # A forest predicts means, and LightGBM takes no monotone constraint under a quantile.
        needs_mean = self.is_forest or any(problem.data.encoder.directions)
        return criterion.predicts_mean or not needs_mean

    def _grow(self, folds: list["_TreeFold"], problem: Problem) -> int:
        """Grows the folds side by side. Returns the number of rounds with the least loss."""
        patience = self.patience or self.rounds
        best_loss = np.inf
        best_rounds = 0
        n_rounds = 0
        while n_rounds < min(self.rounds, best_rounds + patience):
            loss = sum(problem.pool.map(_TreeFold.grow, folds))
            n_rounds += _ROUNDS_PER_TASK
            if loss < best_loss or not self.patience or not best_rounds:
                best_loss = loss
                best_rounds = n_rounds
            problem.advance(min(n_rounds / self.rounds, 1))
            if problem.deadline.used() >= 1:
                break
        return best_rounds


def _lightgbm_loads(problem: Problem) -> bool:
    try:
        import lightgbm  # noqa: F401  Slow to import, and only training needs it.
    except OSError:
        text = "LightGBM cannot load its OpenMP library, so no trees teach this model."
        hint = "On macOS, run: brew install libomp. On Linux, install libgomp."
        problem.progress(Note(text, warning=True, hint=hint))
        return False
    return True


def _raw_outputs(problem: Problem, means: Floats) -> Tensor:
    """`[N, outputs]` predictions to raw `[outputs, N]`."""
    return problem.criterion.from_means(torch.from_numpy(means.T).float())


class _TreeFold:
    """The booster of one split."""

    def __init__(
        self, trees: Trees, problem: Problem, inputs: "TreeInputs", split: Split, seed: int
    ) -> None:
        import lightgbm

        data = problem.data
        settings = {**_BASE_SETTINGS, **trees.settings, "seed": seed}
        if trees.is_forest:
            settings |= {"boosting": "rf", "objective": "l2"}
        else:
            settings |= problem.criterion.boosting or {}
        if any(inputs.directions):
            settings["monotone_constraints"] = inputs.directions
        self._n_outputs = problem.n_outputs

        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(split.train), generator=generator)
        train = torch.from_numpy(split.train)[order[: trees.max_rows]]
        test = torch.from_numpy(split.test)
        x_train = inputs.for_training_rows(data.sample_masking(train, generator))
        self.x_test = inputs.for_training_rows(test, problem.masked_in_validation(split, test))
        weights = data.weights.numpy() + 1e-9
        y = data.targets.numpy()
        self._mean_target = y.mean()
        is_forest_of_classes = trees.is_forest and problem.criterion.predicts_classes
        self._shrinkage = _FOREST_SHRINKAGE if is_forest_of_classes else 0.0
        training = lightgbm.Dataset(
            x_train, y[train.numpy()], weight=weights[train], params=settings
        )
        self._booster = lightgbm.Booster(settings, training)
        if len(test) and trees.patience:
            # Without `params`, this would reset the count of threads for the whole process.
            validation = training.create_valid(
                self.x_test, y[split.test], weights[split.test], params=settings
            )
            self._booster.add_valid(validation, "test")

    def grow(self) -> float:
        """Adds some rounds. Returns the total loss on the test rows, or 0 without patience."""
        for _ in range(_ROUNDS_PER_TASK):
            self._booster.update()
        mean_loss = sum(result[2] for result in self._booster.eval_valid())
        return float(mean_loss) * len(self.x_test)

    def means(self, x: Floats, n_rounds: int) -> Floats:
        """The `[N, outputs]` probabilities or numbers that the first rounds predict."""
        if not len(x):
            return np.zeros((0, self._n_outputs))
        means = self._booster.predict(x, num_iteration=n_rounds, num_threads=1)
        means = np.asarray(means).reshape(len(x), -1)
        return np.asarray(means + self._shrinkage * (self._mean_target - means))


class TreeInputs:
    """Makes the `[N, inputs]` matrices that trees read.

    They are the network's inputs, but with each category as its code or its target encoding in
    place of one-hot indicators. A training row's encodings leave its own fold out.
    """

    def __init__(self, problem: Problem) -> None:
        data = problem.data
        self._data = data
        categories = data.encoder.part(CategoryEncoder)
        n_one_hot = categories.n_indicators if categories else 0
        # The indicators are flags, then one-hot levels, then the stages' features.
        first_feature = data.encoder.n_indicators
        self._kept_indicators = [
            *range(first_feature - n_one_hot),
            *range(first_feature, first_feature + data.features.shape[1]),
        ]

        targets = problem.criterion.as_columns(data.targets)
        centred = targets - data.weights @ targets / len(data)
        weighted = weighted_targets(centred, data.weights)
        splits, _ = problem.folds.covering(len(data))
        self._ordinal_columns = []
        self._encodings: dict[int, Tensor] = {}
        out_of_fold = [torch.zeros(len(data), 0, dtype=torch.float32)]
        for column, codes in enumerate(_category_codes(data.raw)):
            n_codes = int(codes.max()) + 1
            if n_codes <= _MAX_ORDINAL_CODES:
                self._ordinal_columns.append(column)
                continue
            self._encodings[column] = _target_encoding(codes, weighted, n_codes)
            encoded = self._encodings[column][codes]
            encoded[:, -1] -= (data.weights > 0).float()  # A row does not count itself.
            for train, test in splits:
                encoding = _target_encoding(codes[train], weighted[train], n_codes)
                encoded[test, :-1] = encoding[codes[test], :-1]
            out_of_fold.append(encoded)
        self._out_of_fold_encodings = torch.cat(out_of_fold, dim=1)

        n_inputs = self.for_training_rows(torch.arange(1)).shape[1]
        n_free = n_inputs - len(data.encoder.directions)
        self.directions = data.encoder.directions + [0] * n_free

    def for_training_rows(self, rows: Tensor, masked: Tensor | None = None) -> Floats:
        original_rows = rows % len(self._data)
        codes = _category_codes(self._data.raw.take(original_rows))
        encoded = [self._out_of_fold_encodings[original_rows]]
        return self._matrix(self._data.inputs(rows, masked), codes, encoded)

    def for_new_rows(self, data: TrainingSet, rows: Tensor) -> Floats:
        codes = _category_codes(data.raw.take(rows))
        encoded = [encoding[codes[column]] for column, encoding in self._encodings.items()]
        return self._matrix(data.inputs(rows), codes, encoded)

    def _matrix(self, inputs: Inputs, codes: Tensor, encoded: list[Tensor]) -> Floats:
        indicators = inputs.indicators[self._kept_indicators]
        ordinals = codes[self._ordinal_columns].float()
        return torch.cat([inputs.scaled.T, indicators.T, ordinals.T, *encoded], dim=1).numpy()


def _category_codes(raw: Raw) -> Tensor:
    """The `[columns, N]` codes of categories and whole texts, counted from 0."""
    return torch.cat([raw.codes.long() - UNSEEN, raw.cells])


def _target_encoding(codes: Tensor, weighted: Tensor, n_codes: int) -> Tensor:
    """`[codes, outputs + 1]`: each code's mean target, shrunk to 0, and last its count of rows.

    It is a count because a total weight, less a training row's own, would leak that row's weight.
    """
    means, counts = target_means(weighted, codes, n_codes, _ENCODING_PRIOR_ROWS)
    return torch.cat([means[:, :-1], counts[:, None].float()], dim=1)
