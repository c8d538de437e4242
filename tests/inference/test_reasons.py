"""Reasons for wide tables, on a known function in place of a network."""

import numpy as np
import polars as pl

from peoplecli.inference.reasons import Reasons
from peoplecli.model.card import Card
from peoplecli.schema.columns import CategoryColumn, NumberColumn
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression


class Additive:
    """An engine in which the last level of the category, and each number, has its own effect."""

    def __init__(self, schema):
        self.slopes = np.random.default_rng(1).exponential(size=(len(schema.numbers), 1))
        self.rare, self.rows_scored = schema.categories[0].encode_value("rare"), 0

    def effects(self, rows):
        return np.vstack([self.slopes * rows.numbers, 99.0 * (rows.codes == self.rare)])

    def outputs(self, rows):
        self.rows_scored += len(rows)
        return self.effects(rows).sum(axis=0)[:, None]


def explained(n_columns):
    """The reasons found, the true ones, and the rows scored for each row once warm."""
    random = np.random.default_rng(0)
    numbers = [NumberColumn.fit(f"x{at}", random.normal(size=400)) for at in range(n_columns - 1)]
    kind = CategoryColumn.fit("kind", pl.Series(["usual"] * 5_000 + ["rare"] * 3), None)
    schema = Schema([*numbers, kind], Regression("y"))
    engine, rows = Additive(schema), schema.background(60)
    rows.numbers[:] = random.normal(size=rows.numbers.shape)
    rows.numbers[engine.slopes.argmin(), 0] = 1e9
    rows.codes[0, 1] = engine.rare
    card = Card(schema=schema, network="linear", preset=None, training_rows=400)
    reasons, outputs = Reasons(engine, card), engine.outputs(rows)
    found = reasons.strongest(rows, outputs, 3)
    engine.rows_scored = 0
    reasons.strongest(rows, outputs, 3)
    true = engine.effects(rows) - engine.effects(schema.background(100)).mean(axis=1)[:, None]
    return found, np.argsort(-np.abs(true), axis=0)[:3], engine.rows_scored / len(rows)


def test_a_wide_table_gets_the_true_reasons_for_no_more_rows_scored():
    costs = []
    for n_columns in (30, 300):
        found, true, cost = explained(n_columns)
        assert found.tolist() == true.tolist()
        costs.append(cost)
    assert costs[1] < 1.2 * costs[0]


def test_a_column_with_no_effect_is_no_reason():
    random = np.random.default_rng(0)
    numbers = [NumberColumn.fit(name, random.normal(size=400)) for name in ("strong", "idle")]
    kind = CategoryColumn.fit("kind", pl.Series(["usual"] * 5_000 + ["rare"] * 3), None)
    schema = Schema([*numbers, kind], Regression("y"))
    engine, rows = Additive(schema), schema.background(60)
    engine.slopes = np.array([[1.0], [0.0]])
    card = Card(schema=schema, network="linear", preset=None, training_rows=400)
    found = Reasons(engine, card).strongest(rows, engine.outputs(rows), 2)
    assert 0 in found
    assert 1 not in found
