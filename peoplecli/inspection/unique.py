"""The rows that are left when a training drops exact copies."""

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, listed, option
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.inference import RawColumn, is_identifier
from peoplecli.schema.roles import IGNORED
from peoplecli.schema.text import is_text


def distinct_rows(dataset: Dataset, progress: Progress) -> Integers:
    """The first of each set of exact copies. An ignored column tells no two rows apart."""
    columns = [column for column in dataset.columns if column.unusable != IGNORED]
    rows = _first_of_each(dataset, columns)
    text = f"Dropped {counted(len(dataset) - len(rows), 'copy', 'copies')} of other rows."
    if names := [column.name for column in columns if _names_rows(column)]:
        others = [column for column in columns if column.name not in names]
        if more := len(rows) - len(_first_of_each(dataset, others)):
            text += (
                f" {more:,} more differ only in {listed(names)}, "
                f"which {option('ignore')} would disregard."
            )
    progress(Note(text))
    return rows


def _first_of_each(dataset: Dataset, columns: list[RawColumn]) -> Integers:
    arrays = [pl.Series(a) for a in (dataset.targets, dataset.times) if a is not None]
    compared = [*(column.values for column in columns), *arrays]
    frame = pl.DataFrame({str(at): cells for at, cells in enumerate(compared)})
    firsts = frame.select(pl.struct(pl.all()).is_first_distinct().arg_true())
    return firsts.to_series().to_numpy().astype(np.int64)


def _names_rows(column: RawColumn) -> bool:
    return is_identifier(column) and not (column.kind == "string" and is_text(column.present()))
