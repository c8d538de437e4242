"""Runs the commands of docs/churn.md, and checks the numbers that it states."""

import math
import re
import runpy
import shlex
import subprocess
import sys

import polars as pl
import pytest

import peoplecli
from tests.support import ROOT, ok, save

PAGE = (ROOT / "docs/churn.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_both_traps_are_worked_through(brief_default):
    runpy.run_path(str(ROOT / "docs/examples/churn_data.py"))
    save("churn.sql", re.search("(?s)```sql\n(.*?)```", PAGE)[1])
    for line in "".join(re.findall("(?s)```sh\n(.*?)```", PAGE)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            ok(*arguments)

    table = pl.read_csv("churn.csv")
    later = pl.read_csv("transactions.csv").filter(
        pl.col("day").is_between(pl.lit("2024-10-01"), pl.lit("2024-12-29"))
    )
    assert table["churned"].equals(~table["customer"].is_in(later["customer"].implode()))
    assert table["days_since_purchase"].is_between(1, 90).all()
    assert 0.7 < peoplecli.evaluate("risk", segments=False).roc_auc < 0.95
    assert pl.read_csv("risk.csv")["customer"].equals(table["customer"])

    year = pl.DataFrame({"plan": ["basic"], "months": [12]})
    assert peoplecli.predict("naive", year).probabilities[0, 1] == pytest.approx(0.07, abs=0.04)
    (expected,) = peoplecli.predict("leaving", year).values
    assert 1 - math.exp(-expected) == pytest.approx(0.23, abs=0.025)
