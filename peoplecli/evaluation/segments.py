"""The segments, each a value or range of one column, where a model does worst.

A higher loss is not enough, because it is higher wherever the target is noisier or more balanced.
The model must also err more there than its confidence allows, or have lost most of its skill.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
from peoplecli.tasks.metrics import LEAST_PROBABILITY

Reason = Literal["overconfident", "unexplained"]

# The probability of naming any segment by chance, divided among all the segments (Bonferroni).
_ALPHA = 0.01
_FEWEST_ROWS = 20
_MOST_LEVELS = 100
_MOST_TESTED = 50
_MOST_NAMED = 3
# A segment is passed over if more than this share of its rows is in segments already named.
_MOST_OVERLAP = 0.5
# A segment's mean loss must be this many times that of the other rows.
_LEAST_LOSS_RATIO = 1.2
# Skill is 1 - loss / (loss of the best constant). A segment is "unexplained" if the skill elsewhere
# is above the first of these, and the segment keeps less than the second as a share of it.
_LEAST_SKILL_ELSEWHERE = 0.2
_MOST_SKILL_KEPT = 0.25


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


class _Suspect(NamedTuple):
    """A segment with a high loss, yet to be tested. `partition` is all the column's segments."""

    score: float
    column: str
    value: str
    rows: Integers
    partition: Groups


def worst_segments(schema: Schema, rows: Rows, results: Results) -> list[Segment]:
    """A few segments that overlap little, from the clearest down. On noise there are none."""
    tests = _SegmentTests(schema.target, results)
    suspects, n_segments = _screen(schema, rows, tests)
    segments: list[Segment] = []
    is_named = np.zeros(len(results), dtype=bool)
    for suspect in suspects:
        if len(segments) == _MOST_NAMED:
            break
        if is_named[suspect.rows].mean() > _MOST_OVERLAP:
            continue
        reason = tests.reason(suspect.rows, suspect.partition, _ALPHA / n_segments)
        if reason is None:
            continue
        loss, loss_elsewhere = tests.means_inside_and_outside(tests.losses, suspect.rows)
        segments.append(
            Segment(
                column=suspect.column,
                value=suspect.value,
                rows=len(suspect.rows),
                loss=loss,
                loss_elsewhere=loss_elsewhere,
                reason=reason,
            )
        )
        is_named[suspect.rows] = True
    return segments


def _screen(schema: Schema, rows: Rows, tests: "_SegmentTests") -> tuple[list[_Suspect], int]:
    """The segments worth testing, from the highest score down, and how many were looked at."""
    suspects = []
    n_segments = 0
    for column, partition in _partitions(schema, rows):
        for value, members in partition:
            if not _FEWEST_ROWS <= len(members) <= len(rows) - _FEWEST_ROWS:
                continue
            n_segments += 1
            score = tests.screening_score(members)
            if score:
                suspects.append(_Suspect(score, column, value, members, partition))
        # Trimmed after each column, so that a wide table's partitions are not all kept in memory.
        suspects = sorted(suspects, key=lambda suspect: -suspect.score)[:_MOST_TESTED]
    return suspects, n_segments


def _partitions(schema: Schema, rows: Rows) -> Iterator[tuple[str, Groups]]:
    """The name and the segments of each column of numbers or categories."""
    for number, values in zip(schema.numbers, rows.numbers, strict=True):
        if number.name != schema.exposure:  # A row's loss grows with it, whatever the model.
            yield number.name, groups_of_numbers(number, values)
    for category, codes in zip(schema.categories, rows.codes, strict=True):
        yield category.name, _groups_of_commonest(codes, category.levels)


def _groups_of_commonest(codes: Integers, levels: list[str]) -> Groups:
    """A group for each of the commonest levels. The others count as rare."""
    is_level = codes >= FIRST_LEVEL
    level_indices = codes[is_level] - FIRST_LEVEL
    counts = np.bincount(level_indices, minlength=len(levels))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    new_code_of_level = np.full(len(counts), RARE)
    new_code_of_level[commonest] = FIRST_LEVEL + np.arange(len(commonest))
    new_codes = codes.copy()
    new_codes[is_level] = new_code_of_level[level_indices]
    return groups_of_codes(new_codes, [levels[index] for index in commonest])


