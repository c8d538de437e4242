"""The interface of all learners: each is given a `Problem`, and returns a `Teacher`.

A model that ships in front of the network returns a `FittedStage`. Throughout, N is the number of
rows, and raw outputs are those before the link: logits, or a standardised number.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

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

MASKED_SHARE = 0.15  # Of an epoch's rows, those that have a date's time masked.
_DATE_MASKING_CHANCE = 0.6  # For each date of such a row. At least one is always masked.

_TEMPERATURE_STEP = 1.05
_MAX_AUXILIARY_LOSS = 100.0

_MAX_CACHED_FLOATS = 40_000_000


# The rows.


class TrainingBatch(NamedTuple):
    """`[folds, width, N]` inputs, with `[folds, N]` targets and weights."""

    inputs: Inputs
    targets: Tensor
    weights: Tensor


class TimeMasks(NamedTuple):
    """Which times to hide in training, so that a model learns to predict without them."""

    dates: Tensor  # [dates, N], true for the dates to mask when a row is chosen
    chances: Tensor  # [N], each row's chance of being chosen


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Raw rows with their fitted encoder, targets, weights and the stages' `[N, k]` features.

    With `masks`, row number `N + i` stands for row `i` with the time of some of its dates masked.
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
        """A set with no features yet, whose weights are scaled to a mean of 1."""
        cells = _whole_cell_codes(encoder, texts, len(rows))
        weights = np.ones(len(rows)) if weights is None else weights / weights.max()
        return cls(
            encoder=encoder,
            raw=Raw(torch.from_numpy(rows.numbers), torch.from_numpy(rows.codes), cells),
            texts=texts,
            targets=targets,
            weights=torch.from_numpy(weights / weights.mean()).float(),
            features=torch.zeros(len(rows), 0, dtype=torch.float32),
            masks=_draw_time_masks(encoder, rows, random),
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor) -> "TrainingSet":
        """A subset to predict for. It has no texts or masks, which only training needs."""
        return TrainingSet(
            encoder=self.encoder,
            raw=self.raw.take(rows),
            texts=(),
            targets=self.targets[rows],
            weights=self.weights[rows],
            features=self.features[rows],
        )

    def sample_masking(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """The row numbers, with N added to a random share of them to mask their times."""
        if not self.masks:
            return rows
        draws = torch.rand(rows.shape, generator=generator, dtype=torch.float32)
        is_masked = draws < self.masks.chances[rows]
        return rows + len(self) * is_masked

    def dates(self, rows: Tensor) -> Tensor:
        """The `[dates, N]` raw values of the date columns."""
        encoder = self.encoder.part(DateEncoder)
        dates = self.raw.numbers[encoder.dates] if encoder else self.raw.numbers[:0]
        return dates[:, rows]

    def inputs(self, rows: Tensor, masked: Tensor | None = None) -> Inputs:
        """`[width, N]` inputs. A `[dates, N]` mask, if given, replaces the set's own `masks`."""
        original_rows = rows % len(self)
        raw = self.raw.take(original_rows)
        if self.masks and masked is None:
            masked = self.masks.dates[:, original_rows] & (rows >= len(self))
        if masked is not None:
            raw = raw._replace(masked=masked)
        inputs: Inputs = self.encoder(raw)
        return inputs.with_features([self.features[original_rows].T])

    def batch(self, rows: Tensor, masked: Tensor | None = None) -> TrainingBatch:
        """`rows` is `[folds, N]`."""
        flat_rows = rows.flatten()
        if masked is None and self._cached_inputs:
            parts = [part.index_select(0, flat_rows) for part in self._cached_inputs]
        else:
            parts = [part.T for part in self.inputs(flat_rows, masked)]
        inputs = Inputs(*(part.unflatten(0, rows.shape).mT.contiguous() for part in parts))
        original_rows = rows % len(self)
        return TrainingBatch(inputs, self.targets[original_rows], self.weights[original_rows])

    @cached_property
    def _cached_inputs(self) -> list[Tensor]:
        """Each part of every row's `Inputs` as `[N, width]`, or nothing if they are too large."""
        n_rows = 2 * len(self) if self.masks else len(self)
        width = sum(len(part) for part in self.inputs(torch.arange(1)))
        if n_rows * width > _MAX_CACHED_FLOATS:
            return []
        blocks = [self.inputs(rows) for rows in torch.arange(n_rows).split(4_096)]
        return [torch.cat([block.T for block in part]) for part in zip(*blocks, strict=True)]


