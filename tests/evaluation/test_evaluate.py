import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.support import customers, loans, ok, refused, save, train_on


def test_every_model_by_default_and_under_either_name(home):
    results = ok("eval", "--json").json
    assert [(each["name"], each["rows"]) for each in results] == [
        ("churn", 120),
        ("gender", 40),
        ("politics", 40),
    ]
    assert ok("evaluate", "--split", "test", "--json").json == results


def test_the_table_has_the_baseline_and_a_labelled_matrix(home):
    shown = ok("eval", "gender").out
    for words in (
        "95% interval",
        'always guessing "male"',
        "ROC AUC",
        "log loss",
        "true \\ predicted",
    ):
        assert words in shown


def test_threshold_moves_recall(home):
    low, high = (ok("eval", "churn", "--threshold", p, "--json").json[0] for p in (0.05, 0.95))
    assert low["recall"] > high["recall"]
    assert low["log_loss"] == high["log_loss"]


def test_groups_of_a_column_that_is_no_feature(home):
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
def test_numbers_and_dates_are_cut_into_ranges(home, name, column):
    (result,) = ok("eval", name, "--by", column, "--json").json
    assert len(result["groups"]) == 5
    assert all(" to " in each["group"] for each in result["groups"])
    assert sum(each["rows"] for each in result["groups"]) == result["rows"]
    assert "Largest gap in accuracy" in ok("eval", name, "--by", column).out


def test_a_misspelt_group_column(home):
    refused("eval", "churn", "--by", "citty", saying='"city"')


def test_many_classes_get_their_commonest_confusions():
    n_classes = 16
    words = pl.format("kind {}", pl.int_range(1_000) % n_classes)
    frame = pl.select(x=words, y=words)
    train_on(frame, "--epochs", 30, "--holdout", 0, target="y")
    assert "No row was taken" in ok("eval", "m", "--split", "train").out
    wrong = pl.DataFrame({"x": ["kind 1"] * 7 + ["kind 2"] * 3, "y": "kind 3"})
    save("t.csv", pl.concat([frame.head(2 * n_classes), wrong]))
    shown = ok("eval", "m", "--data", "t.csv").out.partition("Commonest confusions")[2]
    assert [line.split() for line in shown.splitlines()[3:5]] == [
        ["kind", "3", "kind", "1", "7", "58%"],
        ["kind", "3", "kind", "2", "3", "25%"],
    ]


def test_a_rare_class_gets_intervals_baselines_and_a_lift_table():
    shown = train_on(loans(1_500), "--positive", "bad", target="status").err
    assert "people decide m" in shown
    result = ok("eval", "m", "--threshold", 1, "--json").json[0]
    assert result["intervals"].keys() == result["baselines"].keys()
    assert result["intervals"]["precision"] is None
    assert (result["recall"], result["intervals"]["recall"][0]) == (0, 0)
    assert result["intervals"]["recall"] == result["per_class"][0]["recall_interval"]
    assert min(result["intervals"]["recall"][1], result["intervals"]["f1"][1]) > 0.05
    assert result["average_precision"] > 2 * result["baselines"]["average_precision"]
    assert result["log_loss"] < result["baseline_log_loss"]
    assert [round(each["flagged"], 2) for each in result["lift"]][:4] == [0.01, 0.02, 0.05, 0.1]
    assert result["lift"][3]["lift"] > 2
    assert max(map(len, ok("eval", "m", "--by", "debt").out.splitlines())) <= 80


def test_weights_count_in_training_and_in_every_figure():
    frame = customers(600).with_columns(w=pl.when(pl.col("churn") == "stay").then(9).otherwise(1))
    train_on(frame, "--weight", "w")
    fresh = customers(400, seed=2).with_columns(w=pl.int_range(400) % 4)
    stay = peoplecli.predict("m", fresh.drop("w")).probabilities[:, 1].mean()
    weighted = ok("eval", "m", "--data", save("t.csv", fresh), "--json").json[0]
    copied = fresh[np.repeat(np.arange(400), fresh["w"])].drop("w")
    plain = ok("eval", "m", "--data", save("t.csv", copied), "--json")
    assert "count equally" in plain.err
    for key in ("accuracy", "f1", "roc_auc", "average_precision", "log_loss", "baseline_log_loss"):
        assert weighted[key] == pytest.approx(plain.json[0][key], abs=1e-6)
    assert weighted["confusion"] == plain.json[0]["confusion"]
    assert stay > (fresh["churn"] == "stay").mean() + 0.1


@pytest.mark.parametrize(("cell", "saying"), [("-1", "negative"), (None, "empty"), ("x", '"x"')])
def test_a_bad_weight_is_named_with_its_line(cell, saying):
    frame = customers(50).with_columns(w=pl.Series(["2"] * 50).scatter(3, cell))
    arguments = ["--data", save("t.csv", frame), "--target", "churn", "--weight", "w"]
    refused("train", "m", *arguments, saying=["line 5", '"w"', saying])
