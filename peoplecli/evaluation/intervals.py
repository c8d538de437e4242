"""95% confidence intervals: of a share, of a loss, of an area under a curve, and by resampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.model.model import Results
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import MetricValues

# The independent units of some rows, and standard errors that count those and not the rows.
#
# A unit is a group under --split-group, a block of consecutive periods under --series, or a row.
#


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


Interval = tuple[float, float]
# A function from the rows' weights to the value of each metric.
Scorer = Callable[[Floats], MetricValues]

# Past this many units, or rows of the rarer class, the bootstrap needs no correction.
MANY = 100
Z = NormalDist().inv_cdf(0.975)
# A few units seldom include the bad ones that make a loss skewed, so this much skew is assumed.
_SKEW = 1.5
_BOOTSTRAP_CELLS = 5_000_000
_SHARES = ("accuracy", "precision", "recall", "f1", "roc_auc", "average_precision", "share_below")


def hull(*intervals: Interval | None) -> Interval:
    """The shortest interval that holds all of these."""
    ends = [end for interval in intervals if interval for end in interval]
    return min(ends), max(ends)


def wilson(count: float, total: float) -> Interval:
    """Wilson's score interval for a share. It keeps a width at "none of 88"."""
    centre = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(count * (total - count) / total + Z**2 / 4) / (total + Z**2)
    return (centre - half if count else 0.0), (centre + half if count < total else 1.0)


class Proportions:
    """Weighted shares of some results' rows, each with Wilson's interval on its effective rows."""

    def __init__(self, results: Results) -> None:
        self.weights = results.row_weights
        self._units = units_of(results) if is_clustered(results) else None
        # Wilson's interval holds for however few rows, but only for independent ones.
        self._has_intervals = self._units is None or count_units(results) >= FEWEST_UNITS

    def of(
        self, happened: Flags, among: Flags | slice = slice(None)
    ) -> tuple[float | None, Interval | None]:
        """The share of the rows `among` in which something `happened`, and its interval."""
        happened = happened[among]
        weights = self.weights[among]
        if not weights.any():
            return None, None
        share = min(float(weights[happened].sum() / weights.sum()), 1)
        if not self._has_intervals:
            return share, None
        n_rows = effective_rows(weights)
        if self._units is not None:
            n_rows = _korn_graubard_rows(happened, weights, self._units[among])
        return share, wilson(share * n_rows, n_rows)


def _korn_graubard_rows(happened: Flags, weights: Floats, units: Integers) -> float:
    """How many independent rows would give a share the error that these clustered ones do."""
    n_units = effective_rows(totals_by(units, weights))
    # Where few units hold either outcome, they say too little of how alike a unit's rows are.
    sides = (weights * happened, weights * ~happened)
    n_informative = min(int(np.count_nonzero(totals_by(units, side))) for side in sides)
    if n_informative < 2:
        return n_units
    share = Estimate.of(happened.astype(np.float64), weights, units)
    variance = max(share.mean * (1 - share.mean), 0)
    error = max(share.error, math.sqrt(variance / effective_rows(weights)))
    margin = t_quantile(min(share.degrees_of_freedom, n_informative)) * error
    return max(variance * (Z / margin) ** 2, n_units) if margin else n_units


def newcombe(high: float, high_interval: Interval, low: float, low_interval: Interval) -> Interval:
    """Newcombe's interval for `high - low`, from the interval of each."""
    below = math.hypot(high - high_interval[0], low_interval[1] - low)
    above = math.hypot(high_interval[1] - high, low - low_interval[0])
    return high - low - below, high - low + above


def auc_score_interval(auc: float, positives: float, negatives: float) -> Interval:
    """Newcombe's score interval for a ROC AUC.

    Like Wilson's, it keeps a width where a few positives all happen to rank first.
    """
    true = np.linspace(0, 1, 10_001)
    shape = (1 - true) / (2 - true) + true / (1 + true)
    variance = true * (1 - true) * (1 + ((positives + negatives) / 2 - 1) * shape)
    plausible = true[np.square(true - auc) <= Z**2 * variance / (positives * negatives)]
    return float(plausible.min(initial=auc)), float(plausible.max(initial=auc))


