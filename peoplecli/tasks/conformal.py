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
    """The sorted nonconformity scores of `rows` held-out rows, thinned evenly if they are many.

    Weighted rows count as their effective number. `by_class` calibrates each class by itself.
    """

    rows: int
    scores: list[float]
    by_class: "list[Calibration]" = []

    @classmethod
    def fit(cls, scores: Floats, weights: Floats | None = None) -> Self:
        order = np.argsort(scores)
        weights = np.ones(len(scores)) if weights is None else weights[order]
        n_rows = round(effective_rows(weights))
        n_kept = min(n_rows, _MOST_SCORES)
        if not n_kept:
            return cls(n_rows, [])
        cumulative_weights = np.cumsum(weights)
        # Just under each exact level, so that rounding cannot carry one past the last row.
        levels = np.arange(1, n_kept + 1) / n_kept * cumulative_weights[-1] * (1 - 1e-12)
        kept_scores = scores[order][np.searchsorted(cumulative_weights, levels)]
        return cls(n_rows, kept_scores.round(9).tolist())

    def quantile(self, coverage: float) -> float:
        """The score of rank ceil((rows + 1) * coverage), or infinity if the rows are too few."""
        rank = math.ceil((self.rows + 1) * Fraction(str(coverage)))
        if rank > self.rows:
            return math.inf
        kept_rank = math.ceil(Fraction(rank * len(self.scores), self.rows))
        return self.scores[kept_rank - 1]

    def check(self, coverage: float) -> None:
        """Refuses a coverage that needs more held-out rows than there are."""
        if self.quantile(coverage) == math.inf:
            exact_coverage = Fraction(str(coverage))
            rows_needed = math.ceil(exact_coverage / (1 - exact_coverage))
            raise ModelError(
                f"{option('coverage', coverage)} needs at least {rows_needed:,} "
                f"held-out rows, and this model has {self.rows:,}: too few.",
                hint="Ask for less, or retrain with more rows held out.",
            )


def widened(
    cutoffs: Floats, coverage: float, class_shares: list[float], unknown_shares: Floats
) -> Floats:
    """Each row's cutoffs, as `[N, classes]` or `[N]`, given the share of it that is unknown.

    Conformal cutoffs hold for whole rows. As a row empties they move, geometrically and by the
    root of that share, to cutoffs that hold whatever is known:

    - Rows of a class give it under `(1 - coverage)` times its share at most `1 - coverage` of the
      time, if probabilities are calibrated.
    - A half-width, in mean absolute errors, is enough for both a Laplace and a uniform error.
    """
    progress = np.sqrt(unknown_shares)
    if not class_shares:
        half_width = max(-math.log(1 - coverage), 2 * coverage, cutoffs[0])
        return np.asarray(cutoffs ** (1 - progress) * half_width**progress)
    least_probabilities = (1 - coverage) * np.maximum(class_shares, 1e-12)
    ratios = least_probabilities / np.maximum(cutoffs, least_probabilities)
    return np.asarray(cutoffs * ratios ** progress[:, None], np.float32)


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size: sum(w) ** 2 / sum(w ** 2)."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())
