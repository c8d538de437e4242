"""Checks an install of peoplecli-score. `make test-score` runs it with that install's Python."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import peoplecli

PEOPLE = shutil.which("people", path=sysconfig.get_path("scripts"))
FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "format1"
ROWS = {"churn": "customers.csv", "gender": "people.tsv", "politics": "people.tsv"}
TRAINING_LIBRARIES = ("torch", "onnx", "holidays", "scipy", "matplotlib", "jinja2")


def people(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Run the installed command, in an empty folder."""
    command = [PEOPLE, *arguments]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode != status or "Traceback" in done.stderr:
        sys.exit(f"people {arguments[0]} gave status {done.returncode}:\n{done.stderr}")
    return done


def check_scores(name: str) -> None:
    export = FIXTURES / "exports" / f"{name}.onnx"
    scored = people("score", export, FIXTURES / ROWS[name], "--coverage", "0.8").stdout
    assert_frame_equal(
        pl.read_csv(scored.encode(), separator="\t"),
        pl.read_csv(FIXTURES / f"{name}.scored.tsv", separator="\t"),
        abs_tol=1e-5,
    )


def check_forecast() -> None:
    saved = FIXTURES.with_name("format4")
    found = people("forecast", saved / "exports" / "sales.onnx").stdout
    assert_frame_equal(
        pl.read_csv(found.encode(), separator="\t"),
        pl.read_csv(saved / "sales.forecast.tsv", separator="\t"),
        rel_tol=1e-5,
    )


def check_page(opener: urllib.request.OpenerDirector, address: str) -> None:
    """The page is whole, and a workbook comes back scored."""
    with opener.open(address, timeout=30) as response:
        page = response.read().decode()
    with tempfile.TemporaryDirectory() as folder:
        people("sample", "--rows", "3", "-o", workbook := Path(folder, "rows.xlsx"))
        with opener.open(f"{address}score", workbook.read_bytes(), timeout=30) as response:
            rows = response.headers["X-Rows"]
    if 'data-column="income"' not in page or "addEventListener" not in page or rows != "3":
        sys.exit("The server's page is not whole, or it did not score a workbook.")


def check_one_record() -> None:
    """info, predict, the Predictor and serve, each on an export."""
    export = FIXTURES / "exports" / "gender.onnx"
    record = {"age": 30, "state": "oklahoma", "income": 40_000, "politics": "moderate"}
    pairs = [f"{name}={value}" for name, value in record.items()]
    (facts,) = json.loads(people("info", export, "--json").stdout)
    answers = [
        json.loads(people("predict", export, *pairs, "--explain", "--json").stdout),
        peoplecli.Predictor(export).predict(record).to_records()[0],
    ]
    command = [PEOPLE, "serve", export, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            address = server.stderr.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(address, json.dumps(record).encode(), timeout=30) as response:
                answers.append(json.load(response))
            check_page(direct, address.removesuffix("predict"))
        finally:
            server.terminate()
    found = [answer["probabilities"] for answer in answers]
    if found != [found[0]] * 3 or list(found[0]) != facts["classes"]:
        sys.exit(f"predict, the Predictor, serve and info disagree: {found}, {facts['classes']}")


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # It could put the source tree before the install.
    if present := [name for name in TRAINING_LIBRARIES if find_spec(name)]:
        sys.exit(f"This environment has {', '.join(present)}.")
    for name in ROWS:
        check_scores(name)
    check_one_record()
    check_forecast()
    model = FIXTURES / "models" / "gender.safetensors"
    for command in (["train", "gender"], ["export", "onnx", model], ["report", model]):
        if "pip install" not in (message := people(*command, status=1).stderr):
            sys.exit(f"people {command[0]} does not say what to install:\n{message}")
    print("peoplecli-score gives the saved scores, with no training library.")


if __name__ == "__main__":
    main()
