import pytest

from peoplecli.config import Config
from peoplecli.errors import DataError
from peoplecli.events import silent
from peoplecli.inspection.inspect import survey
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.schema.fitting import fitted
from tests.support import save

BAD = {
    10: "10,2100 - 2850,1,3.5",
    20: "20,7 - 9,x,3.5",
    30: "30,1,1,3.5x",
    40: "40,1,-1,3.5",
    50: "5O,1,1,3.5",  # In a column that is then left out as an identifier.
    60: "60,1 - 2,1,3.5",
}


def messy(name="t.csv", **more):
    rows = BAD | {int(line[1:]): text for line, text in more.items()}
    lines = [rows.get(line, f"{line},{line * 7 % 50},1,{line}.5") for line in range(2, 202)]
    return save(name, "\n".join(["row,area,w,y", *lines]))


def test_the_error_counts_every_bad_cell_and_shows_five():
    with pytest.raises(DataError) as raised:
        fitted(messy(), weight="w")
    message = str(raised.value)
    assert message.startswith('t.csv, line 10: "area" needs a number but holds "2100 - 2850"')
    assert "7 cells in 6 rows" in message
    assert message.count(' holds "') == 5
    assert 'on_error="skip"' in raised.value.hint


def test_skipped_rows_are_listed_and_stay_skipped():
    found = fitted(messy(_70="70,1"), weight="w", on_error="skip")
    assert "Skipped 7 bad rows" in found.notes
    assert [row[1] for row in found.rejects] == [*BAD, 70] == list(found.dataset.skipped)
    assert found.rejects[2][:3] == ("t.csv", 30, "y")
    again = found.examples("t.csv", on_error="skip", without=found.dataset.skipped)
    assert again.targets.tolist() == found.dataset.targets.tolist()
    assert len(again) == 193


def test_rejects_name_each_of_several_files():
    found = fitted([messy("a.csv"), messy("b.csv")], weight="w", on_error="skip")
    assert [row[:2] for row in found.rejects[5:7]] == [("a.csv", 60), ("b.csv", 10)]
    assert found.dataset.place(len(found.dataset) - 1) == "b.csv, line 201"


def test_cells_in_doubt_are_never_skipped():
    with pytest.raises(DataError, match="decimal mark"):
        fitted({"x": ["1,086", "950"] * 20, "y": ["a", "b"] * 20}, on_error="skip")


def test_a_survey_finds_bad_cells_and_keeps_their_rows():
    with open_table(messy(_70="70,1"), ReadOptions(), ()) as table:
        columns, block = survey(table, Config(target="y"), silent)
    bad = {c.name: [line for each in c.bad for line in each.lines] for c in columns}
    assert bad == {"row": [50], "area": [10, 20, 60], "w": [20], "y": [30]}
    assert (len(block.lines), [fault.line for fault in block.faults]) == (199, [70])
