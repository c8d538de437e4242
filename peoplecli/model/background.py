"""A summary of each training column by itself, from which made-up typical rows are drawn."""

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import ModelError
from peoplecli.messages import quoted
from peoplecli.model.trained import Model
from peoplecli.schema.rows import Rows

_SLICES = 50
_ROWS_PER_SLICE = 4


def summarise_numbers(rows: Rows) -> Floats:
    """For each number column, the means of equal slices of its sorted values: nobody's row."""
    n_slices = int(np.clip(len(rows) // _ROWS_PER_SLICE, 1, _SLICES))
    means = np.full((len(rows.numbers), n_slices), np.nan)
    for column, values in zip(means, rows.numbers, strict=True):
        present = np.sort(values[~np.isnan(values)])
        filled = max(round(n_slices * len(present) / len(values)), 1)
        column[:filled] = [(part / len(part)).sum() for part in np.array_split(present, filled)]
    return means


def background_rows(model: Model) -> Rows:
    """Rows with each column's training distribution, and no link between columns."""
    means = model.contents.extras.get("background")
    if means is None:
        raise ModelError(
            f"{quoted(model.name)} was saved without the background that --explain needs. "
            "Retrain it."
        )
    random = np.random.default_rng(0)
    points = (np.arange(_SLICES) + 0.5) / _SLICES
    numbers = [random.permutation(column[(points * len(column)).astype(int)]) for column in means]
    codes = [
        random.permutation(np.searchsorted(np.cumsum(column.shares), points))
        for column in model.contents.card.schema.categories
    ]
    return Rows.of(numbers, codes, _SLICES)
