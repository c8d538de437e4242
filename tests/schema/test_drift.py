import polars as pl
import pytest

import peoplecli
from tests.support import customers, ok, refused, run, save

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
    assert [line.split()[1] for line in warnings] == ['"age"', '"city"', "The"]


def test_a_date_that_moves_on_is_no_drift():
    later = customers(5_000, seed=9).with_columns(pl.col("joined").str.replace("202", "203"))
    flags = ["-o", "out.tsv", "--json", "--fail-on-drift"]
    result = ok("score", "churn", save("t.csv", later), *flags)
    assert (result.json["rows"], result.json["rejected"], result.json["drifted"]) == (5_000, 0, [])
    assert "Warning" not in result.err
    assert pl.read_csv("out.tsv", separator="\t").height == 5_000


def test_predictions_can_drift_though_no_column_does():
    rows = customers(5_000, seed=9)
    # Each column keeps its distribution, but age and spend now cancel out.
    paired = rows.with_columns(pl.col("age").sort(), pl.col("spend").sort())
    assert peoplecli.score("churn", paired, "out.tsv").drifted == ["prediction"]


@pytest.mark.parametrize("output", ["out.tsv", "out/"])
def test_fail_on_drift_keeps_the_earlier_output(home, output):
    ok("score", "churn", save("t.csv", customers(500, seed=9)), "-o", output)
    before = {path: path.read_bytes() for path in home.rglob("*.tsv")}
    save("t.csv", customers(500, seed=9).with_columns(pl.col("age") + 40))
    result = run("score", "churn", "t.csv", "-o", output, "--fail-on-drift", "--json")
    assert (result.status, result.json["drifted"]) == (1, ["age", "prediction"])
    assert {path: path.read_bytes() for path in home.rglob("*.tsv")} == before
    assert not list(home.rglob("*.partial"))
    refused("score", "churn", "t.csv", "--json", saying="-o", status=2)


@pytest.mark.parametrize("name", ["gender", "politics"])
def test_the_generators_rows_raise_no_warning(name):
    ok("sample", "--rows", 100_000, "-o", "rows.txt")
    assert "Warning" not in ok("score", name, "rows.txt", "-o", "out.tsv").err
