"""Tables out: TSV, CSV, JSON Lines, Parquet or .xlsx, by blocks, and safe in a spreadsheet."""

import io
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
from peoplecli.files import check_destination, partial_path, replacing, standard_output
from peoplecli.messages import printable
from peoplecli.tables.table import Table

# Names that promise a format which we do not write.
_NOT_WRITTEN = {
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
_NUMBER = r"^[-+]\p{Sc}?[.,]?[0-9][0-9.,\s']*([eE][-+]?[0-9]+)?\s?[%\p{Sc}]?$"


@dataclass(frozen=True)
class Rendered:
    content: bytes
    escaped: int


@dataclass(frozen=True)
class Destination:
    """A file, in the format that its extension names, or stdout if `path` is None.

    Making one refuses a path that must not be written. Given `staged`, from `Staging.add`, the
    finished file waits there.
    """

    path: Path | None
    escape: bool = True
    staged: Path | None = None
    separator: str = ","  # Of a .csv file.
    decimal_comma: bool = False
    # The descriptor to write through, the regular file to replace, or None for a pipe or device.
    target: int | Path | None = field(init=False)

    def __post_init__(self) -> None:
        if self._suffix in _NOT_WRITTEN:
            raise UsageError(
                f"Cannot write {self._suffix} files.",
                hint="Use .tsv, .csv, .xlsx, .jsonl or .parquet.",
            )
        if self._suffix == ".xlsx":
            with installed_packages():  # Before any work.
                import_module("peoplecli.tables.excel_writer")
        target = self.staged or (check_destination(self.path) if self.path else 1)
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
        """The bytes for a block of rows. Safe to call from any thread."""
        buffer = io.BytesIO()
        if self._is_binary:
            frame.cast({pl.Enum: pl.String}).write_ipc(buffer)
        elif not self.is_delimited:
            frame.write_ndjson(buffer)
        elif frame.height:
            # polars takes a name such as ^id$ for a pattern, even on a lone series.
            safe = [self._safe(cells.alias(str(at))) for at, cells in enumerate(frame)]
            content = self._delimited(pl.DataFrame([cells for cells, _ in safe]))
            return Rendered(content, sum(escaped for _, escaped in safe))
        return Rendered(buffer.getvalue(), 0)

    def _safe(self, cells: pl.Series) -> tuple[pl.Series, int]:
        """The cells as text that stays text here, and how many formulas were escaped."""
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
        cells, escaped = self._safe(pl.Series(names, dtype=pl.String))
        return Rendered(self._delimited(pl.DataFrame([cells.to_list()], orient="row")), escaped)

    @contextmanager
    def open(
        self, names: Sequence[str], *, header: bool = True, source: Table | None = None
    ) -> Iterator[Callable[[bytes], None]]:
        """Yields a function that appends rendered blocks. Parquet and .xlsx need at least one.

        `source` is the table that columns were copied from, which tells .xlsx how to type them.
        """
        with replacing(self.path, self.staged) if self.path else standard_output() as file:
            if self._suffix == ".xlsx":
                from peoplecli.tables.excel_writer import sheet_writer

                with sheet_writer(file, source) as write_part:
                    yield write_part
                return
            if self._is_binary:
                with _parquet(file, self.target) as write_part:
                    yield write_part
                return
            # The header waits for the first rows, so that an early error leaves stdout empty.
            waiting = [self.header(names).content] if header else []

            def append(content: bytes) -> None:
                file.write(waiting.pop() + content if waiting else content)

            yield append
            append(b"")

    def write(self, frame: pl.DataFrame) -> int:
        """Write a whole table. Returns how many formulas were escaped."""
        rendered = self.render(frame)
        with self.open(frame.columns) as append:
            append(rendered.content)
        return rendered.escaped + self.header(frame.columns).escaped


def is_stdout(path: Path) -> bool:
    """Whether `path` is only another name for stdout, such as /dev/stdout, and picks no format."""
    return not path.suffix and not path.is_dir() and check_destination(path) == 1


@contextmanager
def _parquet(file: BinaryIO, target: int | Path | None) -> Iterator[Callable[[bytes], None]]:
    """polars cannot append to Parquet, so blocks wait on disk and are then streamed into one."""
    folder = partial_path(
        target if isinstance(target, Path) else Path(tempfile.gettempdir(), "people")
    )
    parts: list[Path] = []

    def write_part(content: bytes) -> None:
        parts.append(folder / str(len(parts)))
        parts[-1].write_bytes(content)

    try:
        folder.mkdir(mode=0o700)
        yield write_part
        rows = pl.scan_ipc(parts, glob=False)
        if isinstance(target, Path):
            rows.sink_parquet(file, row_group_size=100_000)
            return
        # A pipe may stall, and only this thread's writes end on Ctrl-C.
        with (folder / "whole").open("w+b") as whole:
            rows.sink_parquet(whole, row_group_size=100_000)
            whole.seek(0)
            shutil.copyfileobj(whole, file)
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error)) from error  # How polars reports a failed write.
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _without_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    if isinstance(cells.dtype, pl.Enum):
        if not any(level.startswith(_FORMULA_STARTS) for level in cells.dtype.categories):
            return cells, 0
        cells = cells.cast(pl.String)
    if cells.dtype != pl.String or not (risky := _formulas(cells)).any():
        return cells, 0
    return ("'" + cells).zip_with(risky, cells).rename(cells.name), int(risky.sum())


def _formulas(text: pl.Series) -> pl.Series:
    risky = text.str.head(1).is_in(_FORMULA_STARTS).fill_null(False)
    return risky & ~text.str.contains(_NUMBER) if risky.any() else risky


def _without_controls(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Enum):
        return cells
    return pl.Series(cells.name, [cell and printable(cell) for cell in cells], dtype=pl.String)
