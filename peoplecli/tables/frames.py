"""Frames in memory, and how any typed column is reduced to the few types that are read."""

import datetime as dt
import json
import re
import uuid
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from peoplecli.tables.dates import with_offsets
from peoplecli.tables.nested import (
    Members,
    Path,
    object_cells,
    object_column,
    paths_among,
    paths_in,
    plain_value,
    value_at,
)
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import Block, Piece, Table, ready, unreadable_column

_BYTES_PER_CELL = 8
_BLOCKS_PER_READ = 8
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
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


class FrameTable(Table):
    unit = "row"

    def __init__(
        self,
        name: str,
        types: Sequence[tuple[str, pl.DataType | None]],
        height: int,
        options: ReadOptions,
        block_bytes: int,
        index: Collection[int] = (),
        objects: Mapping[int, Collection[Path]] | None = None,
    ) -> None:
        """`objects` has the members of the columns whose type does not declare them."""
        unnamed = [at for at, (column, _) in enumerate(types) if _UNNAMED_INDEX.fullmatch(column)]
        names = [column for column, _ in types]
        structs = {at: _fields(own) for at, (_, own) in enumerate(types) if own == pl.Struct}
        paths = {at: list(paths_in(own)) for at, own in structs.items()}
        self._members = Members(names, {**paths, **(objects or {})})
        hidden = [*index, *unnamed, *self._members.places]
        super().__init__(name, names + self._members.names, options, hidden)
        self.members = self._members.of_column
        self._height, self._block_bytes = height, block_bytes
        for at, (_, dtype) in enumerate(types):
            if isinstance(dtype, pl.Categorical | pl.Enum):
                self.categorical.add(at)
                if isinstance(dtype, pl.Enum):
                    self.orders[at] = dtype.categories.to_list()
            elif dtype == pl.Duration:
                self.durations.add(at)
            elif dtype is not None and (reason := _why_unreadable(dtype)):
                self.unreadable[at] = reason

    @abstractmethod
    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]: ...

    def share_read(self) -> float | None:
        return self.last_line / max(self._height, 1)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        rows = max(self._block_bytes // (_BYTES_PER_CELL * max(len(columns), 1)), 256)
        self.skipped["row"] = first = min(self.options.skip_rows or 0, self._height)
        places = {at: self._members.places.get(at, (at, ())) for at in columns}
        outer = list(dict.fromkeys(at for at, _ in places.values()))
        # One slice of many blocks at a time: memory stays flat, and row groups are decoded once.
        for offset in range(first, self._height, _BLOCKS_PER_READ * rows):
            length = min(_BLOCKS_PER_READ * rows, self._height - offset)
            whole = dict(zip(outer, self._slice(outer, offset, length), strict=True))
            cells = {at: _member(whole[own], path) for at, (own, path) in places.items()}
            for start in range(0, length, rows):
                self.last_line = offset + min(start + rows, length)
                block = Block({}, np.arange(offset + start + 1, self.last_line + 1))
                for at, each in cells.items():
                    self._add(block, at, each.slice(start, rows))
                yield ready(block)

    def _add(self, block: Block, at: int, cells: pl.Series) -> None:
        if cells.dtype == pl.Object:
            block.cells[at], floats = object_cells(cells.to_list())
            if floats is not None:
                block.floats[at] = floats
            return
        if cells.dtype == pl.String:
            self.texts.add(at)
        elif cells.dtype == pl.Duration:
            self.durations.add(at)
        try:
            # polars takes a name such as `^id$` for a pattern.
            block.cells[at] = _plain(cells.alias(""))
        except POLARS_ERRORS as error:
            raise unreadable_column(self.name, self.header.names[at], summary_of(error)) from error


class PolarsTable(FrameTable):
    def __init__(self, frame: pl.DataFrame, options: ReadOptions, block_bytes: int) -> None:
        super().__init__("The frame", list(frame.schema.items()), len(frame), options, block_bytes)
        self._columns = frame.get_columns()

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        return [self._columns[at].slice(offset, length) for at in columns]


class PandasTable(FrameTable):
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
        objects = {
            at: paths_among(column)
            for at, column in enumerate(self._columns)
            if column.dtype.name == "object" or column.dtype.name.startswith("struct<")
        }
        declared = [*zip(names, types, strict=True)]
        super().__init__("The frame", declared, len(frame), options, block_bytes, index, objects)

    def _slice(self, columns: Sequence[int], offset: int, length: int) -> list[pl.Series]:
        return [_from_pandas(self._columns[at].iloc[offset : offset + length]) for at in columns]


def _fields(dtype: Any) -> dict[str, Any]:
    return {f.name: _fields(f.dtype) if f.dtype == pl.Struct else None for f in dtype.fields}


def _member(cells: pl.Series, path: Path) -> pl.Series:
    if path and cells.dtype != pl.Struct:
        return object_column([value_at(value, path) for value in cells.to_list()])
    for name in path:
        cells = cells.struct.unnest().get_column(name)
    return cells


def summary_of(error: BaseException) -> str:
    return str(error).partition("\n")[0]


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
        return object_cells(cells.to_list())[0]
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
    return object_cells(values)[0]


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
    if dtype.name == "category" and dtype.ordered:
        levels = _plain(_from_pandas(dtype.categories.to_series())).cast(pl.String)
        return pl.Enum(levels.unique(maintain_order=True))
    if dtype.name == "category" or dtype.name.startswith("dictionary<"):
        return pl.Categorical()
    if dtype.kind == "m":
        return pl.Duration()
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
        utc = column.dt.tz_convert(None)
        offsets = (column.dt.tz_localize(None) - utc).dt.total_seconds().fillna(0) // 60
        times = _from_pandas(utc)
        return with_offsets(times, offsets.to_numpy(np.int64)) if offsets.any() else times
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return pl.Series(column.to_numpy().astype(f"{dtype.kind}8[us]"))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8:
        return pl.Series(column.to_numpy().astype(dtype.newbyteorder("="), copy=False))
    if dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):
        return pl.Series(column.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    kept = (str, bytes)
    return _from_objects([v if type(v) in kept else plain_value(v) for v in column.tolist()])


def _from_objects(values: list[Any]) -> pl.Series:
    """A column of the one type that all its values have, or else of objects."""
    kinds = set(map(type, values)) - {type(None)}
    typed: tuple[type, ...] = (str, bytes, int, dt.date, dt.time, dt.timedelta)
    if kinds == {Decimal} and all(value is None or value.is_finite() for value in values):
        typed += (Decimal,)
    has_zones = kinds != {str} and any(getattr(value, "tzinfo", None) for value in values)
    if len(kinds) == 1 and issubclass(next(iter(kinds)), typed) and not has_zones:
        with suppress(TypeError, OverflowError, ValueError, RuntimeError, *POLARS_ERRORS):
            return pl.Series(values)
    if float in kinds and kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return object_column(values)
