import json
import os
from pathlib import Path

import polars as pl
import pytest

import peoplecli
from tests.support import ROOT, customers, ok, refused, save

pytestmark = pytest.mark.usefixtures("home")


def test_many_blocks_keep_their_order_on_any_number_of_threads():
    rows = customers(70_000)
    one, many = (
        ok("score", "churn", save("t.csv", rows), "--keep", "id", "--threads", n) for n in (1, 4)
    )
    assert one.out == many.out
    assert one.table["id"].equals(rows["id"])
    alone = ok("score", "churn", save("one.csv", rows[66_000]))
    assert alone.probabilities[0] == pytest.approx(one.probabilities[66_000], abs=1e-5)
    for label, count in one.table["prediction"].value_counts().iter_rows():
        assert any(line.split()[:2] == [label, f"{count:,}"] for line in one.err.splitlines())


@pytest.mark.parametrize("name", ["gender", "politics"])
def test_both_engines_agree(name):
    ok("sample", "--rows", 6_500, "-o", "rows.txt")
    onnx, torch = (
        ok("score", name, "rows.txt", "--engine", engine) for engine in ("onnx", "torch")
    )
    assert abs(onnx.probabilities - torch.probabilities).max() < 1e-4
    classes = [column.removeprefix("p_") for column in onnx.table.columns[1:]]
    assert onnx.table["prediction"].to_list() == [
        classes[at] for at in onnx.probabilities.argmax(1)
    ]


def test_threshold():
    result = ok("score", "churn", "customers.csv", "--threshold", 0.9)
    assert (result.table["prediction"] == "stay").to_list() == (
        result.probabilities[:, 1] >= 0.9
    ).tolist()
    refused(
        "score", "politics", "customers.csv", "--threshold", 0.9, saying="two classes", status=2
    )


def test_a_stale_export_is_replaced_first():
    ok("sample", "--rows", 20, "-o", "rows.txt")
    ok("train", "politics", "--seed", 5, "--epochs", 5, "--network", "linear")
    assert ok("info", "politics", "--json").json[0]["export"] == "stale"
    result = ok("score", "politics", "rows.txt")
    assert "earlier training" in result.err
    expected = ok("score", "politics", "rows.txt", "--engine", "torch").probabilities
    assert result.probabilities == pytest.approx(expected, abs=1e-4)


def with_bad_rows(n_rows):
    lines = customers(n_rows).write_csv().splitlines()
    lines[2] = lines[2].replace(",", ",x", 2)
    lines[-3] = "too,short"
    return "\n".join(lines)


def test_stop_names_the_first_bad_row_and_keeps_the_earlier_output():
    save("out.tsv", "earlier")
    arguments = ["score", "churn", save("t.csv", with_bad_rows(10)), "-o", "out.tsv"]
    refused(*arguments, saying=["t.csv, line 3", '"age"'])
    assert Path("out.tsv").read_text() == "earlier"


@pytest.mark.parametrize("output", ["out.tsv", "out/"])
def test_skip_accounts_for_every_row(output):
    path = save("t.csv", with_bad_rows(40_000))
    result = ok(
        "score",
        "churn",
        path,
        "-o",
        output,
        "--on-error",
        "skip",
        "--rejects",
        "bad.csv",
        "--keep",
        "id",
    )
    rejects = pl.read_csv("bad.csv")
    assert rejects.select("file", "line", "column").rows() == [
        ("t.csv", 3, "age"),
        ("t.csv", 39_999, None),
    ]
    assert "rejected 2 of 40,000" in result.err
    scored = pl.read_csv(output if output == "out.tsv" else "out/t.scored.tsv", separator="\t")
    assert scored["id"].to_list() == [at for at in range(40_000) if at not in (1, 39_997)]


def test_every_row_bad_is_a_failure_with_its_rejects():
    path = save("t.csv", customers(4).with_columns(age=pl.lit("old")))
    refused(
        "score",
        "churn",
        path,
        "-o",
        "out.tsv",
        "--on-error",
        "skip",
        "--rejects",
        "bad.csv",
        saying="Every row",
    )
    assert pl.read_csv("bad.csv").height == 4
    assert not Path("out.tsv").exists()


def test_many_inputs_into_one_output_or_a_folder():
    first, second = (
        save("a.csv", customers(5)),
        save("b.tsv", customers(7, 1).write_csv(separator="\t")),
    )
    joined = ok("score", "churn", first, second).out.splitlines()
    ok("score", "churn", first, second, "-o", "out/")
    a, b = (Path(f"out/{stem}.scored.tsv").read_text().splitlines() for stem in "ab")
    assert joined == a + b[1:]


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["-o", "t.csv"], "input"),
        (["-o", "link.csv"], "input"),
        (["--on-error", "skip", "--rejects", "t.csv"], "input"),
        (["-o", "o.csv", "--on-error", "skip", "--rejects", "./o.csv"], "output"),
        (["--rejects", "bad.csv"], "--on-error skip"),
        (["t.tsv", "-o", "out/"], "same stem"),
        (["--keep", "prediction"], "two columns"),
        (["--skip-existing"], "-o"),
        (["--cluster", "tcp://127.0.0.1:1"], "DIR/"),
    ],
)
def test_refused_before_any_work(home, flags, saying):
    content = save("t.csv", customers(3)).read_bytes()
    os.link("t.csv", "link.csv")
    save("t.tsv", content)
    before = set(home.iterdir())
    refused("score", "churn", "t.csv", *flags, saying=saying, status=2)
    assert set(home.iterdir()) == before
    assert Path("t.csv").read_bytes() == content


