"""The one splitter, for the holdout, the validation folds and cross-validation."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.messages import option
from peoplecli.schema.dataset import Dataset


class Split(NamedTuple):
    """Row numbers, in rising order."""

    train: Integers
    test: Integers

    @classmethod
    def of(cls, tested: Flags) -> "Split":
        return cls(np.flatnonzero(~tested), np.flatnonzero(tested))


class Folds(NamedTuple):
    """The splits inside one fit. If they are `ordered`, each tests on later rows.

    `cross_fitting` makes out-of-fold features. `bagging` has a split for each model of a bag, to
    stop it and weigh it by; one with no test rows trains on all.
    """

    cross_fitting: list[Split]
    bagging: list[Split]
    ordered: bool = False

    def covering(self, n_rows: int) -> tuple[list[Split], Flags]:
        """Cross-fitting splits that leave out every row once, and the rows that may score them.

        The earliest rows of a split in time get a split of their own, and score nothing.
        """
        splits = self.cross_fitting
        tested = np.full(n_rows, not self.cross_fitting)
        for split in splits:
            tested[split.test] = True
        return splits if tested.all() else [*splits, Split.of(~tested)], tested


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
        return Splitter(**{k: v[rows] for k, v in vars(self).items() if v is not None})

    def holdout(self, share: float, random: np.random.Generator) -> Split:
        """Tests on about `share` of the rows."""
        if not share:
            return Split.of(np.zeros(len(self.strata), dtype=bool))
        if self.times is not None:
            return Split.of(self.times >= _cut_times(self.times, [1 - share])[0])
        if self.groups is None:
            return Split.of(_stratified_sample(self.strata, share, random))
        groups, sizes = self._shuffled_groups(self.groups, random)
        taken = []
        n_seen = 0
        n_taken = 0
        for group, size in zip(groups.tolist(), sizes.tolist(), strict=True):
            n_seen += size
            if n_taken + size / 2 <= share * n_seen:
                taken.append(group)
                n_taken += size
        return Split.of(np.isin(self.groups, taken[: len(groups) - 1] or groups[sizes.argmin()]))

    def folds(self, n_folds: int, random: np.random.Generator) -> list[Split]:
        """Splits with disjoint test rows: fewer than asked if groups or times are too few.

        In time, the later half is cut into periods, each tested after training on all before it.
        """
        if (times := self.times) is not None:
            starts = _cut_times(times, (0.5 + np.arange(n_folds) / (2 * n_folds)).tolist())
            return [
                Split(
                    np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end))
                )
                for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
            ]
        if self.groups is None:
            folds = np.empty(len(self.strata), dtype=np.int64)
            folds[_shuffled_by_stratum(self.strata, random)] = np.arange(len(folds)) % n_folds
        else:
            loads = [(0, fold) for fold in range(n_folds)]
            by_group = np.zeros(self.groups.max() + 1, dtype=np.int64)
            for group, size in zip(*self._shuffled_groups(self.groups, random), strict=True):
                load, by_group[group] = loads[0]
                heapq.heapreplace(loads, (load + int(size), loads[0][1]))
            folds = by_group[self.groups]
        return [Split.of(folds == fold) for fold in np.unique(folds)]

    def bagging(self, n_models: int, share: float, random: np.random.Generator) -> list[Split]:
        """A split for each of `n_models`, which validates on about `share` of the rows."""
        splits = []
        everything = np.arange(len(self.strata))
        if share and (n_models == 1 or self.ordered):
            # Some models must learn from the latest rows, and so validate on none.
            splits = [self.holdout(share, random)] * max(n_models // 2, 1)
        elif 0 < share < 0.1:  # Holdouts this small hardly overlap.
            splits = [self.holdout(share, random) for _ in range(n_models)]
        elif share:
            splits = self.folds(round(1 / share), random)[:n_models]
        splits = usable(splits)
        return splits + [Split(everything, everything[:0])] * (n_models - len(splits))

    def _shuffled_groups(
        self, groups: Integers, random: np.random.Generator
    ) -> tuple[Integers, Integers]:
        """The groups and their sizes. A group's stratum is the rarest among its rows."""
        by_rarity = np.argsort(np.bincount(self.strata)[self.strata], kind="stable")
        found, first, sizes = np.unique(groups[by_rarity], return_index=True, return_counts=True)
        if len(found) < 2:
            raise DataError(
                f"{option('split_group')} has too few groups: testing, validation and training "
                "each need one."
            )
        order = _shuffled_by_stratum(self.strata[by_rarity[first]], random)
        return found[order], sizes[order]


def usable(splits: list[Split]) -> list[Split]:
    return [split for split in splits if len(split.train) and len(split.test)]


def _cut_times(times: Floats, shares: list[float]) -> Floats:
    """The times before which about these shares of the rows lie. Equal times stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise DataError(
            f"{option('split_time')} has too few times: testing, validation and training each "
            "need one."
        )
    before = np.cumsum(counts)[:-1] / len(times)
    return distinct[1:].take(np.unique([np.abs(before - share).argmin() for share in shares]))


def _stratified_sample(strata: Integers, share: float, random: np.random.Generator) -> Flags:
    """Marks `share` of each stratum's rows, and leaves at least one of each unmarked."""
    counts = np.bincount(strata)
    exact = counts * share
    most = np.maximum(counts - 1, 0)
    taken = np.minimum(exact.astype(int), most)
    # The rows that rounding down left over go to the strata that it cost most.
    open_strata = [at for at in np.argsort(taken - exact, kind="stable") if taken[at] < most[at]]
    taken[open_strata[: max(round(share * len(strata)), 1) - taken.sum()]] += 1
    rank = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    marked = np.zeros(len(strata), dtype=bool)
    marked[_shuffled_by_stratum(strata, random)] = rank < np.repeat(taken, counts)
    return marked


def _shuffled_by_stratum(strata: Integers, random: np.random.Generator) -> Integers:
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
