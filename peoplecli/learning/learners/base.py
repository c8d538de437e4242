"""What a learner is given, a `Problem`, and what it gives back: a `Teacher` or a `FittedStage`."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.events import Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Criterion
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.splits import Folds, Split
from peoplecli.learning.training_set import TrainingSet

# Raw `[outputs, N]` for a set of rows that has every stage's features.
Predict = Callable[[TrainingSet], Tensor]


class Deadline:
    """A span of time from now. Without a limit it never reads the clock, so a fit repeats."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    def used(self) -> float:
        """The share of the time that has passed."""
        if self.seconds is None:
            return 0.0
        return (time.monotonic() - self._start) / max(self.seconds, 1e-9)

    def remainder(self, share: float) -> "Deadline":
        """A deadline from now until this share of the whole time has passed."""
        return Deadline(None if self.seconds is None else self.seconds * (share - self.used()))


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """The rows, the loss and the folds that all learners of one fit share.

    `shuffled` is the row numbers in a random order. `advance` takes the share of a learner's work
    that is done.
    """

    data: TrainingSet
    criterion: Criterion
    folds: Folds
    shuffled: Tensor
    pool: Executor
    progress: Progress
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    advance: Callable[[float], None] = lambda done: None

    @cached_property
    def prior(self) -> Tensor:
        """The constant raw outputs with the least loss."""
        return self.criterion.best_constant(self.data.targets, self.data.weights)

    @cached_property
    def validation_rows(self) -> Tensor:
        """The rows that any bagged fold leaves out, in rising order."""
        tests = [split.test for split in self.folds.bagging]
        return torch.from_numpy(np.unique(np.concatenate(tests))).long()

    def out_of_fold(self, outputs: Tensor) -> Tensor:
        """The bagged folds' outputs on their test rows, end to end, as each row's mean."""
        tests = torch.from_numpy(np.concatenate([split.test for split in self.folds.bagging]))
        rows, places = tests.unique(return_inverse=True)
        totals = outputs.new_zeros(len(outputs), len(rows)).index_add_(1, places, outputs)
        return totals.div_(places.bincount())

    def masked_in_validation(self, split: Split, rows: Tensor) -> Tensor | None:
        """Under a split in time, which dates of these rows lie past all that a fold trains on."""
        if not (self.folds.ordered and self.data.masks):
            return None
        seen = self.data.dates(torch.from_numpy(split.train)).nan_to_num(-np.inf)
        return self.data.dates(rows) > seen.amax(1, keepdim=True)

    def in_blocks(self, predict: Callable[[TrainingSet, Tensor], Tensor], size: int) -> Predict:
        """A `Predict` that shares blocks of up to `size` row numbers among the threads."""

        def predict_all(data: TrainingSet) -> Tensor:
            blocks = torch.arange(len(data)).split(size)
            return torch.cat(list(self.pool.map(lambda rows: predict(data, rows), blocks)), dim=1)

        return predict_all


@dataclass(frozen=True, eq=False, kw_only=True)
class Teacher:
    """A fitted model with a say in the blend.

    Attributes:
        name: What the live table and `info` call it.
        predict: Its raw outputs for any rows.
        out_of_fold: Raw outputs on the validation rows, each from folds that had not seen the row.
        prior_weight: Its weight in the blend, relative to others', before any row is looked at.
    """

    name: str
    predict: Predict
    out_of_fold: Tensor
    prior_weight: float


class Learner(Protocol):
    """A way to fit a teacher. `cost` is its time, as a share of the first network's."""

    @property
    def name(self) -> str: ...

    @property
    def cost(self) -> float: ...

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        """None where it cannot learn this problem."""


class Stage(nn.Module):
    """A model that ships in front of the network, and gives it `n_features` more inputs.

    `forward` maps `Inputs` and each text's `Terms` to the features, and to raw outputs of its own
    or None.
    """

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__()

    @property
    def n_features(self) -> int:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedStage:
    """A stage, with the features that later learners train on.

    Attributes:
        module: The part that ships.
        features: Out-of-fold `[N, n_features]` of the training rows.
        perturbed: The features of some training rows, once their inputs change from the first to
            the second.
    """

    module: Stage
    features: Tensor
    perturbed: Callable[[Tensor, Inputs, Inputs], Tensor]
