"""Carries out a scoring plan, here or on a cluster."""

import time
from collections.abc import Iterator
from pathlib import Path

from peoplecli.errors import DataError
from peoplecli.events import Advance, Progress
from peoplecli.files import Staging
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import counted
from peoplecli.model.origin import label_of
from peoplecli.scoring.cluster import score_on_cluster
from peoplecli.scoring.plan import Plan
from peoplecli.scoring.shards import Outcome, Shard, score_shard
from peoplecli.scoring.stream import Scorer, Settings, rejects_to
from peoplecli.scoring.totals import ScoreSummary, Totals
from peoplecli.tables.faults import Reject
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.text import STDIN
from peoplecli.tables.writer import Destination


class ScoringRun:
    """One run of a plan. Afterwards, `empty` names the inputs of each output that has no row."""

    def __init__(
        self, predictor: Predictor, plan: Plan, settings: Settings, threads: int, progress: Progress
    ) -> None:
        self._predictor, self._plan, self._settings = predictor, plan, settings
        self._threads, self._progress = threads, progress
        self._meter = _Meter(plan, progress)
        self.empty: list[str] = []

    def run(
        self, *, skip_existing: bool, cluster: str | None, staging: Staging | None = None
    ) -> ScoreSummary:
        """Given `staging`, the outputs wait in it until the caller commits them."""
        started, card, skipped = time.perf_counter(), self._predictor.card, 0
        with rejects_to(self._plan.rejects, escape=self._settings.escape) as reject:
            if self._plan.shards:
                outcomes = {
                    shard.output: (shard, outcome)
                    for shard, outcome in self._outcomes(skip_existing, cluster, staging)
                }
                skipped = sum(outcome.skipped for _, outcome in outcomes.values())
                totals = self._gathered(outcomes, reject)
            else:
                totals = self._streamed(reject, staging)
                self.empty = [] if totals.tally.rows else [label_of(self._plan.sources)]
        if totals.all_bad:
            raise DataError(
                f"Every row was bad ({counted(totals.rejected, 'row')}), so nothing was scored. "
                f"The first: {totals.first_rejection}"
            )
        summary = totals.summary(card, self._plan.outputs, skipped, time.perf_counter() - started)
        for note in (*totals.reading_notes(card), *summary.notes()):
            self._progress(note)
        return summary

    def _streamed(self, reject: Reject, staging: Staging | None) -> Totals:
        output = self._plan.output
        staged = staging.add(output) if staging and output else None
        destination = Destination(output, self._settings.escape, staged)
        return Scorer(self._predictor, self._settings).score_into(
            destination,
            self._plan.sources,
            threads=self._threads,
            reject=reject,
            on_block=self._meter.advance,
        )

    def _outcomes(
        self, skip_existing: bool, cluster: str | None, staging: Staging | None
    ) -> Iterator[tuple[Shard, Outcome]]:
        shards, settings = self._plan.shards, self._settings
        if cluster is not None and isinstance(engine := self._predictor.engine, OnnxEngine):
            export = engine.export.content
            for shard, outcome in score_on_cluster(
                cluster, export, shards, settings, skip_existing=skip_existing, staging=staging
            ):
                self._meter.advance(shard.inputs[0], 1, outcome.totals.tally.rows)
                yield shard, outcome
            return
        for shard in shards:
            shard = shard.staged_in(staging) if staging else shard
            outcome = score_shard(
                self._predictor,
                shard,
                settings,
                skip_existing=skip_existing,
                threads=self._threads,
                on_block=self._meter.advance,
            )
            for path in shard.inputs:
                self._meter.advance(path, 1, 0)
            yield shard, outcome

    def _gathered(self, outcomes: dict[Path, tuple[Shard, Outcome]], reject: Reject) -> Totals:
        totals = Totals.empty(self._predictor.card)
        for output in self._plan.outputs:
            shard, outcome = outcomes[output]
            own = outcome.totals
            totals.add(own)
            if not own.tally.rows:
                self.empty.append(label_of(shard.inputs))
            for rows in shard.rejected_rows() if own.rejected and self._plan.rejects else ():
                reject(rows)
        return totals


class _Meter:
    """Turns each source's share into progress through the bytes of them all."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        paths = [path_of(source) for source in plan.sources]
        self._sizes = {p: Path(p).stat().st_size for p in paths if p is not None and p != STDIN}
        self._total = sum(self._sizes.values()) if len(self._sizes) == len(set(paths)) else None
        self._shares: dict[str | None, float] = {}
        self._done, self._rows, self._progress = 0.0, 0, progress

    def advance(self, source: Source, share: float | None, rows: int) -> None:
        path = path_of(source)
        if share is not None and path in self._sizes:
            self._done += (share - self._shares.get(path, 0)) * self._sizes[path]
            self._shares[path] = share
        self._rows += rows
        self._progress(Advance("Scoring", self._done, self._total or None, self._rows))
