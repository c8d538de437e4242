"""The first example of docs/time.md, as it is written there."""

import re
import runpy
import shlex

import openpyxl
import pytest

from tests.support import ROOT, ok


@pytest.mark.slow
def test_two_commands_take_a_till_roll_to_a_workbook():
    runpy.run_path(str(ROOT / "docs/examples/bakery_data.py"))
    page = (ROOT / "docs/time.md").read_text(encoding="utf-8")
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].replace("\\\n", "")
    for command in commands.splitlines():
        ok(*shlex.split(command)[1:])
    rows = list(openpyxl.load_workbook("next_month.xlsx").worksheets[0].values)[1:]
    loaves = sum(prediction for product, _, prediction, *_ in rows if product == "loaf")
    assert loaves == pytest.approx(28 * 30 * 1.3, rel=0.1)
    lamb_cakes = {day.day: prediction for product, day, prediction, *_ in rows if "lamb" in product}
    assert lamb_cakes[19] > 5 * lamb_cakes[12]  # The Saturday before Easter, and an ordinary one.
