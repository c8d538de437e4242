"""Split-conformal calibration: the nonconformity scores of held-out rows, and their quantiles."""

import math
from fractions import Fraction
from typing import Self

import msgspec
import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import ModelError
from peoplecli.messages import option

_MOST_SCORES = 4_000


class Calibration(msgspec.Struct, frozen=True):
    """Evenly spaced order statistics of the scores of `rows` held-out rows; all, if few.

    Weighted rows count as their effective number. `by_class` calibrates each class by itself.
    """

    rows: int
    scores: list[float]
    by_class: "list[Calibration]" = []

    @classmethod
    def fit(cls, scores: Floats, weights: Floats | None = None) -> Self:
        order = np.argsort(scores)
        weights = np.ones(len(scores)) if weights is None else weights[order]
        rows = round(effective_rows(weights))
        kept, total = min(rows, _MOST_SCORES), np.cumsum(weights)
        steps = np.arange(1, kept + 1) / kept * total[-1] * (1 - 1e-12) if kept else total[:0]
        return cls(rows, scores[order][np.searchsorted(total, steps)].round(9).tolist())

    def quantile(self, coverage: float) -> float:
        """The score that this share of new rows stay within; infinite if the rows are too few."""
        rank = math.ceil((self.rows + 1) * Fraction(str(coverage)))
        if rank > self.rows:
            return math.inf
        return self.scores[math.ceil(Fraction(rank * len(self.scores), self.rows)) - 1]

    def check(self, coverage: float) -> None:
        if self.quantile(coverage) == math.inf:
            share = Fraction(str(coverage))
            raise ModelError(
                f"{option('coverage', coverage)} needs at least {math.ceil(share / (1 - share)):,} "
                f"held-out rows, and this model has {self.rows:,}: too few.",
                hint="Ask for less, or retrain with more rows held out.",
            )


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size: the number of equal rows that would be as informative."""
    if not weights.any():
        return 0.0
    unit = weights / weights.max()
    return float(unit.sum() ** 2 / np.square(unit).sum())