def loss_interval(loss: float, log_error: float, n_units: float) -> Interval:
    """A t interval on the log scale. Its upper end has Johnson's allowance for skew."""
    t = t_quantile(n_units - 1)
    upper = t + _SKEW * (2 * t**2 + 1) / (6 * math.sqrt(n_units))
    return loss * math.exp(-t * log_error), loss * math.exp(min(upper * log_error, 20))


def resampled(scorer: Scorer, results: Results, most_draws: int) -> dict[str, Interval]:
    """Each metric's bootstrap interval, widened to the jackknife's where the units are few."""
    units = units_of(results)
    weights = results.row_weights
    cells = max(len(results), 1_000) * results.outputs.shape[1]
    n_draws = int(np.clip(_BOOTSTRAP_CELLS // cells, 100, most_draws))
    intervals = _bootstrap(scorer, weights, units, n_draws)
    if effective_rows(totals_by(units, weights)) < MANY:
        for name, interval in _jackknife(scorer, weights, units).items():
            intervals[name] = hull(interval, intervals.get(name))
    return intervals


def _bootstrap(
    scorer: Scorer, weights: Floats, units: Integers, n_draws: int
) -> dict[str, Interval]:
    """Seeded percentile intervals, for each metric that most resamples of the units define."""
    random = np.random.default_rng(0)
    n_units = units.max() + 1
    draws = []
    for _ in range(n_draws):
        drawn = random.integers(n_units, size=n_units)
        reweighted = weights * np.bincount(drawn, minlength=n_units)[units]
        if reweighted.any():
            draws.append(scorer(reweighted))
    defined = {name: [d[name] for d in draws if d[name] is not None] for name in draws[0]}
    return {
        name: tuple(np.quantile(np.array(values), [0.025, 0.975]).tolist())
        for name, values in defined.items()
        if 2 * len(values) > len(draws)
    }


def _jackknife(scorer: Scorer, weights: Floats, units: Integers) -> dict[str, Interval]:
    """The t intervals from leaving each unit out. The lightest of many go out in bundles."""
    ranks = np.argsort(np.argsort(-totals_by(units, weights), kind="stable"))
    bundles = (ranks % MANY)[units]
    totals = totals_by(bundles, weights)
    left_out = [scorer(weights * (bundles != bundle)) for bundle in np.flatnonzero(totals)]
    n_units = max(effective_rows(totals), FEWEST_UNITS)
    intervals = {}
    for name, value in scorer(weights).items():
        others = [each[name] for each in left_out if each[name] is not None]
        if value is not None and len(others) > 1:
            intervals[name] = _t_interval(name, np.array([value, *others]), n_units)
    return intervals


def _t_interval(name: str, values: Floats, n_units: float) -> Interval:
    """The interval from a metric and then its leave-one-out values, on a near-normal scale."""

    def error(scaled: Floats) -> float:
        size = np.abs(scaled).max() or 1.0
        return float(size * math.sqrt(len(scaled) - 2) * np.std(scaled[1:] / size))

    def symmetric(scaled: Floats) -> Floats:
        margin = t_quantile(n_units - 1) * error(scaled)
        return np.array([scaled[0] - margin, scaled[0] + margin])

    if name == "bias":
        ends = symmetric(values)
    elif name in _SHARES and 0 < values.min() <= values.max() < 1:
        ends = (1 + np.tanh(symmetric(np.log(values / (1 - values))) / 2)) / 2
    elif name in _SHARES:
        ends = symmetric(values).clip(0, 1)
    else:
        losses = 1 - values if name == "r2" else values
        if losses.min() > 0:
            ends = np.array(loss_interval(losses[0], error(np.log(losses)), n_units))
        else:
            ends = symmetric(losses).clip(0)
        ends = 1 - ends if name == "r2" else ends
    return float(ends.min()), float(ends.max())
