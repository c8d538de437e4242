"""Sources with typed columns: polars frames, pandas frames and Parquet files.

Every type is reduced to text, numbers, truth values, dates or times.
"""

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
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl

from peoplecli.errors import DataError
from peoplecli.tables.dates import with_offsets
from peoplecli.tables.nested import (
    KeyPath,
    Members,
    object_cells,
    object_column,
    paths_among,
    paths_in,
    plain_value,
    typed_cell,
    value_at,
)
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Block, Piece, Table, ready, unreadable_column
from peoplecli.tables.text import Stream

_BYTES_PER_CELL = 8
_MIN_BLOCK_ROWS = 256
# Many blocks are read at once: few enough to bound memory, and enough to decode a row group once.
_BLOCKS_PER_READ = 8
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
# Without these, one INTERVAL column or `+05:30` zone keeps polars from opening a Parquet file.
_POLARS_SWITCHES = ("POLARS_IMPORT_INTERVAL_AS_STRUCT", "POLARS_IGNORE_TIMEZONE_PARSE_ERROR")
_INTERVAL = pl.Struct({"months": pl.Int32, "days": pl.Int32, "nanoseconds": pl.Duration("ns")})
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# In days since 1970.
_START_OF_YEAR_1 = -719_162
_START_OF_YEAR_10000 = 2_932_897
_TICKS_PER_DAY = {"ms": 86_400_000, "us": 86_400_000_000}


class _Period(NamedTuple):
    """A pandas frequency. Period number `n` starts `n * length + shift` units after 1970."""

    numpy_unit: str
    length: int
    shift: int = 0


_PERIODS = {
    **dict.fromkeys(("Y-DEC", "A-DEC"), _Period("M", 12)),
    "Q-DEC": _Period("M", 3),
    "M": _Period("M", 1),
    "W-SUN": _Period("D", 7, shift=-10),
    "D": _Period("D", 1),
    **dict.fromkeys(("h", "H"), _Period("s", 3600)),
    **dict.fromkeys(("min", "T"), _Period("s", 60)),
    **dict.fromkeys(("s", "S"), _Period("s", 1)),
}


