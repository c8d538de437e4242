"""Headers, encodings and stray characters in delimited text."""

import csv

import numpy as np
import pytest

from peoplecli.errors import DataError, UsageError
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from peoplecli.tables.values import Notation, ValueReader
from tests.support import delimited, ok, refused, save
from tests.tables.reading import floats, notes, texts

ANSWERS = [[str(900 + at), str(20 + at), ["yes", "no"][at % 2]] for at in range(12)]
TAGS = ['{"ImportId":"_recordId"}', '{"ImportId":"QID1"}', '{"ImportId":"QID2"}']
SURVEYS = {
    "questions and tags": [["Response ID", "Your age", "Do you cycle?"], TAGS],
    "tags": [TAGS],
    "requests": [["ID", "Please give your age in years", "Cycling"]],
    "questions": [["Response ID", "How old are you?", "Do you cycle?"]],
    "questions on two lines": [["Response ID", "Your age\nin years", "Do you cycle?"], TAGS],
    "answer labels": [["", "Open-Ended Response", "Response"]],
    "one answer label": [["", "", "Response"]],
}


@pytest.mark.parametrize("kind", SURVEYS)
def test_survey_rows_are_passed_over_and_counted(kind):
    path = save("t.csv", delimited([["ResponseId", "Q1", "Q2"], *SURVEYS[kind], *ANSWERS]))
    assert texts(path, "Q2")["Q2"] == [row[2] for row in ANSWERS]
    assert f"{len(SURVEYS[kind])} survey row" in notes(path, "Q2")
    assert len(texts(path, "Q2", skip_rows=0)["Q2"]) == len(ANSWERS) + len(SURVEYS[kind])


@pytest.mark.parametrize(
    "first",
    [
        ["", "", "yes"],
        ["", "31", "Response"],
        ["unknown", "prefer not to say", "maybe"],
        ["NA", "NA", "why not?"],
        ["lost", "how old?", "no"],
    ],
)
def test_an_odd_first_row_is_still_a_row(first):
    path = save("t.csv", delimited([["id", "age", "cycles"], first, *ANSWERS]))
    assert len(texts(path, "cycles")["cycles"]) == len(ANSWERS) + 1


def test_a_bad_cell_under_the_header_names_skip_rows():
    path = save("t.csv", delimited([["id", "age", "y"], ["", "years", ""], *ANSWERS]))
    with pytest.raises(DataError, match=r"line 2.*years.*skip_rows=N"):
        floats(path, "age")
    assert floats(path, "age", skip_rows=1) == list(range(20, 32))
    assert "1 row under the header" in notes(path, "age", skip_rows=1)
    with pytest.raises(DataError, match=r"line 14.*missing=\.\.\.\)\.$"):
        floats(save("t.csv", delimited([["id", "age", "y"], *ANSWERS, ["1", "x", "no"]])), "age")


def test_skip_rows_may_pass_many_blocks():
    path = save("t.csv", "a,b\n" + "".join(f"{at},x\n" for at in range(900)))
    assert texts(path, "a", skip_rows=898, block_bytes=64) == {"a": ["898", "899"]}


@pytest.mark.parametrize(
    ("header", "target"),
    [("2020,2021,2022", "2022"), ("0,1,2", "2"), ("1,2,3", "3"), ("a,2021,b", "2021")],
)
def test_a_header_of_whole_numbers(header, target):
    path = save("t.csv", header + "\n" + "".join(f"{n}.5,{40 + n},{n % 2}\n" for n in range(9)))
    assert texts(path, target) == {target: texts(path)[target]}
    assert list(texts(path)) == header.split(",")


def test_a_repeated_column_is_read_if_its_copies_agree():
    path = save("t.csv", "k,z,k\n1,a,1\n2,b, 2\n")
    assert texts(path) == {"k": ["1", "2"], "z": ["a", "b"]}
    assert floats(path, "k") == [1, 2]
    path = save("t.csv", "k,z,k\n1,a,1\n2,b,3\n")
    assert texts(path, "z") == {"z": ["a", "b"]}
    with pytest.raises(DataError, match=r'repeated column, "k".*line 3'):
        texts(path, "k")


