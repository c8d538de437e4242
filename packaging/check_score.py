"""Checks an install of peoplecli-score. `make test-score` runs it with that install's Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "format1"
ROWS = {"churn": "customers.csv", "gender": "people.tsv", "politics": "people.tsv"}
TRAINING_LIBRARIES = ("torch", "onnx", "onnxscript", "scipy", "matplotlib", "jinja2")


def people(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Run the installed command, in an empty folder."""
    command = [shutil.which("people", path=sysconfig.get_path("scripts")), *arguments]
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


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # It could put the source tree before the install.
    if present := [name for name in TRAINING_LIBRARIES if find_spec(name)]:
        sys.exit(f"This environment has {', '.join(present)}.")
    for name in ROWS:
        check_scores(name)
    if "pip install" not in (message := people("train", "gender", status=1).stderr):
        sys.exit(f"people train does not say what to install:\n{message}")
    print("peoplecli-score gives the saved scores, with no training library.")


if __name__ == "__main__":
    main()
