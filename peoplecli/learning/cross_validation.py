"""Repeated cross-validation of several configs, on identical folds."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError
from peoplecli.evaluation.comparison import Comparison, candidate_metrics, judge_folds
from peoplecli.events import Advance, Note, Progress
from peoplecli.inspection import diagnostics
from peoplecli.learning.fit import fit
from peoplecli.learning.pool import process_pool
from peoplecli.learning.splits import Split, Splitter
from peoplecli.messages import option, percent
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.schema import Schema


def cross_validate(
    dataset: Dataset,
    configs: Mapping[str, Config],
    n_folds: int,
    n_repeats: int | None,
    progress: Progress,
) -> Comparison:
    """The configs are the candidates, by name. They differ only in how they train."""
    shared = next(iter(configs.values()))
    if shared.unique:
        dataset = dataset.take(diagnostics.distinct_rows(dataset, progress))
    if len(dataset) < 2 * n_folds:
        raise DataError(
            f"{len(dataset)} rows are too few for {n_folds} folds.",
            hint=f"Lower {option('folds')}.",
        )
    schema = Schema.fit(dataset, rows := np.arange(len(dataset)))
    leaks = diagnostics.leak_notes(schema, schema.examples(dataset, rows))
    for note in (*leaks, *diagnostics.split_notes(dataset, shared)):
        progress(note)
    splitter = Splitter.of(dataset)
    random = np.random.default_rng(shared.seed)
    # Periods of time are the same in every repeat, so repeating them adds no evidence.
    n_repeats = 1 if splitter.ordered else n_repeats or (5 if len(dataset) <= 2_000 else 2)
    splits = [split for _ in range(n_repeats) for split in splitter.folds(n_folds, random)]
    if len(splits) < 2 * n_repeats:
        raise DataError(
            f"{option('split_time')} leaves one fold where two are needed.",
            hint="Choose a finer column.",
        )
    trials = [
        (
            replace(config, seed=shared.seed + at, threads=1, folds=None, time_limit=None),
            split,
        )
        for at, split in enumerate(splits)
        for config in configs.values()
    ]
    found = []
    progress(Advance("Comparing", 0, len(trials)))
    with process_pool(min(allowed_cores(shared.threads), len(trials))) as pool:
        for metrics in pool.map(partial(_run_trial, dataset), trials):
            found.append(metrics)
            progress(Advance("Comparing", len(found), len(trials)))

    by_name = {
        name: {
            key: np.array([trial[key] for trial in found[at :: len(configs)]]) for key in found[0]
        }
        for at, name in enumerate(configs)
    }
    repeated, by_chance = np.mean([(each["repeated"], each["by_chance"]) for each in found], axis=0)
    if repeated > 2 * by_chance + 0.2:
        text = (
            f"{percent(repeated)} of each fold's test rows are copies of its training rows, which "
            "favours the candidate that memorises."
        )
        progress(Note(text, warning=True, hint=f"{option('unique', True)} drops the copies."))
    for by_metric in by_name.values():
        del by_metric["repeated"], by_metric["by_chance"]
    ratio = float(np.mean([len(split.test) / len(split.train) for split in splits]))
    candidates, pairs = judge_folds(by_name, ratio, dataset.target)
    return Comparison(
        rows=len(dataset),
        folds=len(splits) // n_repeats,
        repeats=n_repeats,
        repeated_rows=round(repeated * len(dataset)),
        candidates=candidates,
        pairs=pairs,
    )


def _run_trial(dataset: Dataset, trial: tuple[Config, Split]) -> dict[str, float]:
    model = fit(dataset, *trial)
    results = model.results("test")
    target = model.card.schema.target
    assert results is not None
    assert results.repeated is not None
    return {
        **candidate_metrics(target, dataset.target, results),
        "seconds": model.fit_seconds or 0.0,
        "repeated": float(results.repeated.mean()),
        "by_chance": model.run.chance_repeats,
    }