def test_skip_existing_redoes_only_what_changed():
    inputs = [save(f"{stem}.csv", customers(20, seed)) for seed, stem in enumerate("abcd")]

    def redone(*flags):
        before = {path: path.stat().st_ino for path in Path("out").glob("*.tsv")}
        result = ok("score", "churn", *inputs, "-o", "out/", "--skip-existing", *flags)
        assert "Scored 80 rows" in result.err
        return sorted(
            p.name[0] for p in Path("out").glob("*.tsv") if p.stat().st_ino != before.get(p)
        )

    ok("score", "churn", *inputs[:3], "-o", "out/")
    assert redone() == ["d"]
    assert redone() == []
    times = inputs[0].stat()
    save("a.csv", inputs[0].read_bytes().replace(b"Paris", b"Paros"))
    os.utime("a.csv", ns=(times.st_atime_ns, times.st_mtime_ns))
    save("out/b.scored.tsv", "cut short")
    assert redone() == ["a", "b"]
    assert redone("--engine", "torch") == list("abcd")
    ok("decide", "churn", "--threshold", 0.3)
    assert redone("--engine", "torch") == list("abcd")
    assert redone("--engine", "torch", "--keep", "id") == list("abcd")


def test_keep_all_copies_every_column_as_typed():
    frame = customers(20).with_columns(pl.lit("x").alias("note"))
    first = save("a.csv", frame.write_csv().replace("note", "^id$", 1))
    second = save("b.csv", frame.select(frame.columns[::-1]).write_csv().replace("note", "^id$", 1))
    result = ok("score", "churn", first, second, "--keep-all").table
    assert result.columns == [*frame.columns[:-1], "^id$", "prediction", "p_leave", "p_stay"]
    assert [row[:8] for row in result.rows()] == frame.cast(pl.String).rows() * 2
    refused("score", "churn", "customers.csv", first, "--keep-all", "-o", "o.tsv", saying='"^id$"')
    clash = save("c.csv", frame.rename({"note": "Prediction"}))
    refused("score", "churn", clash, "--keep-all", saying="two columns", status=2)


def test_keep_all_numbers_the_columns_that_have_no_name():
    header, rows = customers(2).write_csv().split("\n", 1)
    path = save("t.csv", header + ",,,\n" + rows.replace("\n", ",,a,b\n"))
    found = ok("score", "churn", path, "--keep-all").table
    assert found.select("column 8", "column 9", "column 10").rows() == [(None, "a", "b")] * 2


def test_a_stamp_and_the_summary_name_the_model(home):
    fingerprint = peoplecli.info("churn").fingerprint
    for name, read in {"out.csv": pl.read_csv, "out.parquet": pl.read_parquet}.items():
        summary = ok("score", "churn", "customers.csv", "-o", name, "--stamp", "--json").json
        assert {summary["fingerprint"], *read(name)["model"]} == {fingerprint}
    cars = save("cars.csv", customers(3).with_columns(model=pl.lit("T")))
    refused("score", "churn", cars, "--keep-all", "--stamp", saying='"model"', status=2)


@pytest.mark.parametrize("output", ["out.tsv", "out/"])
def test_no_rows_fail_a_run_that_fails_on_drift(home, output):
    inputs = [save("today.csv", customers(600)), *["customers.csv"] * (output == "out/")]
    arguments = ["score", "churn", *inputs, "-o", output, "--fail-on-drift"]
    ok(*arguments)
    before = {path: path.read_bytes() for path in home.rglob("*.tsv")}
    save("today.csv", customers(1)[:0])
    refused(*arguments, saying=['no row to score in "today.csv"', "not put in place"])
    assert {path: path.read_bytes() for path in home.rglob("*.tsv")} == before


def test_a_receipt_of_an_earlier_release_still_holds():
    folder = ROOT / "tests" / "fixtures" / "format4"
    arguments = [folder / "exports" / "churn.onnx", folder / "churn.csv", "out/"]
    first = peoplecli.score(*arguments)
    receipt = Path("out/.receipts/churn.scored.tsv.json")
    released = json.loads((Path(__file__).parent / "released_receipt.json").read_text())
    # The scores' last digits, and so the output's digest, may differ between machines.
    released["output"] = json.loads(receipt.read_text())["output"]
    receipt.write_text(json.dumps(released))
    again = peoplecli.score(*arguments, skip_existing=True)
    assert (again.skipped, again.columns) == (1, first.columns)
