"""The report's first screen in the job's own terms: how good a model is, and what drives it."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from peoplecli.display import effects as views
from peoplecli.evaluation.decisions import ThresholdCurve
from peoplecli.evaluation.effects import Effect
from peoplecli.evaluation.evaluate import Evaluation
from peoplecli.evaluation.grids import FEWEST_NAMED
from peoplecli.messages import amount, format_metric, metric_title, percent, quoted
from peoplecli.model.model import Results
from peoplecli.reporting import plots
from peoplecli.tasks import Classification, Target

_MAX_TALLIES = 5
# A rule that finds less than this share of its class is set beside one that finds this share.
_AMPLE_RECALL = 0.8
# An end of a curve counts as its peak if it lies within this share of the curve's range from it.
_PEAK_TOLERANCE = 0.15


class Tally(NamedTuple):
    """A picture of 100 rows as dots, with words for those that the model gets right and wrong."""

    title: str
    n_right: int
    right: str
    wrong: str


class Summary(NamedTuple):
    """How good a model is, what its user should watch, and a picture of that."""

    quality: str
    caveat: str
    picture: plots.Plot | list[Tally]


def summarise(target: Target, result: Evaluation, results: Results) -> Summary:
    if isinstance(target, Classification):
        if target.positive is None:
            return _of_many_classes(result)
        return _of_two_classes(target, result, results)
    if target.statistic == "median" or plots.suits_scatter(result, results):
        return _of_number(target.name, result, results)
    if target.statistic:
        return of_quantile(target.name, result)
    return _of_rate(target.name, result, results)


def _of_100(share: float | None) -> int:
    """A share in hundredths, which is 0 or 100 only for none or all."""
    if not share or share == 1:
        return round(100 * (share or 0))
    return min(max(round(100 * share), 1), 99)


def _of_two_classes(target: Classification, result: Evaluation, results: Results) -> Summary:
    index = cast(int, target.positive_index)
    metrics = result.per_class[index]
    name = quoted(metrics.label)
    if metrics.recall is None:
        quality = f"It gets {_of_100(result.accuracy)} of 100 rows right."
        caveat = f"No row here is {name}, so nothing shows how many of those it finds."
        return Summary(quality, caveat, _class_tallies(result))
    found = _of_100(metrics.recall)
    right = _of_100(metrics.precision)
    rows = f"Of 100 rows where {quoted(target.name)} is {name}"
    tallies = [Tally(rows, found, "found", "missed")]
    quality = f"{rows}, it finds {found}"
    if metrics.precision is None:
        quality += f", as its rule flags no row as {name}."
    else:
        chance = _of_100(sum(result.confusion[index]) / np.sum(result.confusion))
        quality += f". Of 100 that it flags, {right} are {name}, against {chance} by chance."
        tallies.append(Tally(f"Of 100 rows that it flags as {name}", right, "right", "wrong"))
    caveat = f"It misses {100 - found} in 100 of the {name} rows"
    if found >= 100 * _AMPLE_RECALL:
        return Summary(quality, f"{caveat}, and {100 - right} in 100 flags are wrong.", tallies)
    curve = ThresholdCurve(target, results)
    wider = curve.at(curve.for_recall(_AMPLE_RECALL))
    caveat += (
        f". To find {_AMPLE_RECALL:.0%} of them, it would have to flag {_of_100(wider.flagged)}% "
        f"of all rows, and {_of_100(wider.precision)} in 100 flags would be right."
    )
    return Summary(quality, caveat, tallies)


def _of_many_classes(result: Evaluation) -> Summary:
    quality = (
        f"It gets {_of_100(result.accuracy)} of 100 rows right, where always guessing "
        f"{quoted(result.baseline_class or '')} gets {_of_100(result.baseline_accuracy)}."
    )
    mistakes = np.array(result.confusion)
    np.fill_diagonal(mistakes, 0)
    if not mistakes.any():
        return Summary(quality, "It made no mistake here, which is rare.", _class_tallies(result))
    classes = result.per_class
    weakest = min(
        np.flatnonzero(mistakes.any(axis=1)),
        key=lambda index: (classes[index].rows < FEWEST_NAMED, classes[index].recall),
    )
    caveat = (
        f"It finds {_of_100(classes[weakest].recall)} in 100 of the "
        f"{quoted(result.classes[weakest])} rows, and most often mistakes them for "
        f"{quoted(result.classes[mistakes[weakest].argmax()])}."
    )
    return Summary(quality, caveat, _class_tallies(result))


def _class_tallies(result: Evaluation) -> list[Tally]:
    """A tally for each of the commonest classes."""
    present = [metrics for metrics in result.per_class if metrics.recall is not None]
    commonest = sorted(present, key=lambda metrics: -metrics.rows)[:_MAX_TALLIES]
    return [
        Tally(f"Of 100 rows that are {quoted(each.label)}", _of_100(each.recall), "found", "missed")
        for each in commonest
    ]


def _of_number(name: str, result: Evaluation, results: Results) -> Summary:
    naive = result.best_naive_forecast
    guess = amount(result.baseline_prediction, 4)
    rival = f"repeating {naive}" if naive else f"always guessing {guess}"
    rival_mae = result.naive_forecasts[naive] if naive else result.baseline_mae or 0
    quality = (
        f"Its prediction of {quoted(name)} is off by {amount(result.mae, 4)} on average, against "
        f"{amount(rival_mae, 4)} for {rival}."
    )
    metric = result.main_metric
    loss = getattr(result, metric)
    rival_loss = result.baselines[metric] or 0
    if not naive and (loss < rival_loss) != ((result.mae or 0) < rival_mae):
        quality += (
            f" But it is judged by its {metric_title(metric, result.loss_title)}, which is "
            f"{format_metric(metric, loss)} against {format_metric(metric, rival_loss)}."
        )
    errors = np.abs(results.outputs[:, 0] - results.targets)
    typical, large = np.quantile(
        errors, [0.5, 0.9], weights=results.row_weights, method="inverted_cdf"
    )
    caveat = (
        f"Half of its predictions are within {amount(typical, 3)}, but one in ten is off by "
        f"{amount(large, 3)} or more."
    )
    return Summary(quality, caveat, plots.scatter_plot(results))


def of_quantile(name: str, result: Evaluation) -> Summary:
    quantile = cast(float, result.quantile)
    quality = (
        f"Of the values of {quoted(name)}, {100 * quantile:.4g}% should be at or below their "
        f"prediction, and {percent(result.share_below)} are."
    )
    limit = "an upper" if quantile > 0.5 else "a lower"
    bias = result.bias or 0
    caveat = (
        f"It predicts {limit} limit and not a typical value: on average it lies "
        f"{amount(abs(bias), 3)} {'above' if bias > 0 else 'below'} the actual one."
    )
    return Summary(quality, caveat, plots.decile_plot(result))


def _of_rate(name: str, result: Evaluation, results: Results) -> Summary:
    """For a target that has an exposure or is mostly 0, where one row's error says little."""
    deciles = result.deciles or []
    unit = "a unit of exposure" if result.exposure else "a row"
    quality = (
        f"In the tenth of the rows that it rates highest, {quoted(name)} is "
        f"{amount(deciles[-1].actual, 3)} for {unit}, against {amount(deciles[0].actual, 3)} in "
        "the tenth that it rates lowest."
    )
    predicted, actual = results.row_weights @ np.c_[results.outputs[:, 0], results.targets]
    caveat = (
        "It predicts what many such rows average, and not what one will do. Here its predictions "
        f"add up to {amount(predicted, 4)}, and the actual values to {amount(actual, 4)}."
    )
    return Summary(quality, caveat, plots.decile_plot(result))


