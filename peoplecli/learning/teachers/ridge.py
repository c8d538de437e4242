"""A ridge model of every input but dates, and the one reader of a text's terms.

A network overfits thousands of words or levels long before it has learnt from them, where a ridge
model does not. So later learners take its score as a feature, and its outputs join the blend.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Integers
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders import Encoder
from peoplecli.learning.encoders.base import Inputs, Terms, joined
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.encoders.text import TextEncoder
from peoplecli.learning.lbfgs import lbfgs
from peoplecli.learning.problem import FittedStage, Problem, Stage, Teacher, TrainingSet
from peoplecli.learning.teachers.tf_idf import TermWeights, Vocabulary, fit_vocabulary


class _Sparse:
    """A sparse matrix that multiplies dense ones as an embedding bag, torch's fastest way."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix.tocsr()
        self._columns, self._starts = (
            torch.from_numpy(each.astype(np.int32, copy=False))
            for each in (matrix.indices, matrix.indptr[:-1])
        )
        self._values = torch.from_numpy(matrix.data.astype(np.float32, copy=False))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values
        )


class Block:
    """Some columns of the design matrix, as a product of `factors`.

    A text is its rows' cells times its cells' terms, so that a repeated cell costs little.
    """

    def __init__(self, *factors: Any) -> None:
        self.width = factors[-1].shape[1]
        self.squares = np.ones(factors[0].shape[0], dtype=np.float32)
        for factor in factors:
            self.squares = self.squares @ (factor * factor)
        self.is_sparse = not isinstance(factors[0], np.ndarray)
        self._forward = [_multiplier(factor) for factor in reversed(factors)]
        self._backward = [_multiplier(factor.T) for factor in factors]

    def times(self, dense: Tensor, *, transposed: bool = False) -> Tensor:
        for factor in self._backward if transposed else self._forward:
            dense = factor @ dense
        return dense


def _multiplier(factor: Any) -> Tensor | _Sparse:
    return torch.from_numpy(factor) if isinstance(factor, np.ndarray) else _Sparse(factor)


def one_hot(codes: Integers, width: int) -> Any:
    """`[columns, N]` codes to a sparse `[N, width]` matrix."""
    from scipy import sparse  # Slow to import, and a saved model has no need of it.

    starts = np.arange(0, codes.size + 1, len(codes))
    ones = np.ones(codes.size, dtype=np.float32)
    return sparse.csr_array((ones, codes.T.ravel(), starts), shape=(codes.shape[1], width))


# Each input's size against a text's, whose TF-IDF vector has length 1. Larger is less penalised.
_BIAS = 10.0
_NUMBER = 0.25
_INDICATOR = 0.4
_LEVEL = 0.5
_PENALTIES = [256 / 4**power for power in range(9)]
_STEPS = 15
_ROTATED_TEXTS_PER_CLASS = 50


class RidgeModel(Stage):
    """The fitted model. Its score is the part of its outputs that comes from texts and levels.

    `readings` has a text's column, and whether it is read as n-grams, for each of the `terms`.
    """

    bias: Tensor
    dense: Tensor
    levels: Tensor

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__(encoder, architecture)
        text = encoder.part(TextEncoder)
        kinds = sorted({False, architecture.n_gram_characters > 0})
        self._n_embedded = len(encoder.level_counts)
        self.readings = [(at, n) for at in range(len(text.lookups) if text else 0) for n in kinds]
        for name in ("bias", "dense", "levels"):
            self.register_buffer(name, torch.zeros(0, 0))
        self.terms = nn.ModuleList(TermWeights() for _ in self.readings)

    @property
    def n_features(self) -> int:
        return self.levels.shape[1]

    def forward(self, inputs: Inputs, texts: Sequence[Terms]) -> tuple[list[Tensor], Tensor]:
        if not self._n_embedded:
            return [], self.of_dense(inputs)
        score = self.of_levels(inputs.tokens)
        for (column, of_grams), weights in zip(self.readings, self.terms, strict=True):
            score = score + weights(texts[column].grams if of_grams else texts[column].words)
        return [score], self.of_dense(inputs) + score

    def of_dense(self, inputs: Inputs) -> Tensor:
        if not self.dense.shape[1]:
            return self.bias
        return self.bias + self.dense @ joined([inputs.scaled, inputs.indicators])

    def of_levels(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens[: self._n_embedded], self.levels).sum(0).T


class FittedRidge(NamedTuple):
    """The ridge in its two roles, and its raw outputs on every row, each from the other folds."""

    stage: FittedStage
    teacher: Teacher
    out_of_fold: Tensor


