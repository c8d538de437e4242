"""Knowledge distillation: one small network learns what a blend of teachers would answer.

The student trains on made-up rows, as many as it can use, so the teacher may be as large and as
unlike a network as the time allows. No target is read here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from peoplecli.learning.blend import Blend
from peoplecli.learning.criteria import Imitation
from peoplecli.learning.encoders.base import Raw
from peoplecli.learning.networks.base import Network
from peoplecli.learning.optimiser import Recipe
from peoplecli.learning.problem import FittedStage, Problem, TrainingSet, ValidationLoss
from peoplecli.learning.splits import Folds, Split
from peoplecli.learning.trainer import FittedNetwork, Neural

_CANDIDATES = 512
_BLOCK = 4_096
_MOST_COMPARED = 64  # Inputs by which neighbours are found. More are projected to so many.
_NEAR_SHARE = 0.85
_COPIED_SHARE = 0.7
_MOST_SWAPPED_NEAR = 0.7
_MOST_SWAPPED_FAR = 0.25
_LABELLING_SHARE = 0.3
# A student is too small if a network of its size has this much more validation loss than the blend,
# and after its first round it still diverges from the blend by as much.
_LARGE_GAP = 0.06


class Round(NamedTuple):
    """How many rows to make up, and how to train on them."""

    n_rows: int
    recipe: Recipe


@dataclass(frozen=True)
class Student:
    """The network that ships. It starts as one fold of the first network, and trains in `rounds`.

    It stops once its divergence from the blend is within this `tolerance`, as a share of the
    blend's loss. One round is enough where the target is noisy. Where it is so local that a small
    network cannot remember it, a `wide` one takes the place of the later rounds.
    """

    rounds: Sequence[Round]
    tolerance: float
    wide: Round | None = None
    name = "student"
    cost = 1.0

    def fit(
        self,
        problem: Problem,
        network: FittedNetwork,
        teacher: Blend,
        stages: Sequence[FittedStage],
        random: np.random.Generator,
    ) -> FittedNetwork:
        validation_loss = ValidationLoss(problem, problem.validation_rows)
        loss = validation_loss(teacher.out_of_fold).item() + 1e-12
        gap = validation_loss(network.out_of_fold).item() / loss - 1
        n_planned = sum(each.n_rows for each in self.rounds)
        student = network
        n_done = 0
        for n_rows, recipe in self.rounds:
            start: Network | None = student.network
            divergence = student.history[-1].loss / loss if n_done else math.inf
            if divergence < self.tolerance:
                break
            used = problem.deadline.used()
            # The pace so far tells what else fits in a time limit.
            n_affordable = int(0.9 * n_done * (1 - used) / used) if n_done and used else math.inf
            is_too_small = n_done and min(gap, divergence) > _LARGE_GAP
            if self.wide and is_too_small and n_affordable > 3 * self.wide.n_rows:
                n_rows, recipe = self.wide
                start = None
            if (n_rows := int(min(n_rows, n_affordable))) < n_done:
                break

            def advance(share: float, done: float = n_done / n_planned, rows: int = n_rows) -> None:
                problem.advance(done + share * min(rows / n_planned, 1 - done))

            generator = torch.Generator().manual_seed(int(random.integers(1 << 62)))
            data = made_up_rows(problem.data, stages, n_rows, generator, local=start is None)
            imitation = _imitation(replace(problem, advance=advance), data, teacher)
            student = Neural(self.name, recipe, start=start).fit(imitation, random)
            n_done += n_rows
        problem.advance(1)
        return student


def _imitation(problem: Problem, data: TrainingSet, teacher: Blend) -> Problem:
    """The problem of giving the teacher's answers on these rows."""
    targets = teacher.predict(data).T.contiguous()
    everything = np.arange(len(data))
    return replace(
        problem,
        data=replace(data, targets=targets),
        criterion=Imitation(problem.criterion),
        folds=Folds([], [Split(everything, everything[:0])]),
        shuffled=torch.from_numpy(everything),
        deadline=problem.deadline.remainder(1),
        advance=lambda done: problem.advance(_LABELLING_SHARE + done * (1 - _LABELLING_SHARE)),
    )


