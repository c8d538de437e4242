"""Fits the `Stack` on all the training rows, and gives the feed its out-of-fold outputs."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from peoplecli.arrays import Flags, Integers
from peoplecli.networks.lookup import hash_multipliers
from peoplecli.networks.stack import NORM_EPS, Stack, TermWeights
from peoplecli.networks.text import Cells
from peoplecli.schema.text import FEWEST_ROWS
from peoplecli.training.feed import Feed
from peoplecli.training.losses import Loss
from peoplecli.training.optimiser import lbfgs
from peoplecli.training.schedule import Deadline
from peoplecli.training.splits import Split

# Each input's size against a text's, whose TF-IDF vector has length 1. Larger is less penalised.
_BIAS, _NUMBER, _INDICATOR, _LEVEL = 10.0, 0.25, 0.4, 0.5
_PENALTIES = [256 / 4**power for power in range(9)]
_STEPS = 15
_MOST_TERM_WEIGHTS, _MOST_TERMS = 1_000_000, 100_000
_MOST_PAIRED, _MOST_CROSSED_ROWS, _MOST_CROSSED_CLASSES = 4, 100_000, 16
_CLEAR_OF_NOISE = 5.0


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


class _Block:
    """Some columns of the design matrix, as a product of `factors`.

    A text is its rows' cells times its cells' terms, so that a repeated cell costs little.
    """

    def __init__(self, *factors: Any) -> None:
        self.width = factors[-1].shape[1]
        self.squares = np.ones(factors[0].shape[0], dtype=np.float32)
        for factor in factors:
            self.squares = self.squares @ (factor * factor)
        self.is_sparse = sparse.issparse(factors[0])
        wrap = _Sparse if self.is_sparse else torch.from_numpy
        self._forward = [wrap(factor) for factor in reversed(factors)]
        self._backward = [wrap(factor.T) for factor in factors]

    def times(self, dense: Tensor, *, transposed: bool = False) -> Tensor:
        for factor in self._backward if transposed else self._forward:
            dense = factor @ dense
        return dense


class _Ridge:
    """Ridge models of several sets of rows, with weights of `[inputs, outputs]`."""

    def __init__(self, blocks: list[_Block], feed: Feed, loss: Loss, sets: list[Integers]) -> None:
        self._blocks, self._loss, self._n_sets = blocks, loss, len(sets)
        self._prior = loss.best_constant(feed.targets, feed.weights)
        self._targets = feed.targets.expand(len(sets), -1)
        self._row_weights = torch.zeros(len(sets), feed.n_rows, dtype=torch.float32)
        for own, rows in zip(self._row_weights, sets, strict=True):
            own[rows] = feed.weights[rows]
        self._squares = torch.from_numpy(np.concatenate([b.squares for b in blocks])).float()
        self.weights = torch.zeros(len(self._squares), len(sets) * len(self._prior)).float()

    def parts(self, weights: Tensor) -> Tensor:
        """What the dense and the sparse blocks add to the outputs, as `[2, sets, outputs, N]`."""
        by_row = weights.new_zeros(2, self._targets.shape[1], weights.shape[1])
        widths = [block.width for block in self._blocks]
        for block, own in zip(self._blocks, weights.split(widths), strict=True):
            by_row[int(block.is_sparse)].add_(block.times(own))
        return torch.unflatten(by_row.mT, 1, (self._n_sets, -1))

    def fit(self, penalty: float) -> Tensor:
        """Moves on from the last penalty's weights, and gives the `parts`."""
        # Preconditioning by the Hessian's diagonal, roughly.
        units = (self._squares[:, None] * 0.1 / math.sqrt(len(self._prior)) + penalty).rsqrt()

        def objective(x: Tensor) -> tuple[float, Tensor]:
            weights = x * units
            outputs = (self.parts(weights).sum(0).contiguous() + self._prior).requires_grad_()
            total = self._loss.to_minimise(outputs, self._targets, self._row_weights)
            total = total * self._targets.numel()
            by_row = torch.autograd.grad(total, outputs)[0].flatten(0, 1).T.contiguous()
            gradient = torch.cat([block.times(by_row, transposed=True) for block in self._blocks])
            size = float(weights.flatten().dot(weights.flatten()))
            return total.item() + penalty / 2 * size, gradient.add_(weights, alpha=penalty).mul_(
                units
            )

        self.weights = lbfgs(objective, self.weights / units, _STEPS) * units
        return self.parts(self.weights)


