"""Target encoding of crosses of high-cardinality categories: smoothed means, cross-fitted.

A cross is a set of columns, and a combination is one value of each. A combination's key is a hash:
the sum of its tokens, each times its column's multiplier.
"""

import math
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

_MAX_PAIRED_COLUMNS = 4
_MAX_OUTPUTS = 16
_MAX_COUNTED_ROWS = 100_000  # Bounds the number of combinations, and so the size of the file.
_PRIOR_ROWS = 1.0
_MIN_STANDARD_ERRORS = 5.0  # By which a cross must predict the ridge's residuals.


class TargetStatistics(Stage):
    """The stage that ships: each combination's mean target, and how reliable that mean is."""

    crosses: Tensor  # [crosses, columns] hash multipliers, 0 for a column outside the cross
    statistics: Tensor  # [combinations + 1, outputs + 1], with zeros in row 0 for an unseen one

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__(encoder, architecture)
        self.register_buffer("crosses", torch.zeros(0, 0))
        self.register_buffer("statistics", torch.zeros(0, 0))
        self.combinations = KeyLookup()

    @property
    def n_features(self) -> int:
        return len(self.crosses) * self.statistics.shape[1]

    def forward(self, inputs: Inputs, texts: Sequence[Terms]) -> tuple[list[Tensor], None]:
        return [self.features(inputs.tokens)], None

    def features(self, tokens: Tensor) -> Tensor:
        """`[columns, N]` tokens to `[n_features, N]`."""
        indices = self.combinations(_combination_keys(self.crosses, tokens))
        return nn.functional.embedding(indices, self.statistics).mT.flatten(0, 1)


def _combination_keys(crosses: Tensor, tokens: Tensor) -> Tensor:
    """`[crosses, N]` keys. The tokens of categories come before those of time slots."""
    return (crosses[:, :, None] * (tokens[: crosses.shape[1]] + 1)).sum(1)


def fit_crosses(
    problem: Problem, architecture: Architecture, out_of_fold: Tensor
) -> FittedStage | None:
    """Keeps the crosses that predict the residuals of these raw `[outputs, N]`, if any do."""
    data = problem.data
    if len(data.encoder.level_counts) < 2 or problem.n_outputs > _MAX_OUTPUTS:
        return None
    blocks = torch.arange(len(data)).split(8_192)
    tokens = torch.cat([data.inputs(rows).tokens for rows in blocks], dim=1)
    weighted = _weighted_standard_targets(problem)
    residuals = _loss_gradients(problem, out_of_fold)
    candidates = _candidate_crosses(data.encoder.level_counts)
    kept = {}
    for index, keys in enumerate(_combination_keys(candidates, tokens)):
        cross = _fit_cross(problem, keys, weighted, residuals)
        if cross:
            kept[index] = cross
    if not kept:
        return None

    crosses = kept.values()
    n_statistics = weighted.shape[1]
    model = TargetStatistics(data.encoder, architecture)
    model.crosses = candidates[list(kept)]
    keys = torch.cat([cross.keys for cross in crosses])
    model.combinations.fit(keys.numpy())
    model.statistics = weighted.new_zeros(model.combinations.size, n_statistics)
    model.statistics[model.combinations(keys)] = torch.cat([cross.statistics for cross in crosses])
    n_rare = sum(cross.n_rare for cross in crosses)
    if n_rare:
        problem.progress(_privacy_warning(n_rare))
    features = torch.cat([cross.out_of_fold for cross in crosses], dim=1)

    def perturbed(rows: Tensor, before: Inputs, after: Inputs) -> Tensor:
        keys_before = _combination_keys(model.crosses, before.tokens)
        keys_after = _combination_keys(model.crosses, after.tokens)
        is_unchanged = (keys_before == keys_after).repeat_interleave(n_statistics, dim=0).T
        return torch.where(is_unchanged, features[rows], model.features(after.tokens).T)

    return FittedStage(module=model, features=features, perturbed=perturbed)


def _privacy_warning(n_rare: int) -> Note:
    text = (
        f"The model and its export hold {counted(n_rare, 'mean')} of the target that rest "
        f"on fewer than {FEWEST_ROWS} rows, as combinations of categories foretell it. "
        "Someone who knows a row's categories could read its target from either file."
    )
    hint = f"If that matters, {option('ignore')} one of the columns with many levels."
    return Note(text, warning=True, hint=hint)


