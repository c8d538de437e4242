"""Reads a source the way the commands do, with no model."""

import numpy as np

from peoplecli.events import silent
from peoplecli.tables.cells import as_text
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tables.text import BLOCK_BYTES
from peoplecli.tables.values import ValueReader


def texts(source, *names, block_bytes=BLOCK_BYTES, **options):
    """The named columns, or all that would be trained on, as lists of text."""
    with open_table(source, ReadOptions(**options), names, block_bytes=block_bytes) as table:
        positions = [table.header.require(name) for name in names] or table.header.distinct()
        cells = table.read_all(positions, silent).cells
        return {table.header.names[at]: as_text(cells[at]).to_list() for at in positions}


def floats(source, name, *, dates=False, **options):
    """One column as scoring reads it."""
    with open_table(source, ReadOptions(**options), [name]) as table:
        at = table.header.require(name)
        kinds = {"numbers": [], "dates": {at: None}} if dates else {"numbers": [at]}
        blocks = [piece() for piece in ValueReader(table, **kinds).pieces()]
        table.raise_first([fault for block in blocks for fault in block.faults])
        return np.concatenate([block.floats[at] for block in blocks]).tolist()


def notes(source, *names, **options):
    with open_table(source, ReadOptions(**options), names) as table:
        table.read_all(table.header.distinct(), silent)
        return " ".join(table.notes())
