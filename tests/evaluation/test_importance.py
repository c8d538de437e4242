import numpy as np
import pytest

import peoplecli
from peoplecli.evaluation.evidence import gather_evidence
from peoplecli.evaluation.importance import permutation_importance
from peoplecli.events import silent
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression


def test_importance_finds_the_only_column_that_is_used(home):
    model = peoplecli.load("churn")
    examples = gather_evidence(
        peoplecli.Predictor(model), [], "train", options=peoplecli.ReadOptions(), progress=silent
    ).examples

    def by_age_alone(rows):
        stay = 1 / (1 + np.exp((49 - rows.numbers[0]) / 12))
        return np.stack([1 - stay, stay], axis=1)

    first, *others = permutation_importance(by_age_alone, model.card.schema, examples, silent)
    assert (first.column, first.rise > 0.1) == ("age", True)
    assert [each.rise for each in others] == [0] * 4
    assert [each.is_clear for each in (first, *others)] == [True, *[False] * 4]


def test_importance_counts_rows_by_their_weights_and_groups_as_units():
    x = np.repeat([1.0, -1.0, 10.0, -10.0], 50)
    schema = Schema([NumberColumn.fit("x", x)], Regression("y"))
    rows = Rows.of([x], [], [], len(x))

    def importance(weights=None, groups=None):
        examples = Examples(rows, x, weights, groups)
        return permutation_importance(lambda r: r.numbers.T, schema, examples, silent)[0]

    assert importance().rise == pytest.approx(101, rel=0.1)
    assert importance(weights=np.where(abs(x) > 1, 1e-6, 1)).rise == pytest.approx(51.5, rel=0.1)
    assert importance(groups=np.arange(200) // 25).error > 2 * importance().error
