"""Spots a column that gives the target away by itself."""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.schema.columns import Schema
from peoplecli.schema.rows import Examples

_SAMPLE = 20_000
_FEWEST_ROWS = 12


def leaking_columns(schema: Schema, examples: Examples) -> list[str]:
    if len(examples) < _FEWEST_ROWS:
        return []
    # Shuffled, so that a file sorted by its target does not make ties look informative.
    sample = examples[np.random.default_rng(0).permutation(len(examples))[:_SAMPLE]]
    columns = schema.in_row_order
    values = [*sample.rows.numbers, *sample.rows.codes]
    return [
        column.name
        for column, cells in zip(columns, values, strict=True)
        if _separates(cells, sample.labels)
    ]


def _separates(values: Floats | Integers, labels: Integers) -> bool:
    """Sorted by a leak, neighbouring rows differ in class far less often than chance has it."""
    ordered = labels[np.argsort(values, kind="stable")]
    counts = np.bincount(labels)
    by_chance = len(labels) * (1 - np.square(counts / len(labels)).sum())
    distinct = len(np.unique(values))
    borders = distinct - 1 if distinct <= by_chance / 10 else np.count_nonzero(counts) - 1
    changes = np.count_nonzero(np.diff(ordered))
    return bool(by_chance >= 4 and distinct > 1 and changes - borders <= 0.05 * by_chance)
