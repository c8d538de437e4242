"""One sheet of an .xlsx workbook as tab-separated text, so that the text reader's rules apply."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

import polars as pl

from peoplecli import limits
from peoplecli.errors import DataError, installed_packages
from peoplecli.messages import listed, quoted, suggestion
from peoplecli.tables.layout import SAMPLE_LINES
from peoplecli.tables.names import fold
from peoplecli.tables.numbers import POINT_IN_DOUBT, shows_decimal_comma
from peoplecli.tables.options import ReadOptions

if TYPE_CHECKING:
    import fastexcel

_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def sheet_as_text(
    name: str, content: bytes, options: ReadOptions, expected: Collection[str]
) -> tuple[bytes, list[str]]:
    """The sheet's cells, and a note if there were other sheets to choose from."""
    _check_size(name, content)
    sheet = options.sheet
    with installed_packages():
        import fastexcel
    try:
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(
                f"{name} has no sheet {quoted(sheet)}. {suggestion(sheet, book.sheet_names)}"
            )
        chosen = sheet or _likeliest_sheet(book, expected)
        cells = _cells(book, chosen)
        if options.decimal == "," or any(map(shows_decimal_comma, cells)):
            cells = _with_sure_points(cells, _load(book, chosen, "boolean"))
    except fastexcel.FastExcelError as error:
        raise _damaged(name) from error
    others = [other for other in book.sheet_names if other != chosen and sheet is None]
    notes = [f"{name}: read sheet {quoted(chosen)}; --sheet chooses {listed(others)}."]
    text = cells.write_csv(separator="\t", include_header=False) if cells.height else ""
    return text.encode(), notes if others else []


def _likeliest_sheet(book: "fastexcel.ExcelReader", expected: Collection[str]) -> str:
    """The first sheet whose top holds the most of the expected column names."""
    wanted = set(map(fold, expected))

    def merit(sheet: str) -> tuple[int, bool]:
        top = book.load_sheet(sheet, header_row=None, n_rows=SAMPLE_LINES, dtypes="string")
        cells = {fold(cell) for column in pl.DataFrame(top) for cell in column.drop_nulls()}
        return len(cells & wanted), bool(cells)

    return max(book.sheet_names, key=merit) if len(book.sheet_names) > 1 else book.sheet_names[0]


def _load(
    book: "fastexcel.ExcelReader", sheet: str, kind: Literal["string", "float", "boolean"]
) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind))


def _cells(book: "fastexcel.ExcelReader", sheet: str) -> pl.DataFrame:
    texts, floats = _load(book, sheet, "string"), _load(book, sheet, "float")
    # fastexcel spells numbers with nine decimals at most, so the rest comes from the cell's value.
    return pl.DataFrame(
        value.cast(pl.String).zip_with(
            (value != text.cast(pl.Float64, strict=False)).fill_null(False), text
        )
        for text, value in zip(texts, floats, strict=True)
    )


def _with_sure_points(cells: pl.DataFrame, truths: pl.DataFrame) -> pl.DataFrame:
    """Spell the number cell 1.234 as `1.2340`, which decimal commas cannot turn into 1234.

    Loaded as `truths`, number cells have a value and text cells have none.
    """
    return pl.DataFrame(
        (text + "0").zip_with(truth.is_not_null() & text.str.contains(POINT_IN_DOUBT), text)
        for text, truth in zip(cells, truths, strict=True)
    )


def _check_size(name: str, content: bytes) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = archive.infolist()
            if not any(part.filename.startswith("xl/") for part in parts):
                raise DataError(f"{name} is a zip archive, not an .xlsx workbook. Unpack it first.")
            if sum(part.file_size for part in parts) > limits.WORKBOOK_BYTES:
                raise _too_large(name, f"{limits.WORKBOOK_BYTES >> 30} GB unpacked")
            for part in parts:
                with archive.open(part) as file:
                    if _cells_spanned(file.read(4096)) > limits.SHEET_CELLS:
                        raise _too_large(name, f"{limits.SHEET_CELLS:,} cells in a sheet")
            if archive.testzip():  # Also proves the sizes that the archive declares.
                raise _damaged(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise _damaged(name) from error


def _cells_spanned(start: bytes) -> int:
    """A sheet is loaded as a full grid, so one far-off cell costs as much as a full sheet."""
    found = _LAST_CELL.search(start)
    if not found:
        return 0
    column = 0
    for letter in found[1]:
        column = 26 * column + letter - ord("A") + 1
    return column * int(found[2])


def _too_large(name: str, limit: str) -> DataError:
    return DataError(f"{name} is past the workbook limit of {limit}. Save the table as CSV.")


def _damaged(name: str) -> DataError:
    return DataError(f"{name} is not a readable .xlsx workbook. Save it again, or as CSV.")
