"""Writes tables block by block, as TSV, CSV, JSON Lines, Parquet or .xlsx.

In delimited files, cells that a spreadsheet would run as formulas are escaped.

In a workbook, numbers and dates are typed cells. Columns that were copied from an input arrive as
text, and one is typed if most of its cells are numbers, dates or truth values. Its other cells, and
those with two readings, stay text.
"""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Floats
from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.files.check import check_destination
from peoplecli.files.replace import partial_path, replacing, standard_output
from peoplecli.messages import printable, quoted
from peoplecli.tables.cells import as_text, is_missing
from peoplecli.tables.dates import read_dates
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Table

# Extensions that are refused, because they name a format that cannot be written.
_UNSUPPORTED_SUFFIXES = {
    *(".db", ".db3", ".sqlite", ".sqlite3", ".s3db", ".duckdb", ".ddb", ".wal", ".sql"),
    *(".mdb", ".accdb", ".dbf", ".gpkg", ".hyper"),
    *(".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".sas7bcat", ".xpt", ".jmp", ".mat"),
    *(".rds", ".rda", ".rdata", ".fst", ".h5", ".hdf5", ".hdf", ".nc"),
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".docx", ".pdf"),
    *(".json", ".html", ".htm", ".xml", ".arrow", ".feather", ".ipc", ".orc", ".avro"),
    *(".gz", ".zip", ".bz2", ".xz", ".zst", ".tar", ".tgz", ".7z"),
    *(".onnx", ".safetensors", ".pt", ".pth", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
}
_FORMULA_STARTS = ("=", "+", "-", "@")
# Such as `-1,200.50`, `+$4` or `-5%`, which start as a formula does but need no escape.
_SIGNED_NUMBER = r"^[-+]\p{Sc}?[.,]?[0-9][0-9.,\s']*([eE][-+]?[0-9]+)?\s?[%\p{Sc}]?$"
_STDOUT_DESCRIPTOR = 1
_ROW_GROUP_ROWS = 100_000

# Text that a sheet stores as a number, with its currency or per cent sign in a group.
_SHEET_NUMBER = r"^[-+]?(?<prefix>\p{Sc})?-?[.,]?\d[\d.,]*(?:[eE][-+]\d+)? ?(?<suffix>[%\p{Sc}])?$"
# Digits that must stay text, to keep a leading zero, a telephone's plus, or more than 15 digits.
_CODE = r"^(?:0\d+|\+\d{7,}|-?\d{16,})$"
# Such as `2024-01-31` or `31/Jan/2024`, with an optional time that has no zone.
_SHEET_DATE = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?$"
_SHEET_BOOLEAN = "(?i)^(?:true|false)$"
# A sheet counts days from 1900, and wrongly gives that year a leap day, so earlier dates stay text.
_SHEET_DAY_OF_1970 = 25_569
_SHEET_DAY_OF_MARCH_1900 = 61
_BOOLEAN_FORMAT = "boolean"  # Stands in place of a number format.
# A column's width, in characters, is fitted to its first rows.
_ROWS_MEASURED = 1_000
_MAX_COLUMN_WIDTH = 50
_OTHER_FORMAT_HINT = "Write .csv or .parquet instead."

# Appends the `content` of a rendered block to a file.
_Append = Callable[[bytes], None]


@dataclass(frozen=True)
class Rendered:
    """A block of rows as bytes, and how many formulas were escaped in it."""

    content: bytes
    escaped: int


@dataclass(frozen=True)
class Destination:
    """A file, in the format that its extension names, or stdout if `path` is None.

    The constructor raises for a path that must not be written. If `staged` is given, from
    `Staging.add`, the finished file is left there and not at `path`.
    """

    path: Path | None
    escape: bool = True
    staged: Path | None = None
    separator: str = ","  # Of a .csv file.
    decimal_comma: bool = False
    # The descriptor to write through, the regular file to replace, or None for a pipe or device.
    target: int | Path | None = field(init=False)

    def __post_init__(self) -> None:
        if self._suffix in _UNSUPPORTED_SUFFIXES:
            raise UsageError(
                f"Cannot write {self._suffix} files.",
                hint="Use .tsv, .csv, .xlsx, .jsonl or .parquet.",
            )
        if self._suffix == ".xlsx":
            with installed_packages():  # Report a missing package before any work is done.
                import_module("xlsxwriter")
        target = self.staged or (check_destination(self.path) if self.path else _STDOUT_DESCRIPTOR)
        object.__setattr__(self, "target", target)

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    @property
    def _is_binary(self) -> bool:
        return self._suffix in (".parquet", ".pq", ".xlsx")

    @property
    def is_delimited(self) -> bool:
        """Whether names go in a header line. The other formats take them from the rows."""
        return not self._is_binary and self._suffix not in (".jsonl", ".ndjson")

    @property
    def _is_terminal(self) -> bool:
        if self.path is None:
            return sys.stdout is not None and sys.stdout.isatty()
        return isinstance(self.target, int) and os.isatty(self.target)

    def render(self, frame: pl.DataFrame) -> Rendered:
        """The bytes for a block of rows: Arrow for a binary format. Safe on any thread."""
        buffer = io.BytesIO()
        if self._is_binary:
            frame.cast({pl.Enum: pl.String}).write_ipc(buffer)
        elif not self.is_delimited:
            frame.write_ndjson(buffer)
        elif frame.height:
            # Columns are renamed because polars takes a name such as `^id$` for a pattern.
            results = [self._escaped(cells.alias(str(index))) for index, cells in enumerate(frame)]
            content = self._delimited(pl.DataFrame([cells for cells, _ in results]))
            return Rendered(content, sum(n_escaped for _, n_escaped in results))
        return Rendered(buffer.getvalue(), 0)

    def _escaped(self, cells: pl.Series) -> tuple[pl.Series, int]:
        """Escape control characters for a terminal, or formulas for a file. Counts formulas."""
        if self._is_terminal:
            return _without_controls(cells), 0
        return _without_formulas(cells) if self.path and self.escape else (cells, 0)

    def _delimited(self, frame: pl.DataFrame) -> bytes:
        buffer = io.BytesIO()
        separator = self.separator if self._suffix == ".csv" else "\t"
        frame.write_csv(
            buffer, include_header=False, separator=separator, decimal_comma=self.decimal_comma
        )
        return buffer.getvalue()

    def header(self, names: Sequence[str]) -> Rendered:
        if not self.is_delimited:
            return Rendered(b"", 0)
        cells, escaped = self._escaped(pl.Series(names, dtype=pl.String))
        return Rendered(self._delimited(pl.DataFrame([cells.to_list()], orient="row")), escaped)

    @contextmanager
    def open(
        self, names: Sequence[str], *, header: bool = True, source: Table | None = None
    ) -> Iterator[_Append]:
        """Yields a function that appends rendered blocks. Parquet and .xlsx need at least one.

        `source` is the table that columns were copied from, which tells .xlsx how to type them.
        """
        output = replacing(self.path, self.staged) if self.path else standard_output()
        with output as file:
            if self._suffix == ".xlsx":
                writer = _sheet_writer(file, source)
            elif self._is_binary:
                writer = _parquet_writer(file, self.target)
            else:
                writer = _text_writer(file, self.header(names).content if header else b"")
            with writer as append:
                yield append

    def write(self, frame: pl.DataFrame) -> int:
        """Write a whole table. Returns how many formulas were escaped."""
        rendered = self.render(frame)
        with self.open(frame.columns) as append:
            append(rendered.content)
        return rendered.escaped + self.header(frame.columns).escaped


def is_stdout(path: Path) -> bool:
    """Whether `path` is only another name for stdout, such as /dev/stdout, and picks no format."""
    return not path.suffix and not path.is_dir() and check_destination(path) == _STDOUT_DESCRIPTOR


@contextmanager
def _text_writer(file: BinaryIO, header: bytes) -> Iterator[_Append]:
    """The header is written with the first rows, so that an early error leaves stdout empty."""
    unwritten = header

    def append(content: bytes) -> None:
        nonlocal unwritten
        content = unwritten + content
        unwritten = b""
        file.write(content)

    yield append
    append(b"")


@contextmanager
def _parquet_writer(file: BinaryIO, target: int | Path | None) -> Iterator[_Append]:
    """polars cannot append to Parquet, so blocks are saved to disk and joined at the end."""
    beside = target if isinstance(target, Path) else Path(tempfile.gettempdir(), "people")
    folder = partial_path(beside)
    parts: list[Path] = []

    def append(content: bytes) -> None:
        parts.append(folder / str(len(parts)))
        parts[-1].write_bytes(content)

    try:
        folder.mkdir(mode=0o700)
        yield append
        rows = pl.scan_ipc(parts, glob=False)
        if isinstance(target, Path):
            rows.sink_parquet(file, row_group_size=_ROW_GROUP_ROWS)
            return
        # A write to a pipe may block, and Ctrl-C can end it only if this thread makes it.
        with (folder / "whole").open("w+b") as whole:
            rows.sink_parquet(whole, row_group_size=_ROW_GROUP_ROWS)
            whole.seek(0)
            shutil.copyfileobj(whole, file)
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error  # How polars reports a failed write.
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _without_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """The cells with an apostrophe before each formula, and the number of formulas."""
    if isinstance(cells.dtype, pl.Enum):
        if not any(level.startswith(_FORMULA_STARTS) for level in cells.dtype.categories):
            return cells, 0
        cells = cells.cast(pl.String)
    if cells.dtype != pl.String:
        return cells, 0
    is_formula = cells.str.head(1).is_in(_FORMULA_STARTS).fill_null(False)
    if is_formula.any():  # The slower test is seldom needed.
        is_formula &= ~cells.str.contains(_SIGNED_NUMBER)
    if not is_formula.any():
        return cells, 0
    escaped = ("'" + cells).zip_with(is_formula, cells).rename(cells.name)
    return escaped, int(is_formula.sum())


def _without_controls(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Enum):
        return cells
    return pl.Series(cells.name, [cell and printable(cell) for cell in cells], dtype=pl.String)


@contextmanager
def _sheet_writer(file: BinaryIO, source: Table | None) -> Iterator[_Append]:
    """Blocks are held in memory, and written once all are known to fit in a sheet."""
    parts: list[pl.DataFrame] = []

    def append(content: bytes) -> None:
        parts.append(pl.read_ipc(io.BytesIO(content)))
        if sum(map(len, parts)) > limits.SHEET_ROWS:
            cause = f"There are more rows than the {limits.SHEET_ROWS:,} that a sheet holds"
            raise DataError(f"{cause}, so nothing was written.", hint=_OTHER_FORMAT_HINT)

    yield append
    file.write(_workbook(pl.concat(parts), source))


def _workbook(frame: pl.DataFrame, source: Table | None) -> bytes:
    import xlsxwriter  # An optional dependency.

    content = io.BytesIO()
    columns = _sheet_columns(frame, source)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(content, options)
        _fill_sheet(book, frame.columns, columns)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # The OSError that it wraps.
    return content.getvalue()


def _fill_sheet(book: Any, names: list[str], columns: list[pl.DataFrame]) -> None:
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    bold = book.add_format({"bold": True})
    style_for = cache(lambda number_format: book.add_format({"num_format": number_format}))
    for column, (name, cells) in enumerate(zip(names, columns, strict=True)):
        longest = max(map(len, [name, *cells["text"].head(_ROWS_MEASURED).drop_nulls()]))
        sheet.set_column(column, column, min(longest + 3, _MAX_COLUMN_WIDTH))
        sheet.write_string(0, column, name, bold)
    rows = zip(*(cells.iter_rows() for cells in columns), strict=True)
    for row, row_cells in enumerate(rows, 1):
        for column, (text, number, number_format) in enumerate(row_cells):
            if number is None:
                if text:
                    sheet.write_string(row, column, text)
            elif number_format == _BOOLEAN_FORMAT:
                sheet.write_boolean(row, column, bool(number))
            else:
                style = style_for(number_format) if number_format else None
                sheet.write_number(row, column, number, style)


def _sheet_columns(frame: pl.DataFrame, source: Table | None) -> list[pl.DataFrame]:
    """For each column, its cells' `text`, and the `number` and `format` of those that are typed."""
    texts = [as_text(cells.alias("text")) for cells in frame]
    numerals = [_matching(text, _SHEET_NUMBER) for text in texts]
    dtypes = frame.dtypes
    of_strings = {
        index: cells for index, cells in enumerate(numerals) if dtypes[index] == pl.String
    }
    may_group = source is not None and (source.points_may_group or source.options.decimal == ",")
    marks = settle_marks(of_strings, None, points_may_group=may_group)
    columns = []
    for index, (name, text) in enumerate(zip(frame.columns, texts, strict=True)):
        _check_cell_lengths(name, text)
        if dtypes[index].is_numeric():
            # Cast from text, so that a float32 gains no digits.
            typed = _typed(numerals[index].cast(pl.Float64), pl.lit(None))
        elif _must_stay_text(name, text, source):
            typed = _untyped(text)
        else:
            typed = _typed_by_majority(text, numerals[index], marks.get(index), source)
        columns.append(typed.insert_column(0, text))
    return columns


def _must_stay_text(name: str, text: pl.Series, source: Table | None) -> bool:
    if source and source.header.find(name) in source.texts:
        return True
    return text.str.contains(_CODE).any()


def _typed_by_majority(
    text: pl.Series, numerals: pl.Series, mark: str | None, source: Table | None
) -> pl.DataFrame:
    half_of_cells = (~is_missing(text)).sum() / 2
    if numerals.count() > half_of_cells:
        return _typed_numbers(numerals, mark)
    dates = _matching(text, _SHEET_DATE)
    if dates.count() > half_of_cells:
        order = source.options.date_order if source else None
        return _typed_dates(read_dates(dates, order).values)
    booleans = _matching(text, _SHEET_BOOLEAN)
    if booleans.count() > half_of_cells:
        is_true = booleans.str.to_lowercase() == "true"
        return _typed(is_true.cast(pl.Float64), pl.lit(_BOOLEAN_FORMAT))
    return _untyped(text)


def _typed_numbers(numerals: pl.Series, mark: str | None) -> pl.DataFrame:
    """Numbers, with any currency or per cent sign moved into the cell's format."""
    signs = numerals.str.extract_groups(_SHEET_NUMBER).struct.unnest()
    prefix = pl.lit(signs["prefix"])
    suffix = pl.lit(signs["suffix"])
    formats = pl.coalesce(
        pl.format('"{}"#,##0.00', prefix),
        pl.when(suffix == "%").then(pl.lit("0.00%")),
        pl.format('#,##0.00" {}"', suffix),
    )
    return _typed(pl.Series(read_numbers(numerals, mark).values), formats)


def _typed_dates(seconds: Floats) -> pl.DataFrame:
    days = seconds / 86_400 + _SHEET_DAY_OF_1970
    date_format = "yyyy-mm-dd hh:mm:ss" if (days % 1 > 0).any() else "yyyy-mm-dd"
    days = np.where(days >= _SHEET_DAY_OF_MARCH_1900, days, np.nan)
    return _typed(pl.Series(days), pl.lit(date_format))


def _untyped(text: pl.Series) -> pl.DataFrame:
    nulls = text.clear(len(text)).cast(pl.Float64)
    return _typed(nulls, pl.lit(None))


def _typed(numbers: pl.Series, formats: pl.Expr) -> pl.DataFrame:
    """A frame of `number` and `format`. A number is null where the cell is written as text."""
    finite = pl.when(pl.col("number").is_finite()).then("number")
    return numbers.to_frame("number").with_columns(number=finite, format=formats)


def _matching(text: pl.Series, pattern: str) -> pl.Series:
    """The stripped cells that match the pattern, with null for the others."""
    return text.str.strip_chars().str.extract(pattern, 0)


def _check_cell_lengths(name: str, text: pl.Series) -> None:
    long_rows = (text.str.len_chars() > limits.CELL_CHARACTERS).arg_true()
    if len(long_rows):
        raise DataError(
            f"Row {long_rows[0] + 1:,} of {quoted(name)} has more than the "
            f"{limits.CELL_CHARACTERS:,} characters that a sheet's cell holds, so nothing was "
            "written.",
            hint=_OTHER_FORMAT_HINT,
        )
