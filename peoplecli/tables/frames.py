"""Sources whose columns come typed: Parquet files, and frames in memory."""

import datetime as dt
import io
import json
import os
import re
import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from peoplecli.errors import DataError
from peoplecli.tables.cells import typed_cells
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.stream import Stream
from peoplecli.tables.table import Block, Piece, Table, ready, unreadable_column

_BYTES_PER_CELL = 8
_BLOCKS_PER_READ = 8
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
# Without these, one INTERVAL column or `+05:30` zone keeps polars from opening the file at all.
_POLARS_SWITCHES = ("POLARS_IMPORT_INTERVAL_AS_STRUCT", "POLARS_IGNORE_TIMEZONE_PARSE_ERROR")
_INTERVAL = pl.Struct({"months": pl.Int32, "days": pl.Int32, "nanoseconds": pl.Duration("ns")})
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# pandas counts periods from 1970. For each frequency: NumPy's unit, a period's length, a shift.
_PERIODS = {
    **dict.fromkeys(("Y-DEC", "A-DEC"), ("M", 12, 0)),
    "Q-DEC": ("M", 3, 0),
    "M": ("M", 1, 0),
    "W-SUN": ("D", 7, -10),
    "D": ("D", 1, 0),
    **dict.fromkeys(("h", "H"), ("s", 3600, 0)),
    **dict.fromkeys(("min", "T"), ("s", 60, 0)),
    **dict.fromkeys(("s", "S"), ("s", 1, 0)),
}
_DAYS_TO_YEAR_1, _DAYS_TO_YEAR_10000 = -719_162, 2_932_897
_TICKS_A_DAY = {"ms": 86_400_000, "us": 86_400_000_000}


