"""What the report opens with: a verdict on the metric that suits the model, and any large gap."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.groups import Gap, GroupMetrics, largest_gaps
from peoplecli.evaluation.intervals import FEWEST_UNITS, can_pair, paired_difference
from peoplecli.evaluation.metrics import baseline_results, main_losses
from peoplecli.forecasting import baselines
from peoplecli.messages import amount, decimal, format_metric, metric_title, percent, quoted
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target

Standing = Literal["better", "unclear", "worse", "untested"]

RARE_SHARE = 0.2
# What makes a gap between groups large. For shares flagged, it is the four-fifths rule of thumb.
_FOUR_FIFTHS = 0.8
_LARGE_RATE_GAP = 0.1
_LARGE_BIAS_GAP_IN_MAES = 0.5
_LARGE_ERROR_RATIO = 2
_HEADLINES: dict[Standing, str] = {
    "better": "Clearly better than {}",
    "unclear": "Not shown to be better than {}",
    "worse": "Worse than {}",
    "untested": "Not tested on rows that it had not seen",
}


@dataclass(frozen=True)
class Verdict:
    """How the model stands against a `rival`, such as a baseline, with sentences of figures."""

    standing: Standing
    rival: str
    sentences: list[str]

    @property
    def headline(self) -> str:
        return _HEADLINES[self.standing].format(self.rival)


def judge(target: Target, result: Evaluation, results: Results, *, has_rule: bool) -> Verdict:
    """The verdict on the metric that suits the model. `has_rule` means that a user chose a rule."""
    if isinstance(target, Regression):
        naive = baselines.of(results)
        if naive and target.quantile in (None, 0.5):
            return _judge_forecasts(result, results, naive)
        return _judge_regression(target, result, results)
    if target.costs:
        return _judge_cost(target, result, results)
    if has_rule and target.positive is not None:
        return _judge_rule(target, result, results)
    if target.positive is not None and (result.baseline_accuracy or 0) > 1 - RARE_SHARE:
        return _judge_ranking(target, result, results)
    return _judge_accuracy(target, result, results)


def _paired_standing(losses: Floats, rival_losses: Floats, results: Results) -> Standing:
    """Compares two losses row by row, which shows gains that are small beside the rows' noise."""
    if not can_pair(results, FEWEST_UNITS):
        return "unclear"
    improvement = paired_difference(rival_losses, losses, results)
    if abs(improvement.mean) <= improvement.margin():
        return "unclear"
    return "better" if improvement.mean > 0 else "worse"


def _standing_against_chance(result: Evaluation, metric: str, chance: float) -> Standing:
    low, high = result.intervals[metric] or (chance, chance)
    if low > chance:
        return "better"
    return "worse" if high < chance else "unclear"


def _with_interval(result: Evaluation, metric: str) -> str:
    """A metric's value, with its interval if it has one."""
    ends = [format_metric(metric, end) for end in result.intervals[metric] or ()]
    interval = f" (allowing for chance, {' to '.join(ends)})" if ends else ""
    return format_metric(metric, getattr(result, metric)) + interval


def _on_rows(result: Evaluation) -> str:
    return f"On {result.rows:,} {result.source},"


def _judge_forecasts(result: Evaluation, results: Results, naive: dict[str, Floats]) -> Verdict:
    best = min(naive, key=lambda name: result.baselines[name] or 0)
    losses = np.abs(results.outputs[:, 0] - results.targets)
    rival_losses = np.abs(naive[best] - results.targets)
    naive_errors = ", and ".join(
        f"{baselines.TITLES[name]} is off by {amount(result.baselines[name], 4)}" for name in naive
    )
    sentences = [
        f"{_on_rows(result)} it is off by {_with_interval(result, 'mae')} on average, "
        f"which is {percent(result.wape)} of the targets.",
        f"With no model, repeating {naive_errors}.",
    ]
    return Verdict(
        _paired_standing(losses, rival_losses, results),
        f"repeating {baselines.TITLES[best]}",
        sentences,
    )


def _judge_regression(target: Regression, result: Evaluation, results: Results) -> Verdict:
    rival_losses = main_losses(target, baseline_results(target, results))
    metric = result.main_metric
    guess = "one rate for every row" if result.exposure else "one guess for every row"
    sentences = [
        f"{_on_rows(result)} its {metric_title(metric, result.loss_title)} is "
        f"{_with_interval(result, metric)}, "
        f"against {format_metric(metric, result.baselines[metric])} for {guess}."
    ]
    if target.quantile is not None:
        sentences.append(
            f"Of the targets, {100 * target.quantile:.4g}% should lie at or below their "
            f"prediction, and {_with_interval(result, 'share_below')} do."
        )
    elif target.objective.positive:
        predicted, actual = results.row_weights @ np.c_[results.outputs[:, 0], results.targets]
        sentences.append(
            f"Its predictions add up to {amount(predicted, 4)}, and the targets to "
            f"{amount(actual, 4)}."
        )
    elif target.objective.predicts_mean:
        sentences.append(f"It is off by {amount(result.mae, 4)} on average.")
    return Verdict(
        _paired_standing(main_losses(target, results), rival_losses, results), guess, sentences
    )


