"""The graph that training checks and keeps in the model's file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import peoplecli
from peoplecli.exporting import operators
from tests.support import customers, houses, ok, plain_onnx, refused, run, train_on

ROW = ["age=30", "spend=5000", "city=Paris", "active=true"]


def test_predict_and_score_need_no_torch_after_training_or_deciding():
    train_on(customers(300).drop("joined"))
    program = f"""
import sys
from peoplecli.cli.app import app
def people(*words):
    app(list(words), standalone_mode=False)
people("predict", "m", *{ROW})
people("eval", "m")
assert not {{"torch", "onnx"}} & sys.modules.keys()
people("score", "m", "m.csv", "-o", "first.tsv")
people("decide", "m", "--threshold", "0.9")
people("score", "m", "m.csv", "-o", "second.tsv")
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert peoplecli.info("m").export == "current"
    in_torch = ok("score", "m", "m.csv", "--engine", "torch")
    labels, probabilities = plain_onnx("exports/m.onnx", customers(300))
    assert labels.tolist() == in_torch.table["prediction"].to_list()
    assert probabilities == pytest.approx(in_torch.probabilities, abs=1e-5)
    assert Path("first.tsv").read_text() != Path("second.tsv").read_text()


def test_a_model_answers_alike_whatever_the_state_of_its_export():
    train_on(customers(300))
    rows = customers(50, seed=1)
    before = peoplecli.predict("m", rows).probabilities
    ok("export", "m")
    assert np.array_equal(peoplecli.predict("m", rows).probabilities, before)
    Path("exports/m.onnx").write_bytes(b"damaged")
    assert np.array_equal(peoplecli.predict("m", rows).probabilities, before)


def test_a_graph_that_fails_parity_in_training_is_not_kept(monkeypatch):
    monkeypatch.setitem(operators._ELEMENTWISE, "add", "Sub")
    trained = train_on(customers(300))
    assert "failed parity" in trained.err
    assert "answers through PyTorch" in trained.err
    assert peoplecli.load("m").graph is None
    expected = ok("score", "m", "m.csv", "--engine", "torch").probabilities
    assert peoplecli.predict("m", "m.csv").probabilities == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(ok("score", "m", "m.csv").probabilities, expected)
    refused("export", "m", saying="failed parity")
    assert not Path("exports/m.onnx").exists()


@pytest.mark.parametrize(("table", "target"), [(customers, "churn"), (houses, "price")])
def test_the_example_of_info_is_what_the_bare_graph_takes_and_gives(table, target):
    frame = table(300)
    train_on(frame.rename({frame.columns[1]: "label"}), target=target)
    if target == "churn":
        ok("decide", "m", "--threshold", 0.99)
    example = ok("info", "m", "--json").json[0]["example"]
    ok("export", "m")
    assert ok("info", "exports/m.onnx", "--json").json[0]["example"] == example
    assert len({json.dumps(row) for row in example}) == 3
    session = onnxruntime.InferenceSession("exports/m.onnx")
    names = [output.name for output in session.get_outputs()]
    for row in example:
        feed = {name: np.array([value]) for name, value in row["inputs"].items()}
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        assert outputs.keys() == row["outputs"].keys()
        if "label" in outputs:
            assert outputs.pop("label").tolist() == [row["outputs"]["label"]]
        for name, values in outputs.items():
            assert values.tolist()[0] == pytest.approx(row["outputs"][name], rel=1e-5)


def test_an_earlier_releases_model_has_an_example_once_it_is_exported(home):
    assert len(peoplecli.info("churn").example) == 3
    Path("exports/churn.onnx").unlink()
    assert run("info", "churn", "--json").json[0]["example"] is None
