from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.support import customers, loans, ok, plain_onnx, refused, save, train_on

FRESH = loans(6_000, seed=1)


@pytest.fixture
def model():
    train_on(loans(3_000), target="status")
    return Path("models/m.safetensors")


def flagged():
    return np.array(peoplecli.predict("m", FRESH).labels) == "bad"


def test_no_rule_changes_nothing_and_shows_the_choices(model):
    before = model.read_bytes()
    result = ok("decide", "m", "--positive", "bad", "--json").json
    assert (result["positive"], result["saved"], result["costs"]) == ("bad", False, None)
    recalls = [each["recall"] for each in result["choices"]]
    assert recalls == sorted(recalls)
    assert result["choices"][2]["lift"] > 3
    assert '--positive "bad"' in ok("decide", "m").err
    assert model.read_bytes() == before


def test_everything_follows_the_stored_rule(model):
    ok("export", "onnx", "m")
    threshold = ok("decide", "m", "--positive", "bad", "--top", 0.1, "--json").json["threshold"]
    assert ok("info", "m", "--json").json[0]["export"] == "stale"
    assert flagged().mean() == pytest.approx(0.1, abs=0.03)
    path = save("t.csv", FRESH)
    scored = ok("score", "m", path)
    expected = np.where(scored.probabilities[:, 0] >= threshold, "bad", "good").tolist()
    assert scored.table["prediction"].to_list() == expected
    assert plain_onnx("exports/m.onnx", FRESH)[0].tolist() == expected
    assert peoplecli.predict("exports/m.onnx", FRESH).labels == expected
    result = ok("eval", "m", "--data", path, "--json").json[0]
    assert (result["positive"], result["threshold"]) == ("bad", threshold)
    assert sum(row[0] for row in result["confusion"]) == expected.count("bad")
    row = FRESH.filter(pl.Series(expected) == "bad").row(0, named=True)
    shown = ok("predict", "m", *(f"{k}={v}" for k, v in row.items()), "--explain").out
    assert shown.startswith("status: bad")
    assert f"probability is {threshold:.4g} or more" in " ".join(shown.split())
    assert str(row["debt"]) in shown
    assert ok("score", "m", path, "--threshold", 1).table["prediction"].unique().to_list() == [
        "good"
    ]


def test_a_recall_is_met_on_new_rows():
    train_on(loans(20_000), target="status")
    peoplecli.decide("m", positive="bad", recall=0.8)
    assert flagged()[FRESH["status"] == "bad"].mean() == pytest.approx(0.8, abs=0.07)
    peoplecli.decide("m", recall=0.5, data=FRESH)
    assert flagged()[FRESH["status"] == "bad"].mean() == pytest.approx(0.5, abs=0.003)
    peoplecli.decide("m", top=0.2, data=FRESH.drop("status"))
    assert flagged().sum() == 1_200
    ok(
        "decide",
        "m",
        "--top",
        0.1,
        "--data",
        "-",
        stdin=FRESH.with_columns(status=None).write_csv(),
    )
    assert flagged().sum() == 600


def test_test_rows_set_no_rule():
    found = []
    for seed in (1, 2):
        train_on(loans(600), "--test", save("test.csv", loans(300, seed)), target="status")
        found.append(peoplecli.decide("m", positive="bad", top=0.1).threshold)
    assert found[0] == found[1]
    both = ["--data", save("other.csv", FRESH), "--data", "test.csv"]
    refused("decide", "m", "--top", 0.1, *both, saying="test rows", status=2)
    assert "rests on" in ok("decide", "m", "--recall", 0.8).err


def test_costs_choose_among_any_number_of_classes():
    frame = (
        customers(500)
        .drop("joined")
        .with_columns(churn=pl.col("age") // 25 + (pl.col("spend") > 6e4))
    )
    train_on(frame)
    before = ok("eval", "m", "--json").json[0]
    assert ok("decide", "m", "--cost", "1=6", "--cost", "3=0.5", "--json").json["costs"] == {
        "1": 6,
        "3": 0.5,
    }
    scored = ok("score", "m", "m.csv")
    expected = (scored.probabilities * [1, 6, 1, 0.5, 1]).argmax(axis=1).astype(str).tolist()
    assert (
        scored.table["prediction"].to_list()
        == expected
        != scored.probabilities.argmax(1).astype(str).tolist()
    )
    assert plain_onnx("exports/m.onnx", frame)[0].tolist() == expected
    after = ok("eval", "m", "--json").json[0]
    missed = np.sum(after["confusion"], axis=1) - np.diag(after["confusion"])
    assert after["expected_cost"] == pytest.approx(missed @ [1, 6, 1, 0.5, 1] / 100)
    assert before["expected_cost"] is None
    refused("decide", "m", "--top", 0.1, saying="two classes", status=2)


def test_retraining_asks_the_same_of_the_new_model(model):
    first = peoplecli.decide("m", positive="bad", top=0.3).threshold
    assert "decision was applied" in train_on(loans(2_000, seed=5), target="status").err
    now = peoplecli.info("m")
    assert now.positive == "bad"
    assert now.threshold != first
    assert flagged().mean() == pytest.approx(0.3, abs=0.05)
    assert "was not applied" in train_on(customers(100)).err


@pytest.mark.parametrize(
    ("flags", "saying", "status"),
    [
        (["--top", 0.1, "--recall", 0.5], "one rule", 2),
        (["--top", 5], "share", 2),
        (["--threshold", "nan"], "finite", 2),
        (["--cost", "female"], "CLASS=NUMBER", 2),
        (["--cost", "female=-1"], "above 0", 2),
        (["--cost", "femal=2"], 'Did you mean "female"', 1),
        (["--top", 0.1], "no validation rows", 1),
    ],
)
def test_bad_rules_change_nothing(home, flags, saying, status):
    before = Path("models/gender.safetensors").read_bytes()
    refused("decide", "gender", *flags, saying=saying, status=status)
    assert Path("models/gender.safetensors").read_bytes() == before


def test_a_model_that_was_loaded_earlier_follows_the_rule(model):
    loaded = peoplecli.load("m")
    peoplecli.decide("m", positive="bad", top=0.3)
    assert peoplecli.predict(loaded, FRESH).labels.count("bad") == flagged().sum() > 1_000
    train_on(loans(500, seed=2), target="status")
    assert peoplecli.info(loaded).rows == 2_400


def test_top_is_a_share_of_rows_whatever_their_weights():
    def weighted(frame):
        return frame.with_columns(w=(2 * pl.col("debt")).exp())

    train_on(weighted(loans(3_000)), "--weight", "w", target="status")
    decision = peoplecli.decide("m", positive="bad", top=0.2, data=weighted(FRESH))
    assert decision.current.flagged == flagged().mean() == 0.2


def test_retraining_warns_that_a_rule_is_set_on_other_rows(model):
    ok("decide", "m", "--positive", "bad", "--top", 0.1, "--data", save("may.csv", FRESH))
    shown = train_on(loans(1_000, seed=5), target="status").err
    assert 'Warning: The earlier model\'s decision was set on "may.csv"' in shown
    assert "may.csv" not in train_on(loans(1_000, seed=6), target="status").err
