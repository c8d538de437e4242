"""The segments, each a value or range of one column, where a model does worst.

A higher loss is not enough, because it is higher wherever the target is noisier or more balanced.
The model must also err more there than its confidence allows, or have lost most of its skill.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.groups import Groups, groups_of_codes, groups_of_numbers
from peoplecli.evaluation.intervals import FEWEST_UNITS, Estimate, units_of
from peoplecli.evaluation.metrics import row_losses
from peoplecli.model.model import Results
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import FIRST_LEVEL, RARE
from peoplecli.tasks import Target

Reason = Literal["overconfident", "unexplained"]

# The chance of naming any segment by luck, shared among all that are looked at.
_ALPHA = 0.01
_FEWEST_ROWS = 20
_MOST_LEVELS = 100
_MOST_TESTED = 50
_MOST_NAMED = 3
_LEAST_RATIO = 1.2
# Skill is the share of a constant's loss that the model saves.
_SOME_SKILL = 0.2
_SKILL_LEFT = 0.25


@dataclass(frozen=True, kw_only=True)
class Segment:
    """Rows on which the model's loss is higher than on the others, by more than chance.

    Attributes:
        column: A feature.
        value: Its value, or range of values, in these rows.
        rows: How many rows there are.
        loss: Their log loss, or mean loss under a regression's objective.
        loss_elsewhere: The same on all other rows.
        reason: "overconfident" where the model errs more than it expects to, and "unexplained"
            where it hardly beats a constant, as it does elsewhere.
    """

    column: str
    value: str
    rows: int
    loss: float
    loss_elsewhere: float
    reason: Reason


def worst_segments(schema: Schema, rows: Rows, results: Results) -> list[Segment]:
    """A few segments that overlap little, from the clearest down. On noise there are none."""
    search = _Search(schema.target, results)
    suspects = []
    n_segments = 0
    for column, groups in _partitions(schema, rows):
        for value, members in groups:
            if _FEWEST_ROWS <= len(members) <= len(results) - _FEWEST_ROWS:
                n_segments += 1
                if excess := search.excess(members):
                    suspects.append((excess, column, value, members, groups))
        suspects = sorted(suspects, key=lambda suspect: -suspect[0])[:_MOST_TESTED]
    found: list[Segment] = []
    named = np.zeros(len(results), dtype=bool)
    for _, column, value, members, groups in suspects:
        if len(found) == _MOST_NAMED or named[members].mean() > 0.5:
            continue
        if reason := search.reason(members, groups, _ALPHA / n_segments):
            loss, rest = search.means(search.losses, members)
            found.append(
                Segment(
                    column=column,
                    value=value,
                    rows=len(members),
                    loss=loss,
                    loss_elsewhere=rest,
                    reason=reason,
                )
            )
            named[members] = True
    return found


def _partitions(schema: Schema, rows: Rows) -> Iterator[tuple[str, Groups]]:
    for number, values in zip(schema.numbers, rows.numbers, strict=True):
        if number.name != schema.exposure:  # A row's loss grows with it, whatever the model.
            yield number.name, groups_of_numbers(number, values)
    for category, codes in zip(schema.categories, rows.codes, strict=True):
        is_level = codes >= FIRST_LEVEL
        counts = np.bincount(codes[is_level] - FIRST_LEVEL, minlength=len(category.levels))
        common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        recoded = np.full(len(counts), RARE)
        recoded[common] = FIRST_LEVEL + np.arange(len(common))
        kept = codes.copy()
        kept[is_level] = recoded[codes[is_level] - FIRST_LEVEL]
        yield category.name, groups_of_codes(kept, [category.levels[at] for at in common])


class _Search:
    """The tests of whether some rows do worse than all the others."""

    def __init__(self, target: Target, results: Results) -> None:
        self._target = target
        self._results = results
        self._units = units_of(results)
        self._weights = results.row_weights / results.row_weights.sum()
        self.losses = row_losses(target, results)
        self._mean = float(self._weights @ self.losses)
        if target.classes:
            # Calibrated probabilities expect a log loss equal to their entropy.
            p = results.outputs.astype(np.float64).clip(1e-15)
            self._surprise = self.losses + (p * np.log(p)).sum(axis=1)
        else:
            errors = np.abs(results.targets - results.outputs[:, 0])
            # Where the target is mostly 0, a right prediction errs by about twice itself.
            is_sparse = np.mean(results.targets == 0) > 0.5 and results.outputs[:, 0].min() > 0
            spreads = results.outputs[:, 0 if is_sparse else 1]
            self._surprise = errors / np.where(spreads > 0, spreads, np.inf)

    def excess(self, rows: Integers) -> float:
        """A quick rank, in step with a z-score: 0 unless the loss is much higher on these rows."""
        share = float(self._weights[rows].sum())
        if not 0 < share < 1 - 1e-9:
            return 0.0
        loss = float(self._weights[rows] @ self.losses[rows]) / share
        rest = (self._mean - share * loss) / (1 - share)
        return (loss - rest) * math.sqrt(share * (1 - share)) if loss > _LEAST_RATIO * rest else 0.0

    def means(self, values: Floats, rows: Integers) -> tuple[float, float]:
        inside, outside = (float(side @ values / side.sum()) for side in self._sides(rows))
        return inside, outside

    def reason(self, rows: Integers, groups: Groups, alpha: float) -> Reason | None:
        """Why these rows, one of the `groups`, deserve naming, if they do."""
        if not self._is_higher(self.losses, rows, alpha):
            return None
        inside, outside = self.means(self._surprise, rows)
        usual = self.means(self.losses, rows)[1] if self._target.classes else outside
        is_large = inside - max(outside, 0) > (_LEAST_RATIO - 1) * usual
        if is_large and self._is_higher(self._surprise, rows, alpha):
            return "overconfident"
        elsewhere = self._skill([other for _, other in groups if other is not rows])
        if elsewhere > _SOME_SKILL and self._skill([rows]) < _SKILL_LEFT * elsewhere:
            return "unexplained"
        return None

    def _sides(self, rows: Integers) -> tuple[Floats, Floats]:
        inside = np.zeros_like(self._weights)
        inside[rows] = self._weights[rows]
        return inside, self._weights - inside

    def _is_higher(self, values: Floats, rows: Integers, alpha: float) -> bool:
        sides = self._sides(rows)
        if min(np.count_nonzero(np.bincount(self._units, side)) for side in sides) < FEWEST_UNITS:
            return False
        inside, outside = (Estimate.of(values, side, self._units) for side in sides)
        difference = inside - outside
        overall = Estimate.of(values, self._weights, self._units)
        # A side that happens to hold no large loss looks more certain than it is.
        pooled = overall.error / math.sqrt(sides[0].sum() * sides[1].sum())
        return difference.mean > replace(difference, error=max(difference.error, pooled)).margin(
            alpha
        )

    def _skill(self, parts: list[Integers]) -> float:
        """The share of the loss that the model saves over the best constant for each part."""
        parts = [rows for rows in parts if self._weights[rows].any()]
        loss = sum(self._weights[rows] @ self.losses[rows] for rows in parts)
        naive = sum(self._weights[rows] @ self._constant_losses(rows) for rows in parts)
        return float(1 - loss / naive) if naive else 0.0

    def _constant_losses(self, rows: Integers) -> Floats:
        targets = self._results.targets[rows]
        weights = self._weights[rows]
        if (objective := self._target.objective) is None:
            shares = np.bincount(targets, weights) / weights.sum()
            return np.asarray(-np.log(shares[targets].clip(1e-15)))
        given = self._results.exposures
        exposures = np.ones(len(rows)) if given is None else given[rows]
        rate = objective.best_constant(*objective.as_rates(targets, weights, exposures))
        return np.asarray(objective.losses(targets, rate * exposures))
