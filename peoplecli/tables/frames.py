"""Sources whose columns come typed: Parquet files, and frames in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from peoplecli.errors import DataError
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Block, Piece, Table, ready

if TYPE_CHECKING:
    import pandas as pd

_BYTES_PER_CELL = 8
_BLOCKS_PER_READ = 8


class FrameTable(Table):
    unit = "row"

    def __init__(
        self, name: str, frame: pl.LazyFrame, options: ReadOptions, block_bytes: int
    ) -> None:
        self.name = name
        with self._reading():
            self._columns = frame.collect_schema().names()
            self._height: int = frame.select(pl.len()).collect().item()
        super().__init__(name, self._columns, options)
        self._frame = frame
        self._block_bytes = block_bytes
        self._done = 0

    def share_read(self) -> float | None:
        return self._done / max(self._height, 1)

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        rows = max(self._block_bytes // (_BYTES_PER_CELL * len(columns)), 256)
        selected = self._frame.select(pl.nth(at).alias(str(at)) for at in columns)
        # One slice of many blocks at a time: memory stays flat, and row groups are decoded once.
        for offset in range(0, self._height, _BLOCKS_PER_READ * rows):
            with self._reading():
                frame = selected.slice(offset, _BLOCKS_PER_READ * rows).collect()
            for part in frame.iter_slices(rows):
                lines = np.arange(self._done + 1, self._done + part.height + 1)
                self._done += part.height
                yield ready(Block({at: _plain(part[str(at)]) for at in columns}, lines))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"{self.name} is damaged ({reason}). Save it again.") from error


def _plain(cells: pl.Series) -> pl.Series:
    """Reduce a column to text, numbers, truth values or points in time."""
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        return pl.Series([_spelt(value) for value in cells.to_list()], dtype=pl.String)
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Date, pl.Datetime):
        return cells
    return cells.cast(pl.String)


def _spelt(value: object) -> str | None:
    if isinstance(value, bytes):  # Some writers store all text as binary.
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def from_pandas(frame: "pd.DataFrame") -> pl.DataFrame:
    """Convert column by column: `polars.from_pandas` needs pyarrow for a column of text."""
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f'The frame has a repeated column, "{repeated}". Rename or drop the copy.')
    return pl.DataFrame({name: _column(frame.iloc[:, at]) for at, name in enumerate(names)})


def _column(column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        naive = column if column.dt.tz is None else column.dt.tz_convert(None)
        return pl.Series(naive.to_numpy("datetime64[us]"))
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(float, na_value=math.nan))
    values = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pl.Series([None if gap else str(value) for value, gap in values], dtype=pl.String)
