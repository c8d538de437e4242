import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from peoplecli import limits
from tests.support import ROOT, customers, ok, save

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def commands(page):
    typed = re.findall(r"^\$ (.*\n)", "".join(blocks(page, "console")).replace("\\\n", ""), re.M)
    lines = "".join([*blocks(page, "sh"), *typed]).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("people ")]


@pytest.fixture
def users_files():
    names = {"id": "customerID", "churn": "Churn", "city": "Contract"}
    save("customers.csv", customers(300).rename(names))
    save("new.tsv", customers(20, 1).rename(names).drop("Churn").write_csv(separator="\t"))


@pytest.mark.slow
def test_the_readmes_commands_run(users_files, brief_default):
    for command in commands("README.md"):
        ok(*command)
    assert pl.read_csv("scored.csv").columns == ["customerID", "prediction", "p_leave", "p_stay"]


@pytest.mark.slow
def test_the_guides_python_runs(users_files, brief_default):
    for code in blocks("docs/python.md", "python"):
        exec(code, {})
    assert Path("scored.parquet").exists()


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["command_reference"]()
    assert text("docs/commands.md") == generated, "Run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", text(page)):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    known = set(re.findall(r"--[a-z-]+", text("docs/commands.md"))) | {"--help", "--help-all"}
    assert {word for command in commands(page) for word in command if word[:2] == "--"} <= known


def test_every_transcript_is_regenerated():
    regenerated = runpy.run_path(str(ROOT / "docs/transcripts.py"))["PAGES"]
    assert {page.stem for page in PAGES if blocks(page, "console")} == set(regenerated)


def test_the_stated_limits_are_the_real_ones():
    stated = dict(
        re.findall(r"^\| (.+) \| (.+) \|$", text("docs/formats.md").partition("## Limits")[2], re.M)
    )
    assert stated == {
        "What": "Limit",
        "---": "---",
        "A line, or a quoted value": f"{limits.LINE_BYTES / 2**20:g} MB",
        "A request to the server": f"{limits.REQUEST_BYTES / 2**20:g} MB",
        "Numbers in the server's answer": f"{limits.RESPONSE_NUMBERS:,}",
        "Columns": f"{limits.COLUMNS:,}",
        "Classes": f"{limits.CLASSES:,}",
        "Values in a `--series` column": f"{limits.SERIES_LEVELS:,}",
        "The size of a regression's target": f"{limits.TARGET_SIZE:g}".replace("+", ""),
        "Its standard deviation": f"At least {limits.TARGET_SPREAD:g}",
        "A weight": f"{limits.WEIGHT_SIZE:g}".replace("+", ""),
        "Reasons for a row": f"{limits.REASONS:,}",
        "A workbook unpacked; Parquet from a pipe or in gzip": f"{limits.WORKBOOK_BYTES >> 30} GB",
        "Cells that a sheet spans": f"{limits.SHEET_CELLS:,}",
        "Rows written to a sheet": f"{limits.SHEET_ROWS:,}",
        "Characters written to its cell": f"{limits.CELL_CHARACTERS:,}",
        "The transformer's inputs, after one-hot encoding": f"{limits.TRANSFORMER_INPUTS:,}",
    }


def test_the_plain_python_example_agrees_with_predict(home):
    command = [sys.executable, ROOT / "docs/examples/score.py", "exports/gender.onnx"]
    found = json.loads(subprocess.check_output(command))["probabilities"]
    person = ["age=", "state=michigan", "income=71000", "politics="]
    expected = ok("predict", "gender", *person, "--json").json["probabilities"]
    assert found[2:] == pytest.approx(list(expected.values()), abs=1e-4)
