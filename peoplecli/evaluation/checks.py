"""Warnings about a model's results: copies that flatter it, baselines that beat it, and bias."""

import numpy as np

from peoplecli.evaluation.intervals import Estimate
from peoplecli.evaluation.metrics import Metrics, count_repeats, measure, scorer_of
from peoplecli.evaluation.sources import Evidence, own_evidence
from peoplecli.events import Note, Progress
from peoplecli.messages import amount, counted, format_metric, metric_title, percent
from peoplecli.model.model import Model, Results
from peoplecli.tasks import Target
from peoplecli.tasks.losses import Objective

_FEWEST_OTHERS = 30
# Copies flatter a model if its loss on the other rows is so many times its loss on all.
_FLATTERED = 1.1


def check_test_results(model: Model, progress: Progress) -> None:
    """Gives the warnings that `evaluate` would on a fitted model's test rows, if it has any."""
    if (results := model.results("test")) is None:
        return
    evidence = own_evidence(model, results, "test rows", "test")
    target = model.card.schema.target
    target = target.with_prior(evidence.prior or target.prior)
    check_copies(model.name, target, evidence, progress)
    check_metrics(target, measure(model.name, target, results, resamples=0), evidence, progress)


def check_metrics(target: Target, metrics: Metrics, evidence: Evidence, progress: Progress) -> None:
    """Warns where a baseline or a naive forecast wins, or where bias is most of the error."""
    name = metrics.name
    main = metrics.main_metric
    where = f"on the {evidence.source}"
    value = getattr(metrics, main)
    baseline = metrics.baselines[main]
    if baseline is not None and value > baseline:
        text = (
            f"{name} does worse than its baseline {where}: "
            f"{metric_title(main, metrics.loss_title)} is "
            f"{format_metric(main, value)}, and a guess that looks at no column gets "
            f"{format_metric(main, baseline)}."
        )
        hint = "The columns may say little, or these rows may differ from those it learnt from."
        progress(Note(text, warning=True, hint=hint))
    if target.objective is None or metrics.mae is None:
        return
    # A quantile other than the median is not meant to have a low MAE.
    errors = metrics.naive_forecasts if target.quantile in (None, 0.5) else {}
    if errors and (least := min(errors.values())) < metrics.mae:
        text = (
            f"{name} does worse than repeating {min(errors, key=errors.__getitem__)} {where}: "
            f"MAE is {amount(metrics.mae, 4)}, and that gets {amount(least, 4)}."
        )
        progress(Note(text, warning=True))
    if abs(bias := _clear_bias(target.objective, evidence.results)) > metrics.mae / 2:
        text = (
            f"{name} predicts about {amount(abs(bias), 3)} too {'high' if bias > 0 else 'low'} "
            f"{where}. That bias is most of its error, as MAE is {amount(metrics.mae, 3)}."
        )
        hint = "Look for a trend, a change in the target's level or unit, or a few extreme targets."
        progress(Note(text, warning=True, hint=hint))


def _clear_bias(objective: Objective, results: Results) -> float:
    """How far all predictions lie above their best level; 0 if the rows leave that in doubt."""
    weights = results.row_weights
    residuals = results.targets - results.outputs[:, 0]
    if np.count_nonzero(weights) < 2:
        return 0.0
    bias = -objective.best_constant(residuals, weights / weights.max())
    error = Estimate.of(residuals, weights, np.arange(len(results))).error
    return bias if abs(bias) > 3 * error else 0.0


def check_copies(
    name: str, target: Target, evidence: Evidence, progress: Progress
) -> Metrics | None:
    """Says if rows repeat training rows beyond chance. If that flatters, measures the others."""
    results = evidence.results
    count = count_repeats(results)
    if evidence.split == "train" or results.repeated is None or not count:
        return None
    if (share := count / len(results)) <= 2 * evidence.by_chance + 0.01:
        return None
    about = "About " if np.isnan(results.repeated).any() else ""
    text = f"{about}{count:,} of the {len(results):,} {evidence.source} ({percent(share)}) "
    text += f"are copies of rows that {name} was trained on"
    rest = results[np.flatnonzero((results.repeated == 0) & (results.row_weights > 0))]
    if len(rest) < _FEWEST_OTHERS and share > 0.5:
        text += ", so the metrics may flatter it, and too few other rows remain to tell."
        progress(Note(text, warning=True, hint=evidence.remedy))
        return None
    metric = target.main_metric
    overall = scorer_of(target, results)(results.row_weights)[metric] or 0
    others = measure(name, target, rest) if len(rest) else None
    if others and getattr(others, metric) > _FLATTERED * overall:
        values = (
            f"{metric_title(metric, others.loss_title)} is {amount(getattr(others, metric), 3)}"
        )
        values += f", not {amount(overall, 3)}"
        values += f", and accuracy {percent(others.accuracy)}" if target.classes else ""
        text += f", which flatters it. On {counted(len(rest), 'other row')}, {values}."
        progress(Note(text, warning=True, hint=evidence.remedy))
        return others
    if not evidence.split:
        progress(Note(f"{text}.", warning=share >= 0.2))
    return None
