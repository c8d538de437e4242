"""Stratified ways to cut rows."""

import numpy as np

from peoplecli.arrays import Flags, Integers


def stratified_sample(labels: Integers, share: float, random: np.random.Generator) -> Flags:
    """Marks `share` of the rows, class by class, and leaves at least one row of each unmarked."""
    counts = np.bincount(labels)
    exact, most = counts * share, np.maximum(counts - 1, 0)
    taken = np.minimum(exact.astype(int), most)
    # The rows that rounding down left over go to the classes that it cost most.
    open_classes = [at for at in np.argsort(taken - exact, kind="stable") if taken[at] < most[at]]
    taken[open_classes[: max(round(share * len(labels)), 1) - taken.sum()]] += 1
    order = _shuffled_by_class(labels, random)
    rank_in_class = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    marked = np.zeros(len(labels), dtype=bool)
    marked[order] = rank_in_class < np.repeat(taken, counts)
    return marked


def stratified_folds(labels: Integers, n_folds: int, random: np.random.Generator) -> Integers:
    """Each row's fold. Folds differ by at most one row, in all and in each class."""
    folds = np.empty(len(labels), dtype=np.int64)
    folds[_shuffled_by_class(labels, random)] = np.arange(len(labels)) % n_folds
    return folds


def _shuffled_by_class(labels: Integers, random: np.random.Generator) -> Integers:
    order = random.permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]
