import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peoplecli.cli.terminal import print_json, show, table


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)

    def lines(*arguments):
        show(table(*arguments))
        return capsys.readouterr().out.splitlines()[:-1]

    return lines


def test_a_wide_table_is_split_and_each_part_names_its_rows(shown):
    headings = ["group", *(f"figure_{at}" for at in range(7))]
    lines = shown(headings, [["Month-to-month", *["61.5% to 70.2%"] * 7]], "lr")
    rows = [line for line in lines if "%" in line]
    assert [row.count("61.5% to 70.2%") for row in rows] == [4, 3]
    assert all(row.startswith("Month-to-month") for row in rows)
    assert max(map(len, lines)) <= 80


def test_long_words_are_stacked(shown):
    assert shown(["column", "value"], [["a" * 50, "b" * 50]], "l") == [
        "a" * 50,
        "  value: " + "b" * 50,
    ]


words = st.builds(str.__mul__, st.sampled_from("a1\u4eba"), st.integers(1, 30))
cells = st.lists(words, min_size=1, max_size=5).map(" ".join)


@settings(max_examples=60)
@given(rows=st.integers(1, 8).flatmap(lambda n: st.tuples(*[st.tuples(*[cells] * n)] * 3)))
def test_every_word_is_whole_within_80_columns(shown, rows):
    lines = shown(rows[0], rows[1:], "llr")
    assert all(len(line) + line.count("\u4eba") <= 80 for line in lines)
    found = set(" ".join(lines).replace(":", " ").replace("\u2500", " ").split())
    given = [{word for cell in row for word in cell.split()} for row in rows]
    assert given[1] | given[2] <= found <= set().union(*given)


def test_json_of_the_librarys_values(capsys):
    @dataclass(slots=True)
    class Result:
        path: Path
        figures: tuple

    print_json([Result(Path("a"), (np.float32(0.5), np.int64(3), np.True_, np.float32("nan")))])
    assert json.loads(capsys.readouterr().out) == [{"path": "a", "figures": [0.5, 3, True, None]}]