def describe_drivers(target: Target, effects: Mapping[str, Effect], *, sign: int) -> str:
    """A sentence on these columns' effects. A `sign` of -1 means they are the other class's."""
    if not effects:
        return "No column clearly helps it."
    peaks = {quoted(name): _peak(effect, sign) for name, effect in effects.items()}
    if not all(peaks.values()):
        return f"It relies most on {_joined(list(peaks))}."
    subject = f"{quoted(target.positive or target.name)} is "
    subject += "likeliest" if target.classes else "highest"
    return f"{subject} where {_joined([f'{name} {peak}' for name, peak in peaks.items()])}."


def _peak(effect: Effect, sign: int) -> str | None:
    """Where an effect is highest, such as "is low". None if that has no one answer."""
    if isinstance(effect.predictions, dict):
        return None
    heights = sign * np.array(effect.predictions)
    if views.is_curve(effect):
        is_near_peak = heights >= heights.max() - _PEAK_TOLERANCE * np.ptp(heights)
        if is_near_peak[0] != is_near_peak[-1]:
            ends = ("is early", "is late") if effect.kind == "date" else ("is low", "is high")
            return ends[int(is_near_peak[-1])]
        return f"is about {views.format_value(effect.values[heights.argmax()])}"
    common = np.flatnonzero(np.array(effect.rows) >= FEWEST_NAMED)
    if len(common) < 2:
        return None
    value = effect.values[common[heights[common].argmax()]]
    verb = "holds" if effect.kind == "text" else "is"
    return f"{verb} {quoted(value) if isinstance(value, str) else amount(value)}"


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
