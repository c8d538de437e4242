"""Whether a model does worse on new rows than on its own test rows: `--fail-if-worse`.

Throughout, `new` is the results on the new rows, and `test` those on the test rows.
"""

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

# The probability of a false alarm, which is divided among the tests that are made (Bonferroni).
_ALPHA = 0.025
# Series are tested twice: in the target's units, and all at one scale.
_SERIES_ALPHA = _ALPHA / 2
_FEWEST_PERIODS = 3


class Change(NamedTuple):
    """Whether the model is significantly `worse`, and the `values` behind that, in words."""

    worse: bool
    values: str


def measure_change(target: Target, new: Results, test: Results) -> Change:
    """Compares the main metric on new rows with that on the test rows.

    Forecasts are compared on the series that both have, and rates at the same exposures.
    """
    matched_series = _on_shared_series(new, test)
    if matched_series:
        new, test = matched_series
    new_losses = main_losses(target, new)
    if new.exposures is None:
        test_losses = main_losses(target, test)
    else:
        test_losses = _losses_at_exposures(target, test, new.exposures)
    values = _describe(target, new, test)
    if matched_series:
        worse = _series_loss_rose(new_losses, new, test_losses, test)
        return Change(worse, f"on the same series, {values}")
    if np.count_nonzero(new.row_weights) < 2 or np.count_nonzero(test.row_weights) < 2:
        return Change(False, values)
    if _loss_rose(target, new_losses, new, test_losses, test):
        return Change(True, values)
    if new.exposures is None or target.objective is None:
        return Change(False, values)
    if target.objective.predicts_mean:
        drift = _describe_drift_in_totals(new, test)
        if drift:
            return Change(True, drift)
    return Change(False, f"{values}, which depends on the rows' exposures too")


def _describe(target: Target, new: Results, test: Results) -> str:
    metric = target.main_metric
    title = metric_title(metric, target.objective.title if target.objective else None)
    new_value = scorer_of(target, new)(new.row_weights)[metric]
    test_value = scorer_of(target, test)(test.row_weights)[metric]
    return (
        f"{title} is {format_metric(metric, new_value)}, "
        f"and was {format_metric(metric, test_value)}"
    )


def _loss_rose(
    target: Target, new_losses: Floats, new: Results, test_losses: Floats, test: Results
) -> bool:
    """Whether the 95% interval of the ratio of two independent mean losses lies above 1.

    The margins of the two means add in quadrature, on the log scale.
    """
    new_loss, (new_lower_end, _) = mean_loss(target, new_losses, new)
    test_loss, (_, test_upper_end) = mean_loss(target, test_losses, test)
    if not new_lower_end or not test_loss:
        return new_lower_end > test_upper_end
    new_margin = math.log(new_loss / new_lower_end)
    test_margin = math.log(test_upper_end / test_loss)
    if len(new) > len(test):
        # A small test set may hold none of the rare, large losses, which makes its margin too
        # narrow. The new rows' margin, rescaled to its size, is a floor.
        size_ratio = count_units(new) / max(count_units(test), FEWEST_UNITS)
        test_margin = max(test_margin, new_margin * math.sqrt(size_ratio))
    return math.log(new_loss / test_loss) > math.hypot(new_margin, test_margin)


# Series.


def _on_shared_series(new: Results, test: Results) -> tuple[Results, Results] | None:
    """The rows of the series that both have, with each series' share of the weight as in `new`."""
    if new.series is None or test.series is None:
        return None
    keys = np.intersect1d(new.series[new.row_weights > 0], test.series[test.row_weights > 0])
    if not len(keys):
        return None
    new = _on_series(new, keys)
    test = _on_series(test, keys)
    reweighting = _series_contributions(new) / _series_contributions(test)
    return new, replace(test, weights=test.row_weights * reweighting[test.series])


def _on_series(results: Results, keys: Integers) -> Results:
    """The rows of the series in the sorted `keys`, which are renumbered from 0."""
    assert results.series is not None
    rows = np.flatnonzero(np.isin(results.series, keys))
    return replace(results[rows], series=np.searchsorted(keys, results.series[rows]))


def _series_contributions(results: Results, values: Floats | float = 1.0) -> Floats:
    """What each series adds to the weighted mean of `values`; by default, its share of weight."""
    assert results.series is not None
    return totals_by(results.series, results.row_weights / results.row_weights.sum() * values)


def _series_loss_rose(new_losses: Floats, new: Results, test_losses: Floats, test: Results) -> bool:
    """Whether the mean loss rose significantly, both across periods and across series.

    Each series is compared with itself. The test is made twice: in the target's units, which finds
    a failure of one large series, and with all at one scale, which finds a rise in most of them.
    """
    new_by_series = _series_contributions(new, new_losses)
    test_by_series = _series_contributions(test, test_losses)
    if new_by_series.sum() <= test_by_series.sum() or not test_by_series.any():
        return bool(new_by_series.sum() > test_by_series.sum())
    new_share = len(new) / (len(new) + len(test))
    pooled_by_series = new_share * new_by_series + (1 - new_share) * test_by_series
    has_loss = pooled_by_series > 0
    relative_changes = (new_by_series - test_by_series)[has_loss] / pooled_by_series[has_loss]
    in_target_units = np.ones(len(pooled_by_series))
    at_one_scale = _series_contributions(new) / np.where(has_loss, pooled_by_series, np.inf)
    for scales in (in_target_units, at_one_scale):
        log_ratio = math.log((scales @ new_by_series) / (scales @ test_by_series))
        scaled_new_losses = new_losses * scales[new.series]
        scaled_test_losses = test_losses * scales[test.series]
        if log_ratio <= _margin_over_periods(scaled_new_losses, new, scaled_test_losses, test):
            continue
        if has_loss.sum() < FEWEST_UNITS:
            return True
        shares = (scales * pooled_by_series)[has_loss] / (scales @ pooled_by_series)
        relative_change = Estimate.over_series(relative_changes, shares)
        # The log ratio and the mean relative change agree for a small rise. Either can understate
        # a large one, so the larger is tested.
        if max(log_ratio, relative_change.mean) > relative_change.margin(_SERIES_ALPHA):
            return True
    return False


