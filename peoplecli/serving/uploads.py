"""Tables that come as a request's body, and are scored as files are."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from peoplecli.errors import DataError
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import printable, worded
from peoplecli.model.card import Card
from peoplecli.scoring.stream import Scorer, ScoreSettings
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.jsonl import JsonLinesTable
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.writer import Destination

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".jsonl": "application/x-ndjson",
    ".parquet": "application/vnd.apache.parquet",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_MOST_BAD_ROWS = 20
_POINT = re.compile(rb"(?<![\d.])\d+\.\d+(?![\d.])")


@dataclass(frozen=True)
class Download:
    """A table as the body of an answer. `suffix` is that of its format."""

    content: bytes
    suffix: str
    rows: int
    warnings: list[str] = field(default_factory=list)

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES[self.suffix]


class BadRowsError(DataError):
    """A table has `count` bad rows. `rows` has the `line`, `column` and `cause` of the first."""

    def __init__(self, message: str, count: int, rows: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.count, self.rows = count, rows


@contextmanager
def uploaded(body: bytes, name: str) -> Iterator[Path]:
    """The body as a temporary file. Errors call it by `name`, which is never used as a path."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "table")).write_bytes(body)
        try:
            yield path
        except DataError as error:
            error.message = renamed(error.message, path, name)
            raise


def renamed(message: str, path: Path, name: str) -> str:
    return message.replace(str(path), printable(name))


def scored_name(name: str, suffix: str) -> str:
    """`march.scored.csv` for `march.csv`. A file of text keeps its own extension."""
    given = PureWindowsPath(printable(name))  # Which takes both kinds of slash.
    if suffix in (".csv", ".tsv") and given.suffix.lower() in (".csv", ".tsv", ".txt"):
        suffix = given.suffix
    return f"{given.stem}.scored{suffix}"


def score_upload(
    predictor: Predictor,
    body: bytes,
    name: str,
    settings: ScoreSettings,
    check: Callable[[int], None],
) -> Download:
    """The scored table, in the body's own format. `check` hears how many rows are read so far."""
    card, n_rows = predictor.card, 0
    bad: list[dict[str, Any]] = []

    def reject(rows: pl.DataFrame) -> None:
        bad.extend(rows.drop("file").head(_MOST_BAD_ROWS - len(bad)).to_dicts())
        count(len(rows))

    def count(rows: int) -> None:
        nonlocal n_rows
        check(n_rows := n_rows + rows)

    settings.check(card)
    scorer = Scorer(predictor, settings)
    with uploaded(body, name) as path:
        destination = _like_input(card, path, body)
        totals = scorer.score_into(
            destination,
            [path],
            threads=1,
            reject=reject,
            on_block=lambda source, share, rows: count(rows),
        )
        if totals.first_rejection:
            raise BadRowsError(totals.first_rejection, totals.rejected, bad)
        assert destination.path is not None
        content, suffix = destination.path.read_bytes(), destination.path.suffix
    if suffix in (".csv", ".tsv") and not _is_plain_utf8(body):
        content = codecs.BOM_UTF8 + content  # Without it, Excel misreads every accent.
    drifts = [note for note in totals.summary(card, [], 0, 0).notes() if note.warning]
    notes = [renamed(note.text, path, name) for note in (*totals.reading_notes(card), *drifts)]
    return Download(content, suffix, totals.tally.rows, list(map(worded, notes)))


def _like_input(card: Card, path: Path, body: bytes) -> Destination:
    """A file beside the input, in its format, and with its separator and decimal mark."""
    if body.startswith(b"PK\x03\x04"):
        return Destination(path.with_suffix(".xlsx"))
    with card.open(path, ReadOptions()) as table:
        if isinstance(table, JsonLinesTable):
            return Destination(path.with_suffix(".jsonl"))
        if body.startswith(b"PAR1") and body.endswith(b"PAR1"):
            return Destination(path.with_suffix(".parquet"))
        separator = table.layout.separator if isinstance(table, DelimitedTable) else "\t"
        if len(table.header.names) == 1:
            separator = ","
    if separator not in (",", ";", "|"):
        return Destination(path.with_suffix(".tsv"))
    top = body[: 1 << 16]
    commas = separator == ";" and bool(re.search(rb"\d,\d", top) or not _POINT.search(top))
    return Destination(path.with_suffix(".csv"), separator=separator, decimal_comma=commas)


def _is_plain_utf8(body: bytes) -> bool:
    try:
        return not body.decode().startswith("\ufeff")
    except UnicodeDecodeError:
        return False
