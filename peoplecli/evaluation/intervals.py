"""95% confidence intervals: of a share, of a mean, of an area under a curve, and by resampling.

Rows of one group or series are not independent, so each of those counts as one unit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.model.model import Results
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import Figures

Interval = tuple[float, float]

FEWEST_UNITS = 5
# Past this many units, or rows of the rarer class, the bootstrap needs no correction.
MANY = 100
_Z = NormalDist().inv_cdf(0.975)
# A few units seldom include the bad ones that make a loss skewed, so this much skew is assumed.
_SKEW = 1.5
_BOOTSTRAP_CELLS = 5_000_000
_SHARES = ("accuracy", "precision", "recall", "f1", "roc_auc", "average_precision", "share_below")


def units_of(results: Results) -> Integers:
    """Each row's independent unit, numbered from 0: its group, its series, or the row itself."""
    shared = results.groups if results.groups is not None else results.series
    return np.arange(len(results)) if shared is None else np.unique(shared, return_inverse=True)[1]


def count_units(results: Results) -> int:
    return int(np.count_nonzero(_totals(units_of(results), results.row_weights)))


def _totals(units: Integers, values: Floats) -> Floats:
    return np.bincount(units, values).astype(np.float64)


@lru_cache(maxsize=64)
def student(freedom: float, tail: float = 0.025) -> float:
    """The value that Student's t passes with the probability `tail`, to three digits or more.

    Importing SciPy's would slow every `train`, and the light install has none.
    """
    freedom = min(freedom, 10_000)
    # The angle whose cotangent is t / sqrt(freedom) has a power of its sine as its density.
    edges = np.linspace(0, math.pi / 2, 8_193)
    mass = np.cumsum(np.sin((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    angle = np.interp(2 * tail * mass[-1], np.append(0, mass), edges)
    return math.sqrt(freedom) / math.tan(angle)


def hull(*intervals: Interval | None) -> Interval:
    ends = [end for interval in intervals if interval for end in interval]
    return min(ends), max(ends)


@dataclass(frozen=True)
class Estimate:
    """A mean, its standard error, and the degrees of freedom of that error."""

    mean: float
    error: float
    freedom: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, units: Integers) -> "Estimate":
        """The weighted mean, with Bell and McCaffrey's error on the effective number of units.

        For equal, independent rows that is the t-test's own. It takes two units or more.
        """
        weights = weights / weights.sum()
        mean, shares = float(weights @ values), _totals(units, weights)
        # A heavy unit pulls the mean to itself, which hides that share of its deviation.
        deviations = _totals(units, weights * (values - mean))
        deviations = deviations / np.sqrt(np.maximum(1 - shares, 1e-12))
        size = float(np.abs(deviations).max()) or 1.0  # Squares could overflow or vanish.
        error = size * float(np.linalg.norm(deviations / size))
        return cls(mean, error, max(effective_rows(shares) - 1, 1))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent means, with Welch's degrees of freedom."""
        error = math.hypot(self.error, other.error)
        inverse = sum((each.error / (error or 1)) ** 4 / each.freedom for each in (self, other))
        return Estimate(self.mean - other.mean, error, 1 / inverse if inverse else 1)

    def is_above_zero(self, alpha: float = 0.025) -> bool:
        """A one-sided t-test."""
        return self.mean > student(self.freedom, alpha) * self.error


def wilson(count: float, total: float) -> Interval:
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - half if count else 0.0), (centre + half if count < total else 1.0)


def proportion(
    happened: Flags, among: Flags | slice, weights: Floats
) -> tuple[float, Interval] | tuple[None, None]:
    """The weighted share of some rows in which something happened, and its interval."""
    happened, weights = happened[among], weights[among]
    if not weights.any():
        return None, None
    share, total = min(float(weights[happened].sum() / weights.sum()), 1), effective_rows(weights)
    return share, wilson(share * total, total)


def newcombe(high: float, around_high: Interval, low: float, around_low: Interval) -> Interval:
    """The interval for `high - low`, from the two figures' own intervals."""
    below = math.hypot(high - around_high[0], around_low[1] - low)
    above = math.hypot(around_high[1] - high, low - around_low[0])
    return high - low - below, high - low + above


def auc_score_interval(auc: float, positives: float, negatives: float) -> Interval:
    """Newcombe's score interval for a ROC AUC: the true values under which `auc` is no surprise.

    Like Wilson's, it keeps a width where a few positives all happen to rank first.
    """
    true = np.linspace(0, 1, 10_001)
    shape = (1 - true) / (2 - true) + true / (1 + true)
    variance = true * (1 - true) * (1 + ((positives + negatives) / 2 - 1) * shape)
    plausible = true[np.square(true - auc) <= _Z**2 * variance / (positives * negatives)]
    return float(plausible.min(initial=auc)), float(plausible.max(initial=auc))


def resampled(
    figures: Callable[[Floats], Figures], results: Results, most: int = 1_000
) -> dict[str, Interval]:
    """Each metric's bootstrap interval, widened to the jackknife's where the units are few."""
    units, weights = units_of(results), results.row_weights
    cells = max(len(results), 1_000) * results.outputs.shape[1]
    draws = int(np.clip(_BOOTSTRAP_CELLS // cells, 100, most))
    intervals = bootstrap(figures, weights, units, draws)
    if effective_rows(_totals(units, weights)) < MANY:
        for name, around in jackknife(figures, weights, units).items():
            intervals[name] = hull(around, intervals.get(name))
    return intervals


def bootstrap(
    figures: Callable[[Floats], Figures], weights: Floats, units: Integers, n_draws: int
) -> dict[str, Interval]:
    """Seeded percentile intervals, for each metric that most resamples of the units define."""
    random, n_units, draws = np.random.default_rng(0), units.max() + 1, []
    for _ in range(n_draws):
        drawn = random.integers(n_units, size=n_units)
        if (reweighted := weights * np.bincount(drawn, minlength=n_units)[units]).any():
            draws.append(figures(reweighted))
    defined = {name: [d[name] for d in draws if d[name] is not None] for name in draws[0]}
    return {
        name: tuple(np.quantile(np.array(values), [0.025, 0.975]).tolist())
        for name, values in defined.items()
        if 2 * len(values) > len(draws)
    }


def jackknife(
    figures: Callable[[Floats], Figures], weights: Floats, units: Integers
) -> dict[str, Interval]:
    """Student's t intervals from leaving each unit out. The lightest of many go out in bundles."""
    totals = _totals(units, weights)
    bundles = np.argsort(np.argsort(-totals, kind="stable")) % MANY
    totals, units = _totals(bundles, totals), bundles[units]
    left_out = [figures(weights * (units != unit)) for unit in np.flatnonzero(totals)]
    n_units, intervals = max(effective_rows(totals), FEWEST_UNITS), {}
    for name, value in figures(weights).items():
        others = [each[name] for each in left_out if each[name] is not None]
        if value is not None and len(others) > 1:
            intervals[name] = _t_interval(name, np.array([value, *others]), n_units)
    return intervals


def loss_interval(loss: float, log_error: float, n_units: float) -> Interval:
    """Student's interval on the log scale. Its upper end has Johnson's allowance for skew."""
    t = student(n_units - 1)
    upper = t + _SKEW * (2 * t**2 + 1) / (6 * math.sqrt(n_units))
    return loss * math.exp(-t * log_error), loss * math.exp(min(upper * log_error, 20))


def _t_interval(name: str, values: Floats, n_units: float) -> Interval:
    """From a metric and then its leave-one-out values, on a scale where it is near normal."""

    def error(scaled: Floats) -> float:
        size = np.abs(scaled).max() or 1.0
        return float(size * math.sqrt(len(scaled) - 2) * np.std(scaled[1:] / size))

    def around(scaled: Floats) -> Floats:
        reach = student(n_units - 1) * error(scaled)
        return np.array([scaled[0] - reach, scaled[0] + reach])

    if name == "bias":
        ends = around(values)
    elif name in _SHARES and 0 < values.min() <= values.max() < 1:
        ends = (1 + np.tanh(around(np.log(values / (1 - values))) / 2)) / 2
    elif name in _SHARES:
        ends = around(values).clip(0, 1)
    else:
        losses = 1 - values if name == "r2" else values
        if losses.min() > 0:
            ends = np.array(loss_interval(losses[0], error(np.log(losses)), n_units))
        else:
            ends = around(losses).clip(0)
        ends = 1 - ends if name == "r2" else ends
    return float(ends.min()), float(ends.max())