def fit_stack(
    stack: Stack,
    feed: Feed,
    texts: Sequence[Cells],
    splits: list[Split],
    loss: Loss,
    pool: Executor,
    deadline: Deadline,
) -> None:
    dense, scales, centres, tokens = _timeless_inputs(feed, stack.n_levelled)
    blocks = [_Block(np.full((feed.n_rows, 1), _BIAS, dtype=np.float32)), _Block(dense.numpy())]
    if stack.n_levelled:
        blocks.append(_Block(_one_hot(tokens.numpy(), sum(feed.encoder.level_counts)) * _LEVEL))
    n_outputs = loss.link.n_linear
    terms = list(
        pool.map(lambda at: _tf_idf(stack, at, feed, texts, n_outputs), range(len(stack.terms)))
    )
    blocks += [block for block, _ in terms]

    tested = np.full(feed.n_rows, not splits)
    for split in splits:
        tested[split.test] = True
    if not tested.all():  # The earliest rows of a split in time, which then judge nothing.
        splits = [*splits, Split.of(~tested)]
    weights, parts = _cross_fit(blocks, feed, splits, tested, loss, pool, deadline)
    bias, of_dense, *others = weights.split([block.width for block in blocks])
    prior = loss.best_constant(feed.targets, feed.weights)
    stack.dense = (of_dense * scales[:, None]).T.contiguous()
    stack.bias = prior + _BIAS * bias.T - stack.dense @ centres[:, None]
    feed.linear = (prior + parts.sum(0)).T
    if stack.n_levelled:
        stack.levels, feed.added = others.pop(0) * _LEVEL, parts[1].T
    for module, (block, idf), own in zip(stack.terms, terms, others, strict=True):
        module.table = torch.cat([own, idf[:, None]], dim=1) * idf[:, None]
        outputs = nn.functional.pad(block.times(own.contiguous()), (0, 0, 0, 1))  # 0 for no term.
        module.bounds = torch.stack([outputs.amin(0), outputs.amax(0)])[:, :, None]
    if stack.n_levelled > 1 and n_outputs <= _MOST_CROSSED_CLASSES:
        _fit_crosses(stack, feed, tokens, splits, loss, feed.linear.T)


