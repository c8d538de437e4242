"""The interface of a learner: a `Problem` in, a frozen `Member` out."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.events import Epoch, Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Criterion
from peoplecli.learning.deadline import Deadline
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.splits import Folds, Split
from peoplecli.learning.training_set import TrainingSet


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """All that a learner is given. `sample` is the row numbers, shuffled."""

    data: TrainingSet
    criterion: Criterion
    folds: Folds
    sample: Tensor
    earlier: Sequence["Member"] = ()
    pool: Executor
    deadline: Deadline
    progress: Progress

    @cached_property
    def prior(self) -> Tensor:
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
        return totals / places.bincount()

    def masked_in_validation(self, split: Split, rows: Tensor) -> Tensor | None:
        """Under a split in time, which dates of these rows lie past all that a fold trains on."""
        if not (self.folds.ordered and self.data.masks):
            return None
        seen = self.data.dates(torch.from_numpy(split.train)).nan_to_num(-np.inf)
        return self.data.dates(rows) > seen.amax(1, keepdim=True)


class Stage(nn.Module):
    """A model that ships in front of the network, and gives it `n_features` more inputs.

    `forward` maps the encoder, `Inputs` and each text's characters to the features and to raw
    outputs of its own, or None.
    """

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__()

    @property
    def n_features(self) -> int:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Member:
    """What a learner has learnt.

    Attributes:
        name: What the live table calls it.
        module: The part of it that can ship, if any.
        predict: Raw `[outputs, N]` for inputs that hold every member's features.
        outputs: Raw outputs on the validation rows, each from folds that had not seen the row.
        features: Out-of-fold `[N, k]` inputs for later members.
        fitted: Out-of-fold outputs on every row, where the learner has them.
    """

    name: str
    module: nn.Module | None = None
    predict: Callable[[Inputs], Tensor] | None = None
    outputs: Tensor | None = None
    features: Tensor | None = None
    fitted: Tensor | None = None
    history: Sequence[Epoch] = ()
    temperature: float = 1.0


class Learner(Protocol):
    """A way to learn, with its settings. It gives None where it has nothing to add."""

    def fit(self, problem: Problem, random: np.random.Generator) -> Member | None: ...
