"""Repeated cross-validation of several configs, on identical folds."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import loky
import numpy as np
import psutil  # Also loky's way to find the workers that it must kill.

from peoplecli.arrays import Floats
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError, PeopleError
from peoplecli.evaluation.comparison import Comparison, candidate_metrics, judge_folds
from peoplecli.events import Advance, Note, Progress
from peoplecli.inspection.advice import split_notes
from peoplecli.inspection.diagnostics import leak_notes
from peoplecli.inspection.duplicates import distinct_rows
from peoplecli.learning.fit import fit
from peoplecli.learning.splits import Split, Splitter
from peoplecli.messages import option, percent
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.schema import Schema

_SMALL_TABLE_ROWS = 2_000
_REPEATS_OF_SMALL_TABLE = 5
_REPEATS_OF_LARGE_TABLE = 2
# The share of test rows that may copy a training row, beyond twice what chance would give.
_TOLERATED_COPIES = 0.2


class _FoldScore(NamedTuple):
    """One candidate's metrics on one fold, and the share of test rows that copy a training row."""

    metrics: dict[str, float]
    repeated: float
    repeated_by_chance: float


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
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        # On Windows an orphan keeps its parent's id, so the parent itself is watched.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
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
        dataset = dataset.take(distinct_rows(dataset, progress))
    if len(dataset) < 2 * n_folds:
        raise DataError(
            f"{len(dataset)} rows are too few for {n_folds} folds.",
            hint=f"Lower {option('folds')}.",
        )
    rows = np.arange(len(dataset))
    schema = Schema.fit(dataset, rows)
    leaks = leak_notes(schema, schema.examples(dataset, rows))
    for note in (*leaks, *split_notes(dataset, shared)):
        progress(note)

    splitter = Splitter.of(dataset)
    if splitter.ordered:
        n_repeats = 1  # Periods of time are the same in every repeat, so more add no evidence.
    elif n_repeats is None:
        is_small = len(dataset) <= _SMALL_TABLE_ROWS
        n_repeats = _REPEATS_OF_SMALL_TABLE if is_small else _REPEATS_OF_LARGE_TABLE
    splits = _repeated_folds(splitter, n_folds, n_repeats, shared.seed)
    scores = _score_folds(dataset, list(configs.values()), splits, progress)
    repeated = _share_of_copies(scores, progress)

    metrics_by_candidate = {
        name: _as_arrays(scores[index :: len(configs)]) for index, name in enumerate(configs)
    }
    test_to_train = float(np.mean([len(split.test) / len(split.train) for split in splits]))
    candidates, pairs = judge_folds(metrics_by_candidate, test_to_train, dataset.target)
    return Comparison(
        rows=len(dataset),
        folds=len(splits) // n_repeats,
        repeats=n_repeats,
        repeated_rows=round(repeated * len(dataset)),
        candidates=candidates,
        pairs=pairs,
    )


def _repeated_folds(splitter: Splitter, n_folds: int, n_repeats: int, seed: int) -> list[Split]:
    random = np.random.default_rng(seed)
    splits = [split for _ in range(n_repeats) for split in splitter.folds(n_folds, random)]
    if len(splits) < 2 * n_repeats:
        raise DataError(
            f"{option('split_time')} leaves one fold where two are needed.",
            hint="Choose a finer column.",
        )
    return splits


def _score_folds(
    dataset: Dataset, configs: list[Config], splits: list[Split], progress: Progress
) -> list[_FoldScore]:
    """Every config's score on the first split, then on the second, and so on."""
    shared = configs[0]
    jobs = [
        (replace(config, seed=shared.seed + index, threads=1, folds=None, time_limit=None), split)
        for index, split in enumerate(splits)
        for config in configs
    ]
    scores = []
    progress(Advance("Comparing", 0, len(jobs)))
    with process_pool(min(allowed_cores(shared.threads), len(jobs))) as pool:
        for score in pool.map(partial(_score_fold, dataset), jobs):
            scores.append(score)
            progress(Advance("Comparing", len(scores), len(jobs)))
    return scores


def _score_fold(dataset: Dataset, job: tuple[Config, Split]) -> _FoldScore:
    config, split = job
    model = fit(dataset, config, split)
    results = model.results("test")
    assert results is not None
    assert results.repeated is not None
    metrics = {
        **candidate_metrics(model.card.schema.target, dataset.target, results),
        "seconds": model.fit_seconds or 0.0,
    }
    return _FoldScore(metrics, float(results.repeated.mean()), model.run.chance_repeats)


def _as_arrays(scores: list[_FoldScore]) -> dict[str, Floats]:
    """Each metric's value on each fold."""
    return {name: np.array([score.metrics[name] for score in scores]) for name in scores[0].metrics}


def _share_of_copies(scores: list[_FoldScore], progress: Progress) -> float:
    """The mean share of test rows that copy a training row. Warns if it is high."""
    shares = [(score.repeated, score.repeated_by_chance) for score in scores]
    repeated, by_chance = np.mean(shares, axis=0)
    if repeated > 2 * by_chance + _TOLERATED_COPIES:
        text = (
            f"{percent(repeated)} of each fold's test rows are copies of its training rows, which "
            "favours the candidate that memorises."
        )
        progress(Note(text, warning=True, hint=f"{option('unique', True)} drops the copies."))
    return float(repeated)
