"""One sheet of an .xlsx workbook, streamed as typed cells."""

import io
import itertools
import re
import string
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse

import numpy as np
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHEET_MAIN_NS

from peoplecli import limits
from peoplecli.errors import DataError, PeopleError
from peoplecli.messages import listed, option, quoted, suggestion, with_hint
from peoplecli.tables.cells import cell_text, normalize, typed_cells
from peoplecli.tables.faults import Fault
from peoplecli.tables.layout import LaidOutTable, sheet_layout
from peoplecli.tables.margins import END_ROWS, TOTALS, Stretch
from peoplecli.tables.nested import object_column
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.records import Record, is_clear_comment, is_decoration
from peoplecli.tables.table import Block, Piece, ready, too_many_columns
from peoplecli.tables.text import TOP_LINES, Stream

_BYTES_PER_CELL = 32
_MIN_BLOCK_ROWS = 16
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/"
_TRANSITIONAL_NAMESPACE = b"http://schemas.openxmlformats.org/"

_ROW_TAG = f"{{{SHEET_MAIN_NS}}}row"
_VALUE_TAG = f"{{{SHEET_MAIN_NS}}}v"
_FORMULA_TAG = f"{{{SHEET_MAIN_NS}}}f"
_TEXT_TAG = f"{{{SHEET_MAIN_NS}}}t"
_PRONUNCIATION_TAG = f"{{{SHEET_MAIN_NS}}}rPh"
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")

# A row's number, and its filled cells by column number. Both count from 1.
_Row = tuple[int, dict[int, Any]]


class _Uncomputed(str):
    """A formula that was saved with no result."""