def _candidate_crosses(level_counts: list[int]) -> Tensor:
    """The multipliers of each pair among the columns with most levels, and of all together."""
    by_levels = np.argsort(level_counts)[::-1].tolist()
    column_sets = {*combinations(by_levels[:_MAX_PAIRED_COLUMNS], 2), tuple(by_levels)}
    crosses = hash_multipliers(len(column_sets), len(by_levels))
    for multipliers, members in zip(crosses, sorted(column_sets), strict=True):
        multipliers[[column for column in by_levels if column not in members]] = 0
    return crosses


def _loss_gradients(problem: Problem, outputs: Tensor) -> Tensor:
    """`[N, outputs]` gradients of the loss at raw `[outputs, N]`. They serve as residuals."""
    data = problem.data
    outputs = outputs[None].clone().requires_grad_()
    mean_loss = problem.criterion(outputs, data.targets[None], data.weights[None])
    (gradients,) = torch.autograd.grad(mean_loss * len(data), outputs)
    return gradients[0].T


def _weighted_standard_targets(problem: Problem) -> Tensor:
    """The `weighted_targets` of standardised targets. In a large table, most rows weigh 0."""
    data = problem.data
    targets = problem.criterion.as_columns(data.targets)
    mean = data.weights @ targets / len(data)
    standardised = (targets - mean) / targets.std(0).clamp(min=0.1)
    stride = math.ceil(len(data) / _MAX_COUNTED_ROWS)
    is_counted = torch.arange(len(data)) % stride == 0
    return weighted_targets(standardised, data.weights * is_counted)


class _FittedCross(NamedTuple):
    keys: Tensor  # [combinations]
    statistics: Tensor  # [combinations, outputs + 1]
    n_rare: int  # the combinations with fewer than FEWEST_ROWS rows
    out_of_fold: Tensor  # [N, outputs + 1]


def _fit_cross(
    problem: Problem, keys: Tensor, weighted: Tensor, residuals: Tensor
) -> _FittedCross | None:
    """The cross with these `[N]` keys, or None if it does not predict the residuals.

    A mean of one or two rows reveals their targets, so such means must pass the test by themselves.
    """
    distinct_keys, codes = keys.unique(return_inverse=True)
    out_of_fold = torch.zeros_like(weighted)
    out_of_fold_counts = torch.zeros_like(codes)
    splits, _ = problem.folds.covering(len(keys))
    for train, test in splits:
        statistics, counts = _statistics(weighted[train], codes[train], len(distinct_keys))
        out_of_fold[test] = statistics[codes[test]]
        out_of_fold_counts[test] = counts[codes[test]]

    products = (out_of_fold[:, :-1] * residuals).sum(1)
    rare_means_help = _is_significant(products[out_of_fold_counts < FEWEST_ROWS])
    min_count = 1 if rare_means_help else FEWEST_ROWS
    has_mean = out_of_fold_counts >= min_count
    if not _is_significant(products[has_mean]):
        return None
    statistics, counts = _statistics(weighted, codes, len(distinct_keys))
    is_kept = counts >= min_count
    return _FittedCross(
        keys=distinct_keys[is_kept],
        statistics=statistics[is_kept],
        n_rare=int((counts[is_kept] < FEWEST_ROWS).sum()),
        out_of_fold=out_of_fold * has_mean[:, None],
    )


def _is_significant(products: Tensor) -> bool:
    """Whether their sum is far from 0. If its mean were 0, its standard error would be the norm."""
    return bool(products.sum().abs() > _MIN_STANDARD_ERRORS * products.norm())


def _statistics(weighted: Tensor, codes: Tensor, n_codes: int) -> tuple[Tensor, Tensor]:
    """`target_means`, with the last column, the reliability, scaled to run from 0 to 2."""
    means, counts = target_means(weighted, codes, n_codes, _PRIOR_ROWS)
    means[:, -1] *= 2
    return means, counts


# Target encoding, which the trees also use.


def weighted_targets(centred: Tensor, weights: Tensor) -> Tensor:
    """`[N, outputs + 1]`: each row's centred targets times its weight, and last that weight."""
    return torch.cat([centred, torch.ones_like(centred[:, :1])], dim=1) * weights[:, None]


def target_means(
    weighted: Tensor, codes: Tensor, n_codes: int, prior_weight: float
) -> tuple[Tensor, Tensor]:
    """Each code's means, shrunk to 0, and its count of rows with weight.

    For `weighted_targets`, a mean is `sum(w * y) / (sum(w) + prior_weight)`. So the last of the
    `[codes, outputs + 1]` is a reliability, from 0 to 1.
    """
    totals = weighted.new_zeros(n_codes, weighted.shape[1]).index_add_(0, codes, weighted)
    counts = codes[weighted[:, -1] > 0].bincount(minlength=n_codes)
    return totals / (totals[:, -1:] + prior_weight), counts
