import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.tasks.conformal import Calibration
from tests.support import customers, loans, ok, refused, save, train_on


@pytest.mark.parametrize(("n_rows", "rank"), [(9, 9), (19, 18), (100, 91)])
def test_the_cut_off_is_the_conformal_quantile(n_rows, rank):
    p = np.random.default_rng(0).random(n_rows)
    calibration = Calibration.fit(p)
    assert calibration.quantile(0.9) == pytest.approx(np.sort(p)[rank - 1], abs=1e-8)


def test_a_thinned_calibration_errs_towards_more_coverage():
    p = np.random.default_rng(0).random(50_000)
    assert 0.9 < np.mean(p <= Calibration.fit(p).quantile(0.9)) < 0.901


def test_sets_cover_fresh_rows():
    model = peoplecli.train(
        "m", customers(500), "churn", test=customers(3_000, 1), network="linear", epochs=8
    )
    fresh = customers(5_000, seed=2)
    sets = peoplecli.predict(model, fresh, coverage=0.95).sets
    assert (
        0.935
        < np.mean([truth in own for truth, own in zip(fresh["churn"], sets, strict=True)])
        < 0.965
    )


def test_sets_from_the_export_alone(home):
    rows = customers(200, seed=3)
    path = save("alone.onnx", (home / "exports/churn.onnx").read_bytes())
    written = ok("score", path, save("t.csv", rows), "--coverage", 0.97).table["prediction_set"]
    expected = peoplecli.predict(peoplecli.load("churn"), rows, coverage=0.97).sets
    assert written.to_list() == ["|".join(own) for own in expected]
    assert "leave|stay" in written


def test_too_few_rows_for_the_coverage(home):
    ok("sample", "--rows", 5, "-o", "rows.txt")
    refused(
        "score", "gender", "rows.txt", "--coverage", 0.99, saying=["99 held-out rows", "has 40"]
    )


def test_a_class_that_holds_the_joining_mark():
    train_on(customers(100).with_columns(pl.col("churn") + "|x"))
    refused("score", "m", "m.csv", "--coverage", 0.8, saying='"|"', status=2)


def test_sets_cover_a_rare_class_too():
    model = peoplecli.train(
        "m", loans(1_000), "status", test=loans(4_000, 1), network="linear", epochs=8
    )
    fresh = loans(8_000, seed=2)
    sets = np.array(peoplecli.predict(model, fresh, coverage=0.9).sets, dtype=object)
    for label in ("bad", "good"):
        assert 0.85 < np.mean([label in own for own in sets[fresh["status"] == label]]) < 0.95


def test_heavy_rows_weigh_more_in_the_quantile():
    scores = np.linspace(0, 1, 2_001)
    assert Calibration.fit(scores, scores).quantile(0.5) == pytest.approx(0.5**0.5, abs=0.002)


def test_too_rare_a_class_is_in_every_set_and_named():
    model = peoplecli.train("m", loans(300), "status", network="linear", epochs=8)
    found = peoplecli.predict(model, loans(50, seed=1), coverage=0.9)
    assert all("bad" in own for own in found.sets)
    assert '"bad" for this coverage' in found.warnings[0]
