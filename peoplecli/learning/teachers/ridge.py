"""A ridge model of every input but dates, and the only model that reads a text's terms.

A network overfits thousands of words or levels long before it has learnt from them, where a ridge
model does not. So later learners take its score as a feature, and its outputs join the blend.

    outputs = bias + dense weights @ (numbers, indicators) + score
    score   = the weights of the row's levels + term weights @ its TF-IDF vectors

It minimises the problem's own loss, plus `penalty / 2 * |weights|^2`.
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

# Each input's scale beside a text's, whose TF-IDF vector has length 1. Larger is less penalised.
_BIAS_SCALE = 10.0
_NUMBER_SCALE = 0.25
_INDICATOR_SCALE = 0.4
_LEVEL_SCALE = 0.5

_PENALTIES = [256 / 4**power for power in range(9)]
_PENALTY_WITHOUT_FOLDS = 1
_STEPS_PER_PENALTY = 15  # Of L-BFGS.
_LOSS_CURVATURE = 0.1  # A rough second derivative of the loss, for preconditioning.

_PRIOR_WEIGHT = 0.15  # In the blend.
_PRIOR_WEIGHT_WITH_TEXT = 1.0

# With at most this many distinct texts, they are fitted in their principal axes.
_ROTATED_TEXTS_PER_CLASS = 50
_MAX_ROTATED_TEXTS = 4_000


class RidgeModel(Stage):
    """The stage that ships. Its features are its score.

    For each of the `terms`, `readings` has its text column and whether it reads n-grams.
    """

    bias: Tensor  # [outputs, 1]
    dense: Tensor  # [outputs, numbers + indicators]
    levels: Tensor  # [tokens, outputs]

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__(encoder, architecture)
        self._n_embedded = len(encoder.level_counts)
        text_encoder = encoder.part(TextEncoder)
        n_texts = len(text_encoder.lookups) if text_encoder else 0
        self.readings: list[tuple[int, bool]] = []
        for column in range(n_texts):
            self.readings.append((column, False))
            if architecture.n_gram_characters:
                self.readings.append((column, True))
        for name in ("bias", "dense", "levels"):
            self.register_buffer(name, torch.zeros(0, 0))
        self.terms = nn.ModuleList(TermWeights() for _ in self.readings)

    @property
    def n_features(self) -> int:
        return self.levels.shape[1]

    def forward(self, inputs: Inputs, texts: Sequence[Terms]) -> tuple[list[Tensor], Tensor]:
        if not self._n_embedded:
            return [], self.dense_outputs(inputs)
        score = self.level_score(inputs.tokens)
        for (column, use_grams), term_weights in zip(self.readings, self.terms, strict=True):
            keys = texts[column].grams if use_grams else texts[column].words
            score = score + term_weights(keys)
        return [score], self.dense_outputs(inputs) + score

    def dense_outputs(self, inputs: Inputs) -> Tensor:
        """The `[outputs, N or 1]` less the score."""
        if not self.dense.shape[1]:
            return self.bias
        return self.bias + self.dense @ joined([inputs.scaled, inputs.indicators])

    def level_score(self, tokens: Tensor) -> Tensor:
        """The `[outputs, N]` part of the score that comes from levels."""
        return nn.functional.embedding(tokens[: self._n_embedded], self.levels).sum(0).T


class FittedRidge(NamedTuple):
    """The ridge in its two roles, and its out-of-fold raw `[outputs, N]` on every training row."""

    stage: FittedStage
    teacher: Teacher
    out_of_fold: Tensor


def fit_ridge(problem: Problem, architecture: Architecture) -> FittedRidge:
    """Cross-fits the ridge, and chooses its penalty on the same folds."""
    data = problem.data
    model, dense_outputs, scores = _fit_model(problem, architecture)
    has_score = model.n_features > 0
    features = scores.T[:, : model.n_features]
    out_of_fold = problem.prior + dense_outputs + scores

    def predict(new_data: TrainingSet, rows: Tensor) -> Tensor:
        inputs = data.encoder(new_data.raw.take(rows))
        outputs = model.dense_outputs(inputs).expand(-1, len(rows))
        if not has_score:
            return outputs
        return outputs + new_data.features[rows, : model.n_features].T

    def perturbed(rows: Tensor, before: Inputs, after: Inputs) -> Tensor:
        score = features[rows]
        if has_score:
            score += (model.level_score(after.tokens) - model.level_score(before.tokens)).T
        return score

    teacher = Teacher(
        name="ridge",
        predict=problem.in_blocks(predict, size=4_096),
        out_of_fold=out_of_fold[:, problem.validation_rows],
        prior_weight=_PRIOR_WEIGHT_WITH_TEXT if data.texts else _PRIOR_WEIGHT,
    )
    stage = FittedStage(module=model, features=features, perturbed=perturbed)
    return FittedRidge(stage, teacher, out_of_fold)


def _fit_model(problem: Problem, architecture: Architecture) -> tuple[RidgeModel, Tensor, Tensor]:
    """The model of all rows, and the dense part and the score of its out-of-fold outputs."""
    data = problem.data
    model = RidgeModel(data.encoder, architecture)
    inputs = _inputs_without_dates(data)
    blocks = [
        DesignBlock(np.full((len(data), 1), _BIAS_SCALE, np.float32)),
        DesignBlock(inputs.dense.numpy()),
    ]
    n_levels = sum(data.encoder.level_counts)
    if n_levels:
        blocks.append(DesignBlock(_one_hot(inputs.tokens.numpy(), n_levels) * _LEVEL_SCALE))
    texts = list(problem.pool.map(lambda reading: _text_design(problem, *reading), model.readings))
    blocks += [text.block for text in texts]

    weights, (dense_outputs, scores) = _cross_fit(blocks, problem)

    # Undo the scaling and centring, so that the model reads the encoder's own inputs.
    bias, dense_weights, *sparse_weights = weights.split([block.width for block in blocks])
    model.dense = (dense_weights * inputs.scales[:, None]).T.contiguous()
    model.bias = problem.prior + _BIAS_SCALE * bias.T - model.dense @ inputs.centres[:, None]
    if n_levels:
        model.levels = sparse_weights.pop(0) * _LEVEL_SCALE
    for index, (text, text_weights) in enumerate(zip(texts, sparse_weights, strict=True)):
        model.terms[index] = text.to_module(text_weights)
    return model, dense_outputs, scores


# The design matrix.


class DesignBlock:
    """Some columns of the design matrix, as a product of dense or sparse `factors`.

    A text is `[N, cells] @ [cells, terms]`, so that a repeated cell costs little.
    """

    def __init__(self, *factors: Any) -> None:
        self.width = factors[-1].shape[1]
        self.is_sparse = not isinstance(factors[0], np.ndarray)
        self.column_squares = np.ones(factors[0].shape[0], dtype=np.float32)
        for factor in factors:
            self.column_squares = self.column_squares @ (factor * factor)
        self._factors = [_to_torch(factor) for factor in factors]
        self._transposes = [_to_torch(factor.T) for factor in factors]

    def times(self, matrix: Tensor) -> Tensor:
        """`[width, k]` to `[N, k]`."""
        for factor in reversed(self._factors):
            matrix = factor @ matrix
        return matrix

    def transpose_times(self, matrix: Tensor) -> Tensor:
        """`[N, k]` to `[width, k]`."""
        for transpose in self._transposes:
            matrix = transpose @ matrix
        return matrix


class _SparseMatrix:
    """A sparse matrix that multiplies dense ones as an embedding bag, torch's fastest way."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix.tocsr()
        self._columns = torch.from_numpy(matrix.indices.astype(np.int32, copy=False))
        self._row_starts = torch.from_numpy(matrix.indptr[:-1].astype(np.int32, copy=False))
        self._values = torch.from_numpy(matrix.data.astype(np.float32, copy=False))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self._columns, dense, self._row_starts, mode="sum", per_sample_weights=self._values
        )


