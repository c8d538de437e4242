import contextlib
import os
import re
import subprocess
import sys

import polars as pl
import pytest
import typer

import peoplecli
from peoplecli.cli.app import app
from peoplecli.cli.help import STAGES
from tests.support import COMMAND, customers, ok, run, save, spawn, train_on

HOSTILE = "[/red]\x1b]0;title\x07:smile:"


def on_a_terminal(*arguments, **environment):
    pty = pytest.importorskip("pty", reason="needs a pseudo-terminal")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"} | environment
    process = spawn(*arguments, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while chunk := screen.read(65_536):
            shown += chunk
    assert process.wait() == 0
    return shown.decode()


def test_a_terminal_gets_a_live_table_and_a_log_gets_plain_lines(home):
    arguments = ["train", "m", "--data", "customers.csv", "--target", "churn", "--epochs", 5]
    arguments += ["--network", "mlp"]
    live = on_a_terminal(*arguments, NO_COLOR="1")
    assert all(
        words in live for words in ("Training: ", "left", "validation loss", "best", "\x1b[2K")
    )
    assert not re.search(r"\x1b\[[\d;]*(3\d|9[0-7])m", live)
    logged = ok(*arguments)
    assert "epoch 1: loss" in logged.err
    assert "\x1b" not in logged.out + logged.err


def test_users_text_stays_text():
    frame = customers(150).with_columns(
        pl.col("churn").replace("stay", HOSTILE),
        pl.col("city").replace("Paris", HOSTILE).alias(HOSTILE),
    )
    person = [f"{name}={value}" for name, value in frame.row(0, named=True).items()]
    for result in (
        train_on(frame),
        ok("eval", "m", "--by", HOSTILE),
        ok("info", "m"),
        ok("predict", "m", *person, "--explain"),
        run("eval", "m", "--by", f"x{HOSTILE}"),
    ):
        assert "[/red]\\x1b]0;title\\x07:smile:" in result.out + result.err
        assert "\x1b" not in result.out + result.err
    assert "\x1b]0" not in on_a_terminal("score", "m", "m.csv", "--engine", "torch")


def test_an_ascii_terminal(home):
    person = ["age=30", "spend=5", "city=Köln", "active=no", "joined="]
    for arguments in (["predict", "churn", *person, "--explain"], ["info", "churn"], ["--help"]):
        assert on_a_terminal(*arguments, PYTHONIOENCODING="ascii").isascii()


def test_version_and_help_with_examples():
    assert ok("--version").out == f"people {peoplecli.__version__}\n"
    listed = [name for names in STAGES.values() for name in names]
    for command in ["export onnx" if name == "export" else name for name in listed]:
        shown = ok(*command.split(), "--help").out
        assert f"people {command}" in shown.partition("Examples:")[2]
        assert not re.search(r"<(bool|str|list)|\[\[|\{", shown)
    assert re.findall(r"^\W (\w+) ", ok("--help").out, re.MULTILINE) == listed


def test_the_home_comes_from_the_flag_or_the_environment(trained, monkeypatch):
    assert ok("info", "--json").json == []
    assert len(ok("--home", trained, "info", "--json").json) == 3
    assert len(ok("info", "--json", "--home", trained).json) == 3
    monkeypatch.setenv("PEOPLE_HOME", str(trained))
    assert "churn" in ok("info").out


def test_completion_offers_model_names(home):
    asked = {"_PEOPLE_COMPLETE": "complete_bash", "COMP_WORDS": "people eval ch", "COMP_CWORD": "2"}
    assert subprocess.check_output(COMMAND, env=os.environ | asked, text=True).split() == ["churn"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "polars", "numpy"}),
        (["score", "churn", "customers.csv"], {"torch", "onnx", "sklearn", "scipy"}),
        (
            ["predict", "exports/politics.onnx", "sex=", "age=", "state=", "income=", "--explain"],
            {"torch", "onnx", "scipy"},
        ),
        (["train", "politics"], {"sklearn", "scipy", "torch._dynamo"}),
    ],
)
def test_what_a_fresh_process_imports(home, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    log = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr
    imported = set(re.findall(r"^import time:.*\| +(\S+)$", log, re.MULTILINE))
    assert "typer" in imported
    assert not imported & unwanted


def test_help_is_short_and_help_all_has_every_flag():
    shown = on_a_terminal("train", "--help", COLUMNS="80", NO_COLOR="1").splitlines()
    assert len(shown) <= 50
    assert sum(" people train " in line for line in shown[3:]) == 2
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for p in command.params if not p.hidden for flag in p.opts if "--" in flag}
        brief = set(re.findall(r"--[a-z-]+", ok(name, "--help").out))
        assert ("--help-all" in brief) == (not flags <= brief), name
        if "--help-all" in brief:
            assert flags <= set(re.findall(r"--[a-z-]+", ok(name, "--help-all").out))


def test_a_forecast_shows_large_and_small_series_with_the_same_decimals():
    rows = [
        (year, shop, size * (1 + year % 3))
        for year in range(2000, 2024)
        for shop, size in (("large", 21.5), ("small", 0.125))
    ]
    table = save("sales.csv", pl.DataFrame(rows, ["year", "shop", "sold"], orient="row"))
    peoplecli.train("sales", table, "sold", split_time="year", series=["shop"], ahead=2)
    shown = on_a_terminal("forecast", "sales")
    decimals = re.findall(r"(?:large|small) +202[45] +\d+\.(\d+)", shown)
    assert len(decimals) == 4
    assert len(set(map(len, decimals))) == 1
