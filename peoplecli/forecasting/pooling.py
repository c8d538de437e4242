"""A Poisson regression with a coefficient for each series, pooled as far as the series agree.

Each series' coefficient is a common one plus a departure. Both have a mixture of normal priors,
as in Stephens' adaptive shrinkage: most are near 0, and a few are large. The mixture of the
departures is learnt for each term, so one series can react alone and leave the others as they are.
"""

from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.history import TINY, divide
from peoplecli.forecasting.panel import Panel

# The mixture's variances, in squared log effects, and their shares before any series is seen.
_VARIANCES = np.square([0, 0.03, 0.1, 0.3, 1, 3])[:, None]
_PRIOR_SHARES = np.array([0.55, 0.15, 0.15, 0.09, 0.04, 0.02])[:, None]
_PRIOR_SERIES = 3
_EM_STEPS = 4
_MAX_STEP = 1.0
_MAX_STEPS = 4
# A series' dispersion is shrunk towards the median one, which counts as this many rows.
_PRIOR_ROWS = 3
_MIN_DISPERSION = 1e-6
_MAX_AUTOCORRELATION = 0.95
# A term's variance is at least this share of its sandwich estimate, so one wild row is no effect.
_SANDWICH_SHARE = 0.3
_MEDIAN_CHI_SQUARED = 0.455


class Term(NamedTuple):
    """A column of the design: the panel's `rows` in which it is not 0, and its `values` there.

    Attributes:
        sign: 1 or -1 if its coefficients must have that sign, for a monotone constraint.
        by_series: Whether a series may depart from the common coefficient.
    """

    rows: Integers
    values: Floats
    sign: int = 0
    by_series: bool = True

    @classmethod
    def of(cls, column: Floats, sign: int = 0, *, by_series: bool = True) -> "Term":
        rows = np.flatnonzero(column)
        return cls(rows, column[rows].astype(np.float64), sign, by_series)


class _Noise(NamedTuple):
    """How the residuals differ from independent Poisson ones.

    Attributes:
        dispersions: `[series]`: the variance over the mean.
        autocorrelations: `[series]`: between one row and the next.
        design_effect: The factor by which shared shocks raise the variance of a sum over series.
    """

    dispersions: Floats
    autocorrelations: Floats
    design_effect: float


