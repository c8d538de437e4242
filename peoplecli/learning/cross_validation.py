"""Repeated cross-validation of several configs, on identical folds."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import loky
import numpy as np

from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError, PeopleError
from peoplecli.evaluation.comparison import Comparison, candidate_metrics, judge_folds
from peoplecli.events import Advance, Note, Progress
from peoplecli.inspection import diagnostics
from peoplecli.learning.fit import fit
from peoplecli.learning.splits import Split, Splitter
from peoplecli.messages import option, percent
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.schema import Schema


@contextmanager
def process_pool(n_workers: int) -> Iterator[Executor]:
    """Workers that ignore Ctrl-C, and stop when the parent leaves for any reason.

    loky neither forks, which can deadlock polars' threads, nor runs the caller's script again.
    """
    pool = loky.ProcessPoolExecutor(n_workers, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        yield pool
    except BrokenExecutor as error:
        raise PeopleError(
            "A worker process died, perhaps for lack of memory. Use fewer rows."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """A parent that is killed outright cannot stop its workers, which would wait for ever."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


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
