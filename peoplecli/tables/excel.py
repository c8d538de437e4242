"""One sheet of an .xlsx workbook, streamed as typed cells."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO
from xml.etree.ElementTree import iterparse

import numpy as np
import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser

from peoplecli import limits
from peoplecli.errors import DataError, PeopleError
from peoplecli.messages import listed, option, quoted, suggestion, with_hint
from peoplecli.tables.cells import cell_text, typed_cells
from peoplecli.tables.layout import TOTALS, Layout, sheet_layout, totals_note
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import Record, is_decoration, is_remark
from peoplecli.tables.table import Block, Fault, Piece, Table, ready, too_many_columns
from peoplecli.tables.text import TOP_LINES, Stream

# The public reader fills in every empty cell, and hides a formula that has no stored result.


# A row's number, and its filled cells by column number. Both count from 1.
_Row = tuple[int, dict[int, Any]]

_BYTES_PER_CELL = 32
_STRICT, _TRANSITIONAL = b"http://purl.oclc.org/ooxml/", b"http://schemas.openxmlformats.org/"


class _Uncomputed(str):
    """A formula that was saved with no result."""


class SheetTable(Table):
    unit = "row"

    def __init__(
        self,
        stream: Stream,
        options: ReadOptions,
        expected: Collection[str],
        *,
        numeric: bool,
        block_bytes: int,
    ) -> None:
        self.name, self._stream, self._block_bytes = stream.name, stream, block_bytes
        with self._reading():
            book = _open_book(stream.name, stream.seekable())
            sheet, self._others = _choose_sheet(stream.name, book, options, expected)
            self._title, self._height = sheet.title, sheet.max_row
            self._rest = _rows(stream.name, sheet)
            self._top = list(itertools.islice(self._rest, TOP_LINES))
        self._span, records = _records(self._top)
        self.layout: Layout = sheet_layout(stream.name, records, options, expected, numeric=numeric)
        layout = self.layout
        if len(self._span) > layout.width:
            raise DataError(
                f"{self.name} has {len(self._span)} columns, and {option('columns')} names "
                f"{layout.width}."
            )
        super().__init__(stream.name, layout.column_names(), options)
        self._span = range(self._span.start, self._span.start + layout.width)
        self.points_may_group, self.first_line = layout.decimal_commas, layout.skip + 1
        self.has_header = bool(layout.names)
        self.skipped.update(layout.skipped)
        self._header = dict(self._top).get(layout.header_line or 0)
        self._totals_line: int | None = None

    def share_read(self) -> float | None:
        return min(self.last_line / self._height, 1) if self._height else None

    def notes(self) -> list[str]:
        notes = super().notes() + totals_note(self, self._totals_line)
        if self._others:
            notes.insert(
                0,
                f"{self.name}: read sheet {quoted(self._title)}; "
                f"{option('sheet')} chooses {listed(self._others)}.",
            )
        return notes

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        size = max(self._block_bytes // (_BYTES_PER_CELL * len(self._span)), 16)
        rows = filter(self._is_data, itertools.chain(self._top, self._rest))
        while True:
            with self._reading():
                batch = list(itertools.islice(rows, size))
            if not batch:
                return
            self.last_line, last = batch[-1]
            self._totals_line = self.last_line if TOTALS.match(cell_text(last[min(last)])) else None
            yield ready(self._block(batch, columns))

    def _is_data(self, row: _Row) -> bool:
        number, cells = row
        if number <= self.layout.skip:
            return False
        for column in [column for column in cells if column not in self._span]:
            self.skipped["cell under no header"] += 1
            del cells[column]
        if not cells:
            return False
        first = cells.get(self._span.start)
        alone = isinstance(first, str) and len(cells) == 1 and len(self._span) > 2
        if number <= self.layout.skip + (self.options.skip_rows or 0):
            self.skipped["row under the header"] += 1
        elif cells == self._header and len(cells) > 1:
            self.skipped["repeated header"] += 1
        elif alone and (is_remark(str(first)) or is_decoration(str(first))):
            self.skipped["comment line"] += 1
        else:
            return True
        return False

    def _block(self, rows: list[_Row], columns: Sequence[int]) -> Block:
        block, faults = Block({}, np.array([number for number, _ in rows])), []
        for at in columns:
            column = self._span[at]
            values = [cells.get(column) for _, cells in rows]
            self.note_texts(at, values)
            block.cells[at], floats = typed_cells(values)
            if floats is not None:
                block.floats[at] = floats
            for (number, _), value in zip(rows, values, strict=True):
                if isinstance(value, _Uncomputed):
                    cause = with_hint(
                        f"holds a formula with no stored result in {get_column_letter(column)}"
                        f"{number}, {quoted(value)}.",
                        "Open the workbook and save it again.",
                    )
                    faults.append(Fault.at(number, self.header.names[at], cause))
        return block.without(faults)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._stream.reading(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it would drop.
            try:
                yield
            except (PeopleError, MemoryError):
                raise
            except Exception as error:  # openpyxl has no error type for a malformed file.
                raise DataError(
                    f"{self.name} is not a readable .xlsx workbook.",
                    hint="Save it again, or as CSV.",
                ) from error


def _open_book(name: str, file: BinaryIO) -> Any:
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith("xl/") for part in parts):
            raise DataError(
                f"{name} is a zip archive, not an .xlsx workbook.", hint="Unpack it first."
            )
        if sum(part.file_size for part in parts) > limits.WORKBOOK_BYTES:
            raise _too_large(name, f"{limits.WORKBOOK_BYTES >> 30} GB unpacked")
        books = (part for part in parts if part.filename == "xl/workbook.xml")
        if any(_STRICT + b"spreadsheetml" in archive.read(part) for part in books):
            file = _from_strict(archive)
    return openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _from_strict(archive: zipfile.ZipFile) -> BinaryIO:
    """Excel's "Strict Open XML" holds the same cells, under namespaces that openpyxl lacks."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as usual:
        for name in archive.namelist():
            content = archive.read(name).replace(b' conformance="strict"', b"")
            for kind in (b"spreadsheetml/", b"officeDocument/"):
                content = content.replace(_STRICT + kind, _TRANSITIONAL + kind + b"2006/")
            usual.writestr(name, content)
    return file