class PooledRegression:
    """Coordinate descent on the `[series, terms]` coefficients, for a base that the caller fits."""

    def __init__(self, terms: list[Term], panel: Panel, values: Floats) -> None:
        self._terms = terms
        self._panel = panel
        self._values = values
        self._weights = panel.weights / panel.series_means(panel.weights)[panel.series]
        self.coefficients = np.zeros((len(panel.keys), len(terms)))
        order = np.lexsort((panel.periods, panel.series))
        self._previous = np.empty_like(order)
        self._previous[order] = np.roll(order, 1)
        self._persistences = [self._persistence(term) for term in terms]

    def log_effects(self, chosen: slice) -> Floats:
        """`[rows]`: the sum of the `chosen` terms."""
        sums = np.zeros(len(self._values))
        for term, coefficients in zip(
            self._terms[chosen], self.coefficients.T[chosen], strict=True
        ):
            sums[term.rows] += term.values * coefficients[self._panel.series[term.rows]]
        return sums

    def sweep(self, expected: Floats) -> None:
        """Moves each term's coefficients in turn, and the rows' `expected` values with them."""
        noise = self._noise(expected)
        for position in range(len(self._terms)):
            # A large effect takes several steps, and must not be left to the terms that follow.
            for _ in range(_MAX_STEPS):
                if self._step(position, expected, noise) < _MAX_STEP / 2:
                    break

    def _step(self, position: int, expected: Floats, noise: _Noise) -> float:
        """Moves one term. Returns the largest change in the logarithm of an expected value."""
        term = self._terms[position]
        coefficients = self.coefficients[:, position]
        estimates, variances = self._estimates(position, expected, noise)
        common, departures = _pool(estimates, variances, noise.design_effect)
        targets = common + departures * term.by_series
        targets[targets * term.sign < 0] = 0
        max_step = _MAX_STEP / np.abs(term.values).max(initial=1)
        steps = (targets - coefficients).clip(-max_step, max_step)
        changes = term.values * steps[self._panel.series[term.rows]]
        expected[term.rows] *= np.exp(changes)
        coefficients += steps
        return float(np.abs(changes).max(initial=0))

    def _estimates(self, position: int, expected: Floats, noise: _Noise) -> tuple[Floats, Floats]:
        """`[series]`: a term's coefficients after a Newton step of their own, and the variances."""
        term = self._terms[position]
        coefficients = self.coefficients[:, position]
        series = self._panel.series[term.rows]

        def sums(cells: Floats) -> Floats:
            return np.bincount(series, cells, len(coefficients)).astype(np.float64, copy=False)

        weighted = self._weights[term.rows] * term.values
        expected = expected[term.rows]
        gradients = weighted * (self._values[term.rows] - expected)
        curvatures = weighted * term.values * expected
        steps = divide(sums(gradients), sums(curvatures))
        # The curvature is taken halfway to no effect, as it vanishes on a day with no sales.
        information = sums(curvatures * np.exp(-term.values * coefficients[series] / 2))
        scatter = sums(np.square(gradients - curvatures * steps[series]))
        sandwich = divide(divide(scatter, sums(curvatures)), sums(curvatures))
        correlations = noise.autocorrelations * self._persistences[position]
        variances = divide(noise.dispersions, information, 1 / TINY)
        variances *= (1 + correlations) / (1 - correlations)
        # A Newton step overshoots a rise: one sale where 0.05 were expected would be 19 in the
        # logarithm, not 3. The precision grows as the step shrinks, so pooled totals stay right.
        damping = divide(np.log1p(steps.clip(0)), steps, 1.0)
        variances = np.maximum(damping * variances, _SANDWICH_SHARE * damping**2 * sandwich)
        return coefficients + damping * steps, variances

    def _persistence(self, term: Term) -> float:
        """The term's correlation with itself one row earlier."""
        column = np.zeros(len(self._values))
        column[term.rows] = term.values
        products = term.values @ column[self._previous[term.rows]]
        return max(float(products / (term.values @ term.values + TINY)), 0)

    def _noise(self, expected: Floats) -> _Noise:
        series = self._panel.series
        residuals = (self._values - expected) * np.sqrt(self._weights / expected.clip(TINY))
        squares = np.bincount(series, np.square(residuals))
        counts = np.bincount(series)
        prior = _PRIOR_ROWS * np.median(squares / counts)
        dispersions = ((squares + prior) / (counts + _PRIOR_ROWS)).clip(_MIN_DISPERSION)
        dispersions[np.bincount(series, self._values) == 0] = 1 / TINY
        products = np.bincount(series, residuals * residuals[self._previous])
        autocorrelations = divide(products, squares).clip(0, _MAX_AUTOCORRELATION)

        n_rows = np.bincount(self._panel.periods)
        sums = np.bincount(self._panel.periods, residuals / np.sqrt(dispersions)[series])
        chi_squared = np.median(np.square(sums[n_rows > 0]) / n_rows[n_rows > 0])
        return _Noise(dispersions, autocorrelations, max(chi_squared / _MEDIAN_CHI_SQUARED, 1))


def _pool(estimates: Floats, variances: Floats, design_effect: float) -> tuple[Floats, Floats]:
    """The posterior means of the common coefficient, and of the `[series]` departures from it."""
    totals = variances + _VARIANCES
    shares = _PRIOR_SHARES
    precisions = (shares / (totals + _VARIANCES[2])).sum(axis=0)
    for _ in range(_EM_STEPS):
        centre = np.average(estimates, weights=precisions, keepdims=True)
        posterior = _posterior(estimates - centre, totals, shares)
        counts = posterior.sum(axis=1, keepdims=True)
        shares = (counts + _PRIOR_SERIES * _PRIOR_SHARES) / (len(estimates) + _PRIOR_SERIES)
        precisions = (posterior / totals).sum(axis=0)
    departures = (estimates - centre) * (posterior * _VARIANCES / totals).sum(axis=0)

    totals = design_effect / (1 / variances).sum() + _VARIANCES
    common = centre * (_posterior(centre, totals, _PRIOR_SHARES) * _VARIANCES / totals).sum()
    return common, departures


def _posterior(values: Floats, variances: Floats, shares: Floats) -> Floats:
    """`[components, values]`: the chance that each value came from each normal component."""
    exponents = np.square(values) / variances / 2
    densities: Floats = shares / np.sqrt(variances) * np.exp(exponents[-1] - exponents)
    densities /= densities.sum(axis=0)
    return densities