class FrameTable(Table):
    """A table whose columns have types, and whose rows can be read by their offset."""

    unit = "row"

    def __init__(
        self,
        name: str,
        schema: Sequence[tuple[str, pl.DataType | None]],
        height: int,
        options: ReadOptions,
        block_bytes: int,
        index: Collection[int] = (),
        object_paths: Mapping[int, Collection[KeyPath]] | None = None,
    ) -> None:
        """`object_paths` has the members of the columns whose dtype does not list them."""
        names = [column for column, _ in schema]
        dtypes = {
            position: dtype for position, (_, dtype) in enumerate(schema) if dtype is not None
        }
        struct_paths = {
            position: list(paths_in(_struct_fields(dtype)))
            for position, dtype in dtypes.items()
            if dtype == pl.Struct
        }
        self._members = Members(names, {**struct_paths, **(object_paths or {})})
        unnamed = [
            position for position, column in enumerate(names) if _UNNAMED_INDEX.fullmatch(column)
        ]
        read_only_by_name = [*index, *unnamed, *self._members.locations]
        super().__init__(name, names + self._members.names, options, read_only_by_name)
        self.members = self._members.of_column
        self._height = height
        self._block_bytes = block_bytes
        for position, dtype in dtypes.items():
            if isinstance(dtype, pl.Categorical | pl.Enum):
                self.categorical.add(position)
                if isinstance(dtype, pl.Enum):
                    self.orders[position] = dtype.categories.to_list()
            elif dtype == pl.Duration:
                self.durations.add(position)
            elif reason := _why_unreadable(dtype):
                self.unreadable[position] = reason

    @abstractmethod
    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        """`length` rows of each of the columns, starting at row `offset`."""

    def share_read(self) -> float | None:
        return self.last_line / max(self._height, 1)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        row_bytes = _BYTES_PER_CELL * max(len(columns), 1)
        block_rows = max(self._block_bytes // row_bytes, _MIN_BLOCK_ROWS)
        read_rows = _BLOCKS_PER_READ * block_rows
        n_skipped = min(self.options.skip_rows or 0, self._height)
        self.skipped["row"] = n_skipped
        for offset in range(n_skipped, self._height, read_rows):
            length = min(read_rows, self._height - offset)
            cells_by_position = self._slice_with_members(columns, offset, length)
            for start in range(0, length, block_rows):
                self.last_line = offset + min(start + block_rows, length)
                block = Block({}, np.arange(offset + start + 1, self.last_line + 1))
                for position, cells in cells_by_position.items():
                    self._add_column(block, position, cells.slice(start, block_rows))
                yield ready(block)

    def _slice_with_members(
        self, columns: Sequence[int], offset: int, length: int
    ) -> dict[int, pl.Series]:
        locations = self._members.locate(columns)
        outer_columns = list(dict.fromkeys(outer for outer, _ in locations.values()))
        cells = dict(zip(outer_columns, self._slice(outer_columns, offset, length), strict=True))
        return {
            position: _member(cells[outer], path) for position, (outer, path) in locations.items()
        }

    def _add_column(self, block: Block, position: int, cells: pl.Series) -> None:
        if position in self.keeps_stored:
            is_object = cells.dtype == pl.Object
            block.stored[position] = (
                object_column([*map(typed_cell, cells)]) if is_object else cells
            )
        if cells.dtype == pl.Object:
            block.add_column(position, *object_cells(cells.to_list()))
            return
        if cells.dtype == pl.Duration:
            self.durations.add(position)
        try:
            # The name is dropped because polars takes one such as `^id$` for a pattern.
            block.cells[position] = _to_basic_type(cells.alias(""))
        except _POLARS_ERRORS as error:
            name = self.header.names[position]
            raise unreadable_column(self.name, name, _first_line(error)) from error


class PolarsTable(FrameTable):
    def __init__(self, frame: pl.DataFrame, options: ReadOptions, block_bytes: int) -> None:
        super().__init__("The frame", list(frame.schema.items()), len(frame), options, block_bytes)
        self._columns = frame.get_columns()

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        return [self._columns[position].slice(offset, length) for position in columns]


class PandasTable(FrameTable):
    """Converts column by column, because `polars.from_pandas` needs pyarrow for text."""

    def __init__(self, frame: Any, options: ReadOptions, block_bytes: int) -> None:
        names = [str(name) for name in frame.columns]
        self._columns = [column for _, column in frame.items()]
        for level, name in enumerate(frame.index.names):
            if name is not None and str(name) not in names:
                names.append(str(name))
                self._columns.append(frame.index.get_level_values(level).to_series())
        dtypes = [_declared_type(column.dtype) for column in self._columns]
        schema = list(zip(names, dtypes, strict=True))
        index = range(len(frame.columns), len(names))
        object_paths = {
            position: paths_among(column)
            for position, column in enumerate(self._columns)
            if column.dtype.name == "object" or column.dtype.name.startswith("struct<")
        }
        super().__init__("The frame", schema, len(frame), options, block_bytes, index, object_paths)

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        rows = slice(offset, offset + length)
        return [_from_pandas(self._columns[position].iloc[rows]) for position in columns]


class ParquetTable(FrameTable):
    """A Parquet file. `partition`, from `partition_of`, adds columns with one value each."""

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
        self._stream = stream
        self._source = _scan_source(stream)
        with stream.reading():
            try:
                scan = pl.scan_parquet(self._source, glob=False)
                stored = scan.collect_schema()
                height = scan.select(pl.len()).collect().item()
                metadata = pl.read_parquet_metadata(self._source)
            except pl.exceptions.DuplicateError as error:
                raise DataError(
                    f"{stream.name} has a repeated column ({_first_line(error)}).",
                    hint="Rename the copy.",
                ) from error
            except _POLARS_ERRORS as error:
                raise _damaged(stream.name, error) from error
        self._stored_schema = list(stored.items())
        constants = {name: value for name, value in (partition or {}).items() if name not in stored}
        self._constants = dict(enumerate(constants.values(), len(stored)))
        schema = [*self._stored_schema, *((name, None) for name in constants)]
        super().__init__(stream.name, schema, height, options, block_bytes)
        categorical = _pandas_categorical_columns(metadata)
        self.categorical |= {
            position for position, name in enumerate(stored) if name in categorical
        }

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        stored = [position for position in columns if position not in self._constants]
        with self._stream.reading():
            try:
                cells = dict(zip(stored, self._read(stored, offset, length), strict=True))
            except _POLARS_ERRORS as error:
                raise self._read_error(stored, offset, length, error) from error
        for position, value in self._constants.items():
            cells[position] = pl.repeat(value, length, dtype=pl.String, eager=True)
        return [cells[position] for position in columns]

    def _read(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        if not columns:
            return []
        stored = dict(self._stored_schema[position] for position in columns)
        schema = {name: _scan_type(dtype) for name, dtype in stored.items()}
        casts = pl.ScanCastOptions(datetime_cast=["nanosecond-downcast", "convert-timezone"])
        scan = pl.scan_parquet(
            self._source, glob=False, schema=schema, extra_columns="ignore", cast_options=casts
        )
        pairs = zip(scan.slice(offset, length).collect(), stored.values(), strict=True)
        return [_with_stored_offset(cells, dtype) for cells, dtype in pairs]

    def _read_error(
        self, columns: Sequence[int], offset: int, length: int, error: BaseException
    ) -> DataError:
        """The error for a failed read. Columns are retried one by one, to name the one at fault."""
        for position in columns:
            try:
                self._read([position], offset, length)
            except _POLARS_ERRORS:
                reason = f"it is damaged, or of a rare type: {_first_line(error)}"
                return unreadable_column(self.name, self.header.names[position], reason)
        return _damaged(self.name, error)


def partition_of(folder: str, part: str) -> dict[str, str | None]:
    """The `key=value` folders between a table's folder and one of its Parquet parts."""
    pairs = (name.split("=", 1) for name in Path(part).relative_to(folder).parts[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _scan_source(stream: Stream) -> str | bytes:
    """What to give polars so that it reads the open file, even if another is renamed over it."""
    file = stream.seekable()
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    descriptor = f"/dev/fd/{file.fileno()}"
    # Windows has no such path, but there an open file cannot be replaced.
    return descriptor if Path(descriptor).exists() else stream.name


def _scan_type(stored: pl.DataType) -> pl.DataType:
    """The type to read a Parquet column as. A zone that is only an offset is read as UTC."""
    if not isinstance(stored, pl.Datetime):
        return stored
    # Nanoseconds end in 2262, short of the 9999-12-31 that Spark's INT96 can hold.
    unit: Any = "us" if stored.time_unit == "ns" else stored.time_unit
    is_offset = (stored.time_zone or "").startswith(("+", "-"))
    return pl.Datetime(unit, "UTC" if is_offset else stored.time_zone)


def _with_stored_offset(cells: pl.Series, stored: pl.DataType) -> pl.Series:
    """Convert the times that `_scan_type` put in UTC back to local time."""
    if not isinstance(stored, pl.Datetime) or cells.dtype != pl.Datetime:
        return cells
    match = re.fullmatch(r"([-+])(\d\d):?(\d\d)", stored.time_zone or "")
    if not match:
        return cells
    sign, hours, minutes = match.groups()
    offset = 60 * int(hours) + int(minutes)
    return with_offsets(cells, np.full(len(cells), -offset if sign == "-" else offset))


def _pandas_categorical_columns(metadata: Mapping[str, str]) -> set[str]:
    with suppress(LookupError, TypeError, ValueError):
        columns = json.loads(metadata["pandas"])["columns"]
        return {
            column["field_name"] for column in columns if column["pandas_type"] == "categorical"
        }
    return set()


def _damaged(name: str, error: BaseException) -> DataError:
    return DataError(f"{name} is damaged ({_first_line(error)}).", hint="Save it again.")


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _struct_fields(dtype: Any) -> dict[str, Any]:
    """A struct's fields as nested dicts, with None at the leaves."""
    return {
        field.name: _struct_fields(field.dtype) if field.dtype == pl.Struct else None
        for field in dtype.fields
    }


def _member(cells: pl.Series, path: KeyPath) -> pl.Series:
    if path and cells.dtype != pl.Struct:
        return object_column([value_at(value, path) for value in cells.to_list()])
    for name in path:
        cells = cells.struct.unnest().get_column(name)
    return cells


def _extension_metadata(dtype: pl.BaseExtension) -> dict[str, str]:
    metadata: dict[str, str] = json.loads(dtype.ext_metadata() or "{}")
    return metadata


def _why_unreadable(dtype: pl.DataType) -> str | None:
    if str(_INTERVAL) in str(dtype):  # By itself, or inside a list.
        return "an INTERVAL; save it as a number of days or seconds"
    if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
        frequency = _extension_metadata(dtype).get("freq")
        return None if frequency in _PERIODS else f"periods of frequency {frequency}"
    return None


def _to_basic_type(cells: pl.Series) -> pl.Series:
    """Reduce a column to text, numbers, truth values, dates or times."""
    dtype = cells.dtype
    if isinstance(dtype, pl.BaseExtension):
        if dtype.ext_name() == "pandas.period":
            return _period_starts(cells.ext.storage(), _extension_metadata(dtype)["freq"])
        if dtype.ext_name() == "pandas.interval":
            return _interval_text(cells.ext.storage(), _extension_metadata(dtype)["closed"])
        return _to_basic_type(cells.ext.storage())
    if dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if dtype == pl.Binary:
        return _decode_bytes(cells.to_list())
    if dtype.is_nested() or dtype == pl.Object:
        return object_cells(cells.to_list())[0]
    if dtype in (pl.Date, pl.Datetime):
        return _as_text_if_infinite(cells)
    return cells if dtype.is_numeric() or dtype == pl.Boolean else cells.cast(pl.String)


def _period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    unit, length, shift = _PERIODS[frequency]
    starts = (ordinals.fill_null(0).to_numpy() * length + shift).astype(f"datetime64[{unit}]")
    dates = pl.Series(starts.astype("datetime64[us]" if unit == "s" else "datetime64[D]"))
    return dates.set(ordinals.is_null(), None)


def _interval_text(intervals: pl.Series, closed: str) -> pl.Series:
    """Intervals as pandas prints them: `(0, 10]`."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    text = [
        None if ends is None else f"{opening}{ends['left']}, {ends['right']}{closing}"
        for ends in intervals.to_list()
    ]
    return pl.Series(text, dtype=pl.String)


def _decode_bytes(values: list[bytes | None]) -> pl.Series:
    """Binary cells as text. Some writers store all text as bytes, and polars gives UUIDs so."""
    present = [value for value in values if value is not None]
    are_uuids = all(len(value) == 16 for value in present) and not all(
        value.decode(errors="surrogateescape").isprintable() for value in present
    )
    if not are_uuids:
        return object_cells(values)[0]
    uuids = [None if value is None else str(uuid.UUID(bytes=value)) for value in values]
    return pl.Series(uuids, dtype=pl.String)


def _as_text_if_infinite(cells: pl.Series) -> pl.Series:
    """Dates unchanged, or as text if any is a database's `infinity`, outside years 1 to 9999."""
    dtype = cells.dtype
    ticks_per_day = _TICKS_PER_DAY.get(dtype.time_unit) if isinstance(dtype, pl.Datetime) else 1
    if ticks_per_day is None:  # Nanoseconds cannot reach so far.
        return cells
    days = cells.to_physical() // ticks_per_day
    too_early = (days < _START_OF_YEAR_1 - 1).fill_null(False)
    too_late = (days > _START_OF_YEAR_10000).fill_null(False)
    if not (too_early | too_late).any():
        return cells
    text = cells.set(too_early | too_late, None).cast(pl.String)
    return text.set(too_early, "-infinity").set(too_late, "infinity")


def _declared_type(dtype: Any) -> pl.DataType | None:
    """The polars type of a pandas dtype, where it must be known before the column is read."""
    if dtype.name == "category" and dtype.ordered:
        return pl.Enum(_pandas_levels(dtype).cast(pl.String).unique(maintain_order=True))
    if dtype.name == "category" or dtype.name.startswith("dictionary<"):
        return pl.Categorical()
    if dtype.kind == "m":
        return pl.Duration()
    if frequency := _period_frequency(dtype):
        return pl.Extension("pandas.period", pl.Int64, json.dumps({"freq": frequency}))
    return None


def _pandas_levels(dtype: Any) -> pl.Series:
    return _to_basic_type(_from_pandas(dtype.categories.to_series()))


def _period_frequency(dtype: Any) -> str:
    """The `M` of pandas' `period[M]`, or an empty string for any other dtype."""
    match = re.fullmatch(r"period\[(.*)\]", dtype.name)
    return match[1] if match else ""


def _from_pandas(column: Any) -> pl.Series:
    dtype = column.dtype
    if dtype.name == "category":
        # The cast makes null of -1, the code of a missing value.
        codes = pl.Series(column.cat.codes.to_numpy()).cast(pl.UInt32, strict=False)
        return _pandas_levels(dtype).gather(codes)
    if _period_frequency(dtype) in _PERIODS:
        ordinals = pl.Series(column.array.asi8).set(pl.Series(column.isna().to_numpy()), None)
        return _period_starts(ordinals, _period_frequency(dtype))
    if getattr(dtype, "tz", None):
        utc = column.dt.tz_convert(None)
        offsets = (column.dt.tz_localize(None) - utc).dt.total_seconds().fillna(0) // 60
        times = _from_pandas(utc)
        return with_offsets(times, offsets.to_numpy(np.int64)) if offsets.any() else times
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":  # Times and durations.
        return pl.Series(column.to_numpy().astype(f"{dtype.kind}8[us]"))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        return pl.Series(column.to_numpy().astype(dtype.newbyteorder("="), copy=False))
    if dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):  # Nullable floats.
        return pl.Series(column.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    values = column.tolist()
    text_types = (str, bytes)
    return _from_objects(
        [value if type(value) in text_types else plain_value(value) for value in values]
    )


def _from_objects(values: list[Any]) -> pl.Series:
    """A column of the one type that all its values have, or else of objects."""
    types = set(map(type, values)) - {type(None)}
    convertible: tuple[type, ...] = (str, bytes, int, dt.date, dt.time, dt.timedelta)
    if types == {Decimal} and all(value is None or value.is_finite() for value in values):
        convertible += (Decimal,)
    has_zones = types != {str} and any(getattr(value, "tzinfo", None) for value in values)
    if len(types) == 1 and issubclass(next(iter(types)), convertible) and not has_zones:
        with suppress(TypeError, OverflowError, ValueError, RuntimeError, *_POLARS_ERRORS):
            return pl.Series(values)
    if float in types and types <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return object_column(values)
