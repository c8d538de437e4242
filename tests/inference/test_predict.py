import numpy as np
import pytest

import peoplecli
from peoplecli.inference.reasons import EXACT_COLUMNS, shapley
from peoplecli.schema.rows import Rows
from tests.support import customers, ok, refused, save

PERSON = ["age=30", "state=oklahoma", "income=40000", "politics=moderate"]


def test_agrees_with_score_however_it_is_said(home):
    scored = ok(
        "score", "gender", save("t.csv", "age,state,income,politics\n30,oklahoma,40000,moderate")
    )
    for person in (PERSON, ["Politics=MODERATE", "region=central", "income=$40,000", "AGE=30.0"]):
        result = ok("predict", "gender", *person, "--json").json
        assert list(result["probabilities"].values()) == pytest.approx(
            scored.probabilities[0], abs=1e-5
        )
        assert result["prediction"] == scored.table["prediction"][0]
    assert ok("predict", "gender", *PERSON).out.count("\u2588") == 30


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ("state=oklahma", ['"oklahma"', 'Did you mean "oklahoma"']),
        ("stat=oklahoma", ['"stat"', 'Did you mean "state"']),
        ("sex=male", ['"state"', "No value"]),
    ],
)
def test_mistakes(home, change, saying):
    refused("predict", "gender", PERSON[0], change, *PERSON[2:], saying=saying)


def test_a_word_for_a_number_and_an_empty_value(home):
    refused("predict", "gender", "age=old", *PERSON[1:], saying=['"age"', '"old"'])
    result = ok("predict", "gender", "age=", "state=", "income=", "politics=", "--json").json
    assert sum(result["probabilities"].values()) == pytest.approx(1)


def test_contributions_add_up(home):
    person = ["age=70", "spend=2000", "city=Paris", "active=no", "joined=2022-01-05"]
    result = ok("predict", "churn", *person, "--explain", "--coverage", 0.9, "--json").json
    shares = result["contributions"]
    assert list(shares) == ["age", "spend", "city", "active", "joined"]
    assert result["baseline"] + sum(shares.values()) == pytest.approx(
        result["probabilities"]["stay"], abs=1e-5
    )
    assert min(shares["age"], shares["spend"]) > abs(shares["joined"])
    assert result["prediction_set"] == ["stay"]


def test_the_background_holds_nobodys_value(home):
    background = peoplecli.load("churn").card.schema.background(50).numbers
    assert not set(background[1]) & set(customers(600)["spend"])


@pytest.mark.parametrize("n_columns", [4, EXACT_COLUMNS + 5])
def test_shapley_values_of_a_known_model(n_columns):
    """A linear term is its column's own; a product's worth is split evenly among its factors."""
    random = np.random.default_rng(0)
    weights, row = random.normal(size=n_columns), random.normal(size=(n_columns, 1))
    background = random.normal(size=(n_columns, 50))
    background[:3] = 0

    def rows(numbers):
        return Rows.of(numbers, [], [], numbers.shape[1])

    def value(rows):
        return weights @ rows.numbers + rows.numbers[:3].prod(axis=0)

    baseline, found = shapley(value, rows(row), rows(background))
    expected = weights * (row[:, 0] - background.mean(axis=1))
    expected[:3] += row[:3].prod() / 3
    assert found == pytest.approx(expected, abs=1e-9 if n_columns <= EXACT_COLUMNS else 1e-3)
    assert baseline + found.sum() == pytest.approx(value(rows(row))[0])