def _to_torch(matrix: Any) -> Tensor | _SparseMatrix:
    return torch.from_numpy(matrix) if isinstance(matrix, np.ndarray) else _SparseMatrix(matrix)


def _one_hot(codes: Integers, width: int) -> Any:
    """`[columns, N]` codes to a sparse `[N, width]` matrix."""
    from scipy import sparse  # Slow to import, and a saved model has no need of it.

    n_columns, n_rows = codes.shape
    row_starts = np.arange(0, codes.size + 1, n_columns)
    ones = np.ones(codes.size, dtype=np.float32)
    return sparse.csr_array((ones, codes.T.ravel(), row_starts), shape=(n_rows, width))


class _RidgeInputs(NamedTuple):
    dense: Tensor  # [N, inputs], as (input - centre) * scale
    scales: Tensor  # [inputs], 0 for a constant one
    centres: Tensor  # [inputs]
    tokens: Tensor  # [high-cardinality columns, N]


def _inputs_without_dates(data: TrainingSet) -> _RidgeInputs:
    """Encodes every date as missing, so that no weight depends on a time that may be masked."""
    dense_blocks = []
    token_blocks = []
    date_encoder = data.encoder.part(DateEncoder)
    for rows in torch.arange(len(data)).split(8_192):
        raw = data.raw.take(rows)
        if date_encoder:
            raw.numbers[date_encoder.dates] = math.nan
        inputs = data.encoder(raw)
        dense_blocks.append(torch.cat([inputs.scaled, inputs.indicators]).T)
        token_blocks.append(inputs.tokens[: len(data.encoder.level_counts)])
    dense = torch.cat(dense_blocks)

    scales = torch.full(dense.shape[1:], _INDICATOR_SCALE, dtype=torch.float32)
    scales[: len(inputs.scaled)] = _NUMBER_SCALE
    scales[(dense == dense[0]).all(0)] = 0
    centres = dense.mean(0)
    dense.sub_(centres).mul_(scales)
    return _RidgeInputs(dense, scales, centres, torch.cat(token_blocks, dim=1))


