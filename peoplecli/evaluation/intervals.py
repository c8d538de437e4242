"""Standard errors and 95% confidence intervals, for rows that may be weighted and clustered.

They count independent units, not rows. A unit is a group under --split-group, a block of
consecutive periods under --series, and otherwise a row.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.model.model import Results
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import Scorer

Interval = tuple[float, float]

# The probability that a 95% interval misses on one given side.
TAIL = 0.025
Z_95 = NormalDist().inv_cdf(0.975)
# With fewer units than this, no interval is given.
FEWEST_UNITS = 5
# From this many units, or rows of the rarer class, the bootstrap needs no correction.
LARGE_SAMPLE = 100

# A few units seldom include the bad ones that make a loss skewed, so this skewness is assumed.
_ASSUMED_SKEWNESS = 1.5
_LARGEST_EXPONENT = 20
# The budget for resamples * rows * outputs, in which a small table counts as `_SMALL_TABLE` rows.
_BOOTSTRAP_CELLS = 5_000_000
_SMALL_TABLE = 1_000
_FEWEST_RESAMPLES = 100
_PROPORTION_METRICS = (
    "accuracy",
    "precision",
    "recall",
    "f1",
    "roc_auc",
    "average_precision",
    "share_below",
)


# Independent units.


def is_clustered(results: Results) -> bool:
    """Whether a unit may hold several rows."""
    return results.groups is not None or results.series is not None


def units_of(results: Results) -> Integers:
    """Each row's unit, numbered from 0."""
    if results.groups is not None:
        return dense_ranks(results.groups)
    if results.series is not None and results.times is not None:
        residuals = results.targets - results.outputs[:, 0]
        return _time_blocks(dense_ranks(results.times), results.series, residuals)
    return np.arange(len(results))


def count_units(results: Results) -> int:
    """The number of units that have any weight."""
    return int(np.count_nonzero(totals_by(units_of(results), results.row_weights)))


def dense_ranks(keys: Floats | Integers) -> Integers:
    """Each key's rank among the distinct keys, from 0."""
    return np.unique(keys, return_inverse=True)[1]


def totals_by(units: Integers, values: Floats) -> Floats:
    """The sum of `values` in each unit."""
    return np.bincount(units, values).astype(np.float64)


def _time_blocks(periods: Integers, series: Integers, residuals: Floats) -> Integers:
    """Each row's block of consecutive periods. Blocks are longer where residuals persist.

    With a lag-1 autocorrelation r, n periods are worth n (1 - r) / (1 + r) independent ones.
    r is sin(pi / 2 * mean product of consecutive signs), so that large series and outliers count
    no more than others.
    """
    order = np.lexsort((periods, series))
    signs = np.sign(residuals[order])
    is_same_series = np.diff(series[order]) == 0
    sign_products = (signs[1:] * signs[:-1])[is_same_series]
    sign_correlation = sign_products.sum() / max(len(sign_products), 1)
    autocorrelation = math.sin(math.pi / 2 * max(sign_correlation, 0))
    n_periods = int(periods.max(initial=0)) + 1
    n_independent = round(n_periods * (1 - autocorrelation) / (1 + autocorrelation))
    n_blocks = min(max(n_independent, FEWEST_UNITS), n_periods)
    return periods * n_blocks // n_periods


# Means and their standard errors.


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: float, tail: float = TAIL) -> float:
    """The value that Student's t exceeds with the probability `tail`, to three digits or more.

    With t = sqrt(df) / tan(angle), the angle's density is proportional to sin(angle) ** (df - 1),
    which is integrated by the midpoint rule. Importing SciPy's quantile would slow every `train`,
    and the light install has no SciPy.
    """
    degrees_of_freedom = min(degrees_of_freedom, 10_000)
    edges = np.linspace(0, math.pi / 2, 8_193)
    midpoints = (edges[1:] + edges[:-1]) / 2
    cumulative = np.cumsum(np.sin(midpoints) ** (degrees_of_freedom - 1))
    angle = np.interp(2 * tail * cumulative[-1], np.append(0, cumulative), edges)
    return math.sqrt(degrees_of_freedom) / math.tan(angle)


