"""Finds scored rows that share a series and period, where each gets that period's whole sum."""

import numpy as np

from peoplecli.arrays import Integers
from peoplecli.events import Note
from peoplecli.messages import quoted
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.series_keys import KeyFormat
from peoplecli.tables.categories import UNSEEN

# Odd, so that keys stay distinct when their products wrap round, and above any period's index.
_KEY_FACTOR = 2**40 + 1


def period_cells(schema: Schema, rows: Rows) -> Integers:
    """A number for each row's series and period, or none if the rows' predictions may be summed.

    They may if the model predicts a mean, or scales by each row's exposure.
    """
    frequency = schema.frequency
    combining = frequency.combining if frequency else None
    if not frequency or not combining or combining.combine != "sum" or schema.exposure:
        return np.zeros(0, dtype=np.int64)
    times = schema.times(rows)
    assert times is not None
    key_format = KeyFormat.of(schema.series, schema.categories)
    # New series all have one code, so they cannot be told apart.
    is_placed = ~np.isnan(times) & (rows.codes[list(key_format.places)] != UNSEEN).all(axis=0)
    cells: Integers = (key_format.encode(rows) * _KEY_FACTOR + frequency.index(times))[is_placed]
    return cells


class Repeats:
    """The `period_cells` of an output's blocks. They are kept only until a block has a repeat."""

    def __init__(self) -> None:
        self._blocks: list[Integers] = []
        self._found = False

    def add(self, cells: Integers) -> None:
        if len(cells) and not self._found:
            self._blocks.append(cells)
            self._found = _has_repeat(cells)

    def found(self) -> bool:
        return self._found or (len(self._blocks) > 1 and _has_repeat(np.concatenate(self._blocks)))


def _has_repeat(cells: Integers) -> bool:
    return not np.diff(np.sort(cells)).all()


def repeats_note(schema: Schema) -> Note:
    assert schema.frequency
    assert schema.frequency.combining
    period = schema.frequency.combining.every
    return Note(
        f"Some rows share a series and {period}. Each got the whole {period}'s "
        f"{quoted(schema.target.name)}, so their sum is too high. Score one row for each series "
        f"and {period}, or run: people forecast",
        warning=True,
    )
