"""Target encoding of crosses of high-cardinality categories: smoothed means, cross-fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Integers
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs
from peoplecli.learning.encoders.lookup import KeyLookup, hash_multipliers
from peoplecli.learning.learners.base import Member, Problem, Stage

_MOST_PAIRED, _MOST_ROWS, _MOST_CLASSES = 4, 100_000, 16
_CLEAR_OF_NOISE = 5.0


class TargetStatistics(Stage):
    """The fitted means. A row of `crosses` has a hash multiplier for each column in a cross."""

    crosses: Tensor
    statistics: Tensor

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__(encoder, architecture)
        for name in ("crosses", "statistics"):
            self.register_buffer(name, torch.zeros(0, 0))
        self.combinations = KeyLookup()

    @property
    def n_features(self) -> int:
        return len(self.crosses) * self.statistics.shape[1]

    def forward(
        self, encoder: Encoder, inputs: Inputs, texts: Sequence[Tensor]
    ) -> tuple[list[Tensor], None]:
        places = self.combinations(_keys(self.crosses, inputs.tokens))
        return [nn.functional.embedding(places, self.statistics).mT.flatten(0, 1)], None


@dataclass(frozen=True)
class TargetEncoding:
    """The learner. It keeps the crosses whose means clearly foretell the last member's errors."""

    architecture: Architecture

    def fit(self, problem: Problem, random: np.random.Generator) -> Member | None:
        data, counts = problem.data, problem.data.encoder.level_counts
        if len(counts) < 2 or len(problem.prior) > _MOST_CLASSES:
            return None
        blocks = torch.arange(len(data)).split(8_192)
        tokens = torch.cat([data.inputs(rows).tokens for rows in blocks], dim=1)
        sums, errors, crosses = _sums(problem), _errors(problem), _candidates(counts)
        kept, features = [], []
        for at, keys in enumerate(_keys(crosses, tokens)):
            distinct, places = keys.unique(return_inverse=True)
            held_out = torch.zeros_like(sums)
            for split in problem.folds.covering(len(data))[0]:
                means = _smoothed(sums, places, split.train, len(distinct))
                held_out[split.test] = means[places[split.test]]
            products = (held_out[:, :-1] * errors).sum(1)
            if products.sum().abs() > _CLEAR_OF_NOISE * products.norm():
                kept.append(at)
                features.append(held_out)
        if not kept:
            return None
        model, keys = (
            TargetStatistics(data.encoder, self.architecture),
            _keys(crosses[kept], tokens),
        )
        model.crosses = crosses[kept]
        model.combinations.fit(keys[:, sums[:, -1] > 0].numpy())
        size = model.combinations.size
        tables = [_smoothed(sums, own, slice(None), size) for own in model.combinations(keys)]
        model.statistics = torch.stack(tables).sum(0)
        return Member(name="target encoding", module=model, features=torch.cat(features, dim=1))


def _keys(crosses: Tensor, tokens: Tensor) -> Tensor:
    return (crosses[:, :, None] * (tokens[: crosses.shape[1]] + 1)).sum(1)


def _candidates(level_counts: list[int]) -> Tensor:
    """Pairs among the widest columns, and all columns together."""
    widest = np.argsort(level_counts)[::-1].tolist()
    candidates = {*combinations(widest[:_MOST_PAIRED], 2), tuple(widest)}
    crosses = hash_multipliers(len(candidates), len(widest))
    for cross, columns in zip(crosses, sorted(candidates), strict=True):
        cross[[at for at in widest if at not in columns]] = 0
    return crosses


def _errors(problem: Problem) -> Tensor:
    """`[N, outputs]` gradients of the loss, at the latest out-of-fold outputs of every row."""
    data, known = problem.data, [m.fitted for m in problem.earlier if m.fitted is not None]
    outputs = (known or [problem.prior.expand(-1, len(data))])[-1][None].clone().requires_grad_()
    total = problem.criterion.to_minimise(outputs, data.targets[None], data.weights[None])
    return torch.autograd.grad(total * len(data), outputs)[0][0].T


def _sums(problem: Problem) -> Tensor:
    """Each row's weighted, standardised targets, and last twice its weight."""
    data, n_rows = problem.data, len(problem.data)
    targets = data.targets[:, None].float()
    if len(problem.prior) > 1:
        targets = nn.functional.one_hot(data.targets, len(problem.prior)).float()
    targets = (targets - data.weights @ targets / n_rows) / targets.std(0).clamp(min=0.1)
    # The counts, and so the size of the file, come from a bounded number of rows.
    weights = data.weights * (torch.arange(n_rows) % -(-n_rows // _MOST_ROWS) == 0)
    return torch.cat([targets, torch.full_like(targets[:, :1], 2.0)], dim=1) * weights[:, None]


def _smoothed(sums: Tensor, places: Tensor, rows: Integers | slice, size: int) -> Tensor:
    """Each combination's mean target, shrunk to 0, and last how far to trust it."""
    totals = sums.new_zeros(size, sums.shape[1]).index_add_(0, places[rows], sums[rows])
    return totals / (totals[:, -1:] / 2 + 1)
