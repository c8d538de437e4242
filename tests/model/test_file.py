import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import onnx
import polars as pl
import pytest
import safetensors
import safetensors.numpy

import peoplecli
from peoplecli.model.file import save_model
from tests.support import ROOT, ok, refused, save

FORMAT_1 = ROOT / "tests" / "fixtures" / "format1"
PERSON = ["age=30", "state=oklahoma", "income=40000", "politics=moderate"]


@pytest.mark.parametrize("name", ["gender", "politics", "churn"])
def test_files_of_format_1_still_give_their_scores(name):
    """The fixtures are real files of a released format. Never regenerate them."""
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    rows = "customers.csv" if name == "churn" else "people.tsv"
    expected = pl.read_csv(f"{name}.scored.tsv", separator="\t")

    def check(*arguments):
        result = ok("score", *arguments, rows, "--coverage", 0.8)
        assert result.probabilities == pytest.approx(expected.select("^p_.*$").to_numpy(), abs=1e-5)
        assert result.table.select("^prediction.*$").equals(expected.select("^prediction.*$"))

    check(f"exports/{name}.onnx")
    check(name, "--engine", "torch")
    assert ok("info", name, "--json").json[0]["export"] == "current"
    assert ok("eval", name, "--json").json[0]["accuracy"] > 0.5


def flipped(content):
    return content[:-20] + bytes([content[-20] ^ 1]) + content[-19:]


DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2],
    "one bit": flipped,
    "empty": lambda content: b"",
    "pickle": lambda content: pickle.dumps({"weights": [1]}),
    "foreign": lambda content: safetensors.numpy.save({"w": np.ones(2)}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model(home, damage):
    path = home / "models" / "gender.safetensors"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    refused(
        "predict", "gender", *PERSON, saying=["gender.safetensors", "damaged", "train it again"]
    )


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_export(home, damage):
    path = save("x.onnx", DAMAGE[damage]((home / "exports" / "churn.onnx").read_bytes()))
    refused("score", path, "customers.csv", saying=["x.onnx", "damaged"])


def test_a_newer_format(home):
    path = "models/churn.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        document = json.loads(file.metadata()["people"]) | {"format_version": 99}
    safetensors.numpy.save_file({"w": np.ones(1)}, path, {"people": json.dumps(document)})
    refused("eval", "churn", saying=["version 99", "Upgrade"])
    export = onnx.load("exports/churn.onnx")
    onnx.helper.set_model_props(export, {"format_version": "99"})
    refused("score", save("x.onnx", export.SerializeToString()), "customers.csv", saying="Upgrade")


def test_a_model_not_yet_trained():
    refused("eval", "gender", saying=["not trained", "people train gender"])
    refused("export", "onnx", saying="people train")


@pytest.mark.parametrize("name", ["../x", "a/b", "a\\b", "/tmp/x", ".", "x.onnx", ""])
def test_a_name_cannot_leave_the_home(home, name):
    before = set(home.parent.rglob("*.safetensors"))
    refused(
        "train", name, "--data", "customers.csv", "--target", "churn", saying="not a model name"
    )
    assert set(home.parent.rglob("*.safetensors")) == before


def test_a_model_without_a_background_loads_and_says_to_retrain(home):
    model = peoplecli.load("gender")
    save_model(model.path, replace(model.contents, extras={}))
    ok("predict", "gender", *PERSON)
    refused("predict", "gender", *PERSON, "--explain", saying="Retrain")
