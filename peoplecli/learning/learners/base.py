"""The interface of a learner: a `Problem` in, a frozen `Member` out."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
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
    """All that a learner is given.

    `sample` is the row numbers, shuffled. `advance` takes the share of its work that is done.
    """

    data: TrainingSet
    criterion: Criterion
    folds: Folds
    sample: Tensor
    earlier: Sequence["Member"] = ()
    pool: Executor
    progress: Progress
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    advance: Callable[[float], None] = lambda done: None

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
        return totals.div_(places.bincount())

    def masked_in_validation(self, split: Split, rows: Tensor) -> Tensor | None:
        """Under a split in time, which dates of these rows lie past all that a fold trains on."""
        if not (self.folds.ordered and self.data.masks):
            return None
        seen = self.data.dates(torch.from_numpy(split.train)).nan_to_num(-np.inf)
        return self.data.dates(rows) > seen.amax(1, keepdim=True)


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
class Member:
    """What a learner has learnt.

    Attributes:
        name: What the live table, and for a `Stage` the model file, calls it.
        module: The part of it that can ship, if any, and for a network its `architecture`.
        predict: Raw `[outputs, N]` for a set of rows that has every member's features.
        outputs: Raw outputs on the validation rows, each from folds that had not seen the row.
        prior_share: Its weight in a blend, relative to others', before the rows have their say.
        features: Out-of-fold `[N, k]` inputs for later members.
        vary: The features of some training rows, once their inputs change from the first to the
            second.
        fitted: Out-of-fold outputs on every row, where the learner has them.
    """

    name: str
    module: nn.Module | None = None
    architecture: Architecture | None = None
    predict: Callable[[TrainingSet], Tensor] | None = None
    outputs: Tensor | None = None
    prior_share: float = 1.0
    features: Tensor | None = None
    vary: Callable[[Tensor, Inputs, Inputs], Tensor] | None = None
    fitted: Tensor | None = None
    history: Sequence[Epoch] = ()

    @property
    def ships_beside(self) -> bool:
        """Whether its outputs can join the network's in a pipeline, with no student between."""
        return isinstance(self.module, Stage) and self.predict is not None


class Learner(Protocol):
    """A way to learn, with its settings. `cost` is its time, as a share of the first network's."""

    @property
    def name(self) -> str: ...

    @property
    def cost(self) -> float: ...

    def fit(self, problem: Problem, random: np.random.Generator) -> Member | None:
        """None where it has nothing to add."""


def in_blocks(
    problem: Problem, predict: Callable[[Inputs], Tensor], size: int
) -> Callable[[TrainingSet], Tensor]:
    """A member's `predict`, from a function of the inputs of up to `size` rows."""

    def predict_all(data: TrainingSet) -> Tensor:
        blocks = torch.arange(len(data)).split(size)
        return torch.cat(list(problem.pool.map(lambda rows: predict(data.inputs(rows)), blocks)), 1)

    return predict_all
