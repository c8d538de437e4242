"""One output and the inputs that make it: the unit of work that can be skipped or sent away.

A resumable shard has a receipt, which is written after its output. It names the model, the
settings, and the digests of the inputs and the output. The shard is skipped only while all of
these still match.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from peoplecli.files.check import file_digest
from peoplecli.files.replace import Staging, write_bytes
from peoplecli.inference.engines import OnnxEngine
from peoplecli.model.origin import digest_of
from peoplecli.model.stored import checksum, from_json, to_json
from peoplecli.scoring.stream import OnBlock, Scorer, rejects_to
from peoplecli.scoring.totals import ScoreTotals
from peoplecli.tables.faults import REJECT_COLUMNS, Reject
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, open_table
from peoplecli.tables.writer import Destination

# What receipts call the engines. Changing either makes every existing receipt stale.
_ONNX_ENGINE_IN_RECEIPTS = "OnnxEngine"
_TORCH_ENGINE_IN_RECEIPTS = "TorchEngine"


@dataclass(frozen=True)
class Shard:
    """One output and the inputs that make it.

    An `output` of None is stdout. A resumable shard keeps a receipt and its rejected rows, in
    .receipts/ beside the output. All rows being bad is a failure only for a run's only output.
    `staged` says where each of its `files` waits, if it is not put in place at once.
    """

    inputs: Sequence[Source]
    output: Path | None
    is_resumable: bool = False
    is_only_output: bool = True
    staged: Mapping[Path | None, Path | None] = field(default_factory=dict)

    @property
    def receipt(self) -> Path:
        assert self.output is not None
        return self.output.parent / ".receipts" / f"{self.output.name}.json"

    @property
    def rejects(self) -> Path:
        return self.receipt.with_suffix(".rejects")

    @property
    def files(self) -> list[Path]:
        """What it writes, in the order of putting in place: the receipt vouches for the others."""
        if self.output is None:
            return []
        return [self.output, self.rejects, self.receipt] if self.is_resumable else [self.output]

    def staged_in(self, staging: Staging) -> "Shard":
        return replace(self, staged={path: staging.add(path) for path in self.files})

    def written_path(self, path: Path) -> Path:
        """Where one of `files` now is: at its staged path if it still waits there."""
        staged = self.staged.get(path)
        return staged if staged and staged.exists() else path

    def with_absolute_paths(self) -> "Shard":
        """The same shard, for a process in another folder. Its inputs must be paths."""
        assert self.output is not None
        return replace(
            self,
            inputs=[str(Path(str(path)).absolute()) for path in self.inputs],
            output=self.output.absolute(),
            staged={path.absolute(): self.staged.get(path) for path in self.files},
        )

    def rejected_rows(self) -> Iterator[pl.DataFrame]:
        """The rejected rows that a resumable shard has kept, in blocks."""
        options = ReadOptions(separator="\t", encoding="utf-8")
        names = list(REJECT_COLUMNS)
        with open_table(self.written_path(self.rejects), options, names) as table:
            for piece in table.pieces(range(len(names))):
                columns = dict(zip(names, piece(()).cells.values(), strict=True))
                yield pl.DataFrame(columns).cast(pl.Schema(REJECT_COLUMNS))


@dataclass(frozen=True)
class ShardResult:
    """A shard's totals, and whether it was `skipped` as up to date."""

    totals: ScoreTotals
    skipped: bool = False


def score_shard(
    scorer: Scorer,
    shard: Shard,
    *,
    skip_existing: bool,
    threads: int,
    on_block: OnBlock,
    reject: Reject = lambda rows: None,
) -> ShardResult:
    """Write a shard's files. Bad rows go to `reject`, or if it is resumable, to its own file."""
    settings = scorer.settings

    def score(reject: Reject) -> ScoreTotals:
        return scorer.score_into(
            Destination(shard.output, settings.escape, shard.staged.get(shard.output)),
            shard.inputs,
            threads=threads,
            reject=reject,
            on_block=on_block,
            even_if_all_bad=not shard.is_only_output,
        )

    if not shard.is_resumable:
        return ShardResult(score(reject))

    input_digests = [digest_of(source) for source in shard.inputs]
    job = _job_checksum(scorer, input_digests)
    if skip_existing and None not in input_digests:
        earlier_totals = _read_receipt(shard, job)
        if earlier_totals:
            return ShardResult(earlier_totals, skipped=True)
    rejects_path = shard.rejects if settings.on_error == "skip" else None
    with rejects_to(rejects_path, escape=False, staged=shard.staged.get(shard.rejects)) as keep:
        totals = score(keep)
    if not totals.all_bad:
        _write_receipt(shard, job, totals)
    return ShardResult(totals)


def _job_checksum(scorer: Scorer, input_digests: list[str | None]) -> str:
    """A hash of everything that decides a shard's output."""
    is_onnx = isinstance(scorer.predictor.engine, OnnxEngine)
    engine = _ONNX_ENGINE_IN_RECEIPTS if is_onnx else _TORCH_ENGINE_IN_RECEIPTS
    return checksum([scorer.card.fingerprint, engine, asdict(scorer.settings), input_digests])


def _output_digest(shard: Shard) -> str | None:
    return file_digest(shard.written_path(shard.output)) if shard.output else None


def _write_receipt(shard: Shard, job: str, totals: ScoreTotals) -> None:
    receipt = {"job": job, "output": _output_digest(shard), "totals": to_json(totals)}
    write_bytes(shard.receipt, json.dumps(receipt).encode(), shard.staged.get(shard.receipt))


def _read_receipt(shard: Shard, job: str) -> ScoreTotals | None:
    """The totals of an earlier run of this job, if its files are still as it left them."""
    try:
        receipt = json.loads(shard.receipt.read_bytes())
        totals = from_json(receipt["totals"], ScoreTotals)
        is_current = receipt["job"] == job and receipt["output"] == _output_digest(shard)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    lacks_rejects = totals.rejected > 0 and not shard.rejects.exists()
    return totals if is_current and not lacks_rejects else None
