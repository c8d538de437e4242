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
# The four-fifths rule of thumb for selection rates, and a like margin for rates of error.
_FOUR_FIFTHS = 0.8
_LARGE_DIFFERENCE = 0.1
_HEADLINES: dict[Standing, str] = {
    "better": "Clearly better than {}",
    "unclear": "Not shown to be better than {}",
    "worse": "Worse than {}",
    "untested": "Not tested on rows that it had not seen",
}


@dataclass(frozen=True)
class Verdict:
    """How the model stands against a `rival`, with the sentences that give the metrics."""

    standing: Standing
    rival: str
    sentences: list[str]

    @property
    def headline(self) -> str:
        return _HEADLINES[self.standing].format(self.rival)


def judge(target: Target, result: Evaluation, results: Results, *, has_rule: bool) -> Verdict:
    """The verdict under `target`, whose rule was chosen by someone if it `has_rule`."""
    if isinstance(target, Regression):
        naive = baselines.of(results)
        if naive and target.quantile in (None, 0.5):
            return _of_series(result, results, naive)
        return _of_numbers(target, result, results)
    if target.costs:
        return _of_costs(target, result, results)
    if has_rule and target.positive is not None:
        return _of_a_rule(target, result, results)
    if target.positive is not None and (result.baseline_accuracy or 0) > 1 - RARE_SHARE:
        return _of_a_rare_class(target, result, results)
    return _of_classes(target, result, results)


def _paired(losses: Floats, rival_losses: Floats, results: Results) -> Standing:
    """Compares two losses row by row, which shows gains that are small beside the rows' noise."""
    if not can_pair(results, FEWEST_UNITS):
        return "unclear"
    saved = paired_difference(rival_losses, losses, results)
    if abs(saved.mean) <= saved.margin():
        return "unclear"
    return "better" if saved.mean > 0 else "worse"


def _against(result: Evaluation, metric: str, chance: float) -> Standing:
    low, high = result.intervals[metric] or (chance, chance)
    return "better" if low > chance else "worse" if high < chance else "unclear"


def _with_interval(result: Evaluation, metric: str) -> str:
    """A metric's value, with its interval if it has one."""
    ends = [format_metric(metric, end) for end in result.intervals[metric] or ()]
    interval = f" (allowing for chance, {' to '.join(ends)})" if ends else ""
    return format_metric(metric, getattr(result, metric)) + interval


def _on(result: Evaluation) -> str:
    return f"On {result.rows:,} {result.source},"


def _of_series(result: Evaluation, results: Results, naive: dict[str, Floats]) -> Verdict:
    best = min(naive, key=lambda name: result.baselines[name] or 0)
    losses = np.abs(results.outputs[:, 0] - results.targets)
    rival = np.abs(naive[best] - results.targets)
    others = ", and ".join(
        f"{baselines.TITLES[name]} is off by {amount(result.baselines[name], 4)}" for name in naive
    )
    sentences = [
        f"{_on(result)} it is off by {_with_interval(result, 'mae')} on average, "
        f"which is {percent(result.wape)} of the targets.",
        f"With no model, repeating {others}.",
    ]
    return Verdict(
        _paired(losses, rival, results), f"repeating {baselines.TITLES[best]}", sentences
    )


