"""Words for the cells that could not be read."""

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.messages import quoted
from peoplecli.tables.cells import Parsed, as_text
from peoplecli.tables.table import Fault

_BAD = {
    "number": "needs a number but holds {}. Correct it, leave it empty, or name it with --missing.",
    "date": "needs a date such as 2024-01-31 but holds {}. Correct it, leave it empty, "
    "or name it with --missing.",
}
_DOUBT = {
    "number": "holds {}, and nothing settles whether that is a decimal mark or a thousands "
    'separator. Give the decimal mark: --decimal "." or --decimal ",".',
    "date": "holds {}, and nothing settles whether the day or the month comes first. "
    "Give --date-order dmy or --date-order mdy.",
}


def faults_where(
    flags: Flags, cells: pl.Series, lines: Integers, column: str, cause: str
) -> list[Fault]:
    """A fault for each flagged cell, whose text fills the `{}` in `cause`."""
    rows = np.flatnonzero(flags)
    if not len(rows):
        return []
    return [
        Fault(line, column, cause.replace("{}", quoted(text or ""), 1))
        for line, text in zip(lines[rows].tolist(), as_text(cells.gather(rows)), strict=True)
    ]


def parse_faults(
    parsed: Parsed, cells: pl.Series, lines: Integers, column: str, kind: str
) -> list[Fault]:
    bad = faults_where(parsed.bad, cells, lines, column, _BAD[kind])
    return bad + faults_where(parsed.doubtful, cells, lines, column, _DOUBT[kind])