class _SegmentTests:
    """The tests of whether some rows do worse than all the others."""

    def __init__(self, target: Target, results: Results) -> None:
        self._target = target
        self._results = results
        self._units = units_of(results)
        self._weights = results.row_weights / results.row_weights.sum()
        self.losses = row_losses(target, results)
        self._mean_loss = float(self._weights @ self.losses)
        self._overconfidence: Floats
        if target.classes:
            self._overconfidence = self.losses - _entropies(results.outputs)
        else:
            self._overconfidence = _errors_over_expected(results)

    def screening_score(self, rows: Integers) -> float:
        """(loss inside - loss outside) sqrt(share (1 - share)), which is proportional to a z-score.

        It is 0 unless the loss is much higher on these rows.
        """
        share = float(self._weights[rows].sum())
        if not 0 < share < 1 - 1e-9:
            return 0.0
        inside = float(self._weights[rows] @ self.losses[rows]) / share
        outside = (self._mean_loss - share * inside) / (1 - share)
        if inside > _LEAST_LOSS_RATIO * outside:
            return (inside - outside) * math.sqrt(share * (1 - share))
        return 0.0

    def means_inside_and_outside(self, values: Floats, rows: Integers) -> tuple[float, float]:
        inside, outside = self._split_weights(rows)
        return float(inside @ values / inside.sum()), float(outside @ values / outside.sum())

    def reason(self, rows: Integers, partition: Groups, alpha: float) -> Reason | None:
        """Why these rows, one group of the `partition`, should be named; None if they need not."""
        if not self._is_significantly_higher(self.losses, rows, alpha):
            return None
        if self._is_overconfident(rows, alpha):
            return "overconfident"
        skill_elsewhere = self._skill([other for _, other in partition if other is not rows])
        has_skill_elsewhere = skill_elsewhere > _LEAST_SKILL_ELSEWHERE
        if has_skill_elsewhere and self._skill([rows]) < _MOST_SKILL_KEPT * skill_elsewhere:
            return "unexplained"
        return None

    def _is_overconfident(self, rows: Integers, alpha: float) -> bool:
        inside, outside = self.means_inside_and_outside(self._overconfidence, rows)
        reference = outside
        if self._target.classes:  # There it is about 0 elsewhere, so the loss sets the scale.
            _, reference = self.means_inside_and_outside(self.losses, rows)
        is_large = inside - max(outside, 0) > (_LEAST_LOSS_RATIO - 1) * reference
        return is_large and self._is_significantly_higher(self._overconfidence, rows, alpha)

    def _split_weights(self, rows: Integers) -> tuple[Floats, Floats]:
        """The weights with 0 for all but these rows, and the weights with 0 for these."""
        inside = np.zeros_like(self._weights)
        inside[rows] = self._weights[rows]
        return inside, self._weights - inside

    def _is_significantly_higher(self, values: Floats, rows: Integers, alpha: float) -> bool:
        """Welch's one-sided t-test of these rows' mean against that of the others."""
        inside, outside = self._split_weights(rows)
        for weights in (inside, outside):
            if np.count_nonzero(np.bincount(self._units, weights)) < FEWEST_UNITS:
                return False
        mean_inside = Estimate.of(values, inside, self._units)
        mean_outside = Estimate.of(values, outside, self._units)
        # A side that happens to hold no large loss has too small a standard error, so the error
        # from the pooled variance is a floor.
        overall = Estimate.of(values, self._weights, self._units)
        pooled_error = overall.standard_error / math.sqrt(inside.sum() * outside.sum())
        difference = (mean_inside - mean_outside).with_error_at_least(pooled_error)
        return difference.mean > difference.margin(alpha)

    def _skill(self, segments: list[Integers]) -> float:
        """The skill score 1 - loss / (loss of each segment's own best constant)."""
        segments = [rows for rows in segments if self._weights[rows].any()]
        loss = sum(self._weights[rows] @ self.losses[rows] for rows in segments)
        baseline = sum(self._weights[rows] @ self._constant_losses(rows) for rows in segments)
        return float(1 - loss / baseline) if baseline else 0.0

    def _constant_losses(self, rows: Integers) -> Floats:
        """Each row's loss under the best constant, or constant rate, for these rows."""
        targets = self._results.targets[rows]
        weights = self._weights[rows]
        objective = self._target.objective
        if objective is None:
            class_shares = np.bincount(targets, weights) / weights.sum()
            return np.asarray(-np.log(class_shares[targets].clip(LEAST_PROBABILITY)))
        all_exposures = self._results.exposures
        exposures = np.ones(len(rows)) if all_exposures is None else all_exposures[rows]
        rates, rate_weights = objective.as_rates(targets, weights, exposures)
        rate = objective.best_constant(rates, rate_weights)
        return np.asarray(objective.losses(targets, rate * exposures))


def _entropies(probabilities: Floats) -> Floats:
    """Each row's -sum(p log p), which is its expected log loss if the model is calibrated."""
    clipped = probabilities.astype(np.float64).clip(LEAST_PROBABILITY)
    return np.asarray(-(clipped * np.log(clipped)).sum(axis=1))


def _errors_over_expected(results: Results) -> Floats:
    """Each row's absolute error over the size of error that a regression expected there."""
    predictions = results.outputs[:, 0]
    errors = np.abs(results.targets - predictions)
    # If the target is mostly 0, the mean absolute error of a right prediction is about twice it.
    is_sparse = np.mean(results.targets == 0) > 0.5 and predictions.min() > 0
    expected = predictions if is_sparse else results.outputs[:, 1]
    return np.asarray(errors / np.where(expected > 0, expected, np.inf))