def _whole_cell_codes(encoder: Encoder, texts: Sequence[Cells], n_rows: int) -> Tensor:
    """`[texts, N]` codes that treat each whole text as a category."""
    codes = torch.zeros(len(texts), n_rows, dtype=torch.int64)
    text_encoder = encoder.part(TextEncoder)
    if text_encoder:
        for column, cells in enumerate(texts):
            keys = [text_encoder.cell_keys(block) for block in text_encoder.blocks(cells.distinct)]
            distinct_codes = text_encoder.lookups[column](torch.cat(keys))
            codes[column] = distinct_codes[cells.of_row]
    return codes


def _draw_time_masks(encoder: Encoder, rows: Rows, random: np.random.Generator) -> TimeMasks | None:
    date_encoder = encoder.part(DateEncoder)
    if not date_encoder:
        return None
    draws = random.random((date_encoder.n_dates, len(rows)), dtype=np.float32)
    is_masked = (draws < _DATE_MASKING_CHANCE) | (draws == draws.min(axis=0))
    chances = MASKED_SHARE * torch.tensor(date_encoder.masking_chances(rows.numbers))
    return TimeMasks(torch.from_numpy(is_masked), chances)


# What a learner is given.

# Gives raw `[outputs, N]` for a set of rows that has every stage's features.
Predict = Callable[[TrainingSet], Tensor]


class Deadline:
    """A time limit that starts now. Without a limit the clock has no effect, so a fit repeats."""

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
        if self.seconds is None:
            return Deadline(None)
        return Deadline(self.seconds * (share - self.used()))


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """The rows, the loss and the folds that all learners of one fit share."""

    data: TrainingSet
    criterion: Criterion
    folds: Folds
    shuffled: Tensor  # the row numbers in a random order
    pool: Executor
    progress: Progress
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    advance: Callable[[float], None] = lambda share_done: None  # for this learner's progress

    @cached_property
    def prior(self) -> Tensor:
        """The constant raw `[linear outputs, 1]` with the least loss."""
        return self.criterion.best_constant(self.data.targets, self.data.weights)

    @property
    def n_outputs(self) -> int:
        """The outputs that every teacher has: one, or one for each of three or more classes."""
        return len(self.prior)

    @property
    def test_rows_by_fold(self) -> Tensor:
        """The test rows of the bagged folds, concatenated. A row may be in several."""
        tests = [split.test for split in self.folds.bagging]
        return torch.from_numpy(np.concatenate(tests)).long()

    @cached_property
    def validation_rows(self) -> Tensor:
        """The rows that any bagged fold leaves out, in ascending order."""
        if self.folds.validated_before is not None:
            return torch.from_numpy(self.folds.validated_before)
        return torch.from_numpy(np.unique(self.test_rows_by_fold.numpy()))

    def out_of_fold(self, outputs: Tensor) -> Tensor:
        """Averages `[outputs, test_rows_by_fold]` by row, to `[outputs, validation_rows]`."""
        rows, inverse = self.test_rows_by_fold.unique(return_inverse=True)
        totals = outputs.new_zeros(len(outputs), len(rows)).index_add_(1, inverse, outputs)
        return totals.div_(inverse.bincount())

    def masked_in_validation(self, split: Split, rows: Tensor) -> Tensor | None:
        """Under a split in time, marks the `[dates, N]` later than all of the fold's training."""
        if not (self.folds.ordered and self.data.masks):
            return None
        training_dates = self.data.dates(torch.from_numpy(split.train)).nan_to_num(-np.inf)
        return self.data.dates(rows) > training_dates.amax(1, keepdim=True)

    def in_blocks(self, predict: Callable[[TrainingSet, Tensor], Tensor], size: int) -> Predict:
        """A `Predict` that shares blocks of up to `size` row numbers among the threads."""

        def predict_all(data: TrainingSet) -> Tensor:
            blocks = torch.arange(len(data)).split(size)
            outputs = self.pool.map(lambda rows: predict(data, rows), blocks)
            return torch.cat(list(outputs), dim=1)

        return predict_all