def _margin_over_periods(
    new_losses: Floats, new: Results, test_losses: Floats, test: Results
) -> float:
    """The margin of error of log(new mean loss / test mean loss), with periods as the units."""
    new_estimate = _relative_to_mean(new_losses, new, units_of(new))
    test_estimate = _relative_to_mean(test_losses, test, units_of(test))
    n_new_units = count_units(new)
    n_test_units = count_units(test)
    if min(n_new_units, n_test_units) >= _FEWEST_PERIODS:
        return (new_estimate - test_estimate).margin(_SERIES_ALPHA)
    # One side has too few periods to estimate a variance, so the other's serves for both. If that
    # has few too, the variance comes from the single test rows.
    if max(n_new_units, n_test_units) < FEWEST_UNITS:
        by_row = _relative_to_mean(test_losses, test, np.arange(len(test)))
        row_margin = by_row.margin(_SERIES_ALPHA) * math.sqrt(len(test))
    elif n_new_units >= n_test_units:
        row_margin = new_estimate.margin(_SERIES_ALPHA) * math.sqrt(len(new))
    else:
        row_margin = test_estimate.margin(_SERIES_ALPHA) * math.sqrt(len(test))
    # A mean of few losses is skewed, but its cube root is near normal (Wilson and Hilferty).
    new_margin = 3 * math.log1p(row_margin / math.sqrt(len(new)) / 3)
    test_margin = row_margin / math.sqrt(len(test))
    return math.hypot(new_margin, test_margin)


def _relative_to_mean(losses: Floats, results: Results, units: Integers) -> Estimate:
    """The mean loss in units of itself: 1, with its relative standard error."""
    loss = Estimate.of(losses, results.row_weights, units)
    return Estimate(1.0, loss.relative_error, loss.degrees_of_freedom)


# Exposure.


def _losses_at_exposures(target: Target, test: Results, exposures: Floats) -> Floats:
    """An upper bound on the losses that the test rows would have at these other exposures.

    Rows are matched by the rank of their exposure, and r is the new exposure over the old. A loss
    from a wrong rate becomes loss(r * target, r * prediction), and a loss from noise becomes that
    over r. The larger of the two is taken.
    """
    assert test.exposures is not None
    ranks = np.argsort(np.argsort(test.exposures, kind="stable"))
    matched_ranks = ((ranks + 0.5) / len(test) * len(exposures)).astype(int)
    matched_exposures = np.sort(exposures)[matched_ranks]
    is_exposed = (matched_exposures > 0) & (test.exposures > 0)
    ratios = np.divide(matched_exposures, test.exposures, out=np.ones(len(test)), where=is_exposed)
    rescaled = Results(test.targets * ratios, test.outputs * ratios[:, None])
    return np.asarray(main_losses(target, rescaled) / np.minimum(ratios, 1))


def _describe_drift_in_totals(new: Results, test: Results) -> str | None:
    """Says where the actual-to-expected ratio has moved significantly away from 1, if anywhere.

    Unlike a loss, that ratio does not depend on the exposures. A change of level shows in all the
    rows, and a loss of skill in those with the higher or the lower predicted rates.
    """
    median_rate = float(np.nanmedian(_predicted_rates(test)))
    rate_ranges = {
        "": (0, math.inf),
        "in the rows with the higher predicted rates, ": (median_rate, math.inf),
        "in the rows with the lower predicted rates, ": (0, median_rate),
    }
    for where, (low, high) in rate_ranges.items():
        new_part = _with_rates_between(new, low, high)
        test_part = _with_rates_between(test, low, high)
        if min(count_units(new_part), count_units(test_part)) < FEWEST_UNITS:
            continue
        new_ratio, new_expected = _actual_to_expected(new_part)
        test_ratio, test_expected = _actual_to_expected(test_part)
        # If all the new targets happen to be 0, so is their standard error. The test rows' error,
        # rescaled to the new total, is a floor.
        error_floor = test_ratio.standard_error * math.sqrt(test_expected / new_expected)
        difference = new_ratio.with_error_at_least(error_floor) - test_ratio
        margin = difference.margin(_ALPHA / (2 * len(rate_ranges)))
        if abs(new_ratio.mean - 1) - abs(test_ratio.mean - 1) > margin:
            return (
                f"{where}the targets total {new_ratio.mean:.2f} times the predictions, "
                f"and totalled {test_ratio.mean:.2f} times"
            )
    return None


def _predicted_rates(results: Results) -> Floats:
    """Each prediction over its exposure, or NaN where that is 0."""
    assert results.exposures is not None
    exposures = np.where(results.exposures > 0, results.exposures, np.nan)
    return np.asarray(results.outputs[:, 0] / exposures)


def _with_rates_between(results: Results, low: float, high: float) -> Results:
    rates = _predicted_rates(results)
    return results[np.flatnonzero((rates > low) & (rates <= high))]


def _actual_to_expected(results: Results) -> tuple[Estimate, float]:
    """The ratio sum(targets) / sum(predictions), and the sum of the predictions."""
    expected = results.outputs[:, 0].astype(np.float64)
    ratio = Estimate.of(
        results.targets / expected, results.row_weights * expected, units_of(results)
    )
    return ratio, float(expected.sum())
