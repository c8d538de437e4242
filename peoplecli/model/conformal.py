"""Split-conformal prediction sets. A held-out row's score is 1 - p of its true class."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.errors import ModelError

_MOST_SCORES = 4_000
# A row that ties with the cut-off must get the same set from either engine.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Calibration:
    """Evenly spaced order statistics of the scores of `rows` held-out rows; all, if few."""

    rows: int
    scores: list[float]

    @classmethod
    def fit(cls, probabilities: Floats, labels: Integers) -> "Calibration":
        rows = len(labels)
        scores = np.sort(1 - probabilities[np.arange(rows), labels].astype(np.float64))
        kept = min(rows, _MOST_SCORES)
        ranks = -(-np.arange(1, kept + 1) * rows // kept)
        return cls(rows, scores[ranks - 1].round(9).tolist())

    def floor(self, coverage: float) -> float:
        share = Fraction(str(coverage))
        rank = math.ceil((self.rows + 1) * share)
        if rank > self.rows:
            raise ModelError(
                f"--coverage {coverage} needs at least {math.ceil(share / (1 - share)):,} held-out "
                f"rows, and this model has {self.rows:,}: too few. Ask for less, or retrain with "
                "more rows held out."
            )
        kept_rank = math.ceil(Fraction(rank * len(self.scores), self.rows))
        return (1 - self.scores[kept_rank - 1]) * (1 - _ROUNDING) - 1e-9
