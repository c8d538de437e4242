"""Tables that come as a request's body, and are scored as files are."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from peoplecli.errors import DataError
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import listed, printable
from peoplecli.model.card import Card
from peoplecli.scoring.stream import Scorer, ScoreSettings
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.jsonl import JsonLinesTable
from peoplecli.tables.table import Table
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
_REASON_NAME = re.compile(r"reason_\d+")
_ESCAPE = re.compile(rb"""^("?)'(?=\s*[=+@-])""")


@dataclass(frozen=True)
class ScoredUpload:
    """The good rows of an upload as a file, in the format of its `suffix`.

    `bad_rows` has the first few of the `n_bad` others: `line`, `column` and `cause`. The `warnings`
    and the `first_rejection` are yet to be worded.
    """

    content: bytes
    suffix: str
    rows: int
    warnings: list[str]
    n_bad: int
    bad_rows: list[dict[str, Any]]
    first_rejection: str

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES[self.suffix]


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
    predictor: Predictor,
    settings: ScoreSettings,
    body: bytes,
    name: str,
    check_rows_read: Callable[[int], None],
    *,
    either_way: bool = False,
) -> ScoredUpload:
    """The scored table, in the body's own format. `check_rows_read` may raise to stop the work."""
    card = predictor.card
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
        with card.open(path, settings.options) as table:
            destination = _destination_like_input(table, path, body)
        replaced = _earlier_results(card, table.header.names)
        if replaced:
            names = [table.header.names[index] for index in table.header.distinct()]
            kept = [name for name in names if name not in replaced]
            settings = replace(settings, keep=kept, keep_all=False)
            if isinstance(table, DelimitedTable):
                path.write_bytes(_unescaped(body, table.layout.separator))
        totals = Scorer(predictor, settings, either_way=either_way).score_into(
            destination,
            [path],
            threads=1,
            reject=reject,
            on_block=lambda source, share_read, n_rows: count_rows(n_rows),
            even_if_all_bad=True,
        )
        assert destination.path is not None
        content = destination.path.read_bytes()
    suffix = destination.path.suffix
    if suffix in (".csv", ".tsv") and not _is_utf8_without_bom(body):
        content = codecs.BOM_UTF8 + content  # Without it, Excel misreads every accent.

    summary = totals.summary(card, outputs=[], skipped=0, seconds=0)
    notes = replace(totals, rejected=0).reading_notes(card)
    notes += [note for note in summary.notes() if note.warning]
    warnings = [with_upload_name(note.text, path, name) for note in notes]
    if replaced:
        warnings.append(f"The file was scored before. New results replace {listed(replaced)}.")
    rejection = with_upload_name(totals.first_rejection or "", path, name)
    return ScoredUpload(
        content, suffix, summary.rows, warnings, totals.rejected, bad_rows, rejection
    )


def _earlier_results(card: Card, names: list[str]) -> list[str]:
    """The columns that an earlier scoring added: "prediction", and the results that follow it."""
    always_added = ScoreSettings().result_names(card)
    if not set(always_added) <= set(names):
        return []
    ranges = ["prediction_set"] if card.schema.target.classes else ["low", "high"]
    results = {*always_added, *ranges}
    results -= {card.schema.target.name, *(column.name for column in card.schema.features)}
    later = names[names.index("prediction") :]
    return [name for name in later if name in results or _REASON_NAME.fullmatch(name)]


def _unescaped(body: bytes, separator: str) -> bytes:
    """Delimited text without the apostrophes that scoring put before cells such as "-"."""
    cell = rb'"[^"]*(?:""[^"]*)*"|[^%s\r\n]+' % re.escape(separator.encode())
    return re.sub(cell, lambda match: _ESCAPE.sub(rb"\1", match[0]), body)


def _destination_like_input(table: Table, path: Path, body: bytes) -> Destination:
    """A file beside the input, in its format, and with its separator and decimal mark."""
    if body.startswith(b"PK\x03\x04"):
        return Destination(path.with_suffix(".xlsx"))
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