def fit_ridge(problem: Problem, architecture: Architecture) -> FittedRidge:
    """Cross-fits the ridge, and chooses its penalty on the same folds."""
    data = problem.data
    n_levels = sum(data.encoder.level_counts)
    model = RidgeModel(data.encoder, architecture)
    timeless = _timeless_inputs(data)
    blocks = [Block(np.full((len(data), 1), _BIAS, np.float32)), Block(timeless.dense.numpy())]
    blocks += [Block(one_hot(timeless.tokens.numpy(), n_levels) * _LEVEL)] if n_levels else []
    texts = list(problem.pool.map(lambda reading: _text_block(problem, *reading), model.readings))
    blocks += [text.block for text in texts]

    weights, (dense_part, scores) = _cross_fit(blocks, problem)
    bias, of_dense, *of_sparse = weights.split([block.width for block in blocks])
    model.dense = (of_dense * timeless.scales[:, None]).T.contiguous()
    model.bias = problem.prior + _BIAS * bias.T - model.dense @ timeless.centres[:, None]
    if n_levels:
        model.levels = of_sparse.pop(0) * _LEVEL
    for at, (text, of_block) in enumerate(zip(texts, of_sparse, strict=True)):
        model.terms[at] = text.module(of_block)
    features = scores.T[:, : model.n_features]

    def predict(rows_of: TrainingSet, rows: Tensor) -> Tensor:
        linear: Tensor = model.of_dense(data.encoder(rows_of.raw.take(rows))).expand(-1, len(rows))
        return linear + rows_of.features[rows, : model.n_features].T if n_levels else linear

    def perturbed(rows: Tensor, before: Inputs, after: Inputs) -> Tensor:
        moved: Tensor = features[rows]
        if n_levels:
            moved += (model.of_levels(after.tokens) - model.of_levels(before.tokens)).T
        return moved

    out_of_fold = problem.prior + dense_part + scores
    teacher = Teacher(
        name="ridge",
        predict=problem.in_blocks(predict, 4_096),
        out_of_fold=out_of_fold[:, problem.validation_rows],
        prior_weight=1.0 if data.texts else 0.15,
    )
    stage = FittedStage(module=model, features=features, perturbed=perturbed)
    return FittedRidge(stage, teacher, out_of_fold)


class _Timeless(NamedTuple):
    """`[N, inputs]` centred and scaled, their scales and centres, and the levels' tokens."""

    dense: Tensor
    scales: Tensor
    centres: Tensor
    tokens: Tensor


def _timeless_inputs(data: TrainingSet) -> _Timeless:
    """Every date is made the same, so that no weight rests on a time that may later be masked."""
    dense = []
    tokens = []
    dates = data.encoder.part(DateEncoder)
    for rows in torch.arange(len(data)).split(8_192):
        raw = data.raw.take(rows)
        if dates:
            raw.numbers[dates.dates] = math.nan
        inputs = data.encoder(raw)
        dense.append(torch.cat([inputs.scaled, inputs.indicators]).T)
        tokens.append(inputs.tokens[: len(data.encoder.level_counts)])
    matrix = torch.cat(dense)
    scales = torch.full(matrix.shape[1:], _INDICATOR, dtype=torch.float32)
    scales[: len(inputs.scaled)] = _NUMBER
    scales *= (matrix != matrix[0]).any(0)
    centres = matrix.mean(0)
    return _Timeless(matrix.sub_(centres).mul_(scales), scales, centres, torch.cat(tokens, dim=1))


def _text_block(problem: Problem, column: int, of_grams: bool) -> "_Text":
    """A text's vectors. With few texts and many classes, they are put in their principal axes.

    The fit is the same, since the best weights lie in the span of the rows, but far smaller.
    """
    text = problem.data.encoder.part(TextEncoder)
    assert text is not None
    cells = problem.data.texts[column]
    vocabulary = fit_vocabulary(text, cells, of_grams, len(problem.prior))
    vectors = vocabulary.vectors
    of_rows = one_hot(cells.of_row[None], len(cells.distinct))
    if vectors.shape[0] > min(
        vectors.shape[1], _ROTATED_TEXTS_PER_CLASS * len(problem.prior), 4_000
    ):
        return _Text(vocabulary, Block(of_rows, vectors), lambda weights: weights)
    variances, axes = torch.linalg.eigh(torch.from_numpy((vectors @ vectors.T).toarray()))
    sizes = variances.clamp(min=1e-4).sqrt()

    def of_terms(weights: Tensor) -> Tensor:
        return torch.from_numpy(vectors.T @ (axes / sizes @ weights).numpy())

    return _Text(vocabulary, Block(of_rows, (axes * sizes).numpy()), of_terms)


