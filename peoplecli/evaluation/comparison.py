"""Significance tests between models: across folds, or between two on the same rows."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.display.blocks import displayed
from peoplecli.display.judging import comparison_view
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.checks import check_copies
from peoplecli.evaluation.evidence import gather_evidence
from peoplecli.evaluation.intervals import Estimate, Interval, can_pair, paired_difference
from peoplecli.evaluation.metrics import count_repeats
from peoplecli.events import Progress
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.model import Results
from peoplecli.tables.cells import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.sampling import Sample
from peoplecli.tables.text import STDIN
from peoplecli.tasks import Target

_ALPHA = 0.05
# Each metric, with 1 if higher is better and -1 if lower is.
_DIRECTIONS = {"accuracy": 1, "log_loss": -1, "mae": -1, "rmse": -1, "loss_value": -1}
_WARM_UP_ROWS = 256

# For each candidate and metric, one value for each fold or row, always in one order.
Scores = Mapping[str, Mapping[str, Floats]]


@displayed(None, "name", "accuracy", "log_loss", "mae", "rmse")
@dataclass(frozen=True, kw_only=True)
class CandidateMetrics:
    """A candidate's means over all folds, or rows.

    `seconds` is the median time of one fit, or the time to score the rows. Neither counts start-up.
    """

    name: str
    accuracy: float | None = None
    log_loss: float | None = None
    mae: float | None = None
    rmse: float | None = None
    loss_value: float | None = None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Pair:
    """A test of `a` minus `b` in one metric. The interval and p-value are Bonferroni-adjusted."""

    a: str
    b: str
    metric: str
    difference: float
    interval: Interval
    p_value: float
    winner: str | None


@displayed(comparison_view, "rows", "candidates")
@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Candidates, and the tests between them.

    `folds` and `repeats` are None where saved models were compared on the same rows. `loss` is the
    one objective under which every candidate's `loss_value` is measured.
    `repeated_rows` estimates how many of the rows a candidate had been trained on.
    """

    rows: int
    folds: int | None
    repeats: int | None
    repeated_rows: int | None
    candidates: list[CandidateMetrics]
    pairs: list[Pair]
    loss: str | None = None
    loss_title: str | None = None
    warnings: list[str] = field(default_factory=list)


def common_objective(targets: Sequence[Target]) -> Target:
    """The target under whose objective all of these candidates can be judged fairly.

    That is their own objective if they share one. A deviance is infinite for a prediction of 0, so
    it judges only candidates that all predict above 0. Any other mixture gets MAE and RMSE.
    """
    first = targets[0]
    if first.objective is None:
        return first
    regressions = [target.as_regression() for target in targets]
    if any(target.chosen for target in regressions):
        return first.with_objective("mse", None)
    objectives = {(target.loss, target.quantile) for target in regressions}
    if len(objectives) == 1 or all(target.objective.positive for target in regressions):
        return first
    return first.with_objective("mse", None)


def judged_metrics(judge: Target) -> tuple[str, ...]:
    """The metrics that may name a winner."""
    if judge.objective is None:
        return "accuracy", "log_loss"
    if judge.objective.name == "mse":
        return "mae", "rmse"
    return ("mae",) if judge.objective.name == "mae" else ("loss_value",)


def judged_by(target: Target, judge: Target) -> Target:
    """A candidate's target, under the judge's objective."""
    if judge.objective is None:
        return target
    return target.with_objective(judge.objective.name, judge.quantile)


def candidate_metrics(target: Target, judge: Target, results: Results) -> dict[str, float]:
    """The metrics of a `CandidateMetrics`, on one fold or file."""
    scorer = judged_by(target, judge).scorer(results.targets, results.outputs)
    values = scorer(results.row_weights)
    return {metric: values[metric] or 0.0 for metric in _DIRECTIONS if metric in values}


def judge_folds(
    scores: Scores, test_ratio: float, judge: Target
) -> tuple[list[CandidateMetrics], list[Pair]]:
    """Candidates and their tests, from each fold's `candidate_metrics` and "seconds"."""
    candidates = []
    judged_scores = {}
    for name, by_metric in scores.items():
        means = {
            metric: float(by_metric[metric].mean()) for metric in _DIRECTIONS if metric in by_metric
        }
        # The median, because the first fit in each process pays for its start-up.
        seconds = float(statistics.median_low(by_metric["seconds"]))
        candidates.append(CandidateMetrics(name=name, seconds=seconds, **means))
        judged_scores[name] = {metric: by_metric[metric] for metric in judged_metrics(judge)}
    return candidates, compare_folds(judged_scores, test_ratio)


def compare_folds(scores: Scores, test_ratio: float) -> list[Pair]:
    """Nadeau and Bengio's corrected resampled t-test.

    Folds share training rows, so the standard error over k folds is sd * sqrt(1 / k + test_ratio),
    where `test_ratio` is test rows over training rows.
    """
    tests = _all_tests(scores)
    pairs = []
    for a, b, metric in tests:
        differences = scores[a][metric] - scores[b][metric]
        n_folds = len(differences)
        standard_error = math.sqrt(1 / n_folds + test_ratio) * float(np.std(differences, ddof=1))
        difference = Estimate(float(differences.mean()), standard_error, n_folds - 1)
        pairs.append(_t_test(a, b, metric, difference, len(tests)))
    return pairs


