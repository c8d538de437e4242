import numpy as np
import polars as pl
import pytest
from scipy import stats

from peoplecli.comparison.significance import compare_pairs
from tests.support import ok, refused, save


def test_the_corrected_test_against_scipy():
    random = np.random.default_rng(0)
    scores = {
        name: {
            "accuracy": random.normal(mean, 0.02, 15),
            "log_loss": random.normal(1 - mean, 0.02, 15),
        }
        for name, mean in (("a", 0.8), ("b", 0.8), ("c", 0.9))
    }
    pairs = compare_pairs(scores, n_folds=5)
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
    assert {(p.p_value, p.winner) for p in compare_pairs({"a": same, "b": same}, 5)} == {
        (1.0, None)
    }


def test_finds_mlp_over_linear_on_xor(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2))
    path = save("xor.csv", pl.DataFrame(x).with_columns(y=pl.Series(x[:, 0] * x[:, 1] > 0)))
    flags = ["--network", "mlp", "--network", "linear", "--repeats", 1, "--json"]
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
