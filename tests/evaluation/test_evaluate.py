import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.evaluation.importance import permutation_importance
from peoplecli.events import silent
from peoplecli.model.splits import read_split
from tests.support import customers, ok, refused, save

pytestmark = pytest.mark.usefixtures("home")


def test_every_model_by_default_and_under_either_name():
    results = ok("eval", "--json").json
    assert [(each["name"], each["rows"]) for each in results] == [
        ("churn", 120),
        ("gender", 40),
        ("politics", 40),
    ]
    assert ok("evaluate", "--split", "test", "--json").json == results


def test_the_table_has_the_baseline_and_a_labelled_matrix():
    shown = ok("eval", "gender").out
    for words in (
        "95% interval",
        "always guessing male",
        "ROC AUC",
        "log loss",
        "true \\ predicted",
    ):
        assert words in shown


def test_threshold_moves_recall():
    low, high = (ok("eval", "churn", "--threshold", p, "--json").json[0] for p in (0.05, 0.95))
    assert low["recall"] > high["recall"]
    assert low["log_loss"] == high["log_loss"]


def test_groups_of_a_column_that_is_no_feature():
    frame = customers(400, seed=5).with_columns(
        team=pl.Series(["a", "B"] * 195 + ["tiny"] * 6 + [None] * 4)
    )
    (result,) = ok("eval", "churn", "--data", save("t.csv", frame), "--by", "Team", "--json").json
    groups = {each["group"]: each for each in result["groups"]}
    sizes = {name: (each["rows"], each["small"]) for name, each in groups.items()}
    assert sizes == {
        "B": (195, False),
        "a": (195, False),
        "tiny": (6, True),
        "(missing)": (4, True),
    }
    own = frame.filter(team="a")
    predicted = np.array(peoplecli.predict(peoplecli.load("churn"), own).labels) == "stay"
    truth = (own["churn"] == "stay").to_numpy()
    assert groups["a"]["accuracy"] == pytest.approx(np.mean(predicted == truth))
    assert groups["a"]["positive_rate"] == pytest.approx(predicted.mean())
    assert groups["a"]["false_positive_rate"] == pytest.approx(predicted[~truth].mean())
    assert groups["a"]["false_negative_rate"] == pytest.approx(1 - predicted[truth].mean())
    gap = result["gaps"][0]
    assert gap["difference"] == pytest.approx(
        abs(groups["a"]["accuracy"] - groups["B"]["accuracy"])
    )


@pytest.mark.parametrize(
    ("name", "column"), [("churn", "spend"), ("churn", "joined"), ("politics", "age")]
)
def test_numbers_and_dates_are_cut_into_ranges(name, column):
    (result,) = ok("eval", name, "--by", column, "--json").json
    assert len(result["groups"]) == 5
    assert all(" to " in each["group"] for each in result["groups"])
    assert sum(each["rows"] for each in result["groups"]) == result["rows"]
    assert "Largest gap in accuracy" in ok("eval", name, "--by", column).out


def test_a_misspelt_group_column():
    refused("eval", "churn", "--by", "citty", saying='"city"')


def test_importance_finds_the_only_column_that_is_used():
    model = peoplecli.load("churn")
    examples = read_split(model, "train", peoplecli.ReadOptions(), silent).examples

    def by_age_alone(rows):
        stay = 1 / (1 + np.exp((49 - rows.numbers[0]) / 12))
        return np.stack([1 - stay, stay], axis=1)

    first, *others = permutation_importance(
        by_age_alone, model.contents.card.schema, examples, silent
    )
    assert (first.column, first.rise > 0.1) == ("age", True)
    assert [each.rise for each in others] == [0] * 4
