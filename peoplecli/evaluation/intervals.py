"""95% intervals for shares and their differences."""

import math
from statistics import NormalDist

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def share(count: int, total: int) -> float | None:
    return count / total if total else None


def wilson(count: int, total: int) -> Interval:
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - half if count else 0.0), (centre + half if count < total else 1.0)


def wilson_if_defined(count: int, total: int) -> Interval | None:
    return wilson(count, total) if total else None


def newcombe(high: float, around_high: Interval, low: float, around_low: Interval) -> Interval:
    """The interval for `high - low`, from the two shares' Wilson intervals."""
    below = math.hypot(high - around_high[0], around_low[1] - low)
    above = math.hypot(around_high[1] - high, low - around_low[0])
    return high - low - below, high - low + above
