"""Tables out: TSV, CSV or Parquet, block by block, safe to open in a spreadsheet."""

import io
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from peoplecli.errors import PeopleError, UsageError
from peoplecli.files import partial_path, replacing
from peoplecli.messages import printable
from peoplecli.tables.cells import as_text

_NOT_WRITTEN = {
    *(".xlsx", ".xls", ".json", ".jsonl", ".html", ".arrow", ".feather"),
    *(".gz", ".zip", ".bz2", ".xz", ".zst", ".onnx", ".safetensors"),
}
_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER = r"^[-+]\p{Sc}?[.,]?[0-9][0-9.,\s']*([eE][-+]?[0-9]+)?\s?[%\p{Sc}]?$"


@dataclass(frozen=True)
class Rendered:
    content: bytes
    escaped: int


@dataclass(frozen=True)
class Destination:
    """A file, in the format that its extension names, or stdout if `path` is None."""

    path: Path | None
    escape: bool = True

    def __post_init__(self) -> None:
        if self._suffix in _NOT_WRITTEN:
            raise UsageError(f"Cannot write {self._suffix} files. Use .tsv, .csv or .parquet.")

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    @property
    def is_parquet(self) -> bool:
        return self._suffix in (".parquet", ".pq")

    def render(self, frame: pl.DataFrame) -> Rendered:
        """The bytes for a block of rows. Safe to call from any thread."""
        buffer, escaped = io.BytesIO(), 0
        if self.is_parquet:
            frame.cast({pl.Enum: pl.String}).write_ipc(buffer)
            return Rendered(buffer.getvalue(), escaped)
        columns = frame.get_columns()
        if self.path and self.escape:
            columns, counts = map(list, zip(*map(_without_formulas, columns), strict=True))
            escaped = sum(counts)
        elif not self.path and sys.stdout.isatty():
            columns = [_without_controls(column) for column in columns]
        separator = "," if self._suffix == ".csv" else "\t"
        pl.DataFrame(columns).write_csv(buffer, include_header=False, separator=separator)
        return Rendered(buffer.getvalue(), escaped)

    def header(self, names: Sequence[str]) -> Rendered:
        return self.render(pl.DataFrame([list(names)], orient="row"))

    @contextmanager
    def open(
        self, names: Sequence[str], *, header: bool = True
    ) -> Iterator[Callable[[bytes], None]]:
        """Yields a function that appends rendered blocks. Parquet needs at least one."""
        if self.path and self.is_parquet:
            with _parquet(self.path) as write_part:
                yield write_part
            return
        # The header waits for the first rows, so that an early error leaves stdout empty.
        waiting = [self.header(names).content] if header else []
        with _bytes_to(self.path) as write:

            def append(content: bytes) -> None:
                if waiting:
                    write(waiting.pop())
                write(content)

            yield append
            append(b"")


@contextmanager
def _bytes_to(path: Path | None) -> Iterator[Callable[[bytes], object]]:
    if path:
        with replacing(path) as file:
            yield file.write
        return
    try:
        sys.stdout.flush()
        yield _write_stdout
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PeopleError(f"Cannot write to stdout: {error.strerror}. Use -o FILE.") from error


def _write_stdout(content: bytes) -> None:
    """Under PYTHONUNBUFFERED, stdout may take only part of a write."""
    rest = memoryview(content)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]


@contextmanager
def _parquet(path: Path) -> Iterator[Callable[[bytes], None]]:
    """polars cannot append to Parquet, so blocks wait on disk and are then streamed into one."""
    folder = partial_path(path.resolve())
    parts: list[Path] = []

    def write_part(content: bytes) -> None:
        parts.append(folder / str(len(parts)))
        parts[-1].write_bytes(content)

    with replacing(path) as file:
        try:
            folder.mkdir()
            yield write_part
            pl.scan_ipc(parts, glob=False).sink_parquet(file, row_group_size=100_000)
        except pl.exceptions.ComputeError as error:
            raise OSError(str(error)) from error  # How polars reports a failed write.
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _without_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    if isinstance(cells.dtype, pl.Enum):
        if not any(level.startswith(_FORMULA_STARTS) for level in cells.dtype.categories):
            return cells, 0
        cells = as_text(cells)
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