class _TextDesign(NamedTuple):
    """A text's vocabulary and block, and the map from the block's weights to the terms'."""

    vocabulary: Vocabulary
    block: DesignBlock
    to_term_weights: Callable[[Tensor], Tensor]

    def to_module(self, weights: Tensor) -> TermWeights:
        """The model that ships, for the block's fitted `[width, outputs]` weights."""
        module = TermWeights()
        module.vocabulary.fit(self.vocabulary.keys)
        idf = torch.from_numpy(self.vocabulary.idf)[:, None]
        module.table = torch.cat([self.to_term_weights(weights), idf], dim=1) * idf
        outputs = self.block.times(weights.contiguous())
        outputs = nn.functional.pad(outputs, (0, 0, 0, 1))  # 0 for a text with no known term.
        module.bounds = torch.stack([outputs.amin(0), outputs.amax(0)])[:, :, None]
        return module


def _text_design(problem: Problem, column: int, use_grams: bool) -> _TextDesign:
    """A text's TF-IDF vectors. With few texts and many classes, they are in their principal axes.

    That gives the same fit, since the best weights lie in the span of the rows, with fewer weights.
    """
    text_encoder = problem.data.encoder.part(TextEncoder)
    assert text_encoder is not None
    cells = problem.data.texts[column]
    vocabulary = fit_vocabulary(text_encoder, cells, use_grams, problem.n_outputs)
    vectors = vocabulary.vectors
    n_cells, n_terms = vectors.shape
    cell_of_row = _one_hot(cells.of_row[None], n_cells)
    if n_cells > min(n_terms, _ROTATED_TEXTS_PER_CLASS * problem.n_outputs, _MAX_ROTATED_TEXTS):
        return _TextDesign(vocabulary, DesignBlock(cell_of_row, vectors), lambda weights: weights)

    # With vectors = U S V', the block is U S, and the terms' weights are V w = vectors' U w / S.
    gram = torch.from_numpy((vectors @ vectors.T).toarray())
    eigenvalues, left_vectors = torch.linalg.eigh(gram)
    singular_values = eigenvalues.clamp(min=1e-4).sqrt()

    def to_term_weights(weights: Tensor) -> Tensor:
        return torch.from_numpy(vectors.T @ (left_vectors / singular_values @ weights).numpy())

    block = DesignBlock(cell_of_row, (left_vectors * singular_values).numpy())
    return _TextDesign(vocabulary, block, to_term_weights)


# The solver.


