import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.evaluation.importance import permutation_importance
from peoplecli.evaluation.sources import gather_evidence
from peoplecli.events import silent
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression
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
        "always guessing male",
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


def test_own_rows_are_read_as_in_training():
    frame = customers(200).with_columns(
        churn=pl.when(pl.col("age") < 30).then(pl.lit("unknown")).otherwise("churn")
    )
    train_on(frame)
    for flags in (["--split", "test"], ["--split", "train"], ["--by", "city"]):
        plain, given = (
            ok("eval", "m", *flags, *more, "--json").json[0]
            for more in ([], ["--missing", "unknown"])
        )
        assert (given["rows"], given["log_loss"]) == (plain["rows"], plain["log_loss"])


def test_own_rows_are_counted(home, monkeypatch):
    monkeypatch.setattr("peoplecli.schema.read.labelled_rows", lambda *_: np.arange(599))
    refused("eval", "churn", "--split", "train", saying=["599 rows", "600"])


def test_dates_in_doubt_are_grouped_once_their_order_is_given():
    frame = customers(300).with_columns(
        seen=pl.format("{}/{}/2020", pl.col("age") % 12 + 1, pl.col("age") % 11 + 1)
    )
    train_on(frame)
    refused("eval", "m", "--by", "seen", saying="--date-order")
    groups = ok("eval", "m", "--by", "seen", "--date-order", "dmy", "--json").json[0]["groups"]
    assert len(groups) == 5
    assert all(each["group"].startswith("2020-") and " to " in each["group"] for each in groups)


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


def coin_flips(n_rows):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, 40)).round(3))
    return frame.with_columns(churn=pl.Series(random.random(n_rows) < 0.5))


MEMORISE = ["--network", "mlp", "--epochs", 30]


def test_copies_that_flatter_are_named_and_the_other_rows_measured():
    rows = coin_flips(400)
    frame = pl.concat([rows, *[rows.head(150)] * 4]).with_row_index("row_id")
    assert '--unique --ignore "row_id"' in train_on(frame, *MEMORISE).err
    result = ok("eval", "m", "--json").json[0]
    assert result["repeated_rows"] + result["unrepeated"]["rows"] == result["rows"] == 200
    assert result["unrepeated"]["accuracy"] < 0.7 < result["accuracy"]
    assert "flatters" in result["warnings"][0]

    assert "Dropped 0 copies of other rows. 600 more" in train_on(frame, "--unique").err
    assert "Dropped 600 copies" in train_on(frame, "--unique", "--ignore", "row_id").err
    test, train = (ok("eval", "m", "--split", s, "--json").json[0] for s in ("test", "train"))
    assert (test["rows"], train["rows"], test["repeated_rows"]) == (80, 320, 0)
    assert not any("copies" in text for text in test["warnings"])


def test_rows_that_repeat_by_chance_are_no_warning():
    frame = customers(600).select("city", "active", "churn")
    assert "copies" not in train_on(frame).err
    assert ok("eval", "m", "--json").json[0]["repeated_rows"] == 120


@pytest.mark.parametrize("n_rows", [500, 12_000])
def test_training_rows_among_new_ones_are_estimated(n_rows):
    train_on(customers(n_rows), "--holdout", 0, "--epochs", 1)
    mixed = pl.concat([customers(n_rows).tail(n_rows // 2), customers(n_rows, seed=1)])
    result = ok("eval", "m", "--data", save("t.csv", mixed.select(mixed.columns[::-1])), "--json")
    assert result.json[0]["repeated_rows"] == pytest.approx(n_rows / 2, rel=0.05)
    assert "trained on" in result.err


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
