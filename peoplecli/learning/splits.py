"""The one splitter, for the holdout, the validation folds and cross-validation."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.messages import option
from peoplecli.schema.dataset import Dataset

# Below this share, each model of a bag draws its own validation rows, as the draws hardly overlap.
_MIN_SHARE_FOR_FOLDS = 0.1


class Split(NamedTuple):
    """Row numbers, in rising order."""

    train: Integers
    test: Integers

    @classmethod
    def of(cls, tested: Flags) -> "Split":
        return cls(np.flatnonzero(~tested), np.flatnonzero(tested))


class Folds(NamedTuple):
    """The splits inside one fit. If they are `ordered`, each tests on later rows.

    `cross_fitting` makes out-of-fold features. `bagging` has a split for each model of a bag, whose
    test rows serve for early stopping and for the blend. A model with none trains on all rows.
    A refit's have none, and `validated_before` has the rows that the tested fit validated on.
    """

    cross_fitting: list[Split]
    bagging: list[Split]
    ordered: bool = False
    validated_before: Integers | None = None

    def covering(self, n_rows: int) -> tuple[list[Split], Flags]:
        """Cross-fitting splits that leave out every row once, and which rows may be scored.

        In time, no split tests the earliest rows. They get an extra one, and are not scored.
        """
        splits = self.cross_fitting
        tested = np.full(n_rows, not self.cross_fitting)
        for split in splits:
            tested[split.test] = True
        if not tested.all():
            splits = [*splits, Split.of(~tested)]
        return splits, tested


@dataclass(frozen=True)
class Splitter:
    """Makes stratified splits that keep `groups` whole or, with `times`, test on later rows."""

    strata: Integers
    groups: Integers | None = None
    times: Floats | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "Splitter":
        return cls(dataset.target.strata(dataset.targets), dataset.groups, dataset.times)

    @property
    def ordered(self) -> bool:
        return self.times is not None

    def take(self, rows: Integers) -> "Splitter":
        """The splitter of these rows alone, which it numbers from 0."""
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return Splitter(self.strata[rows], groups, times)

    def holdout(self, share: float, random: np.random.Generator) -> Split:
        """Tests on about `share` of the rows."""
        if not share:
            return Split.of(np.zeros(len(self.strata), dtype=bool))
        if self.times is not None:
            return Split.of(self.times >= _cut_times(self.times, [1 - share])[0])
        if self.groups is None:
            return Split.of(_stratified_sample(self.strata, share, random))
        return Split.of(self._sample_groups(self.groups, share, random))

    def folds(self, n_folds: int, random: np.random.Generator) -> list[Split]:
        """Splits with disjoint test rows: fewer than asked if groups or times are too few.

        In time, the later half is cut into periods, each tested after training on all before it.
        """
        if self.times is not None:
            return _folds_in_time(self.times, n_folds)
        if self.groups is None:
            fold_of_row: Integers = np.empty(len(self.strata), dtype=np.int64)
            order = _shuffled_by_stratum(self.strata, random)
            fold_of_row[order] = np.arange(len(order)) % n_folds
        else:
            fold_of_row = self._deal_groups(self.groups, n_folds, random)
        return [Split.of(fold_of_row == fold) for fold in np.unique(fold_of_row)]

    def bagging(self, n_models: int, share: float, random: np.random.Generator) -> list[Split]:
        """A split for each of `n_models`, which validates on about `share` of the rows."""
        splits = []
        everything = np.arange(len(self.strata))
        if share and (n_models == 1 or self.ordered):
            # Some models must learn from the latest rows, and so validate on none.
            splits = [self.holdout(share, random)] * max(n_models // 2, 1)
        elif 0 < share < _MIN_SHARE_FOR_FOLDS:
            splits = [self.holdout(share, random) for _ in range(n_models)]
        elif share:
            splits = self.folds(round(1 / share), random)[:n_models]
        splits = usable(splits)
        return splits + [Split(everything, everything[:0])] * (n_models - len(splits))

    def _sample_groups(self, groups: Integers, share: float, random: np.random.Generator) -> Flags:
        """Marks whole groups with about `share` of the rows: at least one, and never all."""
        shuffled, sizes = self._shuffled_groups(groups, random)
        taken = []
        n_seen = 0
        n_taken = 0
        for group, size in zip(shuffled.tolist(), sizes.tolist(), strict=True):
            n_seen += size
            if n_taken + size / 2 <= share * n_seen:
                taken.append(group)
                n_taken += size
        smallest = shuffled[sizes.argmin()]
        return np.isin(groups, taken[: len(shuffled) - 1] or smallest)

    def _deal_groups(self, groups: Integers, n_folds: int, random: np.random.Generator) -> Integers:
        """Each row's fold. Each group in turn goes to the fold with the fewest rows so far."""
        fold_sizes = [(0, fold) for fold in range(n_folds)]  # A heap.
        fold_of_group = np.zeros(groups.max() + 1, dtype=np.int64)
        for group, size in zip(*self._shuffled_groups(groups, random), strict=True):
            n_rows, fold = fold_sizes[0]
            fold_of_group[group] = fold
            heapq.heapreplace(fold_sizes, (n_rows + int(size), fold))
        return fold_of_group[groups]

    def _shuffled_groups(
        self, groups: Integers, random: np.random.Generator
    ) -> tuple[Integers, Integers]:
        """The groups and their sizes. A group's stratum is the rarest among its rows."""
        by_rarity = np.argsort(np.bincount(self.strata)[self.strata], kind="stable")
        codes, first, sizes = np.unique(groups[by_rarity], return_index=True, return_counts=True)
        if len(codes) < 2:
            raise DataError(
                f"{option('split_group')} has too few groups: testing, validation and training "
                "each need one."
            )
        order = _shuffled_by_stratum(self.strata[by_rarity[first]], random)
        return codes[order], sizes[order]