def _cross_fit(blocks: list[DesignBlock], problem: Problem) -> tuple[Tensor, Tensor]:
    """Lowers the penalty until the out-of-fold loss rises.

    Returns the `[width, outputs]` weights of all rows at the best penalty, and the out-of-fold
    `[2, outputs, N]` that the dense and the sparse blocks add to the outputs.
    """
    data = problem.data
    splits, is_scored = problem.folds.covering(len(data))
    row_sets = [*(split.train for split in splits), np.arange(len(data))]
    middle = len(row_sets) // 2
    halves = [row_sets[:middle], row_sets[middle:]]  # One for each of two threads.
    paths = [_PenaltyPath(blocks, problem, half) for half in halves if half]
    scoring_weights = data.weights * torch.from_numpy(is_scored)
    best_loss = math.inf
    for penalty in _PENALTIES:
        by_path = problem.pool.map(_PenaltyPath.fit, paths, [penalty] * len(paths))
        parts = torch.cat(list(by_path), dim=1)  # [2, row sets, outputs, N]
        out_of_fold = parts[:, -1].clone()
        for fold, split in enumerate(splits):
            out_of_fold[:, :, split.test] = parts[:, fold][:, :, split.test]
        outputs = problem.prior + out_of_fold.sum(0, keepdim=True)
        loss = problem.criterion(outputs, data.targets[None], scoring_weights[None]).item()
        if best_loss < math.inf and not loss < best_loss:
            break
        best_loss = loss
        best_weights = paths[-1].weights[:, -problem.n_outputs :]
        best_out_of_fold = out_of_fold
        if problem.deadline.used() >= 1 or (not splits and penalty <= _PENALTY_WITHOUT_FOLDS):
            break
    return best_weights, best_out_of_fold


class _PenaltyPath:
    """Ridge models of several sets of rows, solved together at one penalty after another."""

    def __init__(
        self, blocks: list[DesignBlock], problem: Problem, row_sets: list[Integers]
    ) -> None:
        data = problem.data
        self._blocks = blocks
        self._problem = problem
        self._n_sets = len(row_sets)
        self._targets = data.targets.expand(self._n_sets, -1)
        self._row_weights = torch.zeros(self._n_sets, len(data), dtype=torch.float32)
        for index, rows in enumerate(row_sets):
            self._row_weights[index, rows] = data.weights[rows]
        squares = np.concatenate([block.column_squares for block in blocks])
        self._column_squares = torch.from_numpy(squares).float()
        n_models = self._n_sets * problem.n_outputs  # One column of weights for each.
        self.weights = torch.zeros(len(squares), n_models, dtype=torch.float32)

    def fit(self, penalty: float) -> Tensor:
        """Solves from the last penalty's weights, and returns the new `_output_parts`."""
        problem = self._problem
        # L-BFGS works on x = weights / scales, whose Hessian has a diagonal of roughly 1.
        curvatures = self._column_squares[:, None] * _LOSS_CURVATURE / math.sqrt(problem.n_outputs)
        scales = (curvatures + penalty).rsqrt()

        def objective(x: Tensor) -> tuple[float, Tensor]:
            weights = x * scales
            outputs = self._output_parts(weights).sum(0).contiguous() + problem.prior
            outputs.requires_grad_()
            mean_loss = problem.criterion(outputs, self._targets, self._row_weights)
            total_loss = mean_loss * self._targets.numel()
            (output_gradient,) = torch.autograd.grad(total_loss, outputs)
            by_row = output_gradient.flatten(0, 1).T.contiguous()
            gradient = torch.cat([block.transpose_times(by_row) for block in self._blocks])
            gradient.add_(weights, alpha=penalty).mul_(scales)
            squared_norm = float(weights.flatten().dot(weights.flatten()))
            return total_loss.item() + penalty / 2 * squared_norm, gradient

        self.weights = lbfgs(objective, self.weights / scales, _STEPS_PER_PENALTY) * scales
        return self._output_parts(self.weights)

    def _output_parts(self, weights: Tensor) -> Tensor:
        """What the dense and the sparse blocks add to the outputs, as `[2, sets, outputs, N]`."""
        by_row = weights.new_zeros(2, self._targets.shape[1], weights.shape[1])
        widths = [block.width for block in self._blocks]
        for block, block_weights in zip(self._blocks, weights.split(widths), strict=True):
            by_row[int(block.is_sparse)].add_(block.times(block_weights))
        return torch.unflatten(by_row.mT, 1, (self._n_sets, -1))
