"""Carries out a scoring plan: scores each shard, here or on a cluster, and adds up the results."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from peoplecli.errors import DataError
from peoplecli.events import Advance, Progress, Reporter
from peoplecli.files.staging import Staging
from peoplecli.messages import counted
from peoplecli.model.origin import label_of
from peoplecli.scoring.cluster import score_on_cluster
from peoplecli.scoring.plan import ScorePlan
from peoplecli.scoring.shards import Shard, ShardResult, score_shard
from peoplecli.scoring.stream import Scorer, rejects_to
from peoplecli.scoring.totals import DriftError, ScoreSummary, ScoreTotals
from peoplecli.tables.faults import Reject
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.text import STDIN


def run_plan(
    plan: ScorePlan, scorer: Scorer, *, threads: int, fail_on_drift: bool, reporter: Reporter
) -> ScoreSummary:
    """Score every shard. With `fail_on_drift`, no output is put in place until all have passed."""
    started = time.perf_counter()
    totals = ScoreTotals.empty(scorer.card)
    with Staging() as staging:
        with rejects_to(plan.rejects, escape=scorer.settings.escape) as reject:
            holding = staging if fail_on_drift else None
            results = _score_shards(plan, scorer, threads, holding, reject, reporter)
            for shard, result in results:
                totals.add(result.totals)
                if plan.rejects and shard.is_resumable and result.totals.rejected:
                    for rows in shard.rejected_rows():
                        reject(rows)
        if totals.all_bad:
            raise DataError(
                f"Every row was bad ({counted(totals.rejected, 'row')}), so nothing was scored. "
                f"The first: {totals.first_rejection}"
            )

        n_skipped = sum(result.skipped for _, result in results)
        seconds = time.perf_counter() - started
        summary = totals.summary(scorer.card, plan.outputs, n_skipped, seconds)
        for note in (*totals.reading_notes(scorer.card), *summary.notes()):
            reporter(note)
        summary = replace(summary, warnings=reporter.warnings)

        empty_inputs = [
            label_of(shard.inputs) for shard, result in results if result.totals.tally.rows == 0
        ]
        if fail_on_drift and (summary.drifted or empty_inputs):
            raise DriftError(summary, empty_inputs)
        staging.commit()
    return summary


def _score_shards(
    plan: ScorePlan,
    scorer: Scorer,
    threads: int,
    staging: Staging | None,
    reject: Reject,
    progress: Progress,
) -> list[tuple[Shard, ShardResult]]:
    """Each shard, with its staged paths, and its result, in the plan's order."""
    meter = _ProgressMeter(plan.sources, progress)
    if plan.cluster is not None:
        finished = {}
        for shard, result in score_on_cluster(
            plan.cluster, scorer, plan.shards, skip_existing=plan.skip_existing, staging=staging
        ):
            meter.advance(shard.inputs[0], 1, result.totals.tally.rows)
            finished[shard.output] = (shard, result)
        return [finished[shard.output] for shard in plan.shards]

    results = []
    for shard in plan.shards:
        if staging:
            shard = shard.staged_in(staging)
        result = score_shard(
            scorer,
            shard,
            skip_existing=plan.skip_existing,
            threads=threads,
            on_block=meter.advance,
            reject=reject,
        )
        if shard.is_resumable:  # If it was skipped, no block has counted its inputs.
            for source in shard.inputs:
                meter.advance(source, 1, 0)
        results.append((shard, result))
    return results


class _ProgressMeter:
    """Turns the share read of each source into progress through the bytes of them all."""

    def __init__(self, sources: Sequence[Source], progress: Progress) -> None:
        paths = {path_of(source) for source in sources}
        file_paths = [path for path in paths if path is not None and path != STDIN]
        self._bytes_by_path = {path: Path(path).stat().st_size for path in file_paths}
        # The size of a frame or of stdin is not known.
        are_all_files = len(file_paths) == len(paths)
        self._total_bytes = sum(self._bytes_by_path.values()) if are_all_files else None
        self._share_by_path = dict.fromkeys(file_paths, 0.0)
        self._bytes_read = 0.0
        self._n_rows = 0
        self._progress = progress

    def advance(self, source: Source, share_read: float | None, n_rows: int) -> None:
        path = path_of(source)
        if share_read is not None and path in self._bytes_by_path:
            self._bytes_read += (share_read - self._share_by_path[path]) * self._bytes_by_path[path]
            self._share_by_path[path] = share_read
        self._n_rows += n_rows
        total = self._total_bytes or None
        self._progress(Advance("Scoring", self._bytes_read, total, self._n_rows))