def compare_rows(scores: Scores, results: Results) -> list[Pair]:
    """A paired t-test on the effective number of rows, or of their groups, periods or series."""
    weights = results.row_weights / results.row_weights.sum()
    tests = _all_tests(scores)
    pairs = []
    for a, b, metric in tests:
        first = scores[a][metric]
        second = scores[b][metric]
        scale = 1.0
        if metric == "rmse":  # RMSE(a) - RMSE(b) = (MSE(a) - MSE(b)) / (RMSE(a) + RMSE(b)).
            scale = (math.sqrt(weights @ first) + math.sqrt(weights @ second)) or 1
        difference = paired_difference(first / scale, second / scale, results)
        pairs.append(_t_test(a, b, metric, difference, len(tests)))
    return pairs


def _all_tests(scores: Scores) -> list[tuple[str, str, str]]:
    """Each pair of candidates, with each metric."""
    pairs = itertools.combinations(scores, 2)
    return [(a, b, metric) for a, b in pairs for metric in _DIRECTIONS if metric in scores[a]]


def _t_test(a: str, b: str, metric: str, difference: Estimate, n_tests: int) -> Pair:
    """A two-sided t-test of a difference, with Bonferroni's adjustment for `n_tests`."""
    from scipy import special  # Here, so that the result types load without it.

    mean = difference.mean
    if difference.standard_error:
        t = abs(mean) / difference.standard_error
    else:
        t = math.inf if mean else 0.0
    tail = float(special.stdtr(difference.degrees_of_freedom, -t))
    p_value = min(1.0, 2 * tail * n_tests)
    critical_t = float(special.stdtrit(difference.degrees_of_freedom, 1 - _ALPHA / (2 * n_tests)))
    margin = critical_t * difference.standard_error
    better = a if mean * _DIRECTIONS[metric] > 0 else b
    return Pair(
        a=a,
        b=b,
        metric=metric,
        difference=mean,
        interval=(mean - margin, mean + margin),
        p_value=p_value,
        winner=better if p_value < _ALPHA else None,
    )


def compare_models(
    pair: Sequence[Predictor],
    sources: Sequence[Source],
    options: ReadOptions,
    progress: Progress,
    sample: Sample,
) -> Comparison:
    """Two saved models on the same labelled rows."""
    if not sources or STDIN in map(path_of, sources):
        hint = f"Give {option('data', metavar='FILE')}."
        raise UsageError("Two models are compared on a file that both can read.", hint=hint)
    targets = [predictor.schema.target for predictor in pair]
    _check_same_target(*targets)
    judge = common_objective(targets)
    names = [predictor.name for predictor in pair]
    if names[0] == names[1]:
        names = [f"{names[0]} (first)", f"{names[1]} (second)"]
    evidences = []
    for name, predictor in zip(names, _warmed_up(pair), strict=True):
        evidence = gather_evidence(
            predictor, sources, None, sample=sample, options=options, progress=progress
        )
        check_copies(name, predictor.schema.target, evidence, progress)
        evidences.append(evidence)
    shared = _with_shared_units(evidences[0].results, evidences[1].results)
    candidates = []
    scores = {}
    for name, target, evidence in zip(names, targets, evidences, strict=True):
        results = replace(evidence.results, weights=shared.weights)
        metrics = candidate_metrics(target, judge, results)
        candidates.append(CandidateMetrics(name=name, seconds=evidence.seconds, **metrics))
        row_metrics = judged_by(target, judge).row_metrics(results.targets, results.outputs)
        scores[name] = {metric: row_metrics[metric] for metric in judged_metrics(judge)}
    copy_counts = [count_repeats(evidence.results) for evidence in evidences]
    return Comparison(
        rows=len(shared),
        folds=None,
        repeats=None,
        repeated_rows=max((count for count in copy_counts if count is not None), default=None),
        candidates=candidates,
        pairs=compare_rows(scores, shared),
        loss=judge.objective.name if judge.objective else None,
        loss_title=judge.objective.title if judge.objective else None,
    )


def _check_same_target(a: Target, b: Target) -> None:
    quantile_a = _describe_quantile(a)
    quantile_b = _describe_quantile(b)
    if normalize(a.name) != normalize(b.name) or a.task != b.task or quantile_a != quantile_b:
        raise UsageError(
            f"The models predict different things: {quoted(a.name)} by {a.task}{quantile_a}, and "
            f"{quoted(b.name)} by {b.task}{quantile_b}."
        )


def _describe_quantile(target: Target) -> str:
    """Empty for the median too, which MAE judges like any other point prediction."""
    return "" if target.quantile in (None, 0.5) else f" at the {target.quantile:g} quantile"


def _warmed_up(pair: Sequence[Predictor]) -> Sequence[Predictor]:
    """The models in one engine if possible, and past start-up, so that their times compare."""
    uses_onnx = [isinstance(predictor.engine, OnnxEngine) for predictor in pair]
    models = [predictor.model for predictor in pair if predictor.model]
    if uses_onnx[0] != uses_onnx[1] and len(models) == len(pair):
        pair = [Predictor(model, engine="torch") for model in models]
    for predictor in pair:
        predictor.outputs(predictor.schema.background(_WARM_UP_ROWS))
    return pair


def _with_shared_units(a: Results, b: Results) -> Results:
    """`a`, with the weights, groups and series of `b` where it has none of its own."""
    if len(a) != len(b):
        raise DataError(
            "The two models read different rows of this file, so they cannot be paired."
        )
    shared = replace(
        a,
        weights=b.weights if a.weights is None else a.weights,
        groups=b.groups if a.groups is None else a.groups,
        series=b.series if a.series is None else a.series,
        times=b.times if a.series is None else a.times,
    )
    if not can_pair(shared, fewest_units=2):
        cause = "One row, one group or one period is too little to compare models on."
        raise DataError(cause, hint="Give more.")
    return shared
