"""Tells the spellings of one series, such as `North` and `north`, from the keys of two."""

from dataclasses import replace

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.forecasting.calendar import Frequency
from peoplecli.schema.kinds import RawColumn
from peoplecli.tables.categories import category_key
from peoplecli.tables.cells import as_text


def with_series_apart(columns: list[RawColumn]) -> list[RawColumn]:
    """Keys that differ only in case, such as `aB1` and `Ab1`, stay apart if they share periods."""
    keys = {c.name: c.values for c in columns if "series" in c.roles}
    time = next((c for c in columns if c.is_time and c.kind in ("number", "date")), None)
    spelt = {name: as_text(cells).fill_null("").str.strip_chars() for name, cells in keys.items()}
    folded = {name: _folded(cells) for name, cells in spelt.items()}
    in_doubt = [name for name in keys if folded[name].n_unique() < spelt[name].n_unique()]
    if not in_doubt or time is None or time.present().is_empty():
        return columns
    times = time.values.to_numpy()
    dated = np.isfinite(times)
    series = _codes(list(spelt.values()))[dated]
    periods = Frequency.of(times[dated], series, is_date=time.kind == "date").index(times[dated])
    rows = pl.DataFrame({"series": _codes(list(folded.values()))[dated], "period": periods})
    apart = {
        name: _sharing(
            rows.with_columns(spelling=spelt[name].filter(dated), key=folded[name].filter(dated))
        )
        for name in in_doubt
    }
    return [replace(c, apart=apart[c.name]) if c.name in apart else c for c in columns]


def _sharing(rows: pl.DataFrame) -> frozenset[str]:
    """The spellings that often have a row in the same series and period as a commoner one."""
    sizes = (
        rows.group_by("key", "spelling")
        .len("size")
        .sort("size", "spelling", descending=[True, False])
    )
    sizes = sizes.with_row_index("rank").with_columns(largest=pl.max("size").over("key"))
    cells = rows.group_by("series", "period", "spelling").len().join(sizes, on="spelling")
    shares = pl.col("rank") > pl.min("rank").over("series", "period")
    found = (
        cells.with_columns(shares=shares, usual=pl.mean("len").over("key"))
        .group_by("spelling")
        .agg(pl.sum("shares"), pl.first("size", "largest", "usual"), periods=pl.len())
        .filter(pl.col("shares") >= (pl.col("periods") / 10).clip(2))
        # Where a period has many rows anyway, a few in another case are slips.
        .filter((pl.col("usual") < 1.2) | (4 * pl.col("size") >= pl.col("largest")))
    )
    return frozenset(found["spelling"])


def _folded(cells: pl.Series) -> pl.Series:
    distinct = cells.unique()
    return cells.replace_strict(distinct, [*map(category_key, distinct)])


def _codes(columns: list[pl.Series]) -> Integers:
    frame = pl.DataFrame({str(at): cells for at, cells in enumerate(columns)})
    return frame.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)
