import polars as pl
import pytest

import peoplecli
from tests.support import customers, ok, save

pytestmark = pytest.mark.usefixtures("home")


def test_odd_values_are_counted_and_score_the_same_in_both_engines():
    frame = customers(6).with_columns(
        age=pl.Series([None, None, 1e300, -5.0, 30, 40]),
        city=pl.Series(["Oslo", None, "Oslo", "Oslo", "Paris", "Paris"]),
    )
    counts = {c.name: c for c in peoplecli.score("churn", frame, "out.tsv").columns}
    assert (counts["age"].missing, counts["age"].out_of_range) == (2, 2)
    assert (counts["city"].missing, counts["city"].unseen) == (1, 3)
    onnx, torch = (
        ok("score", "churn", save("t.csv", frame), "--engine", e) for e in ("onnx", "torch")
    )
    assert onnx.probabilities == pytest.approx(torch.probabilities, abs=1e-4)
    assert '"city" has 3 values unseen in training, such as "Oslo"' in onnx.err


def test_the_na_that_r_writes_suggests_the_flag():
    path = save("t.csv", customers(3).with_columns(city=pl.lit("NA")))
    assert '--missing "NA"' in ok("score", "churn", path).err
    assert "unseen in training" not in ok("score", "churn", path, "--missing", "NA").err


def test_only_a_shifted_column_has_drifted():
    fresh = customers(5_000, seed=9)
    assert "drifted" not in ok("score", "churn", save("t.csv", fresh)).err
    shifted = fresh.with_columns(pl.col("age") + 25, city=pl.lit("Paris"))
    warnings = [
        line
        for line in ok("score", "churn", save("t.csv", shifted)).err.splitlines()
        if "drifted" in line
    ]
    assert [line.split('"')[1] for line in warnings] == ["age", "city"]