@dataclass(frozen=True)
class Estimate:
    """A mean, its standard error, and the degrees of freedom of that error."""

    mean: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, units: Integers) -> "Estimate":
        """The weighted mean, with Bell and McCaffrey's cluster-robust (CR2) standard error.

        The variance is the sum over units of residual ** 2 / (1 - leverage), where a unit's
        leverage is its share of the weight. For equal, independent rows that gives the standard
        error of a t-test. It needs two units or more.
        """
        weights = weights / weights.sum()
        mean = float(weights @ values)
        leverages = totals_by(units, weights)
        residuals = totals_by(units, weights * (values - mean))
        adjusted_residuals = residuals / np.sqrt(np.maximum(1 - leverages, 1e-12))
        degrees_of_freedom = max(effective_rows(leverages) - 1, 1)
        return cls(mean, _norm(adjusted_residuals), degrees_of_freedom)

    @classmethod
    def over_series(cls, relative_changes: Floats, sizes: Floats) -> "Estimate":
        """The sum over series of size * relative change, with the error sd(changes) * |sizes|.

        The sizes count as fixed, since the same series will be forecast again.
        """
        standard_error = float(np.std(relative_changes, ddof=1)) * _norm(sizes)
        return cls(float(sizes @ relative_changes), standard_error, len(sizes) - 1)

    @property
    def relative_error(self) -> float:
        """The standard error over the mean, which is about the standard error of log(mean)."""
        return self.standard_error / (self.mean or 1)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent means, with Welch-Satterthwaite degrees of freedom."""
        standard_error = math.hypot(self.standard_error, other.standard_error)
        inverse_degrees = sum(
            (term.standard_error / (standard_error or 1)) ** 4 / term.degrees_of_freedom
            for term in (self, other)
        )
        degrees_of_freedom = 1 / inverse_degrees if inverse_degrees else 1
        return Estimate(self.mean - other.mean, standard_error, degrees_of_freedom)

    def with_error_at_least(self, floor: float) -> "Estimate":
        return Estimate(self.mean, max(self.standard_error, floor), self.degrees_of_freedom)

    def margin(self, tail: float = TAIL) -> float:
        """The margin of error: half the width of the t interval."""
        return t_quantile(self.degrees_of_freedom, tail) * self.standard_error


def paired_difference(first: Floats, second: Floats, results: Results) -> Estimate:
    """The mean of `first - second`, which are two models' losses on the same rows.

    Forecasts are clustered both by period and by series, and the wider of the two margins counts.
    """
    weights = results.row_weights / results.row_weights.sum()
    by_unit = Estimate.of(first - second, weights, units_of(results))
    if results.series is None:
        return by_unit
    series = dense_ranks(results.series)
    sizes = totals_by(series, weights * (first + second))
    if np.count_nonzero(sizes) < FEWEST_UNITS:
        return by_unit
    differences = totals_by(series, weights * (first - second))
    has_loss = sizes != 0
    by_series = Estimate.over_series(differences[has_loss] / sizes[has_loss], sizes[has_loss])
    if count_units(results) < FEWEST_UNITS:
        return by_series
    return max(by_unit, by_series, key=Estimate.margin)


def can_pair(results: Results, fewest_units: int) -> bool:
    """Whether the rows have that many units, or enough series, for `paired_difference`."""
    n_series = 0 if results.series is None else len(np.unique(results.series))
    return count_units(results) >= fewest_units or n_series >= FEWEST_UNITS


def _norm(values: Floats) -> float:
    """The Euclidean norm, scaled first so that squares neither overflow nor underflow."""
    largest = float(np.abs(values).max()) or 1.0
    return largest * float(np.linalg.norm(values / largest))


# Intervals by formula.


def hull(*intervals: Interval | None) -> Interval:
    """The shortest interval that holds all of these."""
    ends = [end for interval in intervals if interval for end in interval]
    return min(ends), max(ends)


def wilson(count: float, total: float) -> Interval:
    """Wilson's score interval for count / total. It has a width even where the count is 0."""
    denominator = total + Z_95**2
    centre = (count + Z_95**2 / 2) / denominator
    half_width = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4) / denominator
    low = centre - half_width if count else 0.0
    high = centre + half_width if count < total else 1.0
    return low, high


