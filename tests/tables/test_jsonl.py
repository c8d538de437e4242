import gzip
import io
import json
import sys

import pytest

from peoplecli.errors import DataError
from peoplecli.tables.jsonl import JsonLinesTable
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.support import customers, ok, save
from tests.tables.reading import floats, notes, texts


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_scores_as_the_csv_file(home):
    frame = customers(30, seed=1)
    expected = ok("score", "churn", save("t.csv", frame), "--keep", "id").out
    rows = [dict(sorted(row.items(), reverse=at % 2)) for at, row in enumerate(frame.to_dicts())]
    content = jsonl(*rows).encode()
    assert ok("score", "churn", save("t.txt", content), "--keep", "id").out == expected
    for piped in (content, gzip.compress(content)):
        assert ok("score", "churn", "-", "--keep", "id", stdin=piped).out == expected


def test_values_keep_their_spelling():
    values = ["123456789012345678901234567890", "1.50", '"007"', "true", "null", "NaN", "[1, 2.0]"]
    path = save("t", "".join(f'{{"x": {value}}}\n' for value in values) + "{}\n")
    expected = [values[0], "1.50", "007", "true", None, None, "[1, 2.0]", None]
    with open_table(path, ReadOptions(), ["x"]) as table:
        assert next(table.pieces([0]))(()).cells[0].to_list() == expected


@pytest.mark.parametrize(
    "values",
    [
        ["1.50", "-2e3", "7", "null"],
        ["123456789012345678901234567890", "7"],
        ['"007"', '""', '"null"', '" a,\\t"', "null"],
        ['"é"', '"a\\"b"'],
        ["true", "1.50", '"1.50"', "[1,2.0]", "{}", "1e999"],
        ["null"],
    ],
)
def test_a_flat_block_reads_as_any_other(values, monkeypatch):
    def read():
        with open_table(path, ReadOptions(), ["x"]) as table:
            table.keeps_stored = {0}
            block = next(table.pieces([0, 1]))(())
        cells = [column.to_list() for column in block.cells.values()]
        return cells, str(block.floats), block.stored[0].to_list()

    path = save("t", "".join(f'{{"x": {value}, "y": 1}}\n' for value in values) + '{"y":2}\n{}\n')
    with monkeypatch.context() as patch:
        patch.delattr(JsonLinesTable, "_parse_lines")
        flat = read()
    monkeypatch.setattr(JsonLinesTable, "_parse_flat", lambda *_: None)
    assert flat == read()
    assert flat[-1][:-2] == [json.loads(value, parse_float=str.encode) for value in values]


@pytest.mark.parametrize("line", ['{"x": 1, "x": 2}', '{"x": "\x1f"}', r'{"x": "\ud800"}'])
def test_a_bad_line_among_flat_ones_is_a_fault(line):
    with pytest.raises(DataError, match="line 2"):
        texts(save("t", f'{{"x": 1}}\n{line}\n{{"x": 3}}\n'))


def test_a_key_may_hold_a_quote():
    assert texts(save("t", jsonl({'24"': 1}, {}))) == {'24"': ["1", None]}


def test_a_number_is_never_regrouped():
    path = save("t", jsonl({"x": 1.234}, {"x": "2,5"}, {"x": "1.234"}, {"x": 7}))
    assert floats(path, "x") == floats(path, "x", decimal=",") == [1.234, 2.5, 1234, 7]


@pytest.mark.parametrize(
    "line", ['{"x": 1', "[1]", "7", '{"x": 1}{"x": 2}', '{"x": 1, "x": 2}', r'{"x": "\ud800"}']
)
@pytest.mark.parametrize("at", [0, 2])
def test_a_bad_line_is_a_fault(line, at):
    lines = ['{"x": 1}', "", '{"x": 2}', '{"x": 3}', '{"x": 4}']
    lines.insert(at, line)
    with open_table(save("t", "\n".join(lines)), ReadOptions(), ["x"]) as table:
        blocks = [piece(()) for piece in table.pieces([0])]
    assert [fault.line for block in blocks for fault in block.faults] == [at + 1]
    assert [cell for block in blocks for cell in block.cells[0]] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_late_key_is_a_column(pack):
    path = save("t", pack(jsonl(*[{"x": 1}] * 900, {"X": 2, "late": "a"}).encode()))
    columns = texts(path, block_bytes=64)
    assert columns == {"x": ["1"] * 900 + ["2"], "late": [None] * 900 + ["a"]}


def test_a_late_key_in_a_pipe_is_named(monkeypatch):
    content = jsonl(*[{"x": "a" * 9_000}] * 500, {"x": "b", "late": 1}).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert '"late"' in notes("-")


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_is_named_as_the_cause(indent):
    with pytest.raises(DataError, match="JSON array"):
        texts(save("t.json", json.dumps([{"x": 1}, {"x": 2}], indent=indent)))


def test_json_in_a_cell_is_still_delimited_text():
    assert texts(save("t", "a\tb\n" + '{"k": 1}\tx\n' * 5), "b") == {"b": ["x"] * 5}
    assert texts(save("t", "[{a}],b\n1,x\n"), "b") == {"b": ["x"]}