class _FrameTable(Table):
    unit = "row"

    def __init__(
        self,
        name: str,
        types: Sequence[tuple[str, pl.DataType | None]],
        height: int,
        options: ReadOptions,
        block_bytes: int,
        index: Collection[int] = (),
    ) -> None:
        unnamed = [at for at, (column, _) in enumerate(types) if _UNNAMED_INDEX.fullmatch(column)]
        super().__init__(name, [column for column, _ in types], options, [*index, *unnamed])
        self._height, self._block_bytes = height, block_bytes
        for at, (_, dtype) in enumerate(types):
            if isinstance(dtype, pl.Categorical | pl.Enum):
                self.categorical.add(at)
            elif dtype is not None and (reason := _why_unreadable(dtype)):
                self.unreadable[at] = reason

    @abstractmethod
    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]: ...

    def share_read(self) -> float | None:
        return self.last_line / max(self._height, 1)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        rows = max(self._block_bytes // (_BYTES_PER_CELL * max(len(columns), 1)), 256)
        self.skipped["row"] = first = min(self.options.skip_rows or 0, self._height)
        # One slice of many blocks at a time: memory stays flat, and row groups are decoded once.
        for offset in range(first, self._height, _BLOCKS_PER_READ * rows):
            length = min(_BLOCKS_PER_READ * rows, self._height - offset)
            cells = dict(zip(columns, self._slice(columns, offset, length), strict=True))
            for start in range(0, length, rows):
                self.last_line = offset + min(start + rows, length)
                part = {at: self._plain(at, each.slice(start, rows)) for at, each in cells.items()}
                yield ready(Block(part, np.arange(offset + start + 1, self.last_line + 1)))

    def _plain(self, at: int, cells: pl.Series) -> pl.Series:
        try:
            return _plain(cells.alias(""))  # polars takes a name such as `^id$` for a pattern.
        except _POLARS_ERRORS as error:
            raise unreadable_column(self.name, self.header.names[at], _reason(error)) from error


class PolarsTable(_FrameTable):
    def __init__(self, frame: pl.DataFrame, options: ReadOptions, block_bytes: int) -> None:
        super().__init__("The frame", list(frame.schema.items()), len(frame), options, block_bytes)
        self._columns = frame.get_columns()

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        return [self._columns[at].slice(offset, length) for at in columns]


class PandasTable(_FrameTable):
    """Converts column by column: `polars.from_pandas` needs pyarrow for a column of text."""

    def __init__(self, frame: Any, options: ReadOptions, block_bytes: int) -> None:
        names = [str(name) for name in frame.columns]
        self._columns = [column for _, column in frame.items()]
        for level, name in enumerate(frame.index.names):
            if name is not None and str(name) not in names:
                names.append(str(name))
                self._columns.append(frame.index.get_level_values(level).to_series())
        types = [_declared_type(column.dtype) for column in self._columns]
        index = range(len(frame.columns), len(names))
        super().__init__(
            "The frame", [*zip(names, types, strict=True)], len(frame), options, block_bytes, index
        )

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        return [_from_pandas(self._columns[at].iloc[offset : offset + length]) for at in columns]


class ParquetTable(_FrameTable):
    """`partition` has the columns that the names of a part's folders stand for."""

    def __init__(
        self,
        stream: Stream,
        options: ReadOptions,
        block_bytes: int,
        partition: Mapping[str, str | None] | None = None,
    ) -> None:
        if not all(switch in os.environ for switch in _POLARS_SWITCHES):
            os.environ.update(dict.fromkeys(_POLARS_SWITCHES, "1"))
            pl.Config.reload_env_vars()
        self._stream, self._source = stream, _scan_source(stream)
        with stream.reading():
            try:
                scan = pl.scan_parquet(self._source, glob=False)
                schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
                metadata = pl.read_parquet_metadata(self._source)
            except pl.exceptions.DuplicateError as error:
                raise DataError(
                    f"{stream.name} has a repeated column ({_reason(error)}). Rename the copy."
                ) from error
            except _POLARS_ERRORS as error:
                raise _damaged(stream.name, error) from error
        self._types = list(schema.items())
        folders = {name: value for name, value in (partition or {}).items() if name not in schema}
        self._constants = dict(enumerate(folders.values(), len(schema)))
        types = [*self._types, *((name, None) for name in folders)]
        super().__init__(stream.name, types, height, options, block_bytes)
        declared = _pandas_categories(metadata)
        self.categorical |= {at for at, name in enumerate(schema) if name in declared}

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        stored = [at for at in columns if at not in self._constants]
        with self._stream.reading():
            try:
                cells = dict(zip(stored, self._collect(stored, offset, length), strict=True))
            except _POLARS_ERRORS as error:
                raise self._blame(stored, offset, length, error) from error
        for at, value in self._constants.items():
            cells[at] = pl.repeat(value, length, dtype=pl.String, eager=True)
        return [cells[at] for at in columns]

    def _collect(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        if not columns:
            return []
        schema = dict(self._types[at] for at in columns)
        for name, dtype in schema.items():
            if isinstance(dtype, pl.Datetime):
                # Nanoseconds end in 2262, short of the 9999-12-31 that Spark's INT96 can hold.
                unit: Any = "us" if dtype.time_unit == "ns" else dtype.time_unit
                offset_only = (dtype.time_zone or "").startswith(("+", "-"))
                schema[name] = pl.Datetime(unit, "UTC" if offset_only else dtype.time_zone)
        casts = pl.ScanCastOptions(datetime_cast=["nanosecond-downcast", "convert-timezone"])
        scan = pl.scan_parquet(
            self._source, glob=False, schema=schema, extra_columns="ignore", cast_options=casts
        )
        return scan.slice(offset, length).collect().get_columns()

    def _blame(
        self, columns: Sequence[int], offset: int, length: int, error: BaseException
    ) -> DataError:
        for at in columns:
            try:
                self._collect([at], offset, length)
            except _POLARS_ERRORS:
                reason = f"it is damaged, or of a rare type: {_reason(error)}"
                return unreadable_column(self.name, self.header.names[at], reason)
        return _damaged(self.name, error)


def partition_of(folder: str, part: str) -> dict[str, str | None]:
    """The `key=value` folders between a table's folder and one of its parts."""
    pairs = (name.split("=", 1) for name in Path(part).relative_to(folder).parts[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _scan_source(stream: Stream) -> str | bytes:
    """What leads polars to the file that is open, even once another is renamed over it."""
    file = stream.seekable()
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    descriptor = f"/dev/fd/{file.fileno()}"
    # Windows has no such path, and lets nobody replace an open file.
    return descriptor if Path(descriptor).exists() else stream.name


def _pandas_categories(metadata: Mapping[str, str]) -> set[str]:
    with suppress(LookupError, TypeError, ValueError):
        columns = json.loads(metadata["pandas"])["columns"]
        return {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    return set()


def _reason(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _damaged(name: str, error: BaseException) -> DataError:
    return DataError(f"{name} is damaged ({_reason(error)}). Save it again.")


def _settings(dtype: pl.BaseExtension) -> dict[str, str]:
    settings: dict[str, str] = json.loads(dtype.ext_metadata() or "{}")
    return settings


def _why_unreadable(dtype: pl.DataType) -> str | None:
    if str(_INTERVAL) in str(dtype):  # By itself, or inside a list.
        return "an INTERVAL; save it as a number of days or seconds"
    if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
        frequency = _settings(dtype).get("freq")
        return None if frequency in _PERIODS else f"periods of frequency {frequency}"
    return None


def _plain(cells: pl.Series) -> pl.Series:
    """Reduce a column to text, numbers, truth values or points in time."""
    dtype = cells.dtype
    if isinstance(dtype, pl.BaseExtension):
        if dtype.ext_name() == "pandas.period":
            return _period_starts(cells.ext.storage(), _settings(dtype)["freq"])
        if dtype.ext_name() == "pandas.interval":
            return _intervals(cells.ext.storage(), _settings(dtype)["closed"])
        return _plain(cells.ext.storage())
    if dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if dtype == pl.Binary:
        return _decode_bytes(cells.to_list())
    if dtype.is_nested() or dtype == pl.Object:
        return typed_cells(cells.to_list())[0]
    if dtype in (pl.Date, pl.Datetime):
        return _within_calendar(cells)
    return cells if dtype.is_numeric() or dtype == pl.Boolean else cells.cast(pl.String)


def _period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    unit, length, shift = _PERIODS[frequency]
    starts = (ordinals.fill_null(0).to_numpy() * length + shift).astype(f"datetime64[{unit}]")
    dates = pl.Series(starts.astype("datetime64[us]" if unit == "s" else "datetime64[D]"))
    return dates.set(ordinals.is_null(), None)


def _intervals(ends: pl.Series, closed: str) -> pl.Series:
    """As pandas prints them: `(0, 10]`."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    text = [
        each and f"{opening}{each['left']}, {each['right']}{closing}" for each in ends.to_list()
    ]
    return pl.Series(text, dtype=pl.String)


def _decode_bytes(values: list[bytes | None]) -> pl.Series:
    """Some writers store all text as bytes, and polars gives a UUID as 16 of them."""
    present = [value for value in values if value is not None]
    are_uuids = all(len(value) == 16 for value in present) and not all(
        value.decode(errors="surrogateescape").isprintable() for value in present
    )
    if are_uuids:
        return pl.Series(
            [value and str(uuid.UUID(bytes=value)) for value in values], dtype=pl.String
        )
    return typed_cells(values)[0]


def _within_calendar(cells: pl.Series) -> pl.Series:
    """Databases have an `infinity` among dates. A column that holds one is passed on as text."""
    dtype = cells.dtype
    ticks = _TICKS_A_DAY.get(dtype.time_unit) if isinstance(dtype, pl.Datetime) else 1
    if ticks is None:
        return cells
    days = cells.to_physical() // ticks
    early = (days < _DAYS_TO_YEAR_1 - 1).fill_null(False)
    late = (days > _DAYS_TO_YEAR_10000).fill_null(False)
    if not (early | late).any():
        return cells
    text = cells.set(early | late, None).cast(pl.String)
    return text.set(early, "-infinity").set(late, "infinity")


def _declared_type(dtype: Any) -> pl.DataType | None:
    """As much of a pandas dtype as must be known before its column is read."""
    if dtype.name == "category" or dtype.name.startswith("dictionary<"):
        return pl.Categorical()
    if dtype.name.startswith("period["):
        return pl.Extension("pandas.period", pl.Int64, json.dumps({"freq": dtype.name[7:-1]}))
    return None


def _from_pandas(column: Any) -> pl.Series:
    dtype = column.dtype
    if dtype.name == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.UInt32, strict=False)
        return _plain(_from_pandas(dtype.categories.to_series())).gather(codes)
    if dtype.name.startswith("period[") and dtype.name[7:-1] in _PERIODS:
        ordinals = pl.Series(column.array.asi8).set(pl.Series(column.isna().to_numpy()), None)
        return _period_starts(ordinals, dtype.name[7:-1])
    if getattr(dtype, "tz", None):
        return _from_pandas(column.dt.tz_convert(None))
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return pl.Series(column.to_numpy().astype(f"{dtype.kind}8[us]"))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        return pl.Series(column.to_numpy().astype(dtype.newbyteorder("="), copy=False))
    values = [
        None if gap else value.item() if isinstance(value, np.number | np.bool_) else value
        for value, gap in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    return _from_objects(values)


def _from_objects(values: list[Any]) -> pl.Series:
    """A column of the one type that all its values have, or else of text."""
    kinds = set(map(type, values)) - {type(None)}
    for shared in (bool, int, bytes, dt.datetime, dt.date, dt.time, dt.timedelta, Decimal):
        if kinds and all(issubclass(kind, shared) for kind in kinds):
            with suppress(TypeError, OverflowError, ValueError, RuntimeError, *_POLARS_ERRORS):
                if len(kinds) == 1:
                    return pl.Series(values)
    if float in kinds and kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return typed_cells(values)[0]
