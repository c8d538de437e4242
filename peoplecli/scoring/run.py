"""Plans where the outputs of a scoring run go, and scores each here or on a cluster."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from peoplecli.errors import DataError, UsageError
from peoplecli.events import Advance, Progress, Reporter
from peoplecli.files.replace import Staging
from peoplecli.home import StrPath
from peoplecli.messages import counted, option
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.scoring.cluster import score_on_cluster
from peoplecli.scoring.shards import Shard, ShardResult, score_shard
from peoplecli.scoring.stream import Scorer, rejects_to
from peoplecli.scoring.totals import DriftError, ScoreSummary, ScoreTotals
from peoplecli.tables.faults import Reject
from peoplecli.tables.reader import Source, path_of
from peoplecli.tables.text import STDIN, check_readable
from peoplecli.tables.writer import Destination, is_stdout

_SKIP_OPTION = option("skip_existing", True)
_FOLDER_OPTION = option("output", metavar="DIR/")


@dataclass(frozen=True)
class ScorePlan:
    """What a scoring run does: a shard for each output, and the file that lists rejected rows.

    `cluster` is the address of the Dask scheduler that runs the shards, if this process does not.
    """

    shards: list[Shard]
    rejects: Path | None
    skip_existing: bool
    cluster: str | None

    @property
    def sources(self) -> list[Source]:
        return [source for shard in self.shards for source in shard.inputs]

    @property
    def outputs(self) -> list[Path]:
        return [shard.output for shard in self.shards if shard.output]


def make_plan(
    model: Model | StrPath,
    sources: Sequence[Source],
    output: StrPath | None,
    rejects: StrPath | None,
    *,
    skip_existing: bool,
    cluster: str | None,
) -> ScorePlan:
    """Plan one output for all the sources, or if `output` is a folder, one for each."""
    paths = [path for path in map(path_of, sources) if path is not None]
    if not sources or paths.count(STDIN) > 1:
        raise UsageError("Give one or more files to score; - reads stdin, once.")
    for path in paths:
        check_readable(path)

    output_path, is_folder = _parse_output(output)
    has_frames = len(paths) < len(sources)
    if cluster is not None and (not is_folder or STDIN in paths):
        raise UsageError(
            f"{option('cluster')} needs files on shared storage, and a folder: {_FOLDER_OPTION}."
        )
    if (is_folder or skip_existing) and (output_path is None or has_frames):
        raise UsageError(
            f"{_SKIP_OPTION} and {_FOLDER_OPTION} need input files, "
            f"and {option('output')} to write to."
        )

    if output_path and is_folder:
        shards = _one_shard_per_file(paths, output_path)
    else:
        shards = [Shard(sources, output_path, is_resumable=skip_existing)]
    plan = ScorePlan(shards, None if rejects is None else Path(rejects), skip_existing, cluster)
    _check_destinations(plan, inputs=[model, *paths])
    if skip_existing and not is_folder and not isinstance(Destination(output_path).target, Path):
        raise UsageError(f"{_SKIP_OPTION} needs a file or a folder, and {output_path} is neither.")
    return plan


def _parse_output(output: StrPath | None) -> tuple[Path | None, bool]:
    """The output's path, or None for stdout, and whether it names a folder."""
    if output is None or os.fspath(output) == "-" or is_stdout(Path(output)):
        return None, False
    is_folder = os.fspath(output).endswith(("/", os.sep)) or Path(output).is_dir()
    return Path(output), is_folder


def _one_shard_per_file(paths: Sequence[str], folder: Path) -> list[Shard]:
    shard_by_stem: dict[str, Shard] = {}
    for path in paths:
        name = Path("stdin" if path == STDIN else path)
        stem = Path(name.stem).stem if name.suffix.lower() == ".gz" else name.stem
        output = folder / f"{stem}.scored.tsv"
        key = stem.casefold()  # Names on Windows and macOS ignore case.
        if key in shard_by_stem:
            raise UsageError(
                f"{shard_by_stem[key].inputs[0]} and {path} have the same stem, so both would be "
                f"written to {output}.",
                hint="Rename one, or score them into one file.",
            )
        shard_by_stem[key] = Shard(
            [path], output, is_resumable=True, is_only_output=len(paths) == 1
        )
    return list(shard_by_stem.values())


def _check_destinations(plan: ScorePlan, inputs: Sequence[Model | StrPath]) -> None:
    tables = [shard.output for shard in plan.shards]
    if plan.rejects:
        tables.append(plan.rejects)
    for table in tables:
        Destination(table)  # Refuses a format that is not written.
    resumable = [shard for shard in plan.shards if shard.is_resumable]
    receipts = [path for shard in resumable for path in (shard.receipt, shard.rejects)]
    check_outputs([*tables, *receipts], inputs)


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
