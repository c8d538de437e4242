"""One output and the inputs that make it: the unit of work that can be skipped or sent away.

A receipt is written after its output, and names the model, the settings, and the digests of the
inputs and the output. An output is skipped only while all of these still match.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from peoplecli.files import Staging, digest, write_bytes
from peoplecli.inference.predictor import Predictor
from peoplecli.model.origin import digest_of
from peoplecli.model.stored import checksum, from_json, to_json
from peoplecli.scoring.stream import OnBlock, Scorer, Settings, rejects_to
from peoplecli.scoring.totals import Totals
from peoplecli.tables.faults import REJECT_COLUMNS
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tables.writer import Destination


@dataclass(frozen=True)
class Shard:
    """One output file and the inputs that make it.

    `alone` says that this is the run's only output, so that all rows being bad is a failure.
    """

    inputs: list[str]
    output: Path
    alone: bool
    staged: Mapping[Path, Path | None] = field(default_factory=dict)

    @property
    def receipt(self) -> Path:
        return self.output.parent / ".receipts" / f"{self.output.name}.json"

    @property
    def rejects(self) -> Path:
        return self.receipt.with_suffix(".rejects")

    @property
    def files(self) -> list[Path]:
        """In the order of putting in place: the receipt vouches for the others."""
        return [self.output, self.rejects, self.receipt]

    def staged_in(self, staging: Staging) -> "Shard":
        return replace(self, staged={path: staging.add(path) for path in self.files})

    def latest(self, path: Path) -> Path:
        """One of `files` as this run wrote it, whether it is still staged or not."""
        staged = self.staged.get(path)
        return staged if staged and staged.exists() else path

    def absolute(self) -> "Shard":
        inputs = [str(Path(path).absolute()) for path in self.inputs]
        staged = {path.absolute(): staged for path, staged in self.staged.items()}
        return replace(self, inputs=inputs, output=self.output.absolute(), staged=staged)

    def rejected_rows(self) -> Iterator[pl.DataFrame]:
        options, names = ReadOptions(separator="\t", encoding="utf-8"), list(REJECT_COLUMNS)
        with open_table(self.latest(self.rejects), options, names) as table:
            for piece in table.pieces(range(len(names))):
                rows = pl.DataFrame(dict(zip(names, piece(()).cells.values(), strict=True)))
                yield rows.cast(pl.Schema(REJECT_COLUMNS))


@dataclass(frozen=True)
class Outcome:
    """What a shard added up to, and whether it was `skipped` as up to date."""

    totals: Totals
    skipped: bool


def score_shard(
    predictor: Predictor,
    shard: Shard,
    settings: Settings,
    *,
    skip_existing: bool,
    threads: int,
    on_block: OnBlock,
) -> Outcome:
    digests = [digest_of(path) for path in shard.inputs]
    engine = type(predictor.engine).__name__
    job = checksum([predictor.card.fingerprint, engine, asdict(settings), digests])
    if skip_existing and None not in digests and (earlier := _earlier_totals(shard, job)):
        return Outcome(earlier, skipped=True)
    destination = Destination(shard.output, settings.escape, shard.staged.get(shard.output))
    rejects = shard.rejects if settings.on_error == "skip" else None
    with rejects_to(rejects, escape=False, staged=shard.staged.get(shard.rejects)) as reject:
        totals = Scorer(predictor, settings).score_into(
            destination,
            shard.inputs,
            threads=threads,
            reject=reject,
            on_block=on_block,
            even_if_all_bad=not shard.alone,
        )
    if not totals.all_bad:
        output = digest(shard.latest(shard.output))
        receipt = {"job": job, "output": output, "totals": to_json(totals)}
        write_bytes(shard.receipt, json.dumps(receipt).encode(), shard.staged.get(shard.receipt))
    return Outcome(totals, skipped=False)


def _earlier_totals(shard: Shard, job: str) -> Totals | None:
    try:
        receipt = json.loads(shard.receipt.read_bytes())
        totals = from_json(receipt["totals"], Totals)
        current = receipt["job"] == job and receipt["output"] == digest(shard.output)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return totals if current and (not totals.rejected or shard.rejects.exists()) else None
