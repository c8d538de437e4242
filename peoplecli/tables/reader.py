"""The one way in: any source becomes a `Table`. Formats are told by content, not by extension."""

import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, Union

import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError, UsageError
from peoplecli.home import StrPath
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.frames import FrameTable, from_pandas
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.stream import STDIN, Stream, open_stream
from peoplecli.tables.table import Table
from peoplecli.tables.text import BLOCK_BYTES
from peoplecli.tables.workbook import sheet_as_text

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[StrPath, pl.DataFrame, "pd.DataFrame"]
# Gives names to a header-less table of numbers in a known layout, or returns None.
Decoder = Callable[[Table], Table | None]


def path_of(source: Source) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


@contextmanager
def open_table(
    source: Source,
    options: ReadOptions,
    expected: Collection[str],
    *,
    decoder: Decoder | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Table]:
    """Open a source. The `expected` column names help to tell its header from a title."""
    path = path_of(source)
    if path is None:
        yield FrameTable("The frame", _as_polars(source).lazy(), options, block_bytes)
        return
    with open_stream(path) as stream:
        if stream.start.startswith(b"PAR1") and not stream.start[4:].isalnum():
            on_disk = path != STDIN and stream.size and not stream.zipped
            frame = pl.scan_parquet(path if on_disk else _whole(stream), glob=False)
            yield FrameTable(stream.name, frame, options, block_bytes)
            return
        table = _text_table(stream, options, expected, decoder is not None, block_bytes)
        named = table if table.layout.names else decoder and decoder(table)
        if not named:
            raise DataError(
                f"{table.name} has no header: its first row looks like data. "
                f"Name its {len(table.header.names)} columns with --columns A,B,C; "
                "if that row is the header after all, give its own names."
            )
        yield named


def _as_polars(source: object) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return from_pandas(source)
    raise UsageError(f"Give a path, or a pandas or polars frame, not a {type(source).__name__}.")


class _Sheet(DelimitedTable):
    unit = "row"
    sheet_notes: list[str]

    def notes(self) -> list[str]:
        return self.sheet_notes + super().notes()


def _text_table(
    stream: Stream, options: ReadOptions, expected: Collection[str], numeric: bool, block_bytes: int
) -> DelimitedTable:
    if stream.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{stream.name} is an .xls or password-protected file. Save it as .xlsx.")
    if not stream.start.startswith(b"PK\x03\x04"):
        return DelimitedTable(stream, options, expected, numeric=numeric, block_bytes=block_bytes)
    text, notes = sheet_as_text(stream.name, _whole(stream), options, expected)
    sheet = _Sheet(
        Stream(stream.name, io.BufferedReader(io.BytesIO(text))),
        replace(options, separator="\t", encoding="utf-8"),
        expected,
        numeric=numeric,
        block_bytes=block_bytes,
    )
    sheet.sheet_notes = notes
    return sheet


def _whole(stream: Stream) -> bytes:
    """Parquet and .xlsx keep their index at the end, so a stream of either is read whole."""
    content = io.BytesIO()
    while block := stream.read(BLOCK_BYTES):
        content.write(block)
        if content.tell() > limits.WORKBOOK_BYTES:
            raise DataError(
                f"{stream.name} is past the limit of {limits.WORKBOOK_BYTES >> 30} GB for a "
                "workbook, or for Parquet that is piped or gzipped. Give a plain file."
            )
    return content.getvalue()