class SheetTable(LaidOutTable):
    """One sheet of a workbook. `expected` and `numeric` are as for `find_layout`."""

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
        self.name = stream.name
        self._stream = stream
        self._block_bytes = block_bytes
        with self._reading():
            book = _open_book(self.name, stream.seekable())
            sheet, self.other_sheets = _choose_sheet(self.name, book, options, expected)
            self._title = sheet.title
            self._height = sheet.max_row
            self._merges = _merges(sheet)
            self._marked_totals = _marked_totals(sheet)
            self._later_rows = _rows(self.name, sheet)
            self._top_rows = list(itertools.islice(self._later_rows, TOP_LINES))
        span = _span(self._top_rows)
        records = _as_records(self._top_rows, span)
        layout = sheet_layout(self.name, records, options, expected, numeric=numeric)
        if len(span) > layout.width:
            raise DataError(
                f"{self.name} has {len(span)} columns, and {option('columns')} names "
                f"{layout.width}."
            )
        super().__init__(self.name, layout, options)
        self._sheet_columns = range(span.start, span.start + layout.width)  # By position.
        self._header_cells = dict(self._top_rows).get(layout.header_line or 0)

    def share_read(self) -> float | None:
        return min(self.last_line / self._height, 1) if self._height else None

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.other_sheets:
            text = f"{self.name}: read sheet {quoted(self._title)}."
            hint = f"{option('sheet')} chooses {listed(self.other_sheets)}."
            notes.insert(0, with_hint(text, hint))
        return notes

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        row_bytes = _BYTES_PER_CELL * len(self._sheet_columns)
        block_rows = max(self._block_bytes // row_bytes, _MIN_BLOCK_ROWS)
        data_rows = self._data_rows()
        held: list[_Row] = []
        is_last = False
        while not is_last:
            # The rows that may be the table's last are held back.
            with self._reading():
                held += itertools.islice(data_rows, block_rows + END_ROWS - len(held))
            if not held:
                return
            is_last = len(held) < block_rows + END_ROWS
            rows = held if is_last else held[:block_rows]
            held = held[len(rows) :]
            self.last_line = rows[-1][0]
            if self._margins.add(self._stretch(rows), is_last=is_last):
                kinds = self._margins.kinds
                self.skipped.update(kinds[number - 1] for number, _ in rows if number - 1 in kinds)
                rows = [(number, cells) for number, cells in rows if number - 1 not in kinds]
            yield ready(self._block(rows, columns))

    def _stretch(self, rows: list[_Row]) -> Stretch:
        def text() -> bytes:
            values = (value for _, cells in rows for value in cells.values())
            return "\n".join(value for value in values if isinstance(value, str)).encode()

        span = self._sheet_columns
        return Stretch(len(rows) * len(span), lambda part: _as_records(rows[part], span), text)

    def _data_rows(self) -> Iterator[_Row]:
        """The rows of the table, without the cells beside it. Counts what it leaves out."""
        merged: dict[int, tuple[int, Any]] = {}  # By column, the last row of a merge and its value.
        notes = {self._sheet_columns[position] for position in self.layout.beside}
        wanted = set(self._sheet_columns) - notes
        for number, cells in itertools.chain(self._top_rows, self._later_rows):
            if number <= self.layout.n_lines_above:
                continue
            for column in cells.keys() - wanted:
                self.skipped["cell under no header"] += column not in notes
                del cells[column]
            if not cells:
                continue
            for column, last_row in self._merges.get(number, ()):
                if column in cells:
                    merged[column] = (last_row, cells[column])
            cells |= {column: value for column, (last, value) in merged.items() if number <= last}
            if kind := self._reason_to_skip(number, cells):
                self.skipped[kind] += 1
            else:
                yield number, cells

    def _reason_to_skip(self, number: int, cells: dict[int, Any]) -> str | None:
        """What a row is if it is not data, as a key of `skipped`."""
        if number <= self.layout.n_lines_above + (self.options.skip_rows or 0):
            return "row under the header"
        if any(column in cells for column in self._marked_totals.get(number, ())):
            return TOTALS
        if len(cells) > 1:
            return "repeated header" if cells == self._header_cells else None
        first = cells.get(self._sheet_columns.start)
        is_comment = isinstance(first, str) and (is_clear_comment(first) or is_decoration(first))
        return "comment line" if is_comment and len(self._sheet_columns) > 2 else None

    def _block(self, rows: list[_Row], columns: Sequence[int]) -> Block:
        block = Block({}, np.array([number for number, _ in rows], dtype=np.int64))
        faults = []
        for position in columns:
            sheet_column = self._sheet_columns[position]
            values = [cells.get(sheet_column) for _, cells in rows]
            block.add_column(position, *typed_cells(values))
            if position in self.keeps_stored:
                block.stored[position] = object_column(values)
            for (number, _), value in zip(rows, values, strict=True):
                if isinstance(value, _Uncomputed):
                    address = f"{get_column_letter(sheet_column)}{number}"
                    cause = with_hint(
                        f"holds a formula with no stored result in {address}, {quoted(value)}.",
                        "Open the workbook and save it again.",
                    )
                    faults.append(Fault.at(number, self.header.names[position], cause))
        return block.without(faults)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._stream.reading(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About unsupported styles.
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
        books = (archive.read(part) for part in parts if part.filename == "xl/workbook.xml")
        if any(_STRICT_NAMESPACE + b"spreadsheetml" in content for content in books):
            file = _from_strict(archive)
    # Only the parts that bear on cells are read, so a broken print setting or name does no harm.
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_strings()
    reader.read_workbook()
    apply_stylesheet(reader.archive, reader.wb)
    reader.read_worksheets()
    return reader.wb


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By their first row, the column and the last row of the cells that are merged downwards."""
    merges = defaultdict(list)
    with sheet._get_source() as source:
        text = b""
        while chunk := source.read(1 << 20):
            text = text[text.rfind(b"<") :] + chunk  # The last tag may have been cut.
            for reference in _MERGED_RANGE.findall(text) if b"mergeCell" in text else ():
                column, first_row, _, last_row = range_boundaries(reference.decode())
                merges[first_row].append((column, last_row))
    return merges


def _marked_totals(sheet: Any) -> dict[int, range]:
    """By row, the columns of the total rows of the sheet's Excel tables."""
    archive = sheet.parent._archive
    path = get_rels_path(sheet._worksheet_path)
    totals = {}
    for link in get_dependents(archive, path) if path in archive.namelist() else ():
        if link.Type.endswith("/table"):
            table = fromstring(archive.read(link.target)).attrib
            if table.get("totalsRowCount", "0") != "0":
                first_column, _, last_column, last_row = range_boundaries(table["ref"])
                totals[last_row] = range(first_column, last_column + 1)
    return totals


def _from_strict(archive: zipfile.ZipFile) -> BinaryIO:
    """A copy of a "Strict Open XML" workbook, with the namespaces that openpyxl knows."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in archive.namelist():
            content = archive.read(name).replace(b' conformance="strict"', b"")
            for kind in (b"spreadsheetml/", b"officeDocument/"):
                transitional = _TRANSITIONAL_NAMESPACE + kind + b"2006/"
                content = content.replace(_STRICT_NAMESPACE + kind, transitional)
            copy.writestr(name, content)
    return file


def _choose_sheet(
    name: str, book: Any, options: ReadOptions, expected: Collection[str]
) -> tuple[Any, list[str]]:
    """The sheet to read and, unless `--sheet` chose it, the titles of the other sheets."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise DataError(
                f"{name} has no sheet {quoted(options.sheet)}.",
                hint=suggestion(options.sheet, sheets),
            )
        return sheets[options.sheet], []
    chosen = _best_sheet(name, sheets, options, expected) if len(sheets) > 1 else next(iter(sheets))
    return sheets[chosen], [title for title in sheets if title != chosen]


class _SheetTop(NamedTuple):
    """The normalized names in a sheet's header, and the first cells of each of its columns."""

    names: set[str]
    columns: list[set[str]]

    def describes(self, other: "_SheetTop") -> bool:
        """Whether a column here lists most of the other's names, as a data dictionary does."""
        n_names = max(len(other.names), 2)
        words = {name for name in other.names if not name[0].isdigit()}  # Periods are data.
        return any(2 * len(words & cells) > n_names for cells in self.columns)


def _best_sheet(
    name: str, sheets: dict[str, Any], options: ReadOptions, expected: Collection[str]
) -> str:
    """The title of the first sheet that best matches the `expected` names, visible ones first."""
    tops = {title: _read_top(name, sheet, options, expected) for title, sheet in sheets.items()}
    expected_names = set(map(normalize, expected))

    def score(title: str) -> tuple[bool, bool, bool, int, bool]:
        top = tops[title]
        is_dictionary = any(top.describes(tops[other]) for other in tops if other != title)
        n_matches = len(top.names & expected_names)
        is_visible = sheets[title].sheet_state == "visible"
        return not is_dictionary, n_matches > 0, is_visible, n_matches, bool(top.columns)

    return max(sheets, key=score)


def _read_top(name: str, sheet: Any, options: ReadOptions, expected: Collection[str]) -> _SheetTop:
    try:
        rows = list(itertools.islice(_rows(name, sheet), TOP_LINES))
        records = _as_records(rows, _span(rows))
        names = sheet_layout(name, records, options, expected, numeric=False).names or []
    except DataError:
        return _SheetTop(set(), [])
    columns = zip(*(record.fields for record in records), strict=True)
    return _SheetTop(
        names=set(map(normalize, names)) - {""},
        columns=[set(map(normalize, cells)) for cells in columns],
    )


def _rows(name: str, sheet: Any) -> Iterator[_Row]:
    """The rows that are not empty.

    openpyxl's own reader is slower, fills in every empty cell, and hides a formula that has no
    stored result.
    """
    with sheet._get_source() as source:
        number = 0
        width = 0
        for _, row in iterparse(source):
            if row.tag != _ROW_TAG:
                continue
            number = int(float(row.get("r", number + 1)))
            cells = {}
            column = 0
            for cell in row:
                letters = cell.get("r", "").rstrip(string.digits)
                column = column_index_from_string(letters) if letters else column + 1
                value = _cell_value(cell, sheet)
                if value is not None:
                    cells[column] = value
            row.clear()
            if cells:
                width = max(width, *cells)
                if number * width > limits.SHEET_CELLS:
                    raise _too_large(name, f"{limits.SHEET_CELLS:,} cells in a sheet")
                if width > limits.COLUMNS:
                    raise too_many_columns(name)
                yield number, cells


def _cell_value(cell: Element, sheet: Any) -> Any:
    """The value of a cell, or None if it is blank."""
    kind = cell.get("t", "n")
    stored = cell.findtext(_VALUE_TAG)
    if kind == "inlineStr":
        for guide in cell.iter(_PRONUNCIATION_TAG):
            guide.clear()
        stored = "".join([run.text or "" for run in cell.iter(_TEXT_TAG)])
    if not stored:
        formula = cell.findtext(_FORMULA_TAG)
        # A formula whose result is empty text has the type `str`.
        return None if formula is None or kind == "str" else _Uncomputed(f"={formula}")
    if kind == "n":
        return _number(stored, int(cell.get("s") or 0), sheet.parent)
    if kind == "b":
        return bool(int(stored))
    if kind == "d":
        return from_ISO8601(stored)
    text = sheet._shared_strings[int(stored)] if kind == "s" else stored
    if "_x" in text:  # Escapes such as `_x000D_`, each of which is one UTF-16 unit.
        text = unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\r\n", "\n") if text.strip() else None


def _number(stored: str, style: int, book: Any) -> Any:
    """A stored number, as a date or a duration if its style shows it as one."""
    if style in book._date_formats:
        try:
            return from_excel(float(stored), book.epoch, timedelta=style in book._timedelta_formats)
        except (OverflowError, ValueError):
            return "#VALUE!"
    if stored.lstrip("-").isdecimal():
        return int(stored)
    value = float(f"{float(stored):.15g}")  # Excel shows, and saves in a CSV file, 15 digits.
    return int(value) if value.is_integer() and abs(value) < 1e15 else value


def _span(rows: list[_Row]) -> range:
    columns = {column for _, cells in rows for column in cells} or {1}
    return range(min(columns), max(columns) + 1)


def _as_records(rows: list[_Row], span: range) -> list[Record]:
    return [
        Record(number - 1, number, [cell_text(cells.get(column, "")) for column in span])
        for number, cells in rows
    ]


def _too_large(name: str, limit: str) -> DataError:
    return DataError(
        f"{name} is past the workbook limit of {limit}.", hint="Save the table as CSV."
    )