def _of_numbers(target: Regression, result: Evaluation, results: Results) -> Verdict:
    rival = main_losses(target, baseline_results(target, results))
    metric = result.main_metric
    guess = "one rate for every row" if result.exposure else "one guess for every row"
    sentences = [
        f"{_on(result)} its {metric_title(metric, result.loss_title)} is "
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
    return Verdict(_paired(main_losses(target, results), rival, results), guess, sentences)


def _of_classes(target: Classification, result: Evaluation, results: Results) -> Verdict:
    commonest = result.baseline_class or ""
    losses = target.decide(results.outputs) != results.targets
    rival = results.targets != target.classes.index(commonest)
    sentences = [
        f"{_on(result)} it is right {_with_interval(result, 'accuracy')} of the time.",
        f"Always guessing {quoted(commonest)} would be right "
        f"{percent(result.baseline_accuracy)} of the time.",
        f"The log loss of its probabilities is {decimal(result.log_loss)}, against "
        f"{decimal(result.baseline_log_loss)} for the classes' training shares.",
    ]
    standing = _paired(losses.astype(float), rival.astype(float), results)
    return Verdict(standing, f"always guessing {quoted(commonest)}", sentences)


def _of_a_rare_class(target: Classification, result: Evaluation, results: Results) -> Verdict:
    at = 1 - target.classes.index(result.baseline_class or "")
    rare = result.per_class[at]
    name = quoted(rare.label)
    share = _share(result, at)
    sentences = [
        f"{_on(result)} it ranks with a ROC AUC of {_with_interval(result, 'roc_auc')}, where "
        f"chance gives 0.5. Its average precision for {name} is {decimal(rare.average_precision)}, "
        f"where chance gives {decimal(share)}.",
        f"Only {rare.rows:,} of the rows are {name} ({percent(share)}), so an accuracy of "
        f"{percent(result.accuracy)} says little.",
        _flags(target, result, results, at),
    ]
    return Verdict(_against(result, "roc_auc", 0.5), f"chance at ranking {name}", sentences)


def _of_a_rule(target: Classification, result: Evaluation, results: Results) -> Verdict:
    at = target.positive_index or 0
    name = quoted(target.classes[at])
    sentences = [
        f"{_on(result)} the precision of its rule is {_with_interval(result, 'precision')}, and "
        f"its recall {_with_interval(result, 'recall')}.",
        _flags(target, result, results, at),
        f"Of rows flagged at random, {percent(_share(result, at))} would be {name}.",
    ]
    standing = _against(result, "precision", _share(result, at))
    return Verdict(standing, f"flagging rows as {name} at random", sentences)


def _of_costs(target: Classification, result: Evaluation, results: Results) -> Verdict:
    costs = target.class_costs[results.targets]
    best = int(np.bincount(results.targets, costs * results.row_weights).argmax())
    losses = costs * (target.decide(results.outputs) != results.targets)
    rival = costs * (best != results.targets)
    guess = f"always guessing {quoted(target.classes[best])}"
    sentences = [
        f"{_on(result)} the expected cost of its rule is {_with_interval(result, 'expected_cost')} "
        f"a row, against {decimal(result.baselines['expected_cost'])} for {guess}.",
        target.describe_rule(),
    ]
    if (at := target.positive_index) is not None:
        sentences.append(_flags(target, result, results, at))
    return Verdict(_paired(losses, rival, results), guess, sentences)


def _share(result: Evaluation, at: int) -> float:
    return sum(result.confusion[at]) / sum(map(sum, result.confusion))


def _flags(target: Classification, result: Evaluation, results: Results, at: int) -> str:
    metrics = result.per_class[at]
    flagged = float(np.mean(target.decide(results.outputs) == at))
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
    named = {group.group: group for group in groups}
    gaps = largest_gaps(groups, simultaneous=True)
    gaps.sort(key=lambda gap: (gap.metric != "positive_rate", -gap.difference))
    found = []
    for gap in (gap for gap in gaps if gap.interval[0] > 0 and not gap.small):
        if words := _if_large(gap, named[gap.highest], named[gap.lowest]):
            found.append(f"By {quoted(by)}, {words}.")
    return found


def _if_large(gap: Gap, highest: GroupMetrics, lowest: GroupMetrics) -> str | None:
    high = getattr(highest, gap.metric)
    low = getattr(lowest, gap.metric)

    def between(first: str, second: str) -> str:
        return f"{first} for {quoted(gap.highest)} and {second} for {quoted(gap.lowest)}"

    if gap.metric == "positive_rate":
        actual = " and ".join(f"{group.actual:.1%}" for group in (highest, lowest))
        what = f"the share flagged as {quoted(highest.positive or '')}"
        words = f"{what} is {between(percent(high), percent(low))}; the actual rates are {actual}"
        if low < _FOUR_FIFTHS * high:
            return words
        # The rule is about the favourable outcome, which may as well be to go unflagged.
        if 1 - high < _FOUR_FIFTHS * (1 - low):
            return f"{words}. The shares not flagged stand at {(1 - high) / (1 - low):.2f} to 1"
        return None
    if highest.classes:
        words = f"the {gap.metric.replace('_', ' ')} is {between(percent(high), percent(low))}"
        return words if gap.difference >= _LARGE_DIFFERENCE else None
    words = f"{metric_title(gap.metric, highest.loss_title)} is "
    words += between(*(format_metric(gap.metric, each) for each in (high, low)))
    if gap.metric == "share_below":
        return words if gap.difference >= _LARGE_DIFFERENCE else None
    if gap.metric == "bias":
        return words if gap.difference > max(highest.mae or 0, lowest.mae or 0) / 2 else None
    # Where the target is many times as large, so are its errors.
    larger, smaller = (cast(float, group.actual) for group in (highest, lowest))
    scale = larger / smaller if larger > smaller > 0 else 1
    return words if high > 2 * scale * low else None
