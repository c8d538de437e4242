"""Knowledge distillation: one small network learns what a blend of teachers would answer.

The student trains on made-up rows, as many as it can use, so the teacher may be as large and as
unlike a network as the time allows. No target is read here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.learning.blend import Blend
from peoplecli.learning.criteria import Imitation
from peoplecli.learning.encoders.base import Raw
from peoplecli.learning.learners.base import FittedStage, Problem
from peoplecli.learning.learners.neural.loop import FittedNetwork, Neural
from peoplecli.learning.learners.neural.recipe import Recipe
from peoplecli.learning.splits import Folds, Split
from peoplecli.learning.training_set import TrainingSet
from peoplecli.learning.validation import ValidationLoss

_CANDIDATES, _BLOCK = 512, 4_096
_MOST_COMPARED = 64  # Inputs by which neighbours are found. More are projected to so many.
_NEAR_SHARE, _MOST_SWAPPED_NEAR, _MOST_SWAPPED_FAR = 0.85, 0.7, 0.25
_LABELLING_SHARE = 0.3
_NEAR_ENOUGH = 0.001  # The student's divergence from its teacher, as a share of the teacher's loss.
_STEPS_IN_AN_EPOCH = 120  # Batches grow with a round's rows, up to the recipe's size.


@dataclass(frozen=True, kw_only=True)
class Student:
    """A network's recipe, and how many rows to make up for each of its `rounds`.

    It starts as one fold of the first network, and trains for another round until it is near enough
    to the blend. One is enough where the target is noisy. A sharp rule takes them all.
    """

    recipe: Recipe
    rounds: Sequence[int]
    name = "student"
    cost = 1.2

    def fit(
        self,
        problem: Problem,
        start: FittedNetwork,
        teacher: Blend,
        stages: Sequence[FittedStage],
        random: np.random.Generator,
    ) -> FittedNetwork:
        student = start
        n_done = 0
        loss = ValidationLoss(problem, problem.validation_rows)(teacher.out_of_fold).item()
        for n_rows in self.rounds:
            if n_done and (used := problem.deadline.used()):  # The pace so far tells what fits.
                n_rows = min(n_rows, int(0.9 * n_done * (1 - used) / used))
            if n_rows < n_done:
                break

            def advance(share: float, before: int = n_done, size: int = n_rows) -> None:
                problem.advance((before + share * size) / sum(self.rounds))

            batch_size = min(self.recipe.batch_size, max(n_rows // _STEPS_IN_AN_EPOCH, 128))
            recipe = replace(self.recipe, batch_size=batch_size)
            generator = torch.Generator().manual_seed(int(random.integers(1 << 62)))
            data = made_up_rows(problem.data, stages, n_rows, generator)
            imitation = _imitation(replace(problem, advance=advance), data, teacher)
            student = Neural(self.name, 1, 1, recipe, start=student.network).fit(imitation, random)
            n_done += n_rows
            if student.history[-1].loss < _NEAR_ENOUGH * loss:
                break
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
    data: TrainingSet, stages: Sequence[FittedStage], n_rows: int, generator: torch.Generator
) -> TrainingSet:
    """Training rows with some cells taken from another row, most often a near one.

    A near donor keeps related columns, such as a length and a weight, in step with each other.
    """

    def draws(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32)

    chances = data.weights.double().cumsum(0) / data.weights.double().sum()
    evenly = (torch.randperm(n_rows, generator=generator).double() + 0.5) / n_rows
    bases = torch.searchsorted(chances, evenly).clamp(max=len(data) - 1)
    is_near = draws(n_rows) < _NEAR_SHARE
    donors = bases[torch.randperm(n_rows, generator=generator)]
    donors[is_near] = _neighbours(data, bases[is_near], generator)
    rates = draws(n_rows) * torch.where(is_near, _MOST_SWAPPED_NEAR, _MOST_SWAPPED_FAR)
    own, other = data.raw.take(bases), data.raw.take(donors)

    def swapped(mine: Tensor, theirs: Tensor) -> Tensor:
        return torch.where(draws(*mine.shape) < rates, theirs, mine)

    between = torch.lerp(own.numbers, other.numbers, draws(n_rows).double())
    many_valued = torch.tensor(
        [len(c[:2_000].unique()) > 20 for c in own.numbers], dtype=torch.bool
    )
    is_mixed = many_valued[:, None] & (is_near & (draws(n_rows) < 0.5)) & between.isfinite()
    numbers = torch.where(is_mixed, between, swapped(own.numbers, other.numbers))
    masked = None
    if data.masks:
        masked = data.masks.dates[:, bases] & (draws(n_rows) < 2 * data.masks.chances[bases])
    # A text stays with its row, as the score of its terms does.
    raw = Raw(numbers, swapped(own.codes, other.codes), own.cells, masked)
    made = TrainingSet(
        data.encoder, raw, (), bases, torch.ones(n_rows).float(), torch.zeros(n_rows, 0).float()
    )
    return replace(made, features=_features(data, stages, made, bases))


def _neighbours(data: TrainingSet, rows: Tensor, generator: torch.Generator) -> Tensor:
    """For each row, the nearest other among a random few, which change from block to block."""
    width = len(_coordinates(data, rows[:1]))
    projection = None
    if width > _MOST_COMPARED:
        projection = torch.randn(_MOST_COMPARED, width, generator=generator, dtype=torch.float32)
    n_candidates, found = min(_CANDIDATES, max(len(data) // 8, 2)), []
    for block in rows.split(_BLOCK):
        candidates = torch.randint(len(data), (n_candidates,), generator=generator)
        mine, theirs = (_coordinates(data, each) for each in (block, candidates))
        if projection is not None:
            mine, theirs = projection @ mine, projection @ theirs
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
