"""What a learner is given, a `Problem`, and what it gives back: a `Teacher` or a `FittedStage`."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.events import Progress
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import Criterion
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Cells, Inputs, Raw
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.splits import Folds, Split
from peoplecli.schema.rows import Rows

MASKED_SHARE = 0.15
_MOST_CACHED_FLOATS = 40_000_000
_ENCODED_AT_ONCE = 4_096


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    weights: Tensor


class TimeMasks(NamedTuple):
    """Which `[dates, N]` to mask when a row is chosen for masking, and each row's chance of it."""

    dates: Tensor
    chances: Tensor


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Raw rows with their fitted encoder, targets, weights and the stages' `[N, k]` features.

    With `masks`, row `N + i` is row `i` with the time of one or more of its dates masked.
    """

    encoder: Encoder
    raw: Raw
    texts: Sequence[Cells]
    targets: Tensor
    weights: Tensor
    features: Tensor
    masks: TimeMasks | None = None

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        rows: Rows,
        texts: Sequence[Cells],
        targets: Tensor,
        weights: Floats | None,
        random: np.random.Generator,
    ) -> "TrainingSet":
        """The weights are scaled to a mean of 1."""
        cells = torch.zeros(len(texts), len(rows), dtype=torch.int64)
        masks = None
        if text := encoder.part(TextEncoder):
            for at, column in enumerate(texts):
                codes = [
                    text.lookups[at](text.cell_keys(block))
                    for block in text.blocks(column.distinct)
                ]
                cells[at] = torch.cat(codes)[column.of_row]
        if dates := encoder.part(DateEncoder):
            draws = random.random((dates.n_dates, len(rows)), dtype=np.float32)
            chosen = torch.from_numpy((draws < 0.6) | (draws == draws.min(axis=0)))
            chances = MASKED_SHARE * torch.tensor(dates.masking_chances(rows.numbers))
            masks = TimeMasks(chosen, chances)
        weights = np.ones(len(rows)) if weights is None else weights / weights.max()
        return cls(
            encoder,
            Raw(torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes), cells),
            texts,
            targets,
            torch.from_numpy(weights / weights.mean()).float(),
            torch.zeros(len(rows), 0, dtype=torch.float32),
            masks,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor) -> "TrainingSet":
        """These rows, to predict for."""
        parts = self.targets[rows], self.weights[rows], self.features[rows]
        return TrainingSet(self.encoder, self.raw.take(rows), (), *parts)

    def sample_masking(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """The row numbers, with a random share of them moved to their masked twins."""
        if not self.masks:
            return rows
        draws = torch.rand(rows.shape, generator=generator, dtype=torch.float32)
        return rows + len(self) * (draws < self.masks.chances[rows])

    def dates(self, rows: Tensor) -> Tensor:
        encoder = self.encoder.part(DateEncoder)
        return self.raw.numbers[encoder.dates if encoder else []][:, rows]

    def inputs(self, rows: Tensor, masked: Tensor | None = None) -> Inputs:
        """`[width, N]` inputs. `masked` marks `[dates, N]` in place of the set's own masks."""
        originals = rows % len(self)
        raw = self.raw.take(originals)
        if self.masks and masked is None:
            masked = self.masks.dates[:, originals] & (rows >= len(self))
        inputs: Inputs = self.encoder(raw if masked is None else raw._replace(masked=masked))
        return inputs.with_features([self.features[originals].T])

    def batch(self, rows: Tensor, masked: Tensor | None = None) -> Batch:
        """`[folds, N]` row numbers to `[folds, width, N]` inputs, and `[folds, N]` others."""
        flat = rows.flatten()
        originals = rows % len(self)
        if masked is None and self._cache:
            parts = [part.index_select(0, flat) for part in self._cache]
        else:
            parts = [part.T for part in self.inputs(flat, masked)]
        inputs = Inputs(*(part.unflatten(0, rows.shape).mT.contiguous() for part in parts))
        return Batch(inputs, self.targets[originals], self.weights[originals])

    @cached_property
    def _cache(self) -> list[Tensor]:
        """Every row's inputs, rows first, if they are few enough to keep."""
        n_rows = len(self) * (2 if self.masks else 1)
        if n_rows * sum(map(len, self.inputs(torch.arange(1)))) > _MOST_CACHED_FLOATS:
            return []
        blocks = map(self.inputs, torch.arange(n_rows).split(_ENCODED_AT_ONCE))
        return [torch.cat([part.T for part in each]) for each in zip(*blocks, strict=True)]


class ValidationLoss:
    """The loss of raw `[outputs, N]` on some validation `rows`."""

    def __init__(self, problem: "Problem", rows: Tensor) -> None:
        weights = problem.data.weights[rows]
        self.weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        self.targets = problem.data.targets[rows]
        self.temperature = 1.0
        self._criterion = problem.criterion
        self._ordered = problem.folds.ordered

    def __call__(self, outputs: Tensor) -> Tensor:
        return self._criterion(outputs[None], self.targets[None], self.weights[None])

    def calibrated(self, outputs: Tensor) -> float:
        """The loss once a classifier's `temperature` has moved downhill, within 1/e to e."""
        loss = self._at(outputs, self.temperature)
        for factor in (1.05, 1 / 1.05) if self._criterion.has_temperature else ():
            while abs(math.log(moved := self.temperature * factor)) <= 1:
                if not (trial := self._at(outputs, moved)) < loss:
                    break
                loss = trial
                self.temperature = moved
        return loss

    def auxiliary(self, outputs: Tensor) -> float:
        """The loss of any further output that a network has, and otherwise 0."""
        loss = self._criterion.auxiliary(outputs[None], self.targets[None], self.weights[None])
        return 0.0 if loss is None else min(loss.item(), 100.0)

    def drift(self, outputs: Tensor) -> Tensor:
        """The shift that suits later rows best. It may not last, so no model is judged by it."""
        start = outputs.new_zeros(len(outputs), 1)
        if not self._ordered:
            return start
        return minimise(lambda shift: self(outputs + shift), start, 8)

    def _at(self, outputs: Tensor, temperature: float) -> float:
        outputs = outputs / temperature
        return self(outputs + self.drift(outputs)).item()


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
