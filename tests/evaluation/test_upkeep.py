"""`eval --errors`, `eval --fail-if-worse`, and the warnings on a model that has gone stale."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.events import silent
from tests.support import loans, ok, refused, run, save, train_on


def sales(n_rows, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=n_rows).round(2), random.choice(["=1+1", "north"], n_rows)
    loss = (2 * x + random.normal(size=n_rows) + shift).round(2)
    return pl.DataFrame({"x": [f"{each:.3f}" for each in x], "shop": shop, "loss": loss})


def train(frame, *flags):
    return train_on(frame, "--epochs", 40, *flags, target="loss")


def test_the_errors_file_leads_back_to_the_rows():
    train(frame := sales(300))
    (result,) = ok("eval", "m", "--errors", "e.csv", "--json").json
    found = pl.read_csv("e.csv", schema_overrides={"x": pl.String})
    assert found.columns == ["line", "x", "shop", "input_loss", "prediction", "loss"]
    assert len(found) == result["rows"] == 60
    assert found["loss"].is_sorted(descending=True)
    assert found["loss"].mean() == pytest.approx(result["loss_value"])
    own = frame[found["line"] - 2]
    assert found["x"].to_list() == own["x"].to_list()
    assert found["loss"].to_numpy() == pytest.approx((own["loss"] - found["prediction"]) ** 2)
    assert set(found["shop"]) == {"'=1+1", "north"}

    files = [save("a.csv", sales(30, 1)), save("b.csv", sales(30, 2).with_columns(loss=99))]
    peoplecli.evaluate("m", files, errors="e.parquet", progress=silent)
    worst = pl.read_parquet("e.parquet").head(30)
    assert (set(worst["file"]), set(worst["line"])) == ({"b.csv"}, set(range(2, 32)))

    Path("link.csv").symlink_to("a.csv")
    for name in ("m.csv", "a.csv", "link.csv"):
        before = Path(name).read_bytes()
        refused("eval", "m", "--data", "a.csv", "--errors", name, saying="an input", status=2)
        assert Path(name).read_bytes() == before


def test_wrong_labels_come_first_when_every_row_is_out_of_fold():
    x = np.random.default_rng(0).uniform(-1, 1, 300)
    wrong = np.argsort(x)[[0, 1, -1]]
    labels = (x > 0) ^ np.isin(np.arange(300), wrong)
    train_on(pl.DataFrame({"x": x, "y": labels}), "--folds", 3, "--epochs", 30, target="y")
    assert "300 out-of-fold rows" in ok("eval", "m", "--errors", "e.csv").out
    lines = pl.read_csv("e.csv")["line"]
    assert (len(lines), set(lines[:3])) == (300, set(wrong + 2))


def test_new_rows_are_held_against_the_held_out_ones():
    train(sales(1_000))
    held_out = ok("eval", "m", "--json").json[0]
    same = ok("eval", "m", "--data", save("t.csv", sales(500, 1)), "--fail-if-worse", "--json")
    assert same.json[0]["at_training"]["rmse"] == held_out["rmse"]
    assert (same.json[0]["worse"], same.json[0]["warnings"], held_out["worse"]) == (False, [], None)

    stale = run("eval", "m", "--data", save("t.csv", sales(500, 1, shift=2)), "--fail-if-worse")
    assert not re.search("^MSE", stale.out, re.MULTILINE)
    assert (stale.status, "at training" in stale.out) == (1, True)
    assert "too low" in stale.err
    assert "by more than chance" in stale.err.splitlines()[-1]
    with pytest.raises(peoplecli.ModelError, match="more than chance"):
        peoplecli.evaluate("m", "t.csv", fail_if_worse=True, progress=silent)
    refused("eval", "m", "--fail-if-worse", saying="--data", status=2)
    train(sales(100), "--holdout", 0)
    assert "keeps none" in run("eval", "m", "--data", "t.csv", "--fail-if-worse").err


def test_a_model_that_loses_to_its_baseline_is_told_so():
    upside_down = save("t.csv", loans(2_000, 1).with_columns(-pl.col("debt")))
    trained = train_on(loans(1_000), "--test", upside_down, target="status")
    evaluated = ok("eval", "m")
    for result in (trained, evaluated):
        assert result.err.count("worse than its baseline") == 1
        assert "recall of bad" in result.out
    assert 'Where "debt" is' in evaluated.out
    assert "baseline" not in ok("eval", "m", "--split", "train").err
