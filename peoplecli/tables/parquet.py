"""Parquet files, alone or as the parts in a folder."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from peoplecli.errors import DataError
from peoplecli.tables.dates import with_offsets
from peoplecli.tables.frames import POLARS_ERRORS, FrameTable, summary_of
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.table import unreadable_column
from peoplecli.tables.text import Stream

# Without these, one INTERVAL column or `+05:30` zone keeps polars from opening the file at all.
_POLARS_SWITCHES = ("POLARS_IMPORT_INTERVAL_AS_STRUCT", "POLARS_IGNORE_TIMEZONE_PARSE_ERROR")


class ParquetTable(FrameTable):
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
                    f"{stream.name} has a repeated column ({summary_of(error)}).",
                    hint="Rename the copy.",
                ) from error
            except POLARS_ERRORS as error:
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
            except POLARS_ERRORS as error:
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
        found = scan.slice(offset, length).collect().get_columns()
        return [_local(cells, self._types[at][1]) for cells, at in zip(found, columns, strict=True)]

    def _blame(
        self, columns: Sequence[int], offset: int, length: int, error: BaseException
    ) -> DataError:
        for at in columns:
            try:
                self._collect([at], offset, length)
            except POLARS_ERRORS:
                reason = f"it is damaged, or of a rare type: {summary_of(error)}"
                return unreadable_column(self.name, self.header.names[at], reason)
        return _damaged(self.name, error)


def partition_of(folder: str, part: str) -> dict[str, str | None]:
    """The `key=value` folders between a table's folder and one of its parts."""
    pairs = (name.split("=", 1) for name in Path(part).relative_to(folder).parts[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _local(cells: pl.Series, stored: pl.DataType) -> pl.Series:
    """Times whose zone is a bare offset, which were read in UTC, on their own clock again."""
    if not isinstance(stored, pl.Datetime) or cells.dtype != pl.Datetime:
        return cells
    if not (zone := re.fullmatch(r"([-+])(\d\d):?(\d\d)", stored.time_zone or "")):
        return cells
    minutes = int(zone[1] + "1") * (60 * int(zone[2]) + int(zone[3]))
    return with_offsets(cells, np.full(len(cells), minutes))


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


def _damaged(name: str, error: BaseException) -> DataError:
    return DataError(f"{name} is damaged ({summary_of(error)}).", hint="Save it again.")