def usable(splits: list[Split]) -> list[Split]:
    """The splits that have both training and test rows."""
    return [split for split in splits if len(split.train) and len(split.test)]


def used_rows(splits: list[Split]) -> Integers:
    """Every row that any split trains or tests on."""
    return np.unique(np.concatenate([np.concatenate(split) for split in splits]))


def _folds_in_time(times: Floats, n_folds: int) -> list[Split]:
    shares = 0.5 + np.arange(n_folds) / (2 * n_folds)
    starts = _cut_times(times, shares.tolist())
    splits = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        in_period = (times >= start) & (times < end)
        splits.append(Split(np.flatnonzero(times < start), np.flatnonzero(in_period)))
    return splits


def _cut_times(times: Floats, shares: list[float]) -> Floats:
    """The times before which about these shares of the rows lie. Equal times stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise DataError(
            f"{option('split_time')} has too few times: testing, validation and training each "
            "need one."
        )
    shares_before = np.cumsum(counts)[:-1] / len(times)
    nearest = [np.abs(shares_before - share).argmin() for share in shares]
    return distinct[1:].take(np.unique(nearest))


def _stratified_sample(strata: Integers, share: float, random: np.random.Generator) -> Flags:
    """Marks `share` of each stratum's rows, and leaves at least one of each unmarked."""
    counts = np.bincount(strata)
    quotas = counts * share
    limits = np.maximum(counts - 1, 0)
    n_taken = np.minimum(quotas.astype(int), limits)
    # The rows that rounding down left over go to the strata with the largest remainders.
    by_remainder = np.argsort(n_taken - quotas, kind="stable")
    with_room = [stratum for stratum in by_remainder if n_taken[stratum] < limits[stratum]]
    n_left_over = max(round(share * len(strata)), 1) - n_taken.sum()
    n_taken[with_room[:n_left_over]] += 1
    rank_in_stratum = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    marked = np.zeros(len(strata), dtype=bool)
    marked[_shuffled_by_stratum(strata, random)] = rank_in_stratum < np.repeat(n_taken, counts)
    return marked


def _shuffled_by_stratum(strata: Integers, random: np.random.Generator) -> Integers:
    """Row numbers, sorted by stratum and shuffled within each."""
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
