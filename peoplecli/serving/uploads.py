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
from peoplecli.messages import printable, worded
from peoplecli.model.card import Card
from peoplecli.scoring.stream import Scorer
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
_MAX_BAD_ROWS_LISTED = 20
_SNIFFED_BYTES = 1 << 16
_DECIMAL_COMMA = re.compile(rb"\d,\d")
# A number with one point, and so not a date such as 1.2.2024.
_DECIMAL_POINT = re.compile(rb"(?<![\d.])\d+\.\d+(?![\d.])")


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
    """A table has `count` bad rows. `rows` has the first few: `line`, `column` and `cause`."""

    def __init__(self, message: str, count: int, rows: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.count = count
        self.rows = rows


@contextmanager
def uploaded(body: bytes, name: str) -> Iterator[Path]:
    """The body as a temporary file. Errors call it by `name`, which is never used as a path."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "table")
        path.write_bytes(body)
        try:
            yield path
        except DataError as error:
            error.message = with_upload_name(error.message, path, name)
            raise


def with_upload_name(message: str, path: Path, name: str) -> str:
    """A message with the name of an upload in place of its temporary path."""
    return message.replace(str(path), printable(name))


def scored_name(name: str, suffix: str) -> str:
    """`march.scored.csv` for `march.csv`. A file of text keeps its own extension."""
    path = PureWindowsPath(printable(name))  # It splits at both kinds of slash.
    if suffix in (".csv", ".tsv") and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        suffix = path.suffix
    return f"{path.stem}.scored{suffix}"


def score_upload(
    scorer: Scorer, body: bytes, name: str, check_rows_read: Callable[[int], None]
) -> Download:
    """The scored table, in the body's own format. `check_rows_read` may raise to stop the work."""
    card = scorer.card
    n_rows_read = 0
    bad_rows: list[dict[str, Any]] = []

    def count_rows(n_rows: int) -> None:
        nonlocal n_rows_read
        n_rows_read += n_rows
        check_rows_read(n_rows_read)

    def reject(rows: pl.DataFrame) -> None:
        room = _MAX_BAD_ROWS_LISTED - len(bad_rows)
        bad_rows.extend(rows.drop("file").head(room).to_dicts())
        count_rows(len(rows))

    with uploaded(body, name) as path:
        destination = _destination_like_input(card, path, body)
        totals = scorer.score_into(
            destination,
            [path],
            threads=1,
            reject=reject,
            on_block=lambda source, share_read, n_rows: count_rows(n_rows),
        )
        if totals.first_rejection:
            raise BadRowsError(totals.first_rejection, totals.rejected, bad_rows)
        assert destination.path is not None
        content = destination.path.read_bytes()
    suffix = destination.path.suffix
    if suffix in (".csv", ".tsv") and not _is_utf8_without_bom(body):
        content = codecs.BOM_UTF8 + content  # Without it, Excel misreads every accent.

    summary = totals.summary(card, outputs=[], skipped=0, seconds=0)
    notes = totals.reading_notes(card) + [note for note in summary.notes() if note.warning]
    warnings = [worded(with_upload_name(note.text, path, name)) for note in notes]
    return Download(content, suffix, totals.tally.rows, warnings)


def _destination_like_input(card: Card, path: Path, body: bytes) -> Destination:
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
    decimal_comma = separator == ";" and _suits_decimal_commas(body[:_SNIFFED_BYTES])
    return Destination(path.with_suffix(".csv"), separator=separator, decimal_comma=decimal_comma)


def _suits_decimal_commas(text: bytes) -> bool:
    """Whether a table has decimal commas, or at least no decimal points."""
    return bool(_DECIMAL_COMMA.search(text)) or not _DECIMAL_POINT.search(text)


def _is_utf8_without_bom(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return not body.startswith(codecs.BOM_UTF8)
