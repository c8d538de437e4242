"""Whether a model does worse on new rows than on its own test rows: `--fail-if-worse`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.intervals import FEWEST_UNITS, Estimate, count_units, totals_by, units_of
from peoplecli.evaluation.metrics import main_losses, mean_loss, scorer_of
from peoplecli.messages import format_metric, metric_title
from peoplecli.model.model import Results
from peoplecli.tasks import Target

# The chance of a false alarm, which is shared among the tests that are made.
_ALPHA = 0.025
_FEWEST_PERIODS = 3


class Change(NamedTuple):
    """The verdict, and in words the `values` that it rests on."""

    worse: bool
    values: str


def measure_change(target: Target, now: Results, before: Results) -> Change:
    """Compares the main metric on new rows with that on the test rows, like with like."""
    if matched := _on_shared_series(now, before):
        now, before = matched
    losses_now = main_losses(target, now)
    losses_before = main_losses(target, before)
    values = _describe(target, now, before)
    if now.exposures is not None:
        losses_before = _losses_at_exposures(target, before, now.exposures)
    if matched:
        worse = _rose_in_series(losses_now, now, losses_before, before)
        return Change(worse, f"on the same series, {values}")
    if min(np.count_nonzero(each.row_weights) for each in (now, before)) < 2:
        return Change(False, values)
    if _rose(target, losses_now, now, losses_before, before):
        return Change(True, values)
    if now.exposures is None or target.objective is None:
        return Change(False, values)
    if target.objective.predicts_mean and (totals := _drifted_totals(now, before)):
        return Change(True, totals)
    return Change(False, f"{values}, which depends on the rows' exposures too")


def _describe(target: Target, now: Results, before: Results) -> str:
    metric = target.main_metric
    title = metric_title(metric, target.objective.title if target.objective else None)
    later, earlier = (
        format_metric(metric, scorer_of(target, each)(each.row_weights)[metric])
        for each in (now, before)
    )
    return f"{title} is {later}, and was {earlier}"


def _rose(
    target: Target, losses_now: Floats, now: Results, losses_before: Floats, before: Results
) -> bool:
    """Whether the 95% interval of the ratio of two independent mean losses lies above 1."""
    later, (least, _) = mean_loss(target, losses_now, now)
    earlier, (_, most) = mean_loss(target, losses_before, before)
    if not least or not earlier:
        return least > most
    margin_now = math.log(later / least)
    # Few test rows seldom hold the rare, large losses that more new rows show to be usual.
    borrowed = margin_now * math.sqrt(count_units(now) / max(count_units(before), FEWEST_UNITS))
    margin_before = max(math.log(most / earlier), borrowed if len(now) > len(before) else 0)
    return math.log(later / earlier) > math.hypot(margin_now, margin_before)


# Series.


def _on_shared_series(now: Results, before: Results) -> tuple[Results, Results] | None:
    """The rows of the series that both have, numbered from 0 and weighed alike in both."""
    if now.series is None or before.series is None:
        return None
    keys = np.intersect1d(now.series[now.row_weights > 0], before.series[before.row_weights > 0])
    if not len(keys):
        return None
    pair = []
    for results in (now, before):
        assert results.series is not None
        shared = results[np.flatnonzero(np.isin(results.series, keys))]
        assert shared.series is not None
        pair.append(replace(shared, series=np.searchsorted(keys, shared.series)))
    now, before = pair
    factors = _series_shares(now) / _series_shares(before)
    return now, replace(before, weights=before.row_weights * factors[before.series])


def _series_shares(results: Results, values: Floats | float = 1.0) -> Floats:
    """What each series adds to the weighted mean of `values`."""
    assert results.series is not None
    return totals_by(results.series, results.row_weights / results.row_weights.sum() * values)


def _rose_in_series(
    losses_now: Floats, now: Results, losses_before: Floats, before: Results
) -> bool:
    """Whether the mean loss rose, beyond the chance of both the periods and the series.

    Each series is compared with itself. It is tested twice: in the target's units, where one large
    series can fail, and with every series at one scale, where a rise in most of them does.
    """
    later = _series_shares(now, losses_now)
    earlier = _series_shares(before, losses_before)
    if later.sum() <= earlier.sum() or not earlier.any():
        return bool(later.sum() > earlier.sum())
    share_now = len(now) / (len(now) + len(before))
    sizes = share_now * later + (1 - share_now) * earlier
    kept = sizes > 0
    to_one_scale = _series_shares(now) / np.where(kept, sizes, np.inf)
    for scales in (np.ones(len(sizes)), to_one_scale):
        rise = math.log((scales @ later) / (scales @ earlier))
        scaled_now = losses_now * scales[now.series]
        scaled_before = losses_before * scales[before.series]
        if rise <= _margin_over_periods(scaled_now, now, scaled_before, before):
            continue
        if kept.sum() < FEWEST_UNITS:
            return True
        shares = (scales * sizes)[kept] / (scales @ sizes)
        paired = Estimate.over_series((later - earlier)[kept] / sizes[kept], shares)
        # The two measures of a rise agree where it is small, and each understates some large ones.
        if max(rise, paired.mean) > paired.margin(_ALPHA / 2):
            return True
    return False


def _margin_over_periods(
    losses_now: Floats, now: Results, losses_before: Floats, before: Results
) -> float:
    """How far the log ratio of the mean losses could rise by the chance of the periods."""
    later = _relative_error(losses_now, now, units_of(now))
    earlier = _relative_error(losses_before, before, units_of(before))
    if min(count_units(now), count_units(before)) >= _FEWEST_PERIODS:
        return (later - earlier).margin(_ALPHA / 2)
    # Too few periods show nothing of how periods vary, so the longer side speaks for both.
    longer, estimate = max((now, later), (before, earlier), key=lambda side: count_units(side[0]))
    if count_units(longer) < FEWEST_UNITS:
        longer = before
        estimate = _relative_error(losses_before, before, np.arange(len(before)))
    margin = estimate.margin(_ALPHA / 2) * math.sqrt(len(longer))
    # A mean of few losses is skewed, and near normal as its cube root (Wilson and Hilferty).
    margin_now = 3 * math.log1p(margin / math.sqrt(len(now)) / 3)
    return math.hypot(margin_now, margin / math.sqrt(len(before)))


def _relative_error(losses: Floats, results: Results, units: Integers) -> Estimate:
    loss = Estimate.of(losses, results.row_weights, units)
    return Estimate(1.0, loss.error / (loss.mean or 1), loss.degrees_of_freedom)


# Exposure.


def _losses_at_exposures(target: Target, before: Results, exposures: Floats) -> Floats:
    """The largest losses that the test rows could be expected to have at these other exposures.

    Rows are matched by the rank of their exposure. An error in the rate scales with it. The loss
    from noise is that loss over the ratio of the exposures, which is larger for a shorter one.
    """
    assert before.exposures is not None
    ranks = np.argsort(np.argsort(before.exposures, kind="stable"))
    matched = np.sort(exposures)[((ranks + 0.5) / len(before) * len(exposures)).astype(int)]
    is_exposed = (matched > 0) & (before.exposures > 0)
    ratios = np.divide(matched, before.exposures, out=np.ones(len(before)), where=is_exposed)
    scaled = Results(before.targets * ratios, before.outputs * ratios[:, None])
    return np.asarray(main_losses(target, scaled) / np.minimum(ratios, 1))


def _drifted_totals(now: Results, before: Results) -> str | None:
    """Words for the rows whose actual-to-expected ratio has moved away from 1, if any has.

    Unlike a loss, that ratio does not depend on the exposures. A change of level shows in all the
    rows, and a loss of skill in those with the higher or the lower predicted rates.
    """
    median = float(np.nanmedian(_rates(before)))
    parts = {
        "": (0, math.inf),
        "in the rows with the higher predicted rates, ": (median, math.inf),
        "in the rows with the lower predicted rates, ": (0, median),
    }
    for words, (low, high) in parts.items():
        part_now = _with_rates_between(now, low, high)
        part_before = _with_rates_between(before, low, high)
        if min(count_units(part_now), count_units(part_before)) < FEWEST_UNITS:
            continue
        later, expected_now = _actual_to_expected(part_now)
        earlier, expected_before = _actual_to_expected(part_before)
        # New rows that happen to hold no claim look more certain than they are.
        least_error = earlier.error * math.sqrt(expected_before / expected_now)
        later = replace(later, error=max(later.error, least_error))
        margin = (later - earlier).margin(_ALPHA / (2 * len(parts)))
        if abs(later.mean - 1) - abs(earlier.mean - 1) > margin:
            totals = f"the targets total {later.mean:.2f} times the predictions"
            return f"{words}{totals}, and totalled {earlier.mean:.2f} times"
    return None


def _rates(results: Results) -> Floats:
    assert results.exposures is not None
    exposures = np.where(results.exposures > 0, results.exposures, np.nan)
    return np.asarray(results.outputs[:, 0] / exposures)


def _with_rates_between(results: Results, low: float, high: float) -> Results:
    rates = _rates(results)
    return results[np.flatnonzero((rates > low) & (rates <= high))]


def _actual_to_expected(results: Results) -> tuple[Estimate, float]:
    """The targets' total over the predictions', and the predictions' total."""
    expected = results.outputs[:, 0].astype(np.float64)
    ratio = Estimate.of(
        results.targets / expected, results.row_weights * expected, units_of(results)
    )
    return ratio, float(expected.sum())