def _timeless_inputs(feed: Feed, n_levelled: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`[N, inputs]` centred and scaled, their scales and centres, and the levels' tokens.

    Every date is made the same, so that no weight rests on a time that may later be hidden.
    """
    dense, tokens, calendar = [], [], feed.encoder.calendar
    for rows in torch.arange(feed.n_rows).split(8_192):
        numbers = feed.numbers(rows)
        if calendar:
            numbers[calendar.dates] = math.nan
        inputs = feed.encode(rows, numbers)
        dense.append(torch.cat([inputs.scaled, inputs.indicators]).T)
        tokens.append(inputs.tokens[:n_levelled])
    matrix = torch.cat(dense)
    scales = torch.full(matrix.shape[1:], _INDICATOR, dtype=torch.float32)
    scales[: len(inputs.scaled)] = _NUMBER
    scales *= (matrix != matrix[0]).any(0)
    centres = matrix.mean(0)
    return matrix.sub_(centres).mul_(scales), scales, centres, torch.cat(tokens, dim=1)


def _one_hot(codes: Integers, width: int) -> Any:
    """`[columns, N]` codes to a sparse `[N, width]` matrix."""
    starts = np.arange(0, codes.size + 1, len(codes))
    ones = np.ones(codes.size, dtype=np.float32)
    return sparse.csr_array((ones, codes.T.ravel(), starts), shape=(codes.shape[1], width))


def _tf_idf(
    stack: Stack, at: int, feed: Feed, texts: Sequence[Cells], n_outputs: int
) -> tuple[_Block, Tensor]:
    """Fits one vocabulary, and gives its block and IDF. Place 0 stands for any other term."""
    column, kind = divmod(at, stack.kinds_of_term)
    text, cells, module = feed.encoder.text, texts[column], stack.terms[at]
    assert text is not None
    assert isinstance(module, TermWeights)
    keys, lengths = [], [np.zeros(1, dtype=np.int64)]
    for characters in text.blocks(cells.distinct):
        padded = stack.term_keys(text, characters, kind).numpy()
        keys.append(padded[padded != 0])
        lengths.append(np.count_nonzero(padded, axis=1))
    terms, places = np.unique(np.concatenate(keys), return_inverse=True)
    ones, starts = np.ones(len(places), dtype=np.float32), np.concatenate(lengths).cumsum()
    counts = sparse.csr_array((ones, places + 1, starts), shape=(len(starts) - 1, len(terms) + 1))
    counts.sum_duplicates()
    n_rows = cells.counts @ counts.sign()
    most = min(_MOST_TERMS, _MOST_TERM_WEIGHTS // n_outputs)
    kept = np.argsort(-n_rows, kind="stable")[:most]
    kept = np.append(0, np.sort(kept[n_rows[kept] >= FEWEST_ROWS]))
    module.vocabulary.fit(terms[kept[1:] - 1])
    idf = ((1 + np.log(feed.n_rows / n_rows[kept].clip(min=1))) * (kept > 0)).astype(np.float32)
    counts = counts[:, kept]
    norms = np.sqrt(counts @ idf**2 + NORM_EPS)
    counts.data *= idf[counts.indices] / np.repeat(norms, np.diff(counts.indptr))
    return _Block(_one_hot(cells.of_row[None], len(norms)), counts), torch.from_numpy(idf)


def _cross_fit(
    blocks: list[_Block],
    feed: Feed,
    splits: list[Split],
    tested: Flags,
    loss: Loss,
    pool: Executor,
    deadline: Deadline,
) -> tuple[Tensor, Tensor]:
    """The weights for all rows and the out-of-fold `parts`, at the best penalty."""
    sets = [*(split.train for split in splits), np.arange(feed.n_rows)]
    halves = [sets[: len(sets) // 2], sets[len(sets) // 2 :]]
    ridges = [_Ridge(blocks, feed, loss, half) for half in halves if half]
    prior, best = loss.best_constant(feed.targets, feed.weights), math.inf
    judged = feed.weights * torch.from_numpy(tested)
    for penalty in _PENALTIES:
        parts = torch.cat(list(pool.map(_Ridge.fit, ridges, [penalty] * len(ridges))), dim=1)
        held_out = parts[:, -1].clone()
        for at, split in enumerate(splits):
            held_out[:, :, split.test] = parts[:, at][:, :, split.test]
        outputs = prior + held_out.sum(0, keepdim=True)
        value = loss.to_minimise(outputs, feed.targets[None], judged[None]).item()
        if value >= best:
            break
        best, result = value, (ridges[-1].weights[:, -len(prior) :], held_out)
        if deadline.used() > 0.4 or (not splits and penalty <= 1):
            break
    return result


def _fit_crosses(
    stack: Stack, feed: Feed, tokens: Tensor, splits: list[Split], loss: Loss, linear: Tensor
) -> None:
    """Keeps the crosses whose statistics clearly foretell the linear model's errors."""
    outputs = linear[None].clone().requires_grad_()
    total = loss.to_minimise(outputs, feed.targets[None], feed.weights[None]) * feed.n_rows
    errors = torch.autograd.grad(total, outputs)[0][0].T
    targets = feed.targets[:, None].float()
    if len(linear) > 1:
        targets = nn.functional.one_hot(feed.targets, len(linear)).float()
    targets = (targets - feed.weights @ targets / feed.n_rows) / targets.std(0).clamp(min=0.1)
    # The counts, and so the size of the file, come from a bounded number of rows.
    weights = feed.weights * (
        torch.arange(feed.n_rows) % -(-feed.n_rows // _MOST_CROSSED_ROWS) == 0
    )
    sums = torch.cat([targets, torch.full_like(targets[:, :1], 2.0)], dim=1) * weights[:, None]

    def smoothed(places: Tensor, rows: Integers | slice, size: int) -> Tensor:
        """Each combination's mean target, shrunk to 0, and last how far to trust it."""
        totals = sums.new_zeros(size, sums.shape[1]).index_add_(0, places[rows], sums[rows])
        return totals / (totals[:, -1:] / 2 + 1)

    widest = np.argsort(feed.encoder.level_counts)[::-1].tolist()
    candidates = {*combinations(widest[:_MOST_PAIRED], 2), tuple(widest)}
    crosses = hash_multipliers(len(candidates), stack.n_levelled)
    for cross, columns in zip(crosses, sorted(candidates), strict=True):
        cross[[at for at in widest if at not in columns]] = 0
    stack.crosses, kept, statistics = crosses, [], [feed.added]
    for at, keys in enumerate(stack.cross_keys(tokens)):
        distinct, places = keys.unique(return_inverse=True)
        held_out = torch.zeros_like(sums)
        for split in splits:
            held_out[split.test] = smoothed(places, split.train, len(distinct))[places[split.test]]
        products = (held_out[:, :-1] * errors).sum(1)
        if products.sum().abs() > _CLEAR_OF_NOISE * products.norm():
            kept.append(at)
            statistics.append(held_out)
    stack.crosses, feed.added = crosses[kept], torch.cat(statistics, dim=1)
    if kept:
        keys = stack.cross_keys(tokens)
        stack.combinations.fit(keys[:, weights > 0].numpy())
        size = stack.combinations.size
        tables = [smoothed(places, slice(None), size) for places in stack.combinations(keys)]
        stack.statistics = torch.stack(tables).sum(0)
