"""Shapley contributions of each column, against a background drawn from column summaries."""

import math
from collections.abc import Callable

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.schema.rows import Rows

EXACT_COLUMNS = 10
_SAMPLED_ROWS = 100_000

# The probability of one class, for each row.
Value = Callable[[Rows], Floats]


def shapley(value: Value, row: Rows, background: Rows) -> tuple[float, Floats]:
    """The mean value over the background, and each column's contribution: numbers, then codes."""
    n_columns = len(row.numbers) + len(row.codes)
    baseline = float(value(background).mean(dtype=np.float64))
    method = _exact if n_columns <= EXACT_COLUMNS else _sampled
    return baseline, method(value, row, background, n_columns)


def _mixed(row: Rows, others: Rows, known: Flags) -> Rows:
    """`others`, with the row's own values wherever `known` (`[columns, N]`) is set."""
    split = len(row.numbers)
    return Rows(
        np.where(known[:split], row.numbers, others.numbers),
        np.where(known[split:], row.codes, others.codes),
    )


def _exact(value: Value, row: Rows, background: Rows, n_columns: int) -> Floats:
    subsets = np.arange(1 << n_columns)
    known = (subsets >> np.arange(n_columns)[:, None] & 1).astype(bool)
    worth = np.zeros(len(subsets))
    for at in range(len(background)):
        worth += value(_mixed(row, background[at : at + 1], known)) / len(background)
    weights = np.array([1 / (n_columns * math.comb(n_columns - 1, k)) for k in range(n_columns)])
    sizes = known.sum(axis=0)
    return np.array(
        [
            weights[sizes[~has]] @ (worth[subsets[~has] | 1 << column] - worth[~has])
            for column, has in enumerate(known)
        ]
    )


def _sampled(value: Value, row: Rows, background: Rows, n_columns: int) -> Floats:
    """Reveal the columns in random orders, each also reversed. Every order sums exactly."""
    random = np.random.default_rng(0)
    n_orders = max(_SAMPLED_ROWS // (2 * len(background) * (n_columns + 1)), 1)
    total = np.zeros(n_columns)
    for at in range(len(background)):
        turns = random.permuted(np.tile(np.arange(n_columns), (n_orders, 1)), axis=1)
        turns = np.concatenate([turns, n_columns - 1 - turns])
        known = turns.T[:, :, None] < np.arange(n_columns + 1)
        worth = value(_mixed(row, background[at : at + 1], known.reshape(n_columns, -1)))
        steps = np.diff(worth.astype(np.float64).reshape(len(turns), -1))
        total += np.take_along_axis(steps, turns, axis=1).mean(axis=0)
    return total / len(background)
