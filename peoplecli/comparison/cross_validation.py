"""Repeated stratified cross-validation of several candidates, on identical folds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.comparison.pool import process_pool
from peoplecli.comparison.significance import METRICS, Pair, compare_pairs
from peoplecli.errors import DataError
from peoplecli.evaluation.metrics import log_loss
from peoplecli.events import Advance, Progress, silent
from peoplecli.machine import allowed_cores
from peoplecli.networks.classifier import one_thread
from peoplecli.presets import Preset
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.fitting import examples_of, fit_schema
from peoplecli.training.folds import stratified_folds
from peoplecli.training.loop import fit
from peoplecli.training.recipes import recipe_for
from peoplecli.training.request import Method


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """Means over all folds. `seconds` is the time of one fit."""

    name: str
    accuracy: float
    log_loss: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    rows: int
    folds: int
    repeats: int
    candidates: list[Candidate]
    pairs: list[Pair]


@dataclass(frozen=True)
class _Trial:
    method: Method
    held: Flags


def cross_validate(
    dataset: Dataset,
    preset: Preset | None,
    methods: Sequence[Method],
    *,
    n_folds: int,
    n_repeats: int | None,
    seed: int,
    progress: Progress,
) -> Comparison:
    if len(dataset) < 2 * n_folds:
        raise DataError(f"{len(dataset)} rows are too few for {n_folds} folds. Lower --folds.")
    n_repeats = n_repeats or (5 if len(dataset) <= 2_000 else 2)
    random = np.random.default_rng(seed)
    repeats = [stratified_folds(dataset.labels, n_folds, random) for _ in range(n_repeats)]
    splits = [folds == fold for folds in repeats for fold in range(n_folds)]
    trials = [
        _Trial(replace(method, seed=seed + at), held)
        for at, held in enumerate(splits)
        for method in methods
    ]
    results = _run_all(dataset, preset, trials, progress).reshape(len(splits), len(methods), 3)
    by_name = {f"{m.network}/{m.loss}": results[:, at].T for at, m in enumerate(methods)}
    candidates = [
        Candidate(name=name, accuracy=accuracy, log_loss=loss, seconds=seconds)
        for name, scores in by_name.items()
        for accuracy, loss, seconds in [scores.mean(axis=1).tolist()]
    ]
    scores = {name: dict(zip(METRICS, own, strict=False)) for name, own in by_name.items()}
    return Comparison(
        rows=len(dataset),
        folds=n_folds,
        repeats=n_repeats,
        candidates=candidates,
        pairs=compare_pairs(scores, n_folds),
    )


def _run_all(
    dataset: Dataset, preset: Preset | None, trials: list[_Trial], progress: Progress
) -> Floats:
    results = []
    progress(Advance("Comparing", 0, len(trials)))
    with process_pool(min(allowed_cores(), len(trials))) as pool:
        for result in pool.map(partial(_run, dataset, preset), trials):
            results.append(result)
            progress(Advance("Comparing", len(results), len(trials)))
    return np.array(results)


def _run(dataset: Dataset, preset: Preset | None, trial: _Trial) -> tuple[float, float, float]:
    started, rows = time.perf_counter(), np.flatnonzero(~trial.held)
    schema = fit_schema(dataset, rows)
    examples = examples_of(dataset, schema)
    recipe = recipe_for(trial.method, preset, len(rows))
    classifier = fit(schema, examples[rows], recipe, trial.method.seed, silent).classifier
    seconds, test = time.perf_counter() - started, examples[np.flatnonzero(trial.held)]
    with one_thread():
        probabilities = classifier.probabilities(test.rows)
    accuracy = float(np.mean(schema.target.decide(probabilities) == test.labels))
    return accuracy, log_loss(test.labels, probabilities), seconds