class _Text(NamedTuple):
    """A text's vocabulary and block, and the map from the block's weights to those of the terms."""

    vocabulary: Vocabulary
    block: Block
    of_terms: Callable[[Tensor], Tensor]

    def module(self, weights: Tensor) -> TermWeights:
        module = TermWeights()
        module.vocabulary.fit(self.vocabulary.keys)
        idf = torch.from_numpy(self.vocabulary.idf)[:, None]
        module.table = torch.cat([self.of_terms(weights), idf], dim=1) * idf
        outputs = self.block.times(weights.contiguous())
        outputs = nn.functional.pad(outputs, (0, 0, 0, 1))  # 0 for a text with no known term.
        module.bounds = torch.stack([outputs.amin(0), outputs.amax(0)])[:, :, None]
        return module


def _cross_fit(blocks: list[Block], problem: Problem) -> tuple[Tensor, Tensor]:
    """The weights for all rows and the out-of-fold `parts`, at the best penalty."""
    data = problem.data
    (splits, tested) = problem.folds.covering(len(problem.data))
    sets = [*(split.train for split in splits), np.arange(len(data))]
    halves = [sets[: len(sets) // 2], sets[len(sets) // 2 :]]
    paths = [_Path(blocks, problem, half) for half in halves if half]
    scored = data.weights * torch.from_numpy(tested)
    best = math.inf
    for penalty in _PENALTIES:
        parts = torch.cat(list(problem.pool.map(_Path.fit, paths, [penalty] * len(paths))), dim=1)
        held_out = parts[:, -1].clone()
        for at, split in enumerate(splits):
            held_out[:, :, split.test] = parts[:, at][:, :, split.test]
        outputs = problem.prior + held_out.sum(0, keepdim=True)
        value = problem.criterion(outputs, data.targets[None], scored[None]).item()
        if not value < best and best < math.inf:
            break
        best = value
        result = (paths[-1].weights[:, -len(problem.prior) :], held_out)
        if problem.deadline.used() >= 1 or (not splits and penalty <= 1):
            break
    return result


class _Path:
    """Ridge models of several sets of rows, along a path of falling penalties."""

    def __init__(self, blocks: list[Block], problem: Problem, sets: list[Integers]) -> None:
        self._blocks = blocks
        self._n_sets = len(sets)
        data = problem.data
        self._criterion = problem.criterion
        self._prior = problem.prior
        self._targets = data.targets.expand(len(sets), -1)
        self._row_weights = torch.zeros(len(sets), len(data), dtype=torch.float32)
        for of_set, rows in zip(self._row_weights, sets, strict=True):
            of_set[rows] = data.weights[rows]
        self._squares = torch.from_numpy(np.concatenate([b.squares for b in blocks])).float()
        self.weights = torch.zeros(len(self._squares), len(sets) * len(self._prior)).float()

    def parts(self, weights: Tensor) -> Tensor:
        """What the dense and the sparse blocks add to the outputs, as `[2, sets, outputs, N]`."""
        by_row = weights.new_zeros(2, self._targets.shape[1], weights.shape[1])
        widths = [block.width for block in self._blocks]
        for block, of_block in zip(self._blocks, weights.split(widths), strict=True):
            by_row[int(block.is_sparse)].add_(block.times(of_block))
        return torch.unflatten(by_row.mT, 1, (self._n_sets, -1))

    def fit(self, penalty: float) -> Tensor:
        """Moves on from the last penalty's weights, and gives the `parts`."""
        # Preconditioning by the Hessian's diagonal, roughly.
        units = (self._squares[:, None] * 0.1 / math.sqrt(len(self._prior)) + penalty).rsqrt()

        def objective(x: Tensor) -> tuple[float, Tensor]:
            weights = x * units
            outputs = (self.parts(weights).sum(0).contiguous() + self._prior).requires_grad_()
            total = self._criterion(outputs, self._targets, self._row_weights)
            total = total * self._targets.numel()
            by_row = torch.autograd.grad(total, outputs)[0].flatten(0, 1).T.contiguous()
            gradient = torch.cat([block.times(by_row, transposed=True) for block in self._blocks])
            size = float(weights.flatten().dot(weights.flatten()))
            gradient.add_(weights, alpha=penalty).mul_(units)
            return total.item() + penalty / 2 * size, gradient

        self.weights = lbfgs(objective, self.weights / units, _STEPS) * units
        return self.parts(self.weights)
