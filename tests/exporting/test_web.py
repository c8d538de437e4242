"""Exports in onnxruntime-web, through the manual's own example."""

import json
import shutil
import subprocess

import pytest

import peoplecli
from tests.support import ROOT, customers, houses, train_on

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")]

PACKAGE = "onnxruntime-web@1.31.1"
FIXTURES = ROOT / "tests" / "fixtures"
# Between them: every network, encoder and stage, exposure, directions, and both kinds of forecast.
RELEASED = [
    "format1/churn",
    "format3/claims",
    "format3/dear",
    "format3/sales",
    "format4/churn",
    "format4/gender",
    "format4/politics",
    "format4/price",
    "format4/sales",
]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    install = [shutil.which("npm"), "install", "--prefix", folder, "--ignore-scripts", PACKAGE]
    done = subprocess.run(install, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"npm could not install {PACKAGE}: {done.stderr[:200]}")
    return shutil.copy(ROOT / "docs" / "examples" / "score.mjs", folder)


def check_in_the_web_runtime(example, model):
    path = peoplecli.export_onnx(model, "m.onnx").path
    rows = peoplecli.info(path).example
    records = json.dumps([row["inputs"] for row in rows])
    done = subprocess.run(["node", example, path, records], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outputs = json.loads(done.stdout)
    assert outputs.keys() == rows[0]["outputs"].keys()
    for name, values in outputs.items():
        expected = [row["outputs"][name] for row in rows]
        if name == "label":
            assert values == expected
            continue
        if name == "probabilities":
            expected = [probability for row in expected for probability in row]
        assert values == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_model_exported_today(example, name):
    folder, stem = name.split("/")
    check_in_the_web_runtime(example, FIXTURES / folder / "models" / f"{stem}.safetensors")


@pytest.mark.parametrize(
    ("table", "target", "flags"),
    [(customers, "churn", []), (houses, "price", ["--increasing", "area"])],
)
def test_a_default_model_trained_today(example, table, target, flags):
    train_on(table(300), "--network", "ensemble", "--epochs", 2, *flags, target=target)
    check_in_the_web_runtime(example, "m")
