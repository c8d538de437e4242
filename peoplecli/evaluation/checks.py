"""Warnings about a model's results: copies that flatter it, baselines that beat it, and bias."""

import numpy as np

from peoplecli.evaluation.evidence import Evidence, own_evidence
from peoplecli.evaluation.intervals import Estimate
from peoplecli.evaluation.metrics import Metrics, count_repeats, measure, scorer_of
from peoplecli.events import Note, Progress
from peoplecli.messages import amount, counted, format_metric, metric_title, percent
from peoplecli.model.model import Model, Results
from peoplecli.tasks import Target
from peoplecli.tasks.losses import Objective

# Copies flatter a model if its loss on the other rows is this many times its loss on all.
_FLATTERING_RATIO = 1.1
_FEWEST_OTHER_ROWS = 30
# From this share of new rows, copies get a warning even if they do not flatter the model.
_WARNING_SHARE = 0.2
_SIGNIFICANT_STANDARD_ERRORS = 3


def check_test_results(model: Model, progress: Progress) -> None:
    """Gives the warnings that `evaluate` would on a fitted model's test rows, if it has any."""
    results = model.results("test")
    if results is None:
        return
    evidence = own_evidence(model, results, "test rows", "test")
    target = evidence.with_tested_prior(model.card.schema.target)
    check_copies(model.name, target, evidence, progress)
    metrics = measure(model.name, target, results, resamples=0)
    check_metrics(target, metrics, evidence, progress)


def check_metrics(target: Target, metrics: Metrics, evidence: Evidence, progress: Progress) -> None:
    """Warns where a baseline or a naive forecast wins, or where bias is most of the error."""
    # A quantile other than the median is not meant to have a low MAE.
    if metrics.naive_forecasts and target.quantile in (None, 0.5):
        _check_naive_forecasts(metrics, evidence.source, progress)
    else:
        _check_baseline(metrics, evidence.source, progress)
    if target.objective is not None:
        _check_bias(target.objective, metrics, evidence, progress)


def _check_baseline(metrics: Metrics, source: str, progress: Progress) -> None:
    metric = metrics.main_metric
    value = getattr(metrics, metric)
    baseline = metrics.baselines[metric]
    if baseline is not None and value > baseline:
        text = (
            f"{metrics.name} does worse than its baseline on the {source}: "
            f"{metric_title(metric, metrics.loss_title)} is {format_metric(metric, value)}, "
            f"and a guess that looks at no column gets {format_metric(metric, baseline)}."
        )
        hint = "The columns may say little, or these rows may differ from those it learnt from."
        progress(Note(text, warning=True, hint=hint))


def _check_naive_forecasts(metrics: Metrics, source: str, progress: Progress) -> None:
    title, naive_mae = min(metrics.naive_forecasts.items(), key=lambda item: item[1])
    if naive_mae < (metrics.mae or 0):
        text = (
            f"{metrics.name} does worse than repeating {title} on the {source}: "
            f"MAE is {amount(metrics.mae, 4)}, and that gets {amount(naive_mae, 4)}."
        )
        progress(Note(text, warning=True))


def _check_bias(
    objective: Objective, metrics: Metrics, evidence: Evidence, progress: Progress
) -> None:
    bias = _significant_bias(objective, evidence.results)
    if metrics.mae is not None and abs(bias) > metrics.mae / 2:
        direction = "high" if bias > 0 else "low"
        text = (
            f"{metrics.name} predicts about {amount(abs(bias), 3)} too {direction} on the "
            f"{evidence.source}. That bias is most of its error, "
            f"as MAE is {amount(metrics.mae, 3)}."
        )
        hint = "Look for a trend, a change in the target's level or unit, or a few extreme targets."
        progress(Note(text, warning=True, hint=hint))


def _significant_bias(objective: Objective, results: Results) -> float:
    """The constant whose subtraction from all predictions fits best; 0 if not significant."""
    weights = results.row_weights
    if np.count_nonzero(weights) < 2:
        return 0.0
    residuals = results.targets - results.outputs[:, 0]
    bias = -objective.best_constant(residuals, weights / weights.max())
    standard_error = Estimate.of(residuals, weights, np.arange(len(results))).standard_error
    return bias if abs(bias) > _SIGNIFICANT_STANDARD_ERRORS * standard_error else 0.0


def check_copies(
    name: str, target: Target, evidence: Evidence, progress: Progress
) -> Metrics | None:
    """Reports if more rows are copies of training rows than chance explains.

    If the copies flatter the model, returns its metrics on the other rows.
    """
    results = evidence.results
    share = evidence.copy_share
    if evidence.split == "train" or results.repeated is None or not share:
        return None
    n_copies = count_repeats(results)
    about = "About " if np.isnan(results.repeated).any() else ""
    text = (
        f"{about}{n_copies:,} of the {len(results):,} {evidence.source} ({percent(share)}) "
        f"are copies of rows that {name} was trained on"
    )
    others = results[np.flatnonzero((results.repeated == 0) & (results.row_weights > 0))]
    if len(others) < _FEWEST_OTHER_ROWS and share > 0.5:
        text += ", so the metrics may flatter it, and too few other rows remain to tell."
        progress(Note(text, warning=True, hint=evidence.copies_hint))
        return None
    if len(others):
        overall_loss = scorer_of(target, results)(results.row_weights)[target.main_metric] or 0
        metrics = measure(name, target, others)
        if getattr(metrics, target.main_metric) > _FLATTERING_RATIO * overall_loss:
            text += f", which flatters it. {_describe_other_rows(metrics, overall_loss)}"
            progress(Note(text, warning=True, hint=evidence.copies_hint))
            return metrics
    if evidence.split is None:
        progress(Note(f"{text}.", warning=share >= _WARNING_SHARE))
    return None


def _describe_other_rows(metrics: Metrics, overall_loss: float) -> str:
    title = metric_title(metrics.main_metric, metrics.loss_title)
    loss = getattr(metrics, metrics.main_metric)
    values = f"{title} is {amount(loss, 3)}, not {amount(overall_loss, 3)}"
    if metrics.classes:
        values += f", and accuracy {percent(metrics.accuracy)}"
    return f"On {counted(metrics.rows, 'other row')}, {values}."
