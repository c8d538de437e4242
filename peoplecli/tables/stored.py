"""Cells with the types that their source gave them, on their way to an output that has types.

One column of JSON or of a sheet may hold cells of several types, so it travels as `TAGGED`: each
cell's text, and its type. That is "text", "number", "boolean", "date", or "nested" for the JSON of
a list or an object. It is null where the source states none, as delimited text does.
"""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from peoplecli.tables.cells import as_text, cell_text
from peoplecli.tables.nested import plain_value
from peoplecli.tables.table import Block

# The names are ones that no struct of a user's will have.
_TEXT = "tagged:text"
_TYPE = "tagged:type"
TAGGED = pl.Struct({_TEXT: pl.String, _TYPE: pl.String})

# As in `typed_cells`, bytes are a number in the spelling that its source gave it.
_TYPES = {
    str: "text",
    bool: "boolean",
    int: "number",
    bytes: "number",
    list: "nested",
    dict: "nested",
}
_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
# A float keeps whole numbers of 15 digits, and is itself written with at most 17.
_TOO_MANY_DIGITS = r"^\D*\d{16,}$|^[^eE]*[1-9](?:\.?\d){16,}\.?[1-9]"


def kept_cells(block: Block, position: int, *, natively: bool) -> pl.Series | None:
    """A column with its source's types, or None if the source has none.

    Unless it is wanted `natively`, as for Parquet, a frame's rarer types become basic ones.
    """
    cells = block.cells[position]
    stored = block.stored.get(position)
    if stored is None:
        return None
    if stored.dtype == pl.Object or (stored.dtype.is_nested() and not natively):
        return tagged(stored)
    if natively and not isinstance(stored.dtype, pl.BaseExtension):
        return stored
    return tagged(cells) if cells.dtype.is_decimal() else cells


def kept_text(block: Block, position: int) -> pl.Series:
    """A column as text, with its lists and objects as JSON."""
    text = as_text(block.cells[position].alias(""))
    stored = block.stored.get(position)
    if stored is None or not text.str.head(1).is_in(["[", "{"]).any():
        return text
    return text_of(tagged(stored), "nested").fill_null(text).alias("")


def tagged(cells: pl.Series) -> pl.Series:
    """A column of any type as `TAGGED`."""
    dtype = cells.dtype
    if dtype == TAGGED:
        return cells
    if dtype == pl.Object:
        return _from_values(cells.to_list())
    if dtype in (pl.Binary, pl.Duration) or dtype.is_nested():
        return _from_values([plain_value(value) for value in cells.to_list()])
    text = as_text(cells.alias(""))
    if dtype.is_numeric():
        is_finite = ~text.str.ends_with("inf")
        return _pack(text, is_finite.replace_strict({True: "number"}, default="text"))
    if dtype == pl.Boolean:
        return _pack(text, "boolean")
    if dtype == pl.Date or (isinstance(dtype, pl.Datetime) and not dtype.time_zone):
        return _pack(text, "date")
    return _pack(text, None)


def all_text(cells: pl.Series) -> pl.Series:
    return cells.struct.field(_TEXT)


def text_of(cells: pl.Series, *types: str | None) -> pl.Series:
    """The text of the tagged cells of these types, with null for the others."""
    is_of_type = pl.col(_TYPE).is_in(pl.Series(types, dtype=pl.String).implode(), nulls_equal=True)
    return cells.struct.unnest().select(pl.when(is_of_type).then(_TEXT)).to_series()


def exact_floats(numerals: pl.Series) -> pl.Series:
    """Numerals as floats, with null for any that a float would change."""
    floats = numerals.cast(pl.Float64, strict=False)
    is_changed = numerals.str.contains(_TOO_MANY_DIGITS) | floats.is_infinite()
    return floats.set(is_changed.fill_null(False), None)


def moments(cells: pl.Series) -> pl.Series:
    """The dates among tagged cells, with null for the others."""
    text = text_of(cells, "date").str.replace(r"^([^ ]*)$", "$1 00:00:00")
    return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)


def plain_columns(cells: pl.Series) -> dict[str, pl.Series]:
    """Tagged cells in each type that holds them all unchanged, from the narrowest to text."""
    text = all_text(cells)
    numerals = text_of(cells, "number")
    times = moments(cells)
    columns = {
        "boolean": text_of(cells, "boolean") == "true",
        "integer": numerals.cast(pl.Int64, strict=False),
        "float": exact_floats(numerals),
        "date": times.dt.date().set((times.dt.time() != dt.time()).fill_null(False), None),
        "datetime": times,
        "text": text,
    }
    return {name: column for name, column in columns.items() if column.count() == text.count()}


def as_json(cells: pl.Series) -> pl.Series:
    """The JSON of each cell of a column of any type."""
    if cells.dtype == TAGGED:
        literals = text_of(cells, "number", "boolean", "nested")
        return literals.fill_null(as_json(all_text(cells)))
    objects = cells.alias("").to_frame().to_struct().struct.json_encode()
    return objects.str.strip_prefix('{"":').str.strip_suffix("}")


def _from_values(values: Sequence[object]) -> pl.Series:
    types = [_TYPES.get(type(value)) or _type_of(value) for value in values]
    text = [
        None if value is None else _nested_json(value) if kind == "nested" else cell_text(value)
        for value, kind in zip(values, types, strict=True)
    ]
    return _pack(pl.Series(text, dtype=pl.String), pl.Series(types, dtype=pl.String))


def _type_of(value: object) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return "number"
    is_local_date = isinstance(value, dt.date) and not getattr(value, "tzinfo", None)
    return "date" if is_local_date else "text"


def _nested_json(value: Any) -> str:
    """The JSON of a list or an object, whose numbers are marked in place to keep their spelling."""
    containers = [value]
    seen = set()  # A frame's object may hold itself.
    for container in containers:
        seen.add(id(container))
        for key in container if isinstance(container, dict) else range(len(container)):
            item = container[key]
            if isinstance(item, bytes):
                container[key] = msgspec.Raw(item)
            elif isinstance(item, list | dict) and id(item) not in seen:
                containers.append(item)
    try:
        return _ENCODER.encode(value).decode()
    except (TypeError, RecursionError):  # A frame's object that JSON cannot express.
        return _ENCODER.encode(cell_text(value)).decode()


def _pack(text: pl.Series, types: pl.Series | str | None) -> pl.Series:
    return text.to_frame(_TEXT).with_columns(pl.lit(types).cast(pl.String).alias(_TYPE)).to_struct()
