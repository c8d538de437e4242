"""Knowledge distillation: one small network learns what a blend of teachers would answer.

The student trains on synthetic rows, as many as it can use, so the teacher may be as large and as
unlike a network as the time allows. It never trains on a true target.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from peoplecli.learning.blend import Blend
from peoplecli.learning.criteria import Imitation
from peoplecli.learning.encoders.base import Raw
from peoplecli.learning.networks.base import Network
from peoplecli.learning.optimiser import Recipe
from peoplecli.learning.problem import FittedStage, Problem, TrainingSet, ValidationLoss
from peoplecli.learning.splits import Folds, Split
from peoplecli.learning.trainer import FittedNetwork, NetworkLearner
from peoplecli.tables.equal_rows import row_codes

# A student is too small if the first network, which has its size, has this much more validation
# loss than the blend, and after one round the student still diverges from the blend by as much.
_TOO_SMALL_GAP = 0.06
_WIDE_ROW_COST = 3  # The time of a wide student's row, in rows of a small one.
_TIME_MARGIN = 0.9  # Under a time limit, the share of the time left that a round may plan to use.
_LABELLING_SHARE = 0.3  # Of a round's progress bar, for the teacher to label the rows.

# A synthetic row is a base row with some cells from a donor row.
_NEAR_DONOR_SHARE = 0.85
_MAX_SWAP_RATE_NEAR = 0.7  # A row's chance of swapping each cell is uniform, from 0 up to this.
_MAX_SWAP_RATE_FAR = 0.25
_INTERPOLATED_SHARE = 0.5  # Of the rows with a near donor, those whose numbers move towards it.
_COPIED_SHARE = 0.7  # Times the share of training rows that repeat: the rows left unchanged.
_MAX_DISCRETE_VALUES = 20  # A number with no more distinct values is swapped, never interpolated.

# A near donor is the nearest of some random candidates.
_N_CANDIDATES = 512
_N_LOCAL_CANDIDATES = 2_048
_MAX_DISTANCE_DIMENSIONS = 64  # More inputs are randomly projected down to this many.
_MAX_STANDARD_SCORE = 3
_BLOCK_ROWS = 4_096


class Round(NamedTuple):
    """How many synthetic rows to make, and how to train on them."""

    n_rows: int
    recipe: Recipe


@dataclass(frozen=True)
class Student:
    """The network that ships. It starts as one fold of the first network, and trains in rounds.

    Attributes:
        rounds: The most that it trains. One round is enough where the target is noisy.
        tolerance: It stops once its divergence from the blend is below this share of the blend's
            validation loss.
        wide: A larger network, trained from scratch in place of the later rounds where the target
            has more local detail than a small one can hold.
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
        teacher_loss = validation_loss(teacher.out_of_fold).item() + 1e-12
        network_gap = validation_loss(network.out_of_fold).item() / teacher_loss - 1
        n_planned = sum(planned.n_rows for planned in self.rounds)
        student = network
        n_done = 0
        for n_rows, recipe in self.rounds:
            warm_start: Network | None = student.network
            if n_done:
                divergence = student.history[-1].loss / teacher_loss
                if divergence < self.tolerance:
                    break
                n_affordable = _affordable_rows(n_done, problem.deadline.used())
                is_too_small = min(network_gap, divergence) > _TOO_SMALL_GAP
                if self.wide and is_too_small and n_affordable > _WIDE_ROW_COST * self.wide.n_rows:
                    n_rows, recipe = self.wide
                    warm_start = None
                n_rows = int(min(n_rows, n_affordable))
                if n_rows < n_done:
                    break

            generator = torch.Generator().manual_seed(int(random.integers(1 << 62)))
            data = synthetic_rows(problem.data, stages, n_rows, generator, local=warm_start is None)
            advance = _round_progress(problem, n_done / n_planned, n_rows / n_planned)
            imitation = _imitation_problem(problem, data, teacher, advance)
            learner = NetworkLearner(self.name, recipe, warm_start=warm_start)
            student = learner.fit(imitation, random)
            n_done += n_rows
        problem.advance(1)
        return student


def _affordable_rows(n_done: int, time_used: float) -> float:
    """How many more rows fit in a time limit at the pace so far. `time_used` is a share of it."""
    if not time_used:
        return math.inf
    return int(_TIME_MARGIN * n_done * (1 - time_used) / time_used)


def _round_progress(problem: Problem, start: float, length: float) -> Callable[[float], None]:
    """An `advance` for the training of a round, which takes this part of the student's bar."""

    def advance(share_trained: float) -> None:
        share_of_round = _LABELLING_SHARE + share_trained * (1 - _LABELLING_SHARE)
        problem.advance(start + share_of_round * min(length, 1 - start))

    return advance


def _imitation_problem(
    problem: Problem, data: TrainingSet, teacher: Blend, advance: Callable[[float], None]
) -> Problem:
    """The problem of giving the teacher's raw outputs on these rows, with none held out."""
    targets = teacher.predict(data).T.contiguous()
    all_rows = np.arange(len(data))
    return replace(
        problem,
        data=replace(data, targets=targets),
        criterion=Imitation(problem.criterion),
        folds=Folds(cross_fitting=[], bagging=[Split(all_rows, all_rows[:0])]),
        shuffled=torch.from_numpy(all_rows),
        deadline=problem.deadline.remainder(1),
        advance=advance,
    )


