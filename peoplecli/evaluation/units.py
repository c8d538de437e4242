"""The independent units of some rows, and standard errors that count those and not the rows.

A unit is a group under --split-group, a block of consecutive periods under --series, or a row.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.model.model import Results
from peoplecli.tasks.conformal import effective_rows

FEWEST_UNITS = 5


def is_clustered(results: Results) -> bool:
    """Whether a unit may hold several rows."""
    return results.groups is not None or results.series is not None


def units_of(results: Results) -> Integers:
    """Each row's unit, numbered from 0."""
    if results.groups is not None:
        return numbered(results.groups)
    if results.series is not None and results.times is not None:
        errors = results.targets - results.outputs[:, 0]
        return _time_blocks(numbered(results.times), results.series, errors)
    return np.arange(len(results))


def _time_blocks(periods: Integers, series: Integers, errors: Floats) -> Integers:
    """Blocks of consecutive periods, which are longer the more that a series' errors persist.

    Of n periods whose errors have the autocorrelation r, n (1 - r) / (1 + r) are as if independent.
    """
    order = np.lexsort((periods, series))
    signs = np.sign(errors[order])
    agreements = (signs[1:] * signs[:-1])[np.diff(series[order]) == 0]
    # From the signs, so that large series and outliers count no more than others.
    autocorrelation = math.sin(math.pi / 2 * max(agreements.sum() / max(len(agreements), 1), 0))
    n_periods = int(periods.max(initial=0)) + 1
    n_independent = round(n_periods * (1 - autocorrelation) / (1 + autocorrelation))
    n_blocks = min(max(n_independent, FEWEST_UNITS), n_periods)
    return periods * n_blocks // n_periods


def count_units(results: Results) -> int:
    return int(np.count_nonzero(totals_by(units_of(results), results.row_weights)))


def numbered(keys: Floats | Integers) -> Integers:
    """Each key's rank among the distinct ones."""
    return np.unique(keys, return_inverse=True)[1]


def totals_by(units: Integers, values: Floats) -> Floats:
    return np.bincount(units, values).astype(np.float64)


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: float, tail: float = 0.025) -> float:
    """The value that Student's t exceeds with the probability `tail`, to three digits or more.

    Importing SciPy's would slow every `train`, and the light install has none.
    """
    degrees_of_freedom = min(degrees_of_freedom, 10_000)
    # The angle whose cotangent is t / sqrt(df) has a power of its sine as its density.
    edges = np.linspace(0, math.pi / 2, 8_193)
    mass = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1))
    angle = np.interp(2 * tail * mass[-1], np.append(0, mass), edges)
    return math.sqrt(degrees_of_freedom) / math.tan(angle)


@dataclass(frozen=True)
class Estimate:
    """A mean, its standard error, and the degrees of freedom of that error."""

    mean: float
    error: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, units: Integers) -> "Estimate":
        """The weighted mean, with Bell and McCaffrey's cluster-robust error.

        For equal, independent rows that is the error of a t-test. It takes two units or more.
        """
        weights = weights / weights.sum()
        mean = float(weights @ values)
        shares = totals_by(units, weights)
        deviations = totals_by(units, weights * (values - mean))
        # A heavy unit pulls the mean to itself, which hides that share of its deviation.
        deviations = deviations / np.sqrt(np.maximum(1 - shares, 1e-12))
        return cls(mean, _norm(deviations), max(effective_rows(shares) - 1, 1))

    @classmethod
    def over_series(cls, relative: Floats, sizes: Floats) -> "Estimate":
        """The sum of `sizes * relative`, one of each for a series, where only `relative` is chance.

        The sizes are fixed, since the same series will be forecast again.
        """
        error = float(np.std(relative, ddof=1)) * _norm(sizes)
        return cls(float(sizes @ relative), error, len(sizes) - 1)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent means, with Welch's degrees of freedom."""
        error = math.hypot(self.error, other.error)
        inverse = sum((e.error / (error or 1)) ** 4 / e.degrees_of_freedom for e in (self, other))
        return Estimate(self.mean - other.mean, error, 1 / inverse if inverse else 1)

    def margin(self, tail: float = 0.025) -> float:
        """How far the interval reaches to each side of the mean."""
        return t_quantile(self.degrees_of_freedom, tail) * self.error


def paired_difference(first: Floats, second: Floats, results: Results) -> Estimate:
    """The mean of `first - second`, which are two models' losses on the same rows.

    A forecast can be lucky in a period or in a series, so the less certain of the two counts.
    """
    weights = results.row_weights / results.row_weights.sum()
    estimates = [Estimate.of(first - second, weights, units_of(results))]
    if results.series is None:
        return estimates[0]
    series = numbered(results.series)
    sizes = totals_by(series, weights * (first + second))
    if np.count_nonzero(sizes) < FEWEST_UNITS:
        return estimates[0]
    if count_units(results) < FEWEST_UNITS:
        estimates = []
    differences = totals_by(series, weights * (first - second))
    kept = sizes != 0
    estimates.append(Estimate.over_series(differences[kept] / sizes[kept], sizes[kept]))
    return max(estimates, key=Estimate.margin)


def can_pair(results: Results, fewest_units: int) -> bool:
    """Whether `paired_difference` has that many units, or enough series, to go by."""
    n_series = 0 if results.series is None else len(np.unique(results.series))
    return count_units(results) >= fewest_units or n_series >= FEWEST_UNITS


def _norm(values: Floats) -> float:
    size = float(np.abs(values).max()) or 1.0  # Squares could overflow or vanish.
    return size * float(np.linalg.norm(values / size))