def _choose_sheet(
    name: str, book: Any, options: ReadOptions, expected: Collection[str]
) -> tuple[Any, list[str]]:
    """The sheet asked for, or the first whose header best names the columns, visible ones first.

    Also gives the names of the other sheets, if the choice was ours.
    """
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise DataError(
                f"{name} has no sheet {quoted(options.sheet)}.",
                hint=suggestion(options.sheet, sheets),
            )
        return sheets[options.sheet], []
    chosen = next(iter(sheets))
    if len(sheets) > 1:
        tops = {title: _top_of(name, sheet, options, expected) for title, sheet in sheets.items()}
        wanted = set(map(normalize, expected))

        def rank(title: str) -> tuple[bool, bool, bool, int, bool]:
            names, columns = tops[title]
            others = (theirs for other, (theirs, _) in tops.items() if other != title)
            # A data dictionary lists another sheet's header down one of its columns.
            describes = any(2 * len(a & b) > max(len(a), 2) for a in others for b in columns)
            matches, visible = len(names & wanted), sheets[title].sheet_state == "visible"
            return not describes, matches > 0, visible, matches, bool(columns)

        chosen = max(sheets, key=rank)
    return sheets[chosen], [title for title in sheets if title != chosen]


def _top_of(
    name: str, sheet: Any, options: ReadOptions, expected: Collection[str]
) -> tuple[set[str], list[set[str]]]:
    """The names in a sheet's header, and the first cells of each of its columns."""
    try:
        _, records = _records(list(itertools.islice(_rows(name, sheet), TOP_LINES)))
        names = sheet_layout(name, records, options, expected, numeric=False).names or []
    except DataError:
        return set(), []
    columns = zip(*(record.fields for record in records), strict=True)
    return set(map(normalize, names)) - {""}, [set(map(normalize, cells)) for cells in columns]


def _rows(name: str, sheet: Any) -> Iterator[_Row]:
    """The rows that hold anything."""
    book = sheet.parent
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        width = 0
        for _, element in iterparse(source):
            if element.tag != ROW_TAG:
                continue
            number, parsed = parser.parse_row(element)
            values = zip(parsed, map(_value, parsed, element), strict=True)
            cells = {cell["column"]: value for cell, value in values if value is not None}
            element.clear()
            parser.row_dimensions.clear()
            if cells:
                width = max(width, *cells)
                if number * width > limits.SHEET_CELLS:
                    raise _too_large(name, f"{limits.SHEET_CELLS:,} cells in a sheet")
                if width > limits.COLUMNS:
                    raise too_many_columns(name)
                yield number, cells


def _value(cell: dict[str, Any], element: Any) -> Any:
    value = cell["value"]
    if isinstance(value, str):
        if "_x" in value:
            value = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value.replace("\r\n", "\n") if value.strip() else None
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # Excel shows, and saves in a CSV file, 15 digits.
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    # A formula whose result is empty text has the type `str`.
    if value is None and cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
        return _Uncomputed("=" + element.findtext(FORMULA_TAG))
    return value


def _records(rows: list[_Row]) -> tuple[range, list[Record]]:
    """The columns that the rows span, and the rows as text."""
    columns = {column for _, cells in rows for column in cells} or {1}
    span = range(min(columns), max(columns) + 1)
    return span, [
        Record(number - 1, number, [cell_text(cells.get(column, "")) for column in span])
        for number, cells in rows
    ]


def _too_large(name: str, limit: str) -> DataError:
    return DataError(
        f"{name} is past the workbook limit of {limit}.", hint="Save the table as CSV."
    )
