"""The rows on which an export is compared with its network."""

from contextlib import suppress

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.model.trained import Model
from peoplecli.schema.columns import MISSING, UNSEEN, NumberColumn, Schema
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Rows

_REAL_ROWS = 2_000
_EDGE_ROWS = 500


def real_rows(model: Model) -> Rows | None:
    """The first rows of the model's own files, if any of those is still there."""
    card, origin, parts = model.contents.card, model.contents.origin, []
    for file in filter(None, (origin.data, origin.test)):
        with suppress(DataError), card.open(file.find(model.path.parent), origin.options) as table:
            for piece in RowReader(table, card.schema).pieces():
                if len(rows := piece().rows):
                    parts.append(rows[:_REAL_ROWS])
                    break
    return Rows.joined(parts) if parts else None


def edge_rows(schema: Schema) -> Rows:
    """Made-up rows that hold every level, and missing, unseen and extreme values."""
    random = np.random.default_rng(0)
    n_rows = max([_EDGE_ROWS, *(len(column.shares) + 5 for column in schema.categories)])
    numbers = [_numbers(column, n_rows, random) for column in schema.numbers]
    codes = []
    for column in schema.categories:
        mixed = np.resize(np.arange(UNSEEN, len(column.shares)), n_rows - 4)
        codes.append(np.append([MISSING, UNSEEN, MISSING, UNSEEN], random.permutation(mixed)))
    return Rows.of(numbers, codes, n_rows)


def _numbers(column: NumberColumn, n_rows: int, random: np.random.Generator) -> Floats:
    special = [np.nan, 0.0, 1e300, -1e300, np.inf, -np.inf, column.low, column.high, *column.edges]
    across = random.random(n_rows)
    ordinary = (1 - across) * column.low + across * column.high
    values = np.where(random.random(n_rows) < 0.4, random.choice(special, n_rows), ordinary)
    values[:4] = np.nan, 1e300, -1e300, np.nan
    return values
