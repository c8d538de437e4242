import json
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from peoplecli.tables.writer import Destination
from tests.support import customers, ok, refused, save

pytestmark = pytest.mark.usefixtures("home")

CELLS = [
    "=1+1",
    "+x",
    "-x",
    "@x",
    "\t=1",
    " @x",
    "\xa0+x",
    " -5",
    "+1.5e3",
    "007",
    "7",
    " a ",
    'b"\t,',
    None,
]


@pytest.fixture
def rows():
    return save("t.csv", customers(len(CELLS)).with_columns(id=pl.Series(CELLS)))


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_formulas_are_escaped_and_counted(rows, name, separator):
    result = ok("score", "churn", rows, "--keep", "id", "-o", name)
    written = pl.read_csv(name, separator=separator, infer_schema=False)["id"].to_list()
    assert written == [f"'{cell}" for cell in CELLS[:7]] + CELLS[7:]
    assert "Escaped 7 cells" in result.err


def test_stdout_parquet_and_no_escape_are_as_typed(rows):
    on_stdout = ok("score", "churn", rows, "--keep", "id")
    assert on_stdout.table["id"].to_list() == CELLS
    ok("score", "churn", rows, "--keep", "id", "-o", "out.csv", "--no-escape")
    assert pl.read_csv("out.csv", infer_schema=False)["id"].to_list() == CELLS
    ok("score", "churn", rows, "--keep", "id", "-o", "out.parquet")
    written = pl.read_parquet("out.parquet")
    assert written["id"].to_list() == CELLS
    assert written.select("p_leave", "p_stay").to_numpy() == pytest.approx(on_stdout.probabilities)


def test_a_header_alone_gives_an_empty_parquet_file():
    ok("score", "churn", save("t.csv", customers(0)), "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").columns == ["prediction", "p_leave", "p_stay"]


@pytest.mark.parametrize("suffix", [".xls", ".json", ".db", ".DuckDB", ".dta", ".sav", ".rds"])
def test_an_extension_that_would_mislead_is_refused(rows, suffix):
    refused("score", "churn", rows, "-o", f"out{suffix}", saying=suffix.lower(), status=2)
    assert not Path(f"out{suffix}").exists()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("out.tsv", "score churn customers.csv -o out.tsv"),
        ("out", "score churn customers.csv -o out"),
        ("out/customers.scored.tsv", "score churn customers.csv -o out/"),
        ("bad.csv", "score churn customers.csv --on-error skip --rejects bad.csv"),
        ("out.parquet", "sample --rows 5 -o out.parquet"),
        ("out.html", "report politics -o out.html"),
        ("exports/politics.onnx", "export onnx politics"),
    ],
)
def test_a_database_is_never_replaced(name, command):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).unlink(missing_ok=True)
    with closing(sqlite3.connect(name)) as database:
        database.execute("create table prediction (amount)")
    before = Path(name).read_bytes()
    refused(*command.split(), saying=[name, "not replaced"], status=2)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["out.tsv", "out.jsonl", "out.dat"])
def test_json_lines_and_text_can_be_written_again_whatever_the_kept_cells_hold(name):
    path = "t.parquet"
    customers(2).with_columns(id=pl.Series(["\x01\x1b", "\0"])).write_parquet(path)
    ok("score", "churn", path, "--keep", "id", "-o", name)
    ok("score", "churn", path, "-o", name)
    assert "id" not in Path(name).read_text()


@pytest.mark.parametrize("name", ["out.jsonl", "out.NDJSON"])
def test_json_lines(rows, name):
    result = ok("score", "churn", rows, "--keep", "id", "-o", name)
    written = [json.loads(line) for line in Path(name).read_text().splitlines()]
    expected = ok("score", "churn", rows, "--keep", "id")
    assert [list(row) for row in written] == [expected.table.columns] * len(CELLS)
    assert [row["id"] for row in written] == CELLS
    assert [row["p_stay"] for row in written] == pytest.approx(expected.probabilities[:, 1])
    assert "Escaped" not in result.err


def test_rejects_and_samples_as_json_lines():
    path = save("t.csv", customers(3).with_columns(age=pl.Series(["30", "old", "40"])))
    ok("score", "churn", path, "--on-error", "skip", "--rejects", "bad.jsonl")
    bad = json.loads(Path("bad.jsonl").read_text())
    assert (bad["file"], bad["line"], bad["column"]) == ("t.csv", 3, "age")
    ok("sample", "--rows", 1, "-o", "one.jsonl")
    assert json.loads(Path("one.jsonl").read_text())["sex"] in ("male", "female")


@pytest.mark.parametrize("read", [pl.read_csv, pl.read_ndjson, pl.read_parquet])
def test_names_that_look_like_patterns(read):
    frame = pl.DataFrame({"^id$": ["a"], "*": ["b"], "^.*$": ["c"], "0": ["d"]})
    path = Path("out." + read.__name__.removeprefix("read_"))
    destination = Destination(path)
    with destination.open(frame.columns) as write:
        write(destination.render(frame).content)
    assert read(path).to_dicts() == frame.to_dicts()


def test_keeping_a_column_named_like_a_pattern():
    path = save("t.csv", customers(2).rename({"id": "^id$"}))
    ok("score", "churn", path, "--keep", "^id$", "-o", "out.csv")
    assert pl.read_csv("out.csv", infer_schema=False).to_series().to_list() == ["00000", "00001"]


@pytest.mark.parametrize("export", ["exports/mine.onnx", "renamed.onnx"])
def test_an_export_does_not_replace_its_models_training_file(rows, export):
    path = save("mine.csv", customers(60))
    ok("train", "mine", "--data", path, "--target", "churn", "--epochs", 1, "--network", "linear")
    ok("export", "onnx", "mine")
    Path("exports/mine.onnx").rename(export)
    refused("score", export, rows, "-o", path, saying="model's training", status=2)


def test_a_loop_of_links(rows):
    Path("a.tsv").symlink_to("b.tsv")
    Path("b.tsv").symlink_to("a.tsv")
    for output in ("a.tsv", "a.tsv/", "a.tsv/out.tsv"):
        refused("score", "churn", rows, "-o", output, saying=["Cannot write a.tsv", "links"])
