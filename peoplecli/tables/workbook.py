"""Writes a table as the sheet of an .xlsx workbook.

A cell has the type that its source gave it. Where the source states none, a model's schema may say
that the column holds numbers or dates. Every other cell, and any with two readings, stays text.
"""

import io
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError
from peoplecli.messages import quoted
from peoplecli.tables.cells import normalize
from peoplecli.tables.dates import read_dates
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.stored import all_text, exact_floats, moments, tagged, text_of
from peoplecli.tables.values import Notation

# A number with no unit, with its currency or per cent sign in a group.
_NUMBER = r"^[-+]?(?<prefix>\p{Sc})?-?[.,]?\d[\d.,]*(?:[eE][-+]\d+)? ?(?<suffix>[%\p{Sc}])?$"
# Digits that must stay text, to keep a leading zero, a telephone's plus, or more than 15 digits.
_CODE = r"^(?:0\d|\+\d{7,}$|-?\d{16,}$)"
# Such as `2024-01-31` or `31/Jan/2024`, with an optional time that has no zone.
_DATE = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?$"
# A sheet counts days from 1900, and wrongly gives that year a leap day, so earlier dates stay text.
_DAY_OF_1970 = 25_569
_DAY_OF_MARCH_1900 = 61
_ROWS_MEASURED = 1_000  # For the width of a column.
_BOOLEAN_FORMAT = "boolean"  # Stands in place of a number format.
_OTHER_FORMAT_HINT = "Write .csv or .parquet instead."


@dataclass(frozen=True, kw_only=True)
class SheetSettings:
    """What a workbook needs beside its rows.

    Attributes:
        notations: Of the columns that a schema calls numbers or dates, by normalized name.
        options: How the table that they were copied from was read.
        points_may_group: Whether `1.234` could mean 1234 in that table.
        add_sheets: Called with the xlsxwriter workbook once the first sheet is filled.
    """

    notations: Mapping[str, Notation] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    points_may_group: bool = False
    add_sheets: Callable[[Any], None] | None = None


def check_sheet_rows(n_rows: int) -> None:
    if n_rows > limits.SHEET_ROWS:
        cause = f"There are more rows than the {limits.SHEET_ROWS:,} that a sheet holds"
        raise DataError(f"{cause}, so nothing was written.", hint=_OTHER_FORMAT_HINT)


def column_width(texts: Sequence[str]) -> int:
    """In characters, to fit the first of a column's cells."""
    return min(max(map(len, texts[:_ROWS_MEASURED])) + 3, 50)


def workbook_bytes(blocks: Sequence[pl.DataFrame], settings: SheetSettings) -> bytes:
    import xlsxwriter  # An optional dependency.

    names = blocks[0].columns
    columns = []
    for index, name in enumerate(names):
        cells = pl.concat([tagged(block.to_series(index)).alias("") for block in blocks])
        _check_cell_lengths(name, all_text(cells))
        columns.append(_sheet_column(cells, settings.notations.get(normalize(name)), settings))

    content = io.BytesIO()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(content, options)
        _fill_sheet(book, names, columns)
        if settings.add_sheets:
            settings.add_sheets(book)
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
        sheet.set_column(
            column, column, column_width([name, *cells["text"].drop_nulls().head(_ROWS_MEASURED)])
        )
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


def _sheet_column(
    cells: pl.Series, notation: Notation | None, settings: SheetSettings
) -> pl.DataFrame:
    """The `text` of tagged cells, and the `number` and `format` of those that have a type."""
    readings = [
        _typed(exact_floats(text_of(cells, "number")), pl.lit(None)),
        _typed(text_of(cells, "boolean") == "true", pl.lit(_BOOLEAN_FORMAT)),
        _typed_dates(moments(cells).dt.epoch("us") / 1e6),
    ]
    if notation and not notation.ranks:
        read = _read_dates if notation.is_date else _read_numbers
        readings.append(read(text_of(cells, None).str.strip_chars(), notation, settings))
    typed = pl.select(pl.coalesce(readings)).to_series().struct.unnest()
    return typed.insert_column(0, all_text(cells).alias("text"))


def _read_numbers(text: pl.Series, notation: Notation, settings: SheetSettings) -> pl.Series:
    """Numbers, with any currency or per cent sign moved into the cell's format."""
    numerals = text.str.extract(_NUMBER, 0).set(text.str.contains(_CODE).fill_null(False), None)
    may_group = settings.points_may_group or notation.mark == ","
    marks = settle_marks({0: numerals}, settings.options.decimal, points_may_group=may_group)
    signs = numerals.str.extract_groups(_NUMBER).struct.unnest()
    prefix = pl.lit(signs["prefix"])
    suffix = pl.lit(signs["suffix"])
    formats = pl.coalesce(
        pl.format('"{}"#,##0.00', prefix),
        pl.when(suffix == "%").then(pl.lit("0.00%")),
        pl.format('#,##0.00" {}"', suffix),
    )
    return _typed(pl.Series(read_numbers(numerals, marks[0]).values), formats)


def _read_dates(text: pl.Series, notation: Notation, settings: SheetSettings) -> pl.Series:
    dates = text.str.extract(_DATE, 0)
    parsed = read_dates(dates, settings.options.date_order)
    if parsed.doubtful.any():
        parsed = read_dates(dates, notation.date_order)
    return _typed_dates(pl.Series(parsed.values))


def _typed_dates(seconds: pl.Series) -> pl.Series:
    days = seconds.to_numpy() / 86_400 + _DAY_OF_1970
    date_format = "yyyy-mm-dd hh:mm:ss" if (days % 1 > 0).any() else "yyyy-mm-dd"
    days = np.where(days >= _DAY_OF_MARCH_1900, days, np.nan)
    return _typed(pl.Series(days), pl.lit(date_format))


def _typed(numbers: pl.Series, formats: pl.Expr) -> pl.Series:
    """Structs of `number` and `format`, with null where there is no finite number."""
    cell = pl.struct("number", format=formats.cast(pl.String))
    frame = numbers.cast(pl.Float64).to_frame("number")
    return frame.select(pl.when(pl.col("number").is_finite()).then(cell)).to_series()


def _check_cell_lengths(name: str, text: pl.Series) -> None:
    """A sheet counts in UTF-16, where an emoji is two characters."""
    cells = pl.Series([name]).append(text)
    lengths = cells.str.len_chars() + cells.str.count_matches(r"[\x{10000}-\x{10FFFF}]")
    long_rows = (lengths > limits.CELL_CHARACTERS).arg_true()
    if len(long_rows):
        place = f"Row {long_rows[0]:,}" if long_rows[0] else "The name"
        raise DataError(
            f"{place} of {quoted(name)} has more than the {limits.CELL_CHARACTERS:,} characters "
            "that a sheet's cell holds, so nothing was written.",
            hint=_OTHER_FORMAT_HINT,
        )