def synthetic_rows(
    data: TrainingSet,
    stages: Sequence[FittedStage],
    n_rows: int,
    generator: torch.Generator,
    *,
    local: bool = False,
) -> TrainingSet:
    """Unlabelled rows: training rows with some cells taken from a donor row, or moved towards it.

    Most donors are near their base row, which keeps related columns, such as a length and a weight,
    consistent. With `local`, every donor is nearer still, and every row lies between the two.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32)

    base_rows = _systematic_sample(data.weights, n_rows, generator)
    is_near = uniform(n_rows) < (1 if local else _NEAR_DONOR_SHARE)
    donor_rows = base_rows[torch.randperm(n_rows, generator=generator)]
    n_candidates = _N_LOCAL_CANDIDATES if local else _N_CANDIDATES
    donor_rows[is_near] = _near_rows(data, base_rows[is_near], n_candidates, generator)
    # Where training rows repeat, new rows will repeat them too.
    is_copy = uniform(n_rows) < _COPIED_SHARE * _repeated_share(data.raw)
    donor_rows = torch.where(is_copy, base_rows, donor_rows)
    swap_rates = uniform(n_rows) * torch.where(is_near, _MAX_SWAP_RATE_NEAR, _MAX_SWAP_RATE_FAR)
    base = data.raw.take(base_rows)
    donor = data.raw.take(donor_rows)

    def swap_cells(base_cells: Tensor, donor_cells: Tensor) -> Tensor:
        return torch.where(uniform(*base_cells.shape) < swap_rates, donor_cells, base_cells)

    interpolated = torch.lerp(base.numbers, donor.numbers, uniform(n_rows).double() / 2)
    is_interpolated = is_near & (uniform(n_rows) < (1 if local else _INTERPOLATED_SHARE))
    is_interpolated = is_interpolated & interpolated.isfinite() & _is_continuous(base.numbers)
    numbers = torch.where(is_interpolated, interpolated, swap_cells(base.numbers, donor.numbers))
    masked = None
    if data.masks:
        is_masked = uniform(n_rows) < 2 * data.masks.chances[base_rows]
        masked = data.masks.dates[:, base_rows] & is_masked
    codes = swap_cells(base.codes, donor.codes)

    synthetic = TrainingSet(
        encoder=data.encoder,
        # A text stays with its base row, as the ridge's score of its terms does.
        raw=Raw(numbers, codes, base.cells, masked),
        texts=(),
        targets=base_rows,  # A placeholder of the right length, until the teacher labels them.
        weights=torch.ones(n_rows, dtype=torch.float32),
        features=torch.zeros(n_rows, 0, dtype=torch.float32),
    )
    return replace(synthetic, features=_stage_features(data, stages, synthetic, base_rows))


def _systematic_sample(weights: Tensor, n_rows: int, generator: torch.Generator) -> Tensor:
    """Shuffled row numbers, in which each row appears in proportion to its weight."""
    cumulative = weights.double().cumsum(0) / weights.double().sum()
    quantiles = (torch.randperm(n_rows, generator=generator).double() + 0.5) / n_rows
    return torch.searchsorted(cumulative, quantiles).clamp(max=len(weights) - 1)


def _is_continuous(numbers: Tensor) -> Tensor:
    """`[columns, 1]` flags for `[columns, N]` numbers."""
    n_values = [len(column[:2_000].unique()) for column in numbers]
    return torch.tensor(n_values, dtype=torch.int64)[:, None] > _MAX_DISCRETE_VALUES


def _repeated_share(raw: Raw) -> float:
    """The share of the rows that equal another row, with a missing number read as 0."""
    columns = [*raw.numbers, *raw.codes, *raw.cells]
    codes = row_codes(pl.Series(np.nan_to_num(column.numpy())) for column in columns)
    counts = np.bincount(codes)
    return float(counts[counts > 1].sum() / len(codes))


def _near_rows(
    data: TrainingSet, rows: Tensor, max_candidates: int, generator: torch.Generator
) -> Tensor:
    """For each row, the nearest other among random candidates, which are drawn for each block."""
    n_candidates = min(max_candidates, max(len(data) // 8, 2))
    width = len(_coordinates(data, rows[:1]))
    projection = None
    if width > _MAX_DISTANCE_DIMENSIONS:
        shape = (_MAX_DISTANCE_DIMENSIONS, width)
        projection = torch.randn(shape, generator=generator, dtype=torch.float32)
    nearest = []
    for block in rows.split(_BLOCK_ROWS):
        candidates = torch.randint(len(data), (n_candidates,), generator=generator)
        x = _coordinates(data, block)
        y = _coordinates(data, candidates)
        if projection is not None:
            x = projection @ x
            y = projection @ y
        # [block, candidates] of |y|^2 - 2 x.y, which ranks candidates as |x - y|^2 does.
        distances = torch.addmm(y.square().sum(0), x.T, y, alpha=-2)
        distances.masked_fill_(block[:, None] == candidates, torch.inf)
        nearest.append(candidates[torch.from_numpy(distances.numpy().argmin(1))])
    return torch.cat(nearest)


def _coordinates(data: TrainingSet, rows: Tensor) -> Tensor:
    """The `[width, N]` inputs in which distances are measured."""
    inputs = data.batch(rows[None]).inputs
    numbers = inputs.scaled[0].clamp(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
    return torch.cat([numbers, inputs.indicators[0]])


def _stage_features(
    data: TrainingSet, stages: Sequence[FittedStage], synthetic: TrainingSet, base_rows: Tensor
) -> Tensor:
    """The stages' `[N, features]` for synthetic rows that were made from these base rows."""
    if not data.features.shape[1]:
        return synthetic.features
    blocks = []
    for rows in torch.arange(len(synthetic)).split(_BLOCK_ROWS):
        before = data.inputs(base_rows[rows])
        after = synthetic.inputs(rows)
        by_stage = [stage.perturbed(base_rows[rows], before, after) for stage in stages]
        blocks.append(torch.cat(by_stage, dim=1))
    return torch.cat(blocks)