def _judge_accuracy(target: Classification, result: Evaluation, results: Results) -> Verdict:
    commonest = result.baseline_class or ""
    losses = target.decide(results.outputs) != results.targets
    rival_losses = results.targets != target.classes.index(commonest)
    sentences = [
        f"{_on_rows(result)} it is right {_with_interval(result, 'accuracy')} of the time.",
        f"Always guessing {quoted(commonest)} would be right "
        f"{percent(result.baseline_accuracy)} of the time.",
        f"The log loss of its probabilities is {decimal(result.log_loss)}, against "
        f"{decimal(result.baseline_log_loss)} for the classes' training shares.",
    ]
    standing = _paired_standing(losses.astype(float), rival_losses.astype(float), results)
    return Verdict(standing, f"always guessing {quoted(commonest)}", sentences)


def _judge_ranking(target: Classification, result: Evaluation, results: Results) -> Verdict:
    """For a rare class, where accuracy says little."""
    index = 1 - target.classes.index(result.baseline_class or "")
    rare = result.per_class[index]
    name = quoted(rare.label)
    share = _class_share(result, index)
    sentences = [
        f"{_on_rows(result)} it ranks with a ROC AUC of {_with_interval(result, 'roc_auc')}, where "
        f"chance gives 0.5. Its average precision for {name} is {decimal(rare.average_precision)}, "
        f"where chance gives {decimal(share)}.",
        f"Only {rare.rows:,} of the rows are {name} ({percent(share)}), so an accuracy of "
        f"{percent(result.accuracy)} says little.",
        _describe_flagging(target, result, results, index),
    ]
    return Verdict(
        _standing_against_chance(result, "roc_auc", 0.5), f"chance at ranking {name}", sentences
    )


def _judge_rule(target: Classification, result: Evaluation, results: Results) -> Verdict:
    index = target.positive_index or 0
    name = quoted(target.classes[index])
    sentences = [
        f"{_on_rows(result)} the precision of its rule is {_with_interval(result, 'precision')}, "
        f"and its recall {_with_interval(result, 'recall')}.",
        _describe_flagging(target, result, results, index),
        f"Of rows flagged at random, {percent(_class_share(result, index))} would be {name}.",
    ]
    standing = _standing_against_chance(result, "precision", _class_share(result, index))
    return Verdict(standing, f"flagging rows as {name} at random", sentences)


def _judge_cost(target: Classification, result: Evaluation, results: Results) -> Verdict:
    costs = target.class_costs[results.targets]
    best = int(np.bincount(results.targets, costs * results.row_weights).argmax())
    losses = costs * (target.decide(results.outputs) != results.targets)
    rival_losses = costs * (best != results.targets)
    guess = f"always guessing {quoted(target.classes[best])}"
    sentences = [
        f"{_on_rows(result)} the expected cost of its rule is "
        f"{_with_interval(result, 'expected_cost')} a row, "
        f"against {decimal(result.baselines['expected_cost'])} for {guess}.",
        target.describe_rule(),
    ]
    if target.positive_index is not None:
        sentences.append(_describe_flagging(target, result, results, target.positive_index))
    return Verdict(_paired_standing(losses, rival_losses, results), guess, sentences)


def _class_share(result: Evaluation, index: int) -> float:
    return sum(result.confusion[index]) / sum(map(sum, result.confusion))


def _describe_flagging(
    target: Classification, result: Evaluation, results: Results, index: int
) -> str:
    metrics = result.per_class[index]
    flagged = float(np.mean(target.decide(results.outputs) == index))
    if not flagged:
        advice = 'The command "people decide" chooses one that does.'
        return f"Its rule flags no row as {quoted(metrics.label)}. {advice}"
    return (
        f"Its rule flags {percent(flagged)} of the rows as {quoted(metrics.label)}. That finds "
        f"{percent(metrics.recall)} of them, and {percent(metrics.precision)} of the flags are "
        "right."
    )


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
    high = getattr(highest, gap.metric)
    low = getattr(lowest, gap.metric)
    if not highest.classes:
        values = _by_group(gap, format_metric(gap.metric, high), format_metric(gap.metric, low))
        return f"{metric_title(gap.metric, highest.loss_title)} is {values}"
    values = _by_group(gap, percent(high), percent(low))
    if gap.metric != "positive_rate":
        return f"the {gap.metric.replace('_', ' ')} is {values}"
    text = (
        f"the share flagged as {quoted(highest.positive or '')} is {values}; "
        f"the actual rates are {highest.actual:.1%} and {lowest.actual:.1%}"
    )
    if low >= _FOUR_FIFTHS * high:
        text += f". The shares not flagged stand at {(1 - high) / (1 - low):.2f} to 1"
    return text


def _by_group(gap: Gap, high: str, low: str) -> str:
    return f"{high} for {quoted(gap.highest)} and {low} for {quoted(gap.lowest)}"