class Proportions:
    """Weighted proportions of rows, each with Wilson's interval on its effective sample size."""

    def __init__(self, results: Results) -> None:
        self.weights = results.row_weights
        self._units = units_of(results) if is_clustered(results) else None
        # Wilson's interval holds for however few rows, but only for independent ones.
        self._has_intervals = self._units is None or count_units(results) >= FEWEST_UNITS

    def of(
        self, happened: Flags, among: Flags | slice = slice(None)
    ) -> tuple[float | None, Interval | None]:
        """The proportion of the rows `among` in which something `happened`, and its interval."""
        happened = happened[among]
        weights = self.weights[among]
        if not weights.any():
            return None, None
        proportion = min(float(weights[happened].sum() / weights.sum()), 1)
        if not self._has_intervals:
            return proportion, None
        if self._units is None:
            sample_size = effective_rows(weights)
        else:
            sample_size = _korn_graubard_size(happened, weights, self._units[among])
        return proportion, wilson(proportion * sample_size, sample_size)


def _korn_graubard_size(happened: Flags, weights: Floats, units: Integers) -> float:
    """Korn and Graubard's effective sample size of clustered rows: p (1 - p) (z / (t se)) ** 2.

    It is never less than the effective number of units.
    """
    n_units = effective_rows(totals_by(units, weights))
    # Where few units hold one of the outcomes, they say little of the correlation within a unit.
    n_informative_units = min(
        int(np.count_nonzero(totals_by(units, weights * outcome)))
        for outcome in (happened, ~happened)
    )
    if n_informative_units < 2:
        return n_units
    proportion = Estimate.of(happened.astype(np.float64), weights, units)
    variance = max(proportion.mean * (1 - proportion.mean), 0)
    error_if_independent = math.sqrt(variance / effective_rows(weights))
    standard_error = max(proportion.standard_error, error_if_independent)
    degrees_of_freedom = min(proportion.degrees_of_freedom, n_informative_units)
    margin = t_quantile(degrees_of_freedom) * standard_error
    if not margin:
        return n_units
    return max(variance * (Z_95 / margin) ** 2, n_units)


def newcombe(high: float, high_interval: Interval, low: float, low_interval: Interval) -> Interval:
    """Newcombe's interval for `high - low`: the margins of the two add in quadrature."""
    margin_below = math.hypot(high - high_interval[0], low_interval[1] - low)
    margin_above = math.hypot(high_interval[1] - high, low - low_interval[0])
    return high - low - margin_below, high - low + margin_above


def auc_score_interval(auc: float, positives: float, negatives: float) -> Interval:
    """Newcombe's score interval for a ROC AUC: each a with (a - auc) ** 2 <= z ** 2 variance(a).

    Like Wilson's, it has a width even where a few positives all happen to rank first.
    """
    candidates = np.linspace(0, 1, 10_001)
    # Hanley and McNeil's variance, with each class's size in the numerator replaced by their mean.
    shape = (1 - candidates) / (2 - candidates) + candidates / (1 + candidates)
    mean_size = (positives + negatives) / 2
    numerators = candidates * (1 - candidates) * (1 + (mean_size - 1) * shape)
    is_plausible = np.square(candidates - auc) <= Z_95**2 * numerators / (positives * negatives)
    plausible = candidates[is_plausible]
    return float(plausible.min(initial=auc)), float(plausible.max(initial=auc))


def loss_interval(loss: float, log_error: float, n_units: float) -> Interval:
    """A t interval for a mean loss on the log scale, where its standard error is `log_error`.

    The upper end has Johnson's correction for skew: t + skewness (2 t ** 2 + 1) / (6 sqrt(n)).
    """
    t = t_quantile(n_units - 1)
    upper_t = t + _ASSUMED_SKEWNESS * (2 * t**2 + 1) / (6 * math.sqrt(n_units))
    low = loss * math.exp(-t * log_error)
    high = loss * math.exp(min(upper_t * log_error, _LARGEST_EXPONENT))
    return low, high


# Intervals by resampling.


