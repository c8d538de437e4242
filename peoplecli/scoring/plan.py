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

_SKIP, _FOLDER = option("skip_existing", True), option("output", metavar="DIR/")


@dataclass(frozen=True)
class Plan:
    """The inputs of a scoring run, and where its outputs go.

    With no `shards`, the sources go straight to `output`, or to stdout, and leave no receipt.
    """

    sources: Sequence[Source]
    output: Path | None
    shards: list[Shard]
    rejects: Path | None

    @property
    def outputs(self) -> list[Path]:
        return [shard.output for shard in self.shards] or ([self.output] if self.output else [])


def make_plan(
    model: Model | StrPath,
    sources: Sequence[Source],
    output: StrPath | None,
    rejects: StrPath | None,
    *,
    skip_existing: bool,
    on_cluster: bool,
) -> Plan:
    paths = [path for path in map(path_of, sources) if path is not None]
    if not sources or paths.count(STDIN) > 1:
        raise UsageError("Give one or more files to score; - reads stdin, once.")
    for path in paths:
        check_readable(path)
    given = None if output is None or os.fspath(output) == "-" else os.fspath(output)
    if given is not None and is_stdout(Path(given)):
        given = None
    target = None if given is None else Path(given)
    is_folder = given is not None and (given.endswith(("/", os.sep)) or Path(given).is_dir())
    if on_cluster and (not is_folder or STDIN in paths):
        raise UsageError(
            f"{option('cluster')} needs files on shared storage, and a folder: {_FOLDER}."
        )
    if (is_folder or skip_existing) and (target is None or len(paths) < len(sources)):
        raise UsageError(
            f"{_SKIP} and {_FOLDER} need input files, and {option('output')} to write to."
        )
    shards = []
    if target and is_folder:
        shards = _shard_each(paths, target)
    elif target and skip_existing:
        shards = [Shard(paths, target, alone=True)]
    plan = Plan(sources, target, shards, None if rejects is None else Path(rejects))
    tables: list[Path | None] = [*plan.outputs] or [None]
    tables += [plan.rejects] if plan.rejects else []
    for table in tables:
        Destination(table)  # Refuses a format that is not written.
    receipts = [path for shard in shards for path in (shard.receipt, shard.rejects)]
    check_outputs([*tables, *receipts], [model, *paths])
    if shards and not isinstance(Destination(shards[0].output).target, Path) and not is_folder:
        raise UsageError(f"{_SKIP} needs a file or a folder, and {target} is neither.")
    return plan


def _shard_each(paths: Sequence[str], folder: Path) -> list[Shard]:
    by_stem: dict[str, Shard] = {}
    for path in paths:
        name = Path("stdin" if path == STDIN else path)
        stem = Path(name.stem).stem if name.suffix.lower() == ".gz" else name.stem
        shard = Shard([path], folder / f"{stem}.scored.tsv", alone=len(paths) == 1)
        # Without regard to case, as on Windows and macOS.
        if earlier := by_stem.get(stem.casefold()):
            raise UsageError(
                f"{earlier.inputs[0]} and {path} have the same stem, so both would be written to "
                f"{shard.output}.",
                hint="Rename one, or score them into one file.",
            )
        by_stem[stem.casefold()] = shard
    return list(by_stem.values())
