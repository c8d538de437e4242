"""Judgements that allow for chance: how a model stands against a guess, and large gaps."""

from dataclasses import replace
from typing import Literal, NamedTuple, cast

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.groups import Gap, GroupMetrics, largest_gaps
from peoplecli.evaluation.intervals import FEWEST_UNITS, can_pair, paired_difference
from peoplecli.evaluation.metrics import baseline_results, main_losses
from peoplecli.forecasting import baselines
from peoplecli.messages import format_metric, metric_title, percent, quoted
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target

Standing = Literal["better", "ahead", "unclear", "behind", "worse", "untested"]

_HEADLINES: dict[Standing, str] = {
    "better": "Clearly better than {}",
    "ahead": "Better than {}, though that may be chance",
    "unclear": "Not clearly better than {}",
    "behind": "No better than {}",
    "worse": "Worse than {}",
    "untested": "Not tested on rows that it had not seen",
}
# A model is "ahead" if its loss is under this share of its rival's, though that may be chance.
_AHEAD_LOSS_RATIO = 0.9
# What makes a gap between groups large. For shares flagged, it is the four-fifths rule of thumb.
_FOUR_FIFTHS = 0.8
_LARGE_RATE_GAP = 0.1
_LARGE_BIAS_GAP_IN_MAES = 0.5
_LARGE_ERROR_RATIO = 2


class Verdict(NamedTuple):
    """How the model stands against a `rival`, which is what one could do without a model."""

    standing: Standing
    rival: str

    @property
    def headline(self) -> str:
        return _HEADLINES[self.standing].format(self.rival)


def judge(target: Target, result: Evaluation, results: Results) -> Verdict:
    """The verdict on these results. The `target` has the rule and the prior that were tested."""
    if isinstance(target, Regression):
        return _judge_numbers(target, result, results)
    if target.positive is not None and not target.costs:
        return _judge_probabilities(target, result, results)
    costs = target.class_costs[results.targets]
    best = int(np.bincount(results.targets, costs * results.row_weights).argmax())
    losses = costs * (target.decide(results.outputs) != results.targets)
    standing = _standing(losses, costs * (best != results.targets), results)
    return Verdict(standing, f"always guessing {quoted(target.classes[best])}")


def _judge_numbers(target: Regression, result: Evaluation, results: Results) -> Verdict:
    naive = baselines.of(results)
    if naive and target.quantile in (None, 0.5):
        best = min(naive, key=lambda name: result.baselines[name] or 0)
        errors = np.abs(results.outputs[:, 0] - results.targets)
        standing = _standing(errors, np.abs(naive[best] - results.targets), results)
        return Verdict(standing, f"repeating {baselines.TITLES[best]}")
    rival_losses = main_losses(target, baseline_results(target, results))
    standing = _standing(main_losses(target, results), rival_losses, results)
    return Verdict(standing, f"one {'rate' if result.exposure else 'guess'} for every row")


def _judge_probabilities(target: Classification, result: Evaluation, results: Results) -> Verdict:
    """By log loss, as accuracy says little of a rare class. Its ranking may settle a doubt."""
    shares = target.prior or np.sum(result.confusion, axis=1) / np.sum(result.confusion)
    guessed = replace(results, outputs=np.tile(shares, (len(results), 1)))
    standing = _standing(main_losses(target, results), main_losses(target, guessed), results)
    least_auc, _ = result.intervals["roc_auc"] or (0, 1)
    has_lower_loss = (result.log_loss or 0) < (result.baseline_log_loss or 0)
    return Verdict("better" if has_lower_loss and least_auc > 0.5 else standing, "guessing")


def _standing(losses: Floats, rival_losses: Floats, results: Results) -> Standing:
    """Compares two losses row by row, which shows gains that are small beside the rows' noise."""
    if can_pair(results, FEWEST_UNITS):
        improvement = paired_difference(rival_losses, losses, results)
        if abs(improvement.mean) > improvement.margin():
            return "better" if improvement.mean > 0 else "worse"
    loss, rival_loss = results.row_weights @ np.c_[losses, rival_losses]
    if loss >= rival_loss:
        return "behind"
    return "ahead" if loss < _AHEAD_LOSS_RATIO * rival_loss else "unclear"


def large_gaps(by: str, groups: list[GroupMetrics]) -> list[str]:
    """A sentence for each gap that is large and beyond chance, with the share flagged first."""
    by_name = {group.group: group for group in groups}
    gaps = largest_gaps(groups, simultaneous=True)
    gaps.sort(key=lambda gap: (gap.metric != "positive_rate", -gap.difference))
    sentences = []
    for gap in gaps:
        highest = by_name[gap.highest]
        lowest = by_name[gap.lowest]
        if gap.interval[0] > 0 and not gap.small and _is_large(gap, highest, lowest):
            sentences.append(f"By {quoted(by)}, {_describe_gap(gap, highest, lowest)}.")
    return sentences


def _is_large(gap: Gap, highest: GroupMetrics, lowest: GroupMetrics) -> bool:
    high: float = getattr(highest, gap.metric)
    low: float = getattr(lowest, gap.metric)
    if gap.metric == "positive_rate":
        # The rule is about the favourable outcome, which may be to be flagged or not to be.
        return low < _FOUR_FIFTHS * high or 1 - high < _FOUR_FIFTHS * (1 - low)
    if highest.classes or gap.metric == "share_below":
        return gap.difference >= _LARGE_RATE_GAP
    if gap.metric == "bias":
        return gap.difference > _LARGE_BIAS_GAP_IN_MAES * max(highest.mae or 0, lowest.mae or 0)
    # A group with larger targets is allowed errors that are larger in proportion.
    larger = cast(float, highest.actual)
    smaller = cast(float, lowest.actual)
    scale = larger / smaller if larger > smaller > 0 else 1
    return high > _LARGE_ERROR_RATIO * scale * low


def _describe_gap(gap: Gap, highest: GroupMetrics, lowest: GroupMetrics) -> str:
    def compared(metric: str) -> str:
        ends = [getattr(group, metric) for group in (highest, lowest)]
        high, low = (
            percent(end) if highest.classes else format_metric(metric, end) for end in ends
        )
        return f"{high} for {quoted(gap.highest)} and {low} for {quoted(gap.lowest)}"

    if not highest.classes:
        return f"{metric_title(gap.metric, highest.loss_title)} is {compared(gap.metric)}"
    if gap.metric != "positive_rate":
        return f"the {gap.metric.replace('_', ' ')} is {compared(gap.metric)}"
    return (
        f"the share flagged as {quoted(highest.positive or '')} is {compared(gap.metric)}, "
        f"where the actual shares are {highest.actual:.1%} and {lowest.actual:.1%}"
    )