def test_truth_words_are_numbers_only_where_asked():
    path = save("t.csv", "a,b\nTrue,1\n no ,1\n1,1\nmaybe,1\n0,true\n")
    with open_table(path, ReadOptions(), ["a"]) as table:
        (piece,) = ValueReader(table, numbers=[0, 1], known={0: Notation(truths=True)}).pieces()
        block = piece()
    assert block.floats[0].tolist() == [1, 0, 1]
    assert [(fault.line, fault.column) for fault in block.faults] == [(5, "a"), (6, "b")]


@pytest.mark.parametrize("start", ["BMI", "BMW", "MZ", "ID3", "GIF89a", "OggS", "%PDF-"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_text_that_starts_like_another_format(start, encoding):
    path = save("t.csv", f"{start},name\n1,José\n2,Ann\n".encode(encoding))
    assert texts(path, "name") == {"name": ["José", "Ann"]}


@pytest.mark.parametrize("stray", [b"\xe9", b"\x81"])
@pytest.mark.parametrize("line", [2, 400])
@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_one_stray_byte_is_an_error_with_its_line(stray, line, block_bytes):
    lines = [b"n,name\n", *["1,José\n".encode()] * 500]
    lines[line - 1] = b"1,Caf" + stray + b" au lait ou pas\n"
    with pytest.raises(DataError, match=f"line {line}:"):
        texts(save("t.csv", b"".join(lines)), "name", block_bytes=block_bytes)


@pytest.mark.parametrize("row", ["#REF!,1", "#REF!", "#N/A,#N/A", "#DIV/0!,2", "#17,1", "####,1"])
def test_a_short_row_that_starts_with_a_hash_is_a_bad_row(row):
    path = save("t.csv", f"a,b,c,d,e\n1,2,3,4,5\n{row}\n#a note, so\n1,2,3,4,5\n")
    with open_table(path, ReadOptions(), ["a"]) as table:
        (piece,) = table.pieces([0])
        assert [fault.line for fault in piece(()).faults] == [3]
        assert "1 comment line" in table.notes()[0]


def test_a_stray_quote_does_not_gather_the_blocks_after_it():
    rows = [f"{at},plain\n" for at in range(20_000)]
    rows[500] = '500,"opens\n'
    path = save("t.csv", "a,b\n" + "".join(rows))
    with open_table(path, ReadOptions(), ["a"], block_bytes=4096) as table:
        blocks = [piece(()) for piece in table.pieces([0])]
    assert max(len(block.lines) for block in blocks) < 600
    assert sum(len(block.lines) for block in blocks) == len(rows) - 1
    assert [fault.line for block in blocks for fault in block.faults] == [502]


def test_a_long_field_leaves_the_csv_module_alone():
    before, long = csv.field_size_limit(), "word\n" * 40_000 + "end"
    assert before < len(long)
    assert texts(save("t.csv", f'a,b\n1,"{long}"\n'), "b") == {"b": [long]}
    assert csv.field_size_limit() == before


def test_options_take_numbers_and_numpy_scalars():
    path = save("t.csv", "a,b\nunits,\n-999,x\n1,y\n")
    for missing in ([-999], -999.0, np.array([-999])):
        values = floats(path, "a", missing=missing, skip_rows=np.int64(1))
        assert values == pytest.approx([np.nan, 1], nan_ok=True)
    assert ReadOptions(skip_rows=2).overlaid(ReadOptions(skip_rows=0)).skip_rows == 0
    with pytest.raises(UsageError, match="skip_rows"):
        ReadOptions(skip_rows=-1)


def test_skip_rows_on_the_command_line(home):
    header, *rows = (home / "customers.csv").read_text().splitlines(keepends=True)
    path = save("t.csv", "".join([header, ",years,,,,,\n", *rows]))
    refused("score", "churn", path, saying="--skip-rows")
    expected = ok("score", "churn", "customers.csv").out
    assert ok("score", "churn", path, "--skip-rows", 1).out == expected