def resampled_intervals(
    scorer: Scorer, results: Results, most_resamples: int
) -> dict[str, Interval]:
    """Each metric's bootstrap interval, widened to the jackknife's where the units are few."""
    units = units_of(results)
    weights = results.row_weights
    n_cells = max(len(results), _SMALL_TABLE) * results.outputs.shape[1]
    n_resamples = int(np.clip(_BOOTSTRAP_CELLS // n_cells, _FEWEST_RESAMPLES, most_resamples))
    intervals = _bootstrap(scorer, weights, units, n_resamples)
    if effective_rows(totals_by(units, weights)) < LARGE_SAMPLE:
        for metric, interval in _jackknife(scorer, weights, units).items():
            intervals[metric] = hull(interval, intervals.get(metric))
    return intervals


def _bootstrap(
    scorer: Scorer, weights: Floats, units: Integers, n_resamples: int
) -> dict[str, Interval]:
    """Percentile intervals of a seeded cluster bootstrap, for metrics that most draws define."""
    random = np.random.default_rng(0)
    n_units = units.max() + 1
    replicates = []
    for _ in range(n_resamples):
        drawn_units = random.integers(n_units, size=n_units)
        resampled_weights = weights * np.bincount(drawn_units, minlength=n_units)[units]
        if resampled_weights.any():
            replicates.append(scorer(resampled_weights))
    intervals = {}
    for metric in replicates[0]:
        values = [scores[metric] for scores in replicates if scores[metric] is not None]
        if 2 * len(values) > len(replicates):
            low, high = np.quantile(np.array(values), [0.025, 0.975]).tolist()
            intervals[metric] = (low, high)
    return intervals


def _jackknife(scorer: Scorer, weights: Floats, units: Integers) -> dict[str, Interval]:
    """The t intervals of a grouped jackknife, with units dealt by weight into at most 100 folds."""
    weight_ranks = np.argsort(np.argsort(-totals_by(units, weights), kind="stable"))
    folds = (weight_ranks % LARGE_SAMPLE)[units]
    fold_weights = totals_by(folds, weights)
    replicates = [scorer(weights * (folds != fold)) for fold in np.flatnonzero(fold_weights)]
    n_units = max(effective_rows(fold_weights), FEWEST_UNITS)
    intervals = {}
    for metric, estimate in scorer(weights).items():
        values = [scores[metric] for scores in replicates if scores[metric] is not None]
        if estimate is not None and len(values) > 1:
            ends = _jackknife_ends(metric, np.array([estimate, *values]), n_units)
            intervals[metric] = (float(ends.min()), float(ends.max()))
    return intervals


def _jackknife_ends(metric: str, values: Floats, n_units: float) -> Floats:
    """The two ends of a metric's interval, found on a scale on which it is near normal.

    `values` holds the estimate and then its leave-one-out values. The scale is the logit for a
    proportion, and the log for a loss and for 1 - R2.
    """
    if metric == "bias":
        return _symmetric_ends(values, n_units)
    if metric in _PROPORTION_METRICS:
        if not 0 < values.min() <= values.max() < 1:
            return _symmetric_ends(values, n_units).clip(0, 1)
        logit_ends = _symmetric_ends(np.log(values / (1 - values)), n_units)
        return np.asarray((1 + np.tanh(logit_ends / 2)) / 2)  # The logistic function.
    if metric == "r2":
        return 1 - _loss_ends(1 - values, n_units)
    return _loss_ends(values, n_units)


def _loss_ends(values: Floats, n_units: float) -> Floats:
    if values.min() > 0:
        return np.array(loss_interval(values[0], _jackknife_error(np.log(values)), n_units))
    return _symmetric_ends(values, n_units).clip(0)


def _symmetric_ends(values: Floats, n_units: float) -> Floats:
    margin = t_quantile(n_units - 1) * _jackknife_error(values)
    return np.array([values[0] - margin, values[0] + margin])


def _jackknife_error(values: Floats) -> float:
    """The standard error sqrt(n - 1) * sd, of the n leave-one-out values after the estimate."""
    leave_one_out = values[1:]
    largest = np.abs(values).max() or 1.0  # Squares could overflow or underflow.
    return float(largest * math.sqrt(len(leave_one_out) - 1) * np.std(leave_one_out / largest))
