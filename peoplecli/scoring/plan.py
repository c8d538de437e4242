"""Decides where a scoring run's outputs go, and refuses a run that would lose something."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from peoplecli.errors import UsageError
from peoplecli.home import StrPath
from peoplecli.messages import option
from peoplecli.model.guard import check_outputs
from peoplecli.model.model import Model
from peoplecli.scoring.shards import Shard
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
