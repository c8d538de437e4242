"""What the report opens with: a verdict on the metric that suits the model, and any large gap."""

from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation import baselines
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.groups import Gap, GroupMetrics, largest_gaps
from peoplecli.evaluation.intervals import FEWEST_UNITS, Estimate, count_units, units_of
from peoplecli.evaluation.metrics import row_losses
from peoplecli.messages import amount, decimal, format_metric, metric_title, percent, quoted
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target

Standing = Literal["better", "unclear", "worse", "untested"]

RARE_SHARE = 0.2
# The four-fifths rule of thumb for selection rates, and a like margin for rates of error.
_FOUR_FIFTHS, _LARGE_DIFFERENCE = 0.8, 0.1
_HEADLINES: dict[Standing, str] = {
    "better": "Clearly better than {}",
    "unclear": "Not shown to be better than {}",
    "worse": "Worse than {}",
    "untested": "Not tested on rows that it had not seen",
}


@dataclass(frozen=True)
class Verdict:
    """How the model stands against a `rival`, with the sentences that give the figures."""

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


def _paired(own: Floats, rival: Floats, results: Results) -> Standing:
    """Compares two losses row by row, which shows gains that are small beside the rows' noise."""
    if count_units(results) < FEWEST_UNITS:
        return "unclear"
    saved = Estimate.of(rival - own, results.row_weights, units_of(results))
    if saved.is_above_zero():
        return "better"
    return "worse" if replace(saved, mean=-saved.mean).is_above_zero() else "unclear"


def _against(result: Evaluation, metric: str, chance: float) -> Standing:
    low, high = result.intervals.get(metric, (chance, chance))
    return "better" if low > chance else "worse" if high < chance else "unclear"


def _figure(result: Evaluation, metric: str) -> str:
    """A metric's value, with its interval if it has one."""
    ends = [format_metric(metric, end) for end in result.intervals.get(metric, ())]
    around = f" (allowing for chance, {' to '.join(ends)})" if ends else ""
    return format_metric(metric, getattr(result, metric)) + around


def _on(result: Evaluation) -> str:
    return f"On {result.rows:,} {result.source},"


def _of_series(result: Evaluation, results: Results, naive: dict[str, Floats]) -> Verdict:
    best = min(naive, key=lambda name: result.baselines[name] or 0)
    own, rival = (np.abs(each - results.targets) for each in (results.outputs[:, 0], naive[best]))
    others = ", and ".join(
        f"{baselines.TITLES[name]} is off by {amount(result.baselines[name], 4)}" for name in naive
    )
    sentences = [
        f"{_on(result)} it is off by {_figure(result, 'mae')} on average.",
        f"With no model, repeating {others}.",
    ]
    return Verdict(_paired(own, rival, results), f"repeating {baselines.TITLES[best]}", sentences)


def _of_numbers(target: Regression, result: Evaluation, results: Results) -> Verdict:
    exposures = np.ones(len(results)) if results.exposures is None else results.exposures
    guesses = (result.baseline_prediction or 0) * exposures
    rival = target.objective.losses(results.targets, guesses)
    metric = result.main_metric
    guess = "one rate for every row" if result.exposure else "one guess for every row"
    sentences = [
        f"{_on(result)} its {metric_title(metric, result.loss_title)} is "
        f"{_figure(result, metric)}, "
        f"against {format_metric(metric, result.baselines[metric])} for {guess}."
    ]
    if target.quantile is not None:
        sentences.append(
            f"Of the targets, {100 * target.quantile:.4g}% should lie at or below their "
            f"prediction, and {_figure(result, 'share_below')} do."
        )
    elif target.objective.positive:
        predicted, actual = results.row_weights @ np.c_[results.outputs[:, 0], results.targets]
        sentences.append(
            f"Its predictions add up to {amount(predicted, 4)}, and the targets to "
            f"{amount(actual, 4)}."
        )
    elif target.objective.predicts_mean:
        sentences.append(f"It is off by {amount(result.mae, 4)} on average.")
    return Verdict(_paired(row_losses(target, results), rival, results), guess, sentences)


