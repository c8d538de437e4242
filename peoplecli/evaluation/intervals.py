"""95% intervals: Wilson's for a share, Newcombe's for a difference, and the bootstrap."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.model.model import Results
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import Figures

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)
_BOOTSTRAP_CELLS = 5_000_000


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


def bootstrap(
    figures: Callable[[Floats], Figures], results: Results, most: int = 1_000
) -> dict[str, Interval]:
    """Seeded percentile intervals, for each metric that most resamples define.

    Groups of rows are resampled whole, because their rows are not independent.
    """
    random, weights = np.random.default_rng(0), results.row_weights
    units = np.arange(len(results)) if results.groups is None else results.groups
    distinct, units = np.unique(units, return_inverse=True)
    cells = max(len(results), 1_000) * results.outputs.shape[1]
    draws = []
    for _ in range(int(np.clip(_BOOTSTRAP_CELLS // cells, 100, most))):
        drawn = random.integers(len(distinct), size=len(distinct))
        if (resampled := weights * np.bincount(drawn, minlength=len(distinct))[units]).any():
            draws.append(figures(resampled))
    defined = {name: [d[name] for d in draws if d[name] is not None] for name in draws[0]}
    return {
        name: tuple(np.quantile(np.array(values), [0.025, 0.975]).tolist())
        for name, values in defined.items()
        if 2 * len(values) > len(draws)
    }
