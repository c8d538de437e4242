"""What a newcomer types first either works, or is answered with a command that does."""

import shlex
from pathlib import Path

import pytest

import peoplecli
from tests.support import customers, ok, run, save

QUICK = ["--network", "linear", "--epochs", 2]


def test_a_file_names_its_model_and_train_ends_with_what_to_run_next():
    path = save("Q1 (final).csv", customers(100))
    shown = ok("train", path, "--target", "churn", *QUICK).out.splitlines()
    assert shown[-2:] == ["Next: people eval Q1_final", "  or: people export Q1_final"]
    assert 'Taken from "Q1_final"' in ok("train", path).err
    ok("train", "--data", save("t.csv", customers(100)), "--target", "churn", *QUICK)
    assert peoplecli.list_models() == ["Q1_final", "t"]


def test_export_needs_no_format(home):
    Path("exports/politics.onnx").unlink()
    assert ok("export", "--json", "politics").json[0]["name"] == "politics"
    assert Path("exports/politics.onnx").exists()
    assert "--json" in ok("export", "--help").out
    assert run("export").status == 2


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train t.csv", "train t.csv --target COLUMN"),
        ("train --data t.csv --home new", "train t.csv --target COLUMN --home new"),
        ("train churn", "train churn --data FILE"),
        ("train t.csv churn", "train t.csv --target churn"),
        ("train m t.csv --target churn", "train m --data t.csv --target churn"),
        ("train m t.csv churn", "train m --data t.csv --target churn"),
        ("fit t.csv --label churn --drop id", "train t.csv --target churn --ignore id"),
        ("eval churn t.csv", "eval churn --data t.csv"),
        ("test churn t.csv", "eval churn --data t.csv"),
        ("report churn t.csv", "report churn --data t.csv"),
        ("predict churn t.csv", "score churn t.csv"),
        ("score churn --data t.csv --out s.csv", "score churn t.csv -o s.csv"),
        ("score t.csv churn", "score churn t.csv"),
        ("score t.csv --model churn", "score churn t.csv"),
        ("score t.csv", "score NAME t.csv"),
        ("score churn age=30", "predict churn age=30"),
        ("inspect --data t.csv", "inspect t.csv"),
        ("inspect t.csv churn", "inspect t.csv --target churn"),
        ("info t.csv", "inspect t.csv"),
        ("export churn -o c.onnx", "export churn"),
        ("list", "info"),
        ("help train", "train --help"),
        ("version", "--version"),
    ],
)
def test_a_wrong_guess_ends_with_the_command_that_was_meant(home, typed, meant):
    save("t.csv", customers(30))
    result = run(*shlex.split(typed))
    assert result.status in (1, 2)
    assert result.err.endswith(f": people {meant}\n")


@pytest.mark.parametrize(
    "typed",
    [
        "train t.csv --target absent",
        "train --data t.csv --target absent",
        "train m --target absent --data=t.csv",
        "score churn t.csv absent.csv",
        "score absent t.csv --keep id",
        "inspect t.csv absent.csv",
        "eval --data t.csv --by absent",
        "decide churn --data t.csv --cost absent=2",
        "train t.csv --target churn --nonsense",
    ],
)
def test_a_failure_of_another_kind_gets_no_guess(home, typed):
    save("t.csv", customers(30))
    result = run(*shlex.split(typed))
    assert result.status in (1, 2)
    assert "Try: people" not in result.err