def made_up_rows(
    data: TrainingSet,
    stages: Sequence[FittedStage],
    n_rows: int,
    generator: torch.Generator,
    *,
    local: bool = False,
) -> TrainingSet:
    """Training rows with some cells taken from a donor, or moved towards it.

    Most donors are near, which keeps related columns, such as a length and a weight, in step. Rows
    that are `local` all have a nearer one, and lie between the two. Where training rows repeat, so
    will new ones, so some are left as they are.
    """

    def draws(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32)

    chances = data.weights.double().cumsum(0) / data.weights.double().sum()
    evenly = (torch.randperm(n_rows, generator=generator).double() + 0.5) / n_rows
    bases = torch.searchsorted(chances, evenly).clamp(max=len(data) - 1)
    is_near = draws(n_rows) < (1 if local else _NEAR_SHARE)
    donors = bases[torch.randperm(n_rows, generator=generator)]
    n_candidates = min(_CANDIDATES * (4 if local else 1), max(len(data) // 8, 2))
    donors[is_near] = _neighbours(data, bases[is_near], n_candidates, generator)
    donors = torch.where(draws(n_rows) < _COPIED_SHARE * _repeated_share(data.raw), bases, donors)
    rates = draws(n_rows) * torch.where(is_near, _MOST_SWAPPED_NEAR, _MOST_SWAPPED_FAR)
    base = data.raw.take(bases)
    donor = data.raw.take(donors)

    def swapped(kept: Tensor, given: Tensor) -> Tensor:
        return torch.where(draws(*kept.shape) < rates, given, kept)

    between = torch.lerp(base.numbers, donor.numbers, draws(n_rows).double() / 2)
    is_continuous = [len(column[:2_000].unique()) > 20 for column in base.numbers]
    is_moved = is_near & (draws(n_rows) < (1 if local else 0.5)) & between.isfinite()
    is_moved &= torch.tensor(is_continuous, dtype=torch.bool)[:, None]
    numbers = torch.where(is_moved, between, swapped(base.numbers, donor.numbers))
    masked = None
    if data.masks:
        masked = data.masks.dates[:, bases] & (draws(n_rows) < 2 * data.masks.chances[bases])
    # A text stays with its row, as the score of its terms does.
    raw = Raw(numbers, swapped(base.codes, donor.codes), base.cells, masked)
    made = TrainingSet(
        data.encoder, raw, (), bases, torch.ones(n_rows).float(), torch.zeros(n_rows, 0).float()
    )
    return replace(made, features=_features(data, stages, made, bases))


def _repeated_share(raw: Raw) -> float:
    """The share of the rows that have a copy, found by a random sum of their cells."""
    columns = [*raw.numbers, *raw.codes, *raw.cells]
    factors = np.random.default_rng(0).random(len(columns))
    sums = sum(f * np.nan_to_num(c.numpy()) for f, c in zip(factors, columns, strict=True))
    counts = np.unique(sums, return_counts=True)[1]
    return float(counts[counts > 1].sum() / counts.sum())


def _neighbours(
    data: TrainingSet, rows: Tensor, n_candidates: int, generator: torch.Generator
) -> Tensor:
    """For each row, the nearest other among random candidates, which change from block to block."""
    width = len(_coordinates(data, rows[:1]))
    projection = None
    if width > _MOST_COMPARED:
        projection = torch.randn(_MOST_COMPARED, width, generator=generator, dtype=torch.float32)
    found = []
    for block in rows.split(_BLOCK):
        candidates = torch.randint(len(data), (n_candidates,), generator=generator)
        mine, theirs = (_coordinates(data, each) for each in (block, candidates))
        if projection is not None:
            mine = projection @ mine
            theirs = projection @ theirs
        distances = torch.addmm(theirs.square().sum(0), mine.T, theirs, alpha=-2)
        distances.masked_fill_(block[:, None] == candidates, torch.inf)
        found.append(candidates[torch.from_numpy(distances.numpy().argmin(1))])
    return torch.cat(found)


def _coordinates(data: TrainingSet, rows: Tensor) -> Tensor:
    inputs = data.batch(rows[None]).inputs
    return torch.cat([inputs.scaled[0].clamp(-3, 3), inputs.indicators[0]])


def _features(
    data: TrainingSet, stages: Sequence[FittedStage], made: TrainingSet, bases: Tensor
) -> Tensor:
    """What the stages would give as features to rows that were `made` from these `bases`."""
    if not data.features.shape[1]:
        return made.features
    blocks = []
    for rows in torch.arange(len(made)).split(_BLOCK):
        before = data.inputs(bases[rows])
        after = made.inputs(rows)
        blocks.append(torch.cat([each.perturbed(bases[rows], before, after) for each in stages], 1))
    return torch.cat(blocks)