def _of_classes(target: Classification, result: Evaluation, results: Results) -> Verdict:
    commonest = result.baseline_class or ""
    own = target.decide(results.outputs) != results.targets
    rival = results.targets != target.classes.index(commonest)
    sentences = [
        f"{_on(result)} it is right {_figure(result, 'accuracy')} of the time.",
        f"Always guessing {quoted(commonest)} would be right "
        f"{percent(result.baseline_accuracy)} of the time.",
        f"The log loss of its probabilities is {decimal(result.log_loss)}, against "
        f"{decimal(result.baseline_log_loss)} for the classes' training shares.",
    ]
    standing = _paired(own.astype(float), rival.astype(float), results)
    return Verdict(standing, f"always guessing {quoted(commonest)}", sentences)


def _of_a_rare_class(target: Classification, result: Evaluation, results: Results) -> Verdict:
    at = 1 - target.classes.index(result.baseline_class or "")
    rare, name, share = result.per_class[at], quoted(target.classes[at]), _share(result, at)
    sentences = [
        f"{_on(result)} it ranks with a ROC AUC of {_figure(result, 'roc_auc')}, where chance "
        f"gives 0.5. Its average precision for {name} is {decimal(rare.average_precision)}, "
        f"where chance gives {decimal(share)}.",
        f"Only {rare.rows:,} of the rows are {name} ({percent(share)}), so an accuracy of "
        f"{percent(result.accuracy)} says little.",
        _flags(target, result, results, at),
    ]
    return Verdict(_against(result, "roc_auc", 0.5), f"chance at ranking {name}", sentences)


def _of_a_rule(target: Classification, result: Evaluation, results: Results) -> Verdict:
    at, name = target.positive_index or 0, quoted(target.positive or "")
    sentences = [
        f"{_on(result)} the precision of its rule is {_figure(result, 'precision')}, and its "
        f"recall {_figure(result, 'recall')}.",
        _flags(target, result, results, at),
        f"Of rows flagged at random, {percent(_share(result, at))} would be {name}.",
    ]
    standing = _against(result, "precision", _share(result, at))
    return Verdict(standing, f"flagging rows as {name} at random", sentences)


def _of_costs(target: Classification, result: Evaluation, results: Results) -> Verdict:
    costs = target.class_costs[results.targets]
    best = int(np.bincount(results.targets, costs * results.row_weights).argmax())
    own, rival = (
        costs * (said != results.targets) for said in (target.decide(results.outputs), best)
    )
    guess = f"always guessing {quoted(target.classes[best])}"
    sentences = [
        f"{_on(result)} the expected cost of its rule is {_figure(result, 'expected_cost')} a "
        f"row, against {decimal(result.baselines['expected_cost'])} for {guess}.",
        target.describe_rule(),
    ]
    if (at := target.positive_index) is not None:
        sentences.append(_flags(target, result, results, at))
    return Verdict(_paired(own, rival, results), guess, sentences)


def _share(result: Evaluation, at: int) -> float:
    return sum(result.confusion[at]) / sum(map(sum, result.confusion))


def _flags(target: Classification, result: Evaluation, results: Results, at: int) -> str:
    own, flagged = result.per_class[at], float(np.mean(target.decide(results.outputs) == at))
    if not flagged:
        advice = 'The command "people decide" chooses one that does.'
        return f"Its rule flags no row as {quoted(own.label)}. {advice}"
    return (
        f"Its rule flags {percent(flagged)} of the rows as {quoted(own.label)}. That finds "
        f"{percent(own.recall)} of them, and {percent(own.precision)} of the flags are right."
    )


def large_gaps(by: str, groups: list[GroupMetrics]) -> list[str]:
    """A sentence for each gap that is large and beyond chance, with the share flagged first."""
    named, found = {group.group: group for group in groups}, []
    gaps = sorted(largest_gaps(groups), key=lambda g: (g.metric != "positive_rate", -g.difference))
    for gap in (gap for gap in gaps if gap.interval[0] > 0 and not gap.small):
        if words := _if_large(gap, named[gap.highest], named[gap.lowest]):
            found.append(f"By {quoted(by)}, {words}.")
    return found


def _if_large(gap: Gap, highest: GroupMetrics, lowest: GroupMetrics) -> str | None:
    high, low = getattr(highest, gap.metric), getattr(lowest, gap.metric)

    def between(first: str, second: str) -> str:
        return f"{first} for {quoted(gap.highest)} and {second} for {quoted(gap.lowest)}"

    if gap.metric == "positive_rate":
        actual = " and ".join(f"{group.actual:.1%}" for group in (highest, lowest))
        what = f"the share flagged as {quoted(highest.positive or '')}"
        words = f"{what} is {between(percent(high), percent(low))}; the actual rates are {actual}"
        return words if low < _FOUR_FIFTHS * high else None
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
