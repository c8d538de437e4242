import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

from peoplecli.evaluation.comparison import compare_folds, compare_rows
from peoplecli.model.model import Results
from tests.support import customers, houses, ok, refused, save, train_on

pytestmark = pytest.mark.slow


def test_the_corrected_test_against_scipy():
    random = np.random.default_rng(0)
    scores = {
        name: {
            "accuracy": random.normal(mean, 0.02, 15),
            "log_loss": random.normal(1 - mean, 0.02, 15),
        }
        for name, mean in (("a", 0.8), ("b", 0.8), ("c", 0.9))
    }
    pairs = compare_folds(scores, 1 / 4)
    for pair in pairs:
        differences = scores[pair.a][pair.metric] - scores[pair.b][pair.metric]
        error = stats.sem(differences) * np.sqrt(1 + 15 / 4)
        assert pair.interval == pytest.approx(
            stats.t.interval(1 - 0.05 / 6, 14, differences.mean(), error)
        )
        assert pair.p_value == pytest.approx(
            min(1, 12 * stats.t.sf(abs(differences.mean()) / error, 14))
        )
    assert [pair.winner for pair in pairs] == [None, None, "c", "c", "c", "c"]


def test_identical_scores_have_no_winner():
    same = {"accuracy": np.ones(5), "log_loss": np.ones(5)}
    assert {(p.p_value, p.winner) for p in compare_folds({"a": same, "b": same}, 1 / 4)} == {
        (1.0, None)
    }


def test_finds_mlp_over_linear_on_xor(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2))
    path = save("xor.csv", pl.DataFrame(x).with_columns(y=pl.Series(x[:, 0] * x[:, 1] > 0)))
    flags = ["--network", "mlp", "--network", "linear", "--folds", 3, "--repeats", 1, "--json"]
    result = ok("compare", "xor", "--data", path, "--target", "y", *flags).json
    assert [each["name"] for each in result["candidates"]] == [
        "mlp/cross-entropy",
        "linear/cross-entropy",
    ]
    assert {pair["winner"] for pair in result["pairs"]} == {"mlp/cross-entropy"}
    assert not (tmp_path / "models").exists()


def test_a_preset_asks_its_articles_question_and_leaves_the_model_alone(home):
    before = (home / "models/politics.safetensors").read_bytes()
    shown = ok("compare", "politics", "--folds", 3, "--repeats", 1).out
    assert "mlp/mse minus mlp/cross-entropy" in shown
    assert "cannot tell them apart" in shown
    assert (home / "models/politics.safetensors").read_bytes() == before


def test_a_saved_models_test_rows_stay_out(home):
    flags = ["--network", "linear", "--network", "mlp", "--folds", 2, "--repeats", 1, "--json"]
    assert ok("compare", "churn", *flags).json["rows"] == 480


def test_one_candidate_is_no_comparison():
    refused("compare", "gender", "--network", "transformer", saying="two candidates", status=2)


def test_a_regression_is_compared_on_later_rows_from_a_script_with_no_main_guard():
    save("t.csv", houses(400))
    script = """import peoplecli
found = peoplecli.compare("m", data="t.csv", target="price", networks=["linear", "mlp"], folds=2,
                          split_time="sold", ignore=["blurb"])
metrics = sorted({pair.metric for pair in found.pairs})
print(found.repeats, found.folds, *metrics, found.candidates[0].name)
"""
    printed = subprocess.check_output([sys.executable, save("script.py", script)], text=True)
    assert printed.split() == ["1", "2", "mae", "rmse", "linear/mse"]


def test_the_paired_test_against_scipy():
    random = np.random.default_rng(0)
    scores = {
        name: {"log_loss": random.normal(mean, 1, 80)} for name, mean in (("a", 0), ("b", 0.5))
    }
    (pair,) = compare_rows(scores, Results(np.zeros(80), np.zeros((80, 2))))
    expected = stats.ttest_rel(scores["a"]["log_loss"], scores["b"]["log_loss"])
    assert (pair.p_value, *pair.interval) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    # Each row five times over is no more evidence, if the copies are known to be one group.
    copied = {name: {"log_loss": own["log_loss"].repeat(5)} for name, own in scores.items()}
    grouped = Results(np.zeros(400), np.zeros((400, 2)), groups=np.arange(80).repeat(5))
    assert compare_rows(copied, grouped)[0].p_value == pytest.approx(pair.p_value)


def test_two_saved_models_get_a_paired_verdict():
    train_on(customers(400), name="new")
    train_on(customers(400), "--ignore", "age", "--ignore", "spend", name="old")
    fresh = save("fresh.csv", customers(500, seed=4))
    result = ok("compare", "old", "new", "--data", fresh, "--json").json
    assert [each["name"] for each in result["candidates"]] == ["old", "new"]
    assert [pair["winner"] for pair in result["pairs"]] == ["new", "new"]
    evaluated = ok("eval", "new", "--data", fresh, "--json").json[0]
    assert result["candidates"][1]["log_loss"] == pytest.approx(evaluated["log_loss"])
    assert result["repeated_rows"] < 50  # By chance, in the few columns that old has.
    assert "cannot tell them apart" in ok("compare", "new", "new", "--data", fresh).out
    mixed = save("mixed.csv", pl.concat([customers(400), customers(400, seed=4)]))
    assert "320 of the 800" in ok("compare", "old", "new", "--data", mixed).err
    refused("compare", "old", "new", saying="--data", status=2)


def test_a_models_choices_hold_for_other_rows_that_have_those_columns():
    frame = customers(200).with_columns(leak="churn", w=1)
    train_on(frame, "--ignore", "leak", "--ignore", "id", "--weight", "w")
    quick = ["--network", "linear", "--network", "mlp", "--folds", 2, "--repeats", 1, "--json"]
    arguments = ["compare", "m", "--data", save("t.csv", frame.drop("id", "w")), *quick]
    refused(*arguments, saying=['lacks "w"', '--ignore "w"'])
    result = ok(*arguments, "--ignore", "w").json
    assert max(each["accuracy"] for each in result["candidates"]) < 0.97


def test_a_kind_that_is_given_replaces_the_models_own():
    train_on(customers(200), "--categorical", "age")
    quick = ["--network", "linear", "--network", "mlp", "--folds", 2, "--repeats", 1, "--json"]
    as_categories = ok("compare", "m", *quick).json["candidates"]
    as_numbers = ok("compare", "m", "--numeric", "age", *quick).json["candidates"]
    assert as_numbers[0]["log_loss"] != as_categories[0]["log_loss"]
