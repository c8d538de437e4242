"""The one way in: any source becomes a `Table`. Formats are told by content, not by extension."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import polars as pl

from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.home import StrPath
from peoplecli.messages import option
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.frames import PandasTable, PolarsTable
from peoplecli.tables.joined import JoinedTable
from peoplecli.tables.jsonl import JsonLinesTable, is_json
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.parquet import ParquetTable, partition_of
from peoplecli.tables.stream import (
    STDIN,
    Stream,
    check_readable,
    check_unchanged,
    files_at,
    open_stream,
)
from peoplecli.tables.table import Table
from peoplecli.tables.text import BLOCK_BYTES, TextReader

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "BLOCK_BYTES",
    "STDIN",
    "Decoder",
    "Source",
    "check_readable",
    "files_of",
    "open_table",
    "path_of",
]

Source: TypeAlias = Union[StrPath, pl.DataFrame, "pd.DataFrame"]
# Gives names to a header-less table of numbers in a known layout, or returns None.
Decoder = Callable[[Table], Table | None]


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def files_of(source: Source | Sequence[Source]) -> list[str]:
    """The files that a source stands for, in the order they are read. A frame has none."""
    paths = map(path_of, _listed(source))
    return [file for path in paths if path is not None for file in files_at(path)]


def _listed(source: Source | Sequence[Source]) -> Sequence[Source]:
    return source if isinstance(source, list | tuple) else [source]


@contextmanager
def open_table(
    source: Source | Sequence[Source],
    options: ReadOptions,
    expected: Collection[str],
    *,
    decoder: Decoder | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Table]:
    """Open a file, a frame, a folder of Parquet parts, or several of those as one table.

    The `expected` column names help to tell a header from a title.
    """

    @contextmanager
    def open_file(path: str) -> Iterator[Table]:
        with open_stream(path) as stream:
            yield _table_in(stream, options, expected, decoder, block_bytes)

    @contextmanager
    def open_part(folder: str, path: str, status: os.stat_result) -> Iterator[Table]:
        with open_stream(path) as stream:
            check_unchanged(path, status, stream.status or status)
            yield ParquetTable(stream, options, block_bytes, partition_of(folder, path))

    @contextmanager
    def open_frame(frame: object) -> Iterator[Table]:
        yield _frame_table(frame, options, block_bytes)

    check_options(options)
    sources = _listed(source)
    if not sources:
        raise UsageError("Give at least one file or frame.")
    openers: list[Callable[[], AbstractContextManager[Table]]] = []
    for each in sources:
        if (path := path_of(each)) is None:
            openers.append(partial(open_frame, each))
        elif (files := files_at(path)) == [path]:
            openers.append(partial(open_file, path))
        else:
            openers += [partial(open_part, path, file, Path(file).stat()) for file in files]
    if len(openers) == 1:
        with openers[0]() as table:
            yield table
    else:
        name = " + ".join(path_of(each) or "a frame" for each in sources[:3])
        with closing(JoinedTable(name + " + ..." * (len(sources) > 3), openers)) as joined:
            yield joined


def _frame_table(frame: object, options: ReadOptions, block_bytes: int) -> Table:
    if isinstance(frame, pl.DataFrame):
        return PolarsTable(frame, options, block_bytes)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame, options, block_bytes)
    advice = "Call its collect()." * isinstance(frame, pl.LazyFrame)
    raise UsageError(
        f"Give a path, or a pandas or polars frame, not a {type(frame).__name__}.", hint=advice
    )


def _table_in(
    stream: Stream,
    options: ReadOptions,
    expected: Collection[str],
    decoder: Decoder | None,
    block_bytes: int,
) -> Table:
    if stream.start.startswith(b"PAR1") and not stream.start[4:].isalnum():
        return ParquetTable(stream, options, block_bytes)
    if stream.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(
            f"{stream.name} is an .xls or password-protected file.", hint="Save it as .xlsx."
        )
    table: Table
    numeric = decoder is not None
    if stream.start.startswith(b"PK\x03\x04"):
        with installed_packages():
            from peoplecli.tables.workbook import SheetTable
        table = SheetTable(stream, options, expected, numeric=numeric, block_bytes=block_bytes)
    else:
        text = TextReader(stream, options.encoding, block_bytes)
        if is_json(text):
            return JsonLinesTable(text, options)
        table = DelimitedTable(text, options, expected, numeric=numeric)
    named = table if table.has_header else decoder and decoder(table)
    if not named:
        raise DataError(
            f"{table.name} has no header: its first row looks like data.",
            hint=f"Name its {len(table.header.names)} columns with "
            f"{option('columns', metavar='A,B,C')}; if that row is the header after all, "
            "give its own names.",
        )
    return named