class ValidationLoss:
    """The weighted mean loss of raw `[outputs, N]` on some validation rows."""

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        weights = problem.data.weights[rows]
        self.weights = weights / weights.mean() if weights.any() else torch.ones_like(weights)
        self.targets = problem.data.targets[rows]
        self.temperature = 1.0
        self._criterion = problem.criterion
        self._is_split_in_time = problem.folds.ordered

    def __call__(self, outputs: Tensor) -> Tensor:
        return self._criterion(outputs[None], self.targets[None], self.weights[None])

    def calibrated(self, outputs: Tensor) -> float:
        """The loss after temperature scaling, less any `drift`. It updates `temperature`.

        The search goes on from the last temperature in small steps, and stays within 1/e to e.
        """
        loss = self._loss_at(outputs, self.temperature)
        if not self._criterion.has_temperature:
            return loss
        for factor in (_TEMPERATURE_STEP, 1 / _TEMPERATURE_STEP):
            while abs(math.log(self.temperature * factor)) <= 1:
                trial_loss = self._loss_at(outputs, self.temperature * factor)
                if not trial_loss < loss:  # A NaN also ends the search.
                    break
                loss = trial_loss
                self.temperature *= factor
        return loss

    def auxiliary(self, outputs: Tensor) -> float:
        """The loss of a regression's predicted spread, and 0 for classes."""
        loss = self._criterion.auxiliary(outputs[None], self.targets[None], self.weights[None])
        return 0.0 if loss is None else min(loss.item(), _MAX_AUXILIARY_LOSS)

    def drift(self, outputs: Tensor) -> Tensor:
        """Under a split in time, the `[outputs, 1]` shift with the least loss; otherwise zeros.

        A change of level in the latest rows may not last, so models are compared without it.
        """
        no_shift = outputs.new_zeros(len(outputs), 1)
        if not self._is_split_in_time:
            return no_shift
        return minimise(lambda shift: self(outputs + shift), no_shift, n_steps=8)

    def _loss_at(self, outputs: Tensor, temperature: float) -> float:
        outputs = outputs / temperature
        return self(outputs + self.drift(outputs)).item()


# What a learner returns.


@dataclass(frozen=True, eq=False, kw_only=True)
class Teacher:
    """A fitted model that takes part in the blend.

    Attributes:
        name: What the live table and `info` call it.
        predict: Its raw outputs for any rows.
        out_of_fold: Raw outputs on the validation rows, each from folds that had not seen the row.
        prior_weight: Its relative weight in the blend, before any validation row is looked at.
        found: Fields of its learner with which that fits again, and needs no validation rows.
    """

    name: str
    predict: Predict
    out_of_fold: Tensor
    prior_weight: float
    found: Mapping[str, Any] = field(default_factory=dict)


class Learner(Protocol):
    """A dataclass that fits a teacher. `cost` is its time, as a share of the first network's."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str: ...

    @property
    def cost(self) -> float: ...

    def fit(self, problem: Problem, random: np.random.Generator) -> Teacher | None:
        """None if this method cannot learn the problem."""


class Stage(nn.Module):
    """A model that ships in front of the network, and gives it `n_features` more inputs.

    `forward` maps `Inputs` and each text's `Terms` to a pair: blocks of `[features, N]`, and the
    stage's own raw outputs or None.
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
        perturbed: Takes row numbers, those rows' inputs, and a perturbed copy of the inputs.
            Returns the copy's `[N, n_features]`, out of fold wherever the inputs are unchanged.
    """

    module: Stage
    features: Tensor
    perturbed: Callable[[Tensor, Inputs, Inputs], Tensor]
