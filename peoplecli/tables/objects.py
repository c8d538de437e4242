"""Python's own values as cells. A record and a frame's objects read as a line of JSON does."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import cell_text, typed_cells

_DEEPEST = 100


def object_column(values: Sequence[Any]) -> pl.Series:
    """A column that holds any values as they are."""
    return pl.Series(list(values), dtype=pl.Object)


def object_cells(values: Sequence[Any]) -> tuple[pl.Series, Floats | None]:
    """The values as text, and the floats of those that came as fractions, if any did."""
    cells = [value if type(value) is str else _cell(value) for value in values]
    try:
        return typed_cells(cells)
    except UnicodeEncodeError:  # Bytes that `surrogateescape` let into a string.
        return typed_cells([_encodable(cell) for cell in cells])


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        return str(value).encode()  # A fraction as it was written.
    return plain_value(value)


def plain_value(value: Any, depth: int = 0) -> Any:
    """A value of NumPy's or pandas' as Python's own: None for a gap, a list for a sequence."""
    match value:
        case None | bool() | int():
            return value
        case str():
            return str.__str__(value)
        case bytes():
            return cell_text(value)
        case float() | np.floating() | Decimal():
            return None if math.isnan(value) else value if type(value) is Decimal else float(value)
        case np.datetime64() | np.timedelta64():
            return value.astype(f"{value.dtype.kind}8[us]").tolist()
        case np.generic() | np.ndarray() | pl.Series():
            return plain_value(np.asarray(value).tolist(), depth)
        case Mapping() if depth <= _DEEPEST:
            return {key: plain_value(inner, depth + 1) for key, inner in value.items()}
        case list() | tuple() | set() | frozenset() if depth <= _DEEPEST:
            members = value if isinstance(value, Sequence) else sorted(value, key=str)
            return [plain_value(inner, depth + 1) for inner in members]
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def seconds_in(value: Any) -> float | None:
    """The length of a duration, or None for any other value."""
    value = plain_value(value) if isinstance(value, np.timedelta64) else value
    return value.total_seconds() if isinstance(value, dt.timedelta) else None


def _encodable(cell: Any) -> Any:
    return cell.encode(errors="backslashreplace").decode() if isinstance(cell, str) else cell
