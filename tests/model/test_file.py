import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import safetensors
import safetensors.numpy
from polars.testing import assert_frame_equal

import peoplecli
from peoplecli.model.export_file import ExportFile
from peoplecli.model.file import model_bytes, model_from_bytes, with_fingerprint
from tests.support import ROOT, customers, ok, refused, save, train_on

FIXTURES = ROOT / "tests" / "fixtures"
PERSON = ["age=30", "state=oklahoma", "income=40000", "politics=moderate"]


@pytest.mark.parametrize("name", ["gender", "politics", "churn"])
def test_files_of_format_1_still_give_their_scores(name):
    """The fixtures are real files of a released format. Never regenerate them."""
    shutil.copytree(FIXTURES / "format1", ".", dirs_exist_ok=True)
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


@pytest.mark.parametrize(
    ("version", "name", "test_rows"),
    [
        (2, "price", 80),
        (2, "lost", 400),
        (3, "claims", 100),
        (3, "sales", 60),
        (3, "dear", 100),
        (4, "churn", 120),
        (4, "price", 400),
        (4, "sales", 18),
        (5, "lost", 60),
        (5, "price", 60),
        (5, "loaves", 42),
    ],
)
def test_files_of_later_formats_still_give_their_scores(version, name, test_rows):
    shutil.copytree(FIXTURES / f"format{version}", ".", dirs_exist_ok=True)
    expected = pl.read_csv(f"{name}.scored.tsv", separator="\t")

    def check(*arguments):
        found = ok("score", *arguments, f"{name}.csv", "--coverage", 0.8, "--reasons", 1).table
        assert_frame_equal(found.cast(expected.schema), expected, rel_tol=1e-4, abs_tol=1e-5)

    check(f"exports/{name}.onnx")
    check(name, "--engine", "torch")
    assert ok("info", name, "--json").json[0]["export"] == "current"
    assert ok("eval", name, "--json").json[0]["rows"] == test_rows


@pytest.mark.parametrize(
    ("version", "name", "refitted"), [(2, "price", False), (3, "sales", True), (4, "sales", True)]
)
def test_files_of_every_format_say_whether_a_refit_ran(version, name, refitted):
    path = FIXTURES / f"format{version}" / "models" / f"{name}.safetensors"
    assert peoplecli.load(path).card.holdout.refitted == refitted


def test_a_fingerprint_is_the_same_after_loading():
    table = FIXTURES / "format4" / "shops.csv"
    model = peoplecli.train("m", table, "sales", series=["shop"], split_time="date", holdout=0)
    assert with_fingerprint(peoplecli.load("m")).card.fingerprint == model.card.fingerprint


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


@pytest.mark.parametrize("name", [pytest.param("gender", marks=pytest.mark.slow), "churn"])
@pytest.mark.slow
def test_a_model_of_format_1_migrates_whole(name):
    shutil.copytree(FIXTURES / "format1", ".", dirs_exist_ok=True)
    rows = "customers.csv" if name == "churn" else "people.tsv"
    record = pl.read_csv(rows, separator="," if name == "churn" else "\t").row(0, named=True)
    before, explained = ok("score", name, rows, "--coverage", 0.8), peoplecli.explain(name, record)
    figures = ok("eval", name, "--json").json[0]
    assert ok("score", f"exports/{name}.onnx", rows, "--reasons", 1).table["reason_1"].count() > 0
    ok("report", name)

    ok("decide", name, "--threshold", 0.5)  # Saves it as the current format.
    after = ok("score", name, rows, "--coverage", 0.8)
    assert "Exporting first" in after.err
    assert after.probabilities == pytest.approx(before.probabilities, abs=1e-6)
    assert after.table.select("^prediction.*$").equals(before.table.select("^prediction.*$"))
    assert ok("eval", name, "--json").json[0]["log_loss"] == pytest.approx(figures["log_loss"])
    assert peoplecli.explain(name, record).contributions == pytest.approx(
        explained.contributions, abs=1e-6
    )


def test_a_model_of_format_1_explains_as_it_did():
    shutil.copytree(FIXTURES / "format1", ".", dirs_exist_ok=True)
    found = ok("predict", "gender", *PERSON, "--explain", "--json").json
    for key, value in json.loads(Path("gender.explained.json").read_text()).items():
        assert found[key] == pytest.approx(value, abs=1e-5)


def edit_weight(model):
    weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weight.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 2, weight.name)
    )


def edit_classes(model):
    next(each for each in model.metadata_props if each.key == "classes").value = '["stay", "leave"]'


@pytest.mark.parametrize("edit", [edit_weight, edit_classes])
@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_export_is_never_scored_by_its_hidden_copy(home, version, edit):
    if version == 1:
        shutil.copytree(FIXTURES / "format1", ".", dirs_exist_ok=True)
    model = onnx.load(path := "exports/churn.onnx")
    model.metadata_props.add(key="owner", value="a harmless note")
    onnx.save(model, path)
    ok("score", "churn", "customers.csv")
    edit(model)
    onnx.save(model, path)
    refused("score", "churn", "customers.csv", saying=["churn.onnx", "edited", "differ"])
    assert ok("info", "churn", "--json").json[0]["export"] == "damaged"


def test_pooled_values_are_in_neither_file_and_change_no_score():
    emails = [
        f"{'often' + str(at % 10) if at < 100 else 'once' + str(at)}@x.org" for at in range(400)
    ]
    train_on(frame := customers(400).with_columns(email=pl.Series(emails)), "--holdout", 0)
    strangers = frame.with_columns(pl.col("email").str.replace("once", "never"))
    scores = [ok("score", "m", save("t.csv", rows)).out for rows in (frame, strangers)]
    assert scores[0] == scores[1]
    export = ExportFile.read(Path("exports/m.onnx"))
    for content in (
        Path("models/m.safetensors").read_bytes(),
        export.content + export.core.content,
    ):
        assert b"often3@x.org" in content
        assert b"once" not in content
    ok("predict", "m", *(f"{k}={v}" for k, v in frame.row(-1, named=True).items()))


def test_a_model_in_memory_is_the_bytes_of_its_file(home):
    ok("decide", "churn", "--threshold", 0.4)  # Writes the file in today's format.
    content = Path("models/churn.safetensors").read_bytes()
    assert model_bytes(peoplecli.load("churn")) == content
    model = model_from_bytes(content)
    assert model.path is None
    assert model_bytes(model) == content
    for damaged in (b"", content[:-1], content[:-1] + bytes([content[-1] ^ 1])):
        with pytest.raises(peoplecli.ModelError, match="damaged"):
            model_from_bytes(damaged)
