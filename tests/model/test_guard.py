"""No output replaces what is being read, by whatever name."""

import os
from pathlib import Path

import pytest

from tests.support import customers, ok, refused, save, spawn

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture(autouse=True)
def inputs(home):
    Path("parts/year=1").mkdir(parents=True)
    customers(50).write_parquet("parts/year=1/a.parquet")
    for name in ("t.csv", "t.html"):
        save(name, customers(50))
    Path("soft.csv").symlink_to("t.csv")
    os.link("t.csv", "hard.csv")
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    "command",
    [
        "score churn {} -o {}",
        "score churn {} -o new.csv --on-error skip --rejects {}",
        "eval churn --data {} --errors {}",
        "train m --data {} --target churn --on-error skip --rejects {}",
        "train m --data customers.csv --test {} --target churn --on-error skip --rejects {}",
    ],
)
@pytest.mark.parametrize(
    ("source", "output", "saying"),
    [
        ("t.csv", "./t.csv", "also an input"),
        ("t.csv", "soft.csv", "also an input"),
        ("soft.csv", "hard.csv", "also an input"),
        ("parts", "parts/year=1/a.parquet", "also an input"),
        ("parts", "parts/new.parquet", "a part of that table"),
    ],
)
def test_an_output_that_is_an_input(command, source, output, saying):
    refused(*command.format(source, output).split(), saying=saying, status=2)


@pytest.mark.parametrize(
    ("command", "saying"),
    [
        ("score churn t.csv -o customers.csv", "the model's training"),
        ("score churn t.csv -o a.csv --on-error skip --rejects A.csv", "also the output"),
        ("eval churn --errors customers.csv", "the model's training"),
        ("report churn --data t.html -o t.html", "also an input"),
        ("report churn --notes t.html -o t.html", "also an input"),
        ("train m --data t.csv --target churn --on-error skip --rejects models/m.safetensors", ""),
    ],
)
def test_other_files_that_a_command_depends_on(command, saying):
    refused(*command.split(), saying=saying, status=2)


@pytest.mark.parametrize(
    "command",
    [
        "score exports/churn.onnx - -o t.csv",
        "train m --data - --target churn --on-error skip --rejects t.csv",
    ],
)
def test_the_file_behind_stdin(command):
    with Path("t.csv").open() as stdin:
        process = spawn(*command.split(), stdin=stdin)
    assert b"t.csv is also an input" in process.communicate()[1]


def test_stdout_that_is_added_to_the_export_being_read():
    with Path("exports/churn.onnx").open("ab") as stdout:
        process = spawn("score", "exports/churn.onnx", "t.csv", stdout=stdout)
    assert b"stdout is also an input" in process.communicate()[1]


def test_an_export_knows_its_training_file_without_its_model():
    source = save("mine.csv", customers(60))
    ok("train", "mine", "--data", source, "--target", "churn", "--epochs", 1, "--network", "linear")
    ok("export", "onnx", "mine")
    Path("models/mine.safetensors").unlink()
    moved = Path(source).rename("moved.csv")
    command = ["score", "exports/mine.onnx", "t.csv", "-o", moved]
    refused(*command, saying="the model's training", status=2)
    moved.write_bytes(moved.read_bytes().swapcase())
    ok(*command)
