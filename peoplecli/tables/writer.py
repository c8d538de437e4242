"""Writes tables block by block, as TSV, CSV, JSON Lines, Parquet or .xlsx.

In delimited files, cells that a spreadsheet would run as formulas are escaped.
"""

import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

import polars as pl

from peoplecli.errors import UsageError, installed_packages
from peoplecli.files.check import check_destination
from peoplecli.files.replace import partial_path, replacing, standard_output
from peoplecli.messages import printable
from peoplecli.tables.stored import TAGGED, as_json, plain_columns, tagged
from peoplecli.tables.workbook import SheetSettings, check_sheet_rows, workbook_bytes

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
# A spreadsheet may pass over spaces, tabs and line breaks before a formula.
_FORMULA = r"^\s*[-=+@]"
_FORMULA_STARTS = [*"-=+@", *filter(str.isspace, map(chr, range(0x3001)))]
# Such as `-1,200.50`, `+$4` or `-5%`, which start as a formula does but need no escape.
_SIGNED_NUMBER = r"^\s*[-+]\p{Sc}?[.,]?[0-9][0-9.,\s']*([eE][-+]?[0-9]+)?\s?[%\p{Sc}]?$"
_STDOUT_DESCRIPTOR = 1
_ROW_GROUP_ROWS = 100_000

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
        if self.is_workbook:
            with installed_packages():  # Report a missing package before any work is done.
                import_module("xlsxwriter")
        target = self.staged or (check_destination(self.path) if self.path else _STDOUT_DESCRIPTOR)
        object.__setattr__(self, "target", target)

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    @property
    def is_workbook(self) -> bool:
        return self._suffix == ".xlsx"

    @property
    def is_parquet(self) -> bool:
        return self._suffix in (".parquet", ".pq")

    @property
    def _is_binary(self) -> bool:
        return self.is_parquet or self.is_workbook

    @property
    def is_delimited(self) -> bool:
        """Whether names go in a header line. The other formats take them from the rows."""
        return not self._is_binary and self._suffix not in (".jsonl", ".ndjson")

    @property
    def _is_terminal(self) -> bool:
        if self.path is None:
            return sys.stdout is not None and sys.stdout.isatty()
        return isinstance(self.target, int) and os.isatty(self.target)

    def check_rows(self, n_rows: int) -> None:
        """Refuse more rows than the format holds."""
        if self.is_workbook:
            check_sheet_rows(n_rows)

    def render(self, frame: pl.DataFrame) -> Rendered:
        """The bytes for a block of rows: Arrow for a binary format. Safe on any thread."""
        buffer = io.BytesIO()
        if self._is_binary:
            frame.cast({pl.Enum: pl.String}).write_ipc(buffer)
        elif not self.is_delimited:
            _write_json_lines(frame, buffer)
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
        self, names: Sequence[str], *, header: bool = True, sheet: SheetSettings | None = None
    ) -> Iterator[_Append]:
        """Yields a function that appends rendered blocks. Parquet and .xlsx need at least one."""
        output = replacing(self.path, self.staged) if self.path else standard_output()
        with output as file:
            if self.is_workbook:
                writer = _sheet_writer(file, sheet or SheetSettings())
            elif self._is_binary:
                writer = _parquet_writer(file, self.target)
            else:
                writer = _text_writer(file, self.header(names).content if header else b"")
            with writer as append:
                yield append

    def write(self, frame: pl.DataFrame, sheet: SheetSettings | None = None) -> int:
        """Write a whole table. Returns how many formulas were escaped."""
        n_escaped = self.header(frame.columns).escaped
        with self.open(frame.columns, sheet=sheet) as append:
            for start in range(0, max(len(frame), 1), _ROW_GROUP_ROWS):
                rendered = self.render(frame.slice(start, _ROW_GROUP_ROWS))
                append(rendered.content)
                n_escaped += rendered.escaped
        return n_escaped


def is_stdout(path: Path) -> bool:
    """Whether `path` is only another name for stdout, such as /dev/stdout, and picks no format."""
    return not path.suffix and not path.is_dir() and check_destination(path) == _STDOUT_DESCRIPTOR


def _write_json_lines(frame: pl.DataFrame, file: BinaryIO) -> None:
    if TAGGED not in frame.dtypes:
        frame.write_ndjson(file)
        return
    members = [
        pl.lit(json.dumps(cells.name, ensure_ascii=False) + ":") + as_json(cells) for cells in frame
    ]
    lines = pl.select("{" + pl.concat_str(members, separator=",") + "}")
    lines.write_csv(file, include_header=False, quote_style="never")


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
        rows = pl.scan_ipc(_with_common_types(parts), glob=False)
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


def _with_common_types(parts: list[Path]) -> list[Path]:
    """The saved blocks that have rows, rewritten so that each column has one type in them all."""
    parts = [
        part for part in parts if pl.scan_ipc(part, glob=False).select(pl.len()).collect().item()
    ] or parts[:1]
    dtypes = zip(*(pl.read_ipc_schema(part).values() for part in parts), strict=True)
    mixed = [index for index, found in enumerate(dtypes) if TAGGED in found or len(set(found)) > 1]
    if not mixed:
        return parts

    # For each mixed column, the types that hold all its cells. One with no cells has no entry.
    candidates: dict[int, list[str]] = {}
    for part in parts:
        frame = pl.read_ipc(part.read_bytes())
        for index in mixed:
            columns = plain_columns(tagged(frame.to_series(index)))
            if columns["text"].count():
                earlier = candidates.get(index, columns)
                candidates[index] = [name for name in earlier if name in columns]
    for part in parts:
        cells = pl.read_ipc(part.read_bytes()).get_columns()
        for index in mixed:
            narrowest = candidates.get(index, ["text"])[0]
            cells[index] = plain_columns(tagged(cells[index]))[narrowest].alias(cells[index].name)
        pl.DataFrame({column.name: column for column in cells}).write_ipc(part)
    return parts


def _without_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """The cells with an apostrophe before each formula, and the number of formulas."""
    if isinstance(cells.dtype, pl.Enum) and cells.dtype.categories.str.contains(_FORMULA).any():
        cells = cells.cast(pl.String)
    # Most columns are cleared by their first characters, which is quicker than a pattern.
    if cells.dtype != pl.String or not cells.str.head(1).is_in(_FORMULA_STARTS).any():
        return cells, 0
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
    escaped = ("'" + cells).zip_with(is_formula.fill_null(False), cells).rename(cells.name)
    return escaped, int(is_formula.sum())


def _without_controls(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Enum):
        return cells
    return pl.Series(cells.name, [cell and printable(cell) for cell in cells], dtype=pl.String)


@contextmanager
def _sheet_writer(file: BinaryIO, settings: SheetSettings) -> Iterator[_Append]:
    """Blocks are held in memory, and written once all are known to fit in a sheet."""
    parts: list[pl.DataFrame] = []

    def append(content: bytes) -> None:
        parts.append(pl.read_ipc(io.BytesIO(content)))
        check_sheet_rows(sum(map(len, parts)))

    yield append
    file.write(workbook_bytes(parts, settings))
