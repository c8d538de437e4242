"""`people inspect`, as a user runs it."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.support import (
    SHARED,
    as_rows,
    customers,
    delimited,
    houses,
    needs_shared,
    ok,
    refused,
    save,
    train_on,
)


def dirty(n_rows=400):
    """A table with one fault of each kind that a training gets past. Row 0 is on line 2."""
    row, random = pl.int_range(n_rows), np.random.default_rng(1)
    frame = customers(n_rows).drop("id")
    frame = frame.with_columns(
        age=pl.when(row % 50 == 7).then(-999).otherwise("age"),
        spend=pl.when(row == 30).then(5e7).otherwise("spend"),
        home=pl.Series(random.choice(["owner", "tenant"], n_rows)).scatter([11, 12], "ownr"),
        rooms=pl.Series(random.integers(1, 30, n_rows)),
    ).with_columns(beds=2 * pl.col("rooms"), left=pl.col("churn") == "leave")
    return pl.concat([frame, frame[100:120]])


def findings(*arguments, **more):
    found = ok("inspect", *arguments, "--json", **more).json["findings"]
    return {(each["kind"], each["column"]): each for each in found}


def test_one_run_reports_every_kind_with_its_next_step():
    rows = as_rows(dirty())
    for line, column, cell in [(20, 0, "4O"), (21, 0, "4O"), (22, 0, "old"), (40, 4, "31 Febr")]:
        rows[line - 1][column] = cell
    rows[59].append("one too many")
    result = ok("inspect", save("t.csv", delimited(rows)), "--target", "churn", "--json").json
    assert result.keys() == {"rows", "sample", "columns", "findings"}
    assert result["rows"] == 419
    assert [each["name"] for each in result["columns"]] == rows[0]
    assert result["columns"][0] == {"name": "age", "kind": "number", "missing": 0}
    assert all(
        list(f) == ["column", "kind", "rows", "examples", "hint"] for f in result["findings"]
    )
    expected = [
        ("bad_cells", None, 1, "t.csv, line 60", "--on-error skip"),
        ("bad_cells", "age", 3, "4O", '--missing "4O"'),
        ("bad_cells", "joined", 1, "31 Febr", "Correct"),
        ("leak", "left", 419, "True gives leave", '--ignore "left"'),
        ("sentinel", "age", 9, "-999", '--missing "-999"'),
        ("outlier", "spend", 1, "50000000", "Correct"),
        ("near_duplicate_levels", "home", 2, "ownr", '"owner"'),
        ("duplicate_column", "beds", 419, "beds repeats rooms", '--ignore "beds"'),
        ("duplicate_rows", None, 20, "t.csv, line 402 repeats t.csv, line 102", "--unique"),
    ]
    for found, (kind, column, n_rows, example, step) in zip(
        result["findings"], expected, strict=True
    ):
        assert (found["kind"], found["column"], found["rows"]) == (kind, column, n_rows)
        assert example in found["examples"]
        assert step in found["hint"]


def test_train_warns_of_the_same_dirt_and_the_steps_cure_it():
    warned = [line for line in train_on(dirty()).err.splitlines() if line.startswith("Warning")]
    found = peoplecli.inspect("m.csv", "churn").findings
    assert len(found) == 6
    assert all(any(each.cause in line for line in warned) for each in found)
    steps = ["--missing", "-999", "--ignore", "beds", "--ignore", "left", "--unique"]
    shown = train_on(dirty(), *steps).err
    assert [each.kind for each in found if each.cause in shown] == [
        "outlier",
        "near_duplicate_levels",
    ]


def test_the_terminal_shows_columns_then_findings_as_text():
    frame = dirty().rename({"age": "[red]age\x1b[2J"})
    shown = " ".join(ok("inspect", save("t.csv", frame)).out.split())
    assert "6 findings in 420 rows and 10 columns" in shown
    assert r'"[red]age\x1b[2J" holds -999 in 9 rows, first at t.csv, line 9' in shown
    assert "give --target" in shown
    assert "No findings in 300 rows" in ok("inspect", save("t.csv", customers(300))).out


def test_reading_flags_several_files_and_stdin():
    frame = dirty()
    save("a.csv", frame[:400].write_csv(separator=";", include_header=False))
    flags = ["--separator", ";", "--columns", ",".join(frame.columns), "--missing", "-999"]
    rest = frame[400:].write_csv(separator=";", include_header=False)
    found = findings("a.csv", "-", *flags, stdin=rest)
    assert ("sentinel", "age") not in found
    assert found["duplicate_rows", None]["examples"][0] == "stdin, line 1 repeats a.csv, line 101"


@pytest.mark.parametrize("target", [[], ["--target", "price"]])
def test_bad_cells_in_a_numeric_target(target):
    frame = houses(300).with_columns(pl.col("price").cast(pl.String))
    frame[5, "price"], frame[6, "price"] = "ask", None
    result = ok("inspect", save("t.csv", frame), *target, "--json").json
    assert [(f["column"], f["examples"]) for f in result["findings"]] == [("price", ["ask"])]
    assert result["columns"][-1]["missing"] == pytest.approx(1 / 300)


def test_slips_among_classes():
    frame = customers(300).with_columns(flag=(pl.col("spend") % 2 < 1).cast(int).cast(str))
    frame[5, "churn"], frame[6, "flag"] = "staay", "l"
    path = save("t.csv", frame)
    assert ("near_duplicate_levels", "churn") in findings(path, "--target", "churn")
    assert findings(path, "--target", "flag")["bad_cells", "flag"]["examples"] == ["l"]


def test_many_bad_cells_are_counted_and_not_listed():
    row = pl.int_range(3_000)
    junk = pl.when(row % 3 == 0).then(pl.format("x{}", row)).otherwise(pl.col("spend").cast(str))
    age = pl.when(row % 2 == 0).then(pl.lit("unknown")).otherwise(pl.col("age").cast(str))
    found = findings(save("t.csv", customers(3_000).with_columns(spend=junk, age=age)))
    assert {key[1]: (f["rows"], len(f["examples"])) for key, f in found.items()} == {
        "age": (1_500, 1),
        "spend": (1_000, 5),
    }


def test_a_mark_in_doubt_asks_for_the_flag():
    rows = [["a", "b"], *([f"{1 + at % 9},{100 + at}", at % 7] for at in range(60))]
    (found,) = findings(save("t.csv", delimited(rows, ";"))).values()
    assert (found["rows"], "--decimal" in found["hint"]) == (60, True)


@pytest.mark.parametrize(
    "text", ["a\nx\n", "a,y\n1,\n2,\n", "a,y\n1e308,1\n-1e308,1\n0,1\n", ",,y\n1,2,a\n3,4,b\n"]
)
def test_a_table_that_cannot_be_learnt_from_is_still_inspected(text):
    target = ["--target", "y"] * ("y" in text)
    assert findings(save("t.csv", text), *target) == {}


def test_a_target_that_cannot_be_one_is_a_warning():
    frame = customers(300).with_columns(id=pl.format("c{}", "id"))
    assert "too many classes" in ok("inspect", save("t.csv", frame), "--target", "id").err


def test_what_cannot_be_read_is_an_error():
    refused("inspect", "absent.csv", saying="absent.csv")
    refused("inspect", save("t.csv", customers(9)), "--target", "chrn", saying='"churn"')


def test_python_takes_a_frame_and_names_arguments():
    found = peoplecli.inspect(dirty().to_pandas(), "churn")
    assert found.rows == 420
    assert found.findings[0].hint.endswith('ignore="left".')


def test_no_training_library_is_needed():
    absent = "sys.modules.update(torch=None, onnx=None, scipy=None, sklearn=None)"
    code = f"import sys; {absent}; from peoplecli.cli import main; main()"
    command = [sys.executable, "-c", code, "inspect", save("t.csv", dirty()), "--target", "churn"]
    assert b"6 findings" in subprocess.run(command, capture_output=True, check=True).stdout


@needs_shared
@pytest.mark.slow
def test_clean_public_tables_get_at_most_two_findings():
    tables = pl.read_csv(SHARED / "suite" / "tables.tsv", separator="\t")
    for name, target in (
        tables.filter(pl.col("columns") * pl.col("train_rows") < 1e5)
        .select("name", "target")
        .rows()
    ):
        found = peoplecli.inspect(SHARED / "suite" / name / "train.tsv.gz", target)
        assert len(found.findings) <= 2, name


@pytest.mark.parametrize("line", ["a line of a log\n", "a\tline;of|a,log\t1\n"])
@pytest.mark.parametrize("row", [0, 1])
def test_a_long_quoted_note_near_the_top(line, row):
    frame = pl.DataFrame({"x": np.arange(300) % 7, "note": "a b", "z": 1.5, "c": "yes"})
    frame = frame.with_columns(frame["note"].scatter(row, "Log:\n" + line * 250))
    found = peoplecli.inspect(save("t.csv", frame.drop("z") if "\t" in line else frame))
    assert (found.rows, found.columns[1].name, found.columns[-1].name) == (300, "note", "c")
