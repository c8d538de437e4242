"""Target encoding of crosses of high-cardinality categories: smoothed means, cross-fitted."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.events import Note
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs, Terms, hash_multipliers
from peoplecli.learning.problem import FittedStage, Problem, Stage
from peoplecli.messages import counted, option
from peoplecli.schema.text import FEWEST_ROWS
from peoplecli.tensors import KeyLookup

_MOST_PAIRED = 4
_MOST_ROWS = 100_000
_MOST_CLASSES = 16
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

    def forward(self, inputs: Inputs, texts: Sequence[Terms]) -> tuple[list[Tensor], None]:
        places = self.combinations(_keys(self.crosses, inputs.tokens))
        return [nn.functional.embedding(places, self.statistics).mT.flatten(0, 1)], None


def fit_crosses(
    problem: Problem, architecture: Architecture, out_of_fold: Tensor
) -> FittedStage | None:
    """Keeps the crosses whose means clearly foretell the errors of these raw outputs."""
    data = problem.data
    if len(data.encoder.level_counts) < 2 or len(problem.prior) > _MOST_CLASSES:
        return None
    blocks = torch.arange(len(data)).split(8_192)
    tokens = torch.cat([data.inputs(rows).tokens for rows in blocks], dim=1)
    sums = _sums(problem)
    errors = _gradients(problem, out_of_fold)
    crosses = _candidates(data.encoder.level_counts)
    tried = [_try(problem, keys, sums, errors) for keys in _keys(crosses, tokens)]
    if not (kept := {at: each for at, each in enumerate(tried) if each}):
        return None
    model = TargetStatistics(data.encoder, architecture)
    model.crosses = crosses[[*kept]]
    keys = torch.cat([each.keys for each in kept.values()])
    model.combinations.fit(keys.numpy())
    model.statistics = sums.new_zeros(model.combinations.size, sums.shape[1])
    model.statistics[model.combinations(keys)] = torch.cat([e.means for e in kept.values()])
    if n_rare := sum(each.n_rare for each in kept.values()):
        text = (
            f"The model and its export hold {counted(n_rare, 'mean')} of the target that rest "
            f"on fewer than {FEWEST_ROWS} rows, as combinations of categories foretell it. "
            "Someone who knows a row's categories could read its target from either file."
        )
        hint = f"If that matters, {option('ignore')} one of the columns with many levels."
        problem.progress(Note(text, warning=True, hint=hint))
    features = torch.cat([each.held_out for each in kept.values()], dim=1)

    def perturbed(rows: Tensor, before: Inputs, after: Inputs) -> Tensor:
        same = _keys(model.crosses, before.tokens) == _keys(model.crosses, after.tokens)
        same = same.repeat_interleave(sums.shape[1], dim=0).T
        return torch.where(same, features[rows], model(after, ())[0][0].T)

    return FittedStage(module=model, features=features, perturbed=perturbed)


class _Cross(NamedTuple):
    """A cross's keys, their means and how many are rare; and each row's out-of-fold mean."""

    keys: Tensor
    means: Tensor
    n_rare: int
    held_out: Tensor


def _try(problem: Problem, keys: Tensor, sums: Tensor, errors: Tensor) -> _Cross | None:
    """Means of a row or two give their targets away, so they too must prove their worth."""
    distinct, places = keys.unique(return_inverse=True)
    held_out = torch.zeros_like(sums)
    rests_on = torch.zeros_like(places)
    for train, test in problem.folds.covering(len(keys))[0]:
        means, counts = _smoothed(sums[train], places[train], len(distinct))
        held_out[test] = means[places[test]]
        rests_on[test] = counts[places[test]]
    products = (held_out[:, :-1] * errors).sum(1)
    is_rare = rests_on < FEWEST_ROWS
    fewest = 1 if _is_clear(products[is_rare]) else FEWEST_ROWS
    if not _is_clear(products[rests_on >= fewest]):
        return None
    means, counts = _smoothed(sums, places, len(distinct))
    kept = counts >= fewest
    held_out = held_out * (rests_on >= fewest)[:, None]
    return _Cross(distinct[kept], means[kept], int((counts[kept] < FEWEST_ROWS).sum()), held_out)


def _is_clear(products: Tensor) -> bool:
    return bool(products.sum().abs() > _CLEAR_OF_NOISE * products.norm())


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


def _gradients(problem: Problem, outputs: Tensor) -> Tensor:
    """`[N, outputs]` gradients of the loss, at these raw outputs of every row."""
    data = problem.data
    outputs = outputs[None].clone().requires_grad_()
    total = problem.criterion(outputs, data.targets[None], data.weights[None])
    return torch.autograd.grad(total * len(data), outputs)[0][0].T


def _sums(problem: Problem) -> Tensor:
    """Each row's weighted, standardised targets, and last its weight."""
    data = problem.data
    n_rows = len(problem.data)
    targets = problem.criterion.as_columns(data.targets)
    targets = (targets - data.weights @ targets / n_rows) / targets.std(0).clamp(min=0.1)
    # The counts, and so the size of the file, come from a bounded number of rows.
    weights = data.weights * (torch.arange(n_rows) % -(-n_rows // _MOST_ROWS) == 0)
    return torch.cat([targets, torch.ones_like(targets[:, :1])], dim=1) * weights[:, None]


def target_means(
    sums: Tensor, codes: Tensor, size: int, prior_weight: float
) -> tuple[Tensor, Tensor]:
    """Each code's weighted means, shrunk to 0, and its count of rows.

    `sums` has a line for each row: its centred targets times its weight, and last that weight.
    """
    totals = sums.new_zeros(size, sums.shape[1]).index_add_(0, codes, sums)
    counts = codes[sums[:, -1] > 0].bincount(minlength=size)
    return totals / (totals[:, -1:] + prior_weight), counts


def _smoothed(sums: Tensor, codes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Each combination's mean target, and last how far to trust it, from 0 to 2; and its rows."""
    means, counts = target_means(sums, codes, size, 1.0)
    means[:, -1] *= 2
    return means, counts
