"""Writes rows as one sheet of an .xlsx workbook, in which numbers and dates are typed cells.

Columns that were copied from an input arrive as text. One is typed if most of its cells are
numbers, dates or truth values. A cell that is not, or that has two meanings, stays text.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import quoted
from peoplecli.tables.cells import as_text, is_missing
from peoplecli.tables.dates import read_dates
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Table

_NUMBER = r"^[-+]?(?<before>\p{Sc})?-?[.,]?\d[\d.,]*(?:[eE][-+]\d+)? ?(?<after>[%\p{Sc}])?$"
# A number would lose a leading zero, a telephone's plus, or any digit past the 15th.
_CODE = r"^(?:0\d+|\+\d{7,}|-?\d{16,})$"
_DATE = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?$"
# A sheet counts days from 1900, and takes that for a leap year, so earlier dates stay text.
_DAYS_TO_1970, _FIRST_OF_MARCH_1900 = 25_569, 61
_TRUTH = "truth"  # In place of a number format.
_HINT = "Write .csv or .parquet instead."


@contextmanager
def sheet_writer(file: BinaryIO, source: Table | None) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that takes blocks of Arrow, which wait until all are known to fit."""
    parts: list[pl.DataFrame] = []

    def add(content: bytes) -> None:
        parts.append(pl.read_ipc(io.BytesIO(content)))
        if sum(map(len, parts)) > limits.SHEET_ROWS:
            cause = f"There are more rows than the {limits.SHEET_ROWS:,} that a sheet holds"
            raise DataError(f"{cause}, so nothing was written.", hint=_HINT)

    yield add
    file.write(_workbook(pl.concat(parts), source))


def _workbook(frame: pl.DataFrame, source: Table | None) -> bytes:
    content = io.BytesIO()
    columns = _typed_columns(frame, source)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(content, options)
        _fill_sheet(book, frame.columns, columns)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError that it wraps.
    return content.getvalue()


def _fill_sheet(book: Any, names: list[str], columns: list[pl.DataFrame]) -> None:
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    bold = book.add_format({"bold": True})
    style = cache(lambda code: book.add_format({"num_format": code}))
    for at, (name, cells) in enumerate(zip(names, columns, strict=True)):
        width = max(map(len, [name, *cells["text"].head(1_000).drop_nulls()]))
        sheet.set_column(at, at, min(width + 3, 50))
        sheet.write_string(0, at, name, bold)
    for row, cells_of_row in enumerate(zip(*(c.iter_rows() for c in columns), strict=True), 1):
        for at, (text, number, code) in enumerate(cells_of_row):
            if number is None:
                if text:
                    sheet.write_string(row, at, text)
            elif code == _TRUTH:
                sheet.write_boolean(row, at, bool(number))
            else:
                sheet.write_number(row, at, number, style(code) if code else None)


def _typed_columns(frame: pl.DataFrame, source: Table | None) -> list[pl.DataFrame]:
    """For each column, its cells' `text`, and the `number` and `format` of those that are typed."""
    texts = [as_text(cells.alias("text")) for cells in frame]
    numerals = {at: _matching(text, _NUMBER) for at, text in enumerate(texts)}
    guessed = {at: numerals[at] for at, dtype in enumerate(frame.dtypes) if dtype == pl.String}
    may_group = source is not None and (source.points_may_group or source.options.decimal == ",")
    marks = settle_marks(guessed, None, points_may_group=may_group)
    columns = []
    for at, (name, text) in enumerate(zip(frame.columns, texts, strict=True)):
        _check_length(name, text)
        if at not in guessed and frame.dtypes[at].is_numeric():
            # By way of text, so that a float32 gains no digits.
            typed = _cells(numerals[at].cast(pl.Float64), pl.lit(None))
        elif (source and source.header.find(name) in source.texts) or text.str.contains(
            _CODE
        ).any():
            typed = _untyped(text)
        else:
            typed = _guessed(text, numerals[at], marks.get(at), source)
        columns.append(typed.insert_column(0, text))
    return columns


def _guessed(
    text: pl.Series, numerals: pl.Series, mark: str | None, source: Table | None
) -> pl.DataFrame:
    half = (~is_missing(text)).sum() / 2
    if numerals.count() > half:
        return _numbers(numerals, mark)
    if (dates := _matching(text, _DATE)).count() > half:
        return _dates(read_dates(dates, source.options.date_order if source else None).values)
    if (truths := _matching(text, "(?i)^(?:true|false)$")).count() > half:
        return _cells((truths.str.to_lowercase() == "true").cast(pl.Float64), pl.lit(_TRUTH))
    return _untyped(text)


def _numbers(numerals: pl.Series, mark: str | None) -> pl.DataFrame:
    """A currency or per cent sign moves into the cell's format."""
    signs = numerals.str.extract_groups(_NUMBER).struct.unnest()
    before, after = pl.lit(signs["before"]), pl.lit(signs["after"])
    formats = pl.coalesce(
        pl.format('"{}"#,##0.00', before),
        pl.when(after == "%").then(pl.lit("0.00%")),
        pl.format('#,##0.00" {}"', after),
    )
    return _cells(pl.Series(read_numbers(numerals, mark).values), formats)


def _dates(seconds: np.ndarray) -> pl.DataFrame:
    days = seconds / 86_400 + _DAYS_TO_1970
    code = "yyyy-mm-dd hh:mm:ss" if (days % 1 > 0).any() else "yyyy-mm-dd"
    return _cells(pl.Series(np.where(days >= _FIRST_OF_MARCH_1900, days, np.nan)), pl.lit(code))


def _untyped(text: pl.Series) -> pl.DataFrame:
    return _cells(text.clear(len(text)).cast(pl.Float64), pl.lit(None))


def _cells(numbers: pl.Series, formats: pl.Expr) -> pl.DataFrame:
    finite = pl.when(pl.col("number").is_finite()).then("number")
    return numbers.to_frame("number").with_columns(number=finite, format=formats)


def _matching(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.strip_chars().str.extract(pattern, 0)


def _check_length(name: str, text: pl.Series) -> None:
    for row in (text.str.len_chars() > limits.CELL_CHARACTERS).arg_true().head(1):
        raise DataError(
            f"Row {row + 1:,} of {quoted(name)} has more than the {limits.CELL_CHARACTERS:,} "
            "characters that a sheet's cell holds, so nothing was written.",
            hint=_HINT,
        )
