"""Files that other people wrote, read by path from outside the project."""

import polars as pl
import pytest

from tests.support import SHARED, needs_shared, ok, plain_onnx, refused

pytestmark = [needs_shared, pytest.mark.slow]

TARGETS = {
    "adult": "income",
    "bank": "y",
    "cmc": "method",
    "gss_party": "partyid",
    "nhanes_sex": "Sex",
    "telco": "Churn",
    "titanic": "Survived",
}
IDENTIFIERS = {"nhanes_sex": ["ID"], "telco": ["customerID"], "titanic": ["PassengerId"]}
PUBLISHED = SHARED / "as-published"


@pytest.mark.parametrize("name", TARGETS)
def test_only_identifiers_are_left_out_and_no_leak_is_seen(name):
    found = ok(
        "inspect", SHARED / "tables" / name / "train.tsv", "--target", TARGETS[name], "--json"
    )
    left_out = [c["name"] for c in found.json["columns"] if c["kind"] == "left out"]
    assert left_out == IDENTIFIERS.get(name, [])
    assert "leak" not in [each["kind"] for each in found.json["findings"]]


@pytest.mark.parametrize("name", TARGETS)
def test_rivals_the_best_peer_and_scores_in_plain_onnxruntime(name):
    train, test = (SHARED / "tables" / name / f"{part}.tsv" for part in ("train", "test"))
    ok("train", name, "--data", train, "--target", TARGETS[name], "--holdout", 0)
    peers = pl.read_csv(SHARED / "tables" / "peers.tsv", separator="\t").filter(dataset=name)
    assert (
        ok("eval", name, "--data", test, "--json").json[0]["log_loss"]
        < 1.02 * peers["log_loss"].min()
    )
    scored = ok("score", name, test)
    labels, found = plain_onnx(
        f"exports/{name}.onnx", pl.read_csv(test, separator="\t", infer_schema=False)
    )
    assert abs(found - scored.probabilities).max() < 1e-4
    assert (labels == scored.table["prediction"].to_numpy()).mean() > 0.999


@pytest.mark.parametrize(
    ("file", "target", "rows"), [("bank.csv", "y", 299), ("Telco-Customer-Churn.csv", "Churn", 799)]
)
def test_as_published(file, target, rows):
    ok("train", "m", "--data", PUBLISHED / file, "--target", target, "--epochs", 1)
    assert ok("score", "m", PUBLISHED / file, "--engine", "torch").table.height == rows


def test_adult_as_published():
    names = pl.read_csv(SHARED / "tables/adult/train.tsv", separator="\t", n_rows=1).columns
    train = ["train", "m", "--data", PUBLISHED / "adult.data", "--target", "income", "--epochs", 1]
    columns, test = ["--columns", ",".join(names)], PUBLISHED / "adult.test"
    refused(*train, saying="--columns")
    ok(*train, *columns)
    refused("score", "m", test, "--engine", "torch", saying="--columns")
    assert ok("score", "m", test, *columns, "--engine", "torch").table.height == 299
    refused("eval", "m", "--data", test, *columns, saying=['"<=50K."', 'Did you mean "<=50K"'])
