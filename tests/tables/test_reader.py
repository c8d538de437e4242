"""One table, saved in many ways, scores the same."""

import csv
import functools
import gzip
import unicodedata

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from peoplecli import limits
from peoplecli.errors import DataError
from tests.schema.fitting import fitted
from tests.support import as_rows, customers, delimited, ok, refused, save, train_on
from tests.tables.reading import texts

pytestmark = pytest.mark.usefixtures("home")

FRAME = customers(30, seed=1)
ROWS = as_rows(FRAME)
HEADER, *BODY = ROWS
CLEAN = delimited(ROWS)
LINES = CLEAN.splitlines(keepends=True)


def changed(column, change):
    at = HEADER.index(column)
    return [HEADER, *([*row[:at], change(row[at]), *row[at + 1 :]] for row in BODY)]


def aligned(rows, gap):
    widths = [max(map(len, column)) + gap for column in zip(*rows, strict=True)]
    return "".join("".join(map(str.rjust, row, widths)) + "\n" for row in rows)


def european(text):
    return f"{float(text):,.2f}".translate(str.maketrans(",.", ".,"))


def date_as(spelling):
    return lambda text: pl.Series([text]).str.to_datetime().dt.strftime(spelling)[0]


SAME_TABLE = {
    "tabs": delimited(ROWS, "\t"),
    "pipes": delimited(ROWS, "|"),
    "semicolons and decimal commas": delimited(
        changed("spend", lambda x: x.replace(".", ",")), ";"
    ),
    "thousands points": delimited(changed("spend", european), ";"),
    "aligned spaces": aligned(ROWS, 2),
    "single spaces and quotes": delimited(ROWS, " "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "unicode text": delimited(ROWS, "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no final newline": CLEAN.rstrip(),
    "title": "Customers by age, 2024\n\n" + CLEAN,
    "padded title": "age,,,,,,\n,,,,,,\n" + CLEAN,
    "excel hint": "sep=,\n" + CLEAN,
    "blank rows": "".join([*LINES[:5], "\n", ",,,,,,\n", "   \n", *LINES[5:], ",,,,\n\n"]),
    "comments": "".join(["# made by a job\n", *LINES[:5], "# a note, or two\n", *LINES[5:]]),
    "numpy header": "# " + delimited([row[1:] + row[:1] for row in ROWS]),
    "psql": "".join([LINES[0], "----+---\n", *LINES[1:], "(30 rows)\n"]).replace(",", "| "),
    "markdown": "".join(
        f"|{line[:-1]}|\n" for line in [LINES[0], "---," * 6 + "---\n", *LINES[1:]]
    ).replace(",", "|"),
    "ctrl-z": CLEAN + "\x1a",
    "euros": delimited(changed("spend", "{} EUR".format)),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "trailing separator on header": LINES[0].replace("\n", ",\n") + "".join(LINES[1:]),
    "repeated header": "".join([*LINES[:9], LINES[0], *LINES[9:]]),
    "header case and padding": delimited([[f" {name.upper()} " for name in HEADER], *BODY]),
    "category case and padding": delimited(changed("city", lambda x: f" {x.upper()} ")),
    "booleans as digits": delimited(changed("active", lambda x: str(int(x == "true")))),
    "all quoted": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "space after comma": CLEAN.replace(",", ", "),
    "space before quotes": delimited(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "dollars": delimited(changed("spend", lambda x: f"${float(x):,.2f}")),
    "spaced thousands": delimited(changed("spend", lambda x: f"{float(x):,}".replace(",", " "))),
    "exponents": delimited(changed("spend", lambda x: f"{float(x):.8e}")),
    "plus signs": delimited(changed("age", lambda x: f"+{x}.0")),
    "day first": delimited(changed("joined", date_as("%d/%m/%Y"))),
    "month first": delimited(changed("joined", date_as("%-m/%-d/%y"))),
    "month names": delimited(changed("joined", date_as("%b %d, %Y"))),
    "timestamps": delimited(changed("joined", date_as("%Y-%m-%dT00:00:00+01:00"))),
    "reversed columns": delimited([row[::-1] for row in ROWS]),
    "extra column": delimited([[*ROWS[0], "note"], *([*row, 'a, "b"\nc'] for row in BODY)]),
    "inch marks": "".join(line.replace("\n", ',24" screen\n') for line in LINES),
    "pandas index": delimited([["", *HEADER], *([at, *row] for at, row in enumerate(BODY))]),
    "row names": delimited([HEADER, *([str(at), *row] for at, row in enumerate(BODY, 1))]),
    "no target": delimited([row[:-1] for row in ROWS]),
    "junk target": delimited(changed("churn", lambda x: "?!")),
    "gzip": gzip.compress(CLEAN.encode()),
}


def scored(path, *flags, stdin=None):
    return ok("score", "churn", path, "--keep", "id", *flags, stdin=stdin).out


@pytest.fixture(scope="module")
def expected(trained):
    out = scored("-", "--home", trained, stdin=CLEAN.encode())
    assert len(out.splitlines()) == len(ROWS)
    return out


@pytest.mark.parametrize("way", SAME_TABLE)
def test_scores_as_the_clean_file(way, expected):
    assert scored(save("table.txt", SAME_TABLE[way])) == expected


@functools.cache
def learnt(content):
    """All that a network is given: in training, and then from the clean file."""
    found = fitted(save("t.txt", content), target="churn", ignore=("id",))
    training = found.schema.examples(found.dataset, np.arange(len(BODY)))
    names = [column.name.strip().lower() for column in found.schema.in_row_order]
    return training.targets.tolist(), *(
        dict(zip(names, map(list, rows.columns), strict=True))
        for rows in (training.rows, found.read(save("clean.csv", CLEAN))[0])
    )


@pytest.mark.parametrize(
    "way", [way for way in SAME_TABLE if "target" not in way and way != "numpy header"]
)
def test_trains_as_the_clean_file(way):
    if way == "booleans as digits":
        assert learnt(SAME_TABLE[way])[2]["active"] == (FRAME["active"] == "true").to_list()
    else:
        assert learnt(SAME_TABLE[way]) == learnt(CLEAN)


def test_stdin(expected):
    assert scored(save("clean.csv", CLEAN)) == expected
    assert scored("-", stdin=gzip.compress(CLEAN.encode())) == expected


def test_parquet_with_typed_columns(expected):
    typed = FRAME.with_columns(
        pl.col("joined").str.to_date(),
        pl.col("active") == "true",
        pl.col("city").cast(pl.Categorical),
    )
    typed.write_parquet(path := save("t[1].parquet", ""))
    assert scored(path) == expected
    assert scored("-", stdin=path.read_bytes()) == expected


def test_workbook_with_a_title_and_a_second_sheet(expected):
    typed = FRAME.with_columns(pl.col("joined").str.to_date(), pl.col("active") == "true")
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet("Notes").write("A1", "age")
        typed.write_excel(book, "Customers", position="B3")
        book.get_worksheet_by_name("Customers").write("B1", "Our customers")
        typed.head(2).write_excel(book, "Few")
    assert scored("t.xlsx") == expected
    assert scored("t.xlsx", "--sheet", "Few").splitlines() == expected.splitlines()[:3]


def test_workbook_keeps_small_numbers_and_names_the_row():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([[*HEADER, "x"], [*BODY[0], 1.5e-12]], 2):
            sheet.write_row(at, 0, row)
        sheet.write_row(4, 0, ["a", "4O", *BODY[0][2:]])
    refused("score", "churn", "t.xlsx", saying=["row 5", "4O"])
    kept = ok("score", "churn", "t.xlsx", "--keep", "x", "--on-error", "skip").table["x"]
    assert float(kept[0]) == 1.5e-12


def test_a_number_cell_is_never_regrouped_by_decimal_commas():
    def with_values(*pairs):
        rows = [dict(zip(HEADER, BODY[0], strict=True), age=a, spend=s).values() for a, s in pairs]
        return [HEADER, *map(list, rows)]

    def workbook(*pairs):
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(with_values(*pairs)):
                sheet.write_row(at, 0, row)
        return "t.xlsx"

    clean = save("t.csv", delimited(with_values((30.125, 40.5), (30, 1234))))
    assert scored(workbook((30.125, "40,5"), (30, "1.234"))) == scored(clean)
    expected = scored(save("t.csv", delimited(with_values((30.125, 40), (30.5, 40)))))
    assert scored(workbook((30.125, 40), ("30,5", 40))) == expected
    assert scored(workbook((30.125, 40), (30.5, 40)), "--decimal", ",") == expected
    assert "as in training" in ok("score", "churn", workbook((30.125, 40), ("1,234", 40))).err


def test_no_header_needs_columns(expected):
    path = save("t.csv", "".join(LINES[1:]))
    refused("score", "churn", path, saying=["no header", "--columns"])
    refused("train", "m", "--data", path, "--target", BODY[0][-1], saying="--columns")
    assert scored(path, "--columns", ",".join(HEADER)) == expected
    assert scored(save("t.csv", CLEAN), "--columns", ",".join(HEADER)) == expected


def test_a_target_may_hold_its_own_name():
    frame = FRAME.with_columns(pl.col("churn").replace("leave", "churn"))
    assert "on 30 rows" in train_on(frame, "--holdout", 0).err


def test_a_row_that_starts_with_a_hash_is_data():
    result = ok(
        "score", "churn", save("t.csv", delimited(changed("id", "#{}".format))), "--keep", "id"
    )
    assert result.table["id"].to_list() == [f"#{row[0]}" for row in BODY]


def test_a_row_that_looks_compressed_is_text():
    assert (
        ok("score", "churn", save("t.csv", delimited(changed("id", "x^{}".format)))).table.height
        == 30
    )


@pytest.mark.parametrize(("row", "found"), [(BODY[0][:-1], 6), ([*BODY[0], "x"], 8)])
def test_wrong_number_of_fields(row, found):
    path = save("t.csv", delimited([*ROWS[:4], row, *ROWS[4:]]))
    refused("score", "churn", path, saying=["t.csv, line 5", f"found {found} fields, expected 7"])


def test_a_short_and_a_long_row_do_not_cancel():
    path = save("t.csv", delimited([*ROWS[:4], BODY[0][:-1], [*BODY[0], "x"], *ROWS[4:]]))
    refused("score", "churn", path, saying="line 5")


@pytest.mark.parametrize("closing", ["plain", '24"', '"again'])
@pytest.mark.parametrize("distance", [1, 5])
def test_stray_quotes_never_swallow_rows(closing, distance):
    notes = ["note", *["plain"] * len(BODY)]
    notes[3], notes[3 + distance] = '"opens', closing
    path = save(
        "t.csv", "".join(f"{line[:-1]},{note}\n" for line, note in zip(LINES, notes, strict=True))
    )
    refused("score", "churn", path, saying=["line 4", "quote"])
    result = ok("score", "churn", path, "--on-error", "skip", "--rejects", "bad.tsv")
    assert result.table.height + pl.read_csv("bad.tsv", separator="\t").height == len(BODY)


def test_missing_and_repeated_columns_are_named():
    refused("score", "churn", save("t.csv", FRAME.drop("age")), saying='"age"')
    refused(
        "score",
        "churn",
        save("t.csv", delimited([[*HEADER, "age"], *([*r, "1"] for r in BODY)])),
        saying=['"age"', "repeated"],
    )


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (b"", "empty"),
        (b"\n\n", "empty"),
        (bytes(range(256)) * 20, "binary"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-30], "gzip"),
        (b"PAR1\x15\x04 cut short", "damaged"),
        (b"PK\x03\x04 cut short", "workbook"),
    ],
    ids=["empty", "blank", "binary", "gzip", "parquet", "xlsx"],
)
def test_not_a_table(content, saying):
    refused("score", "churn", save("t.csv", content), saying=["t.csv", saying])


def test_no_file_a_folder_and_a_header_alone():
    refused("score", "churn", "absent.csv", saying=["absent.csv", "does not exist"])
    refused("score", "churn", "models", saying="folder")
    assert ok("score", "churn", save("t.csv", LINES[0])).out == "prediction\tp_leave\tp_stay\n"
    refused("train", "m", "--data", "t.csv", "--target", "churn", saying="no rows")


def test_an_ascii_start_does_not_settle_the_encoding():
    frame = customers(40_000).sort(pl.col("city") == "Köln")
    clean = scored(save("a.csv", frame))
    assert scored(save("b.csv", frame.write_csv().encode("cp1252"))) == clean


def test_limits_are_refused():
    refused(
        "score",
        "churn",
        save("t.csv", LINES[0] + "x" * (limits.LINE_BYTES + 9)),
        saying=["line 2", "limit"],
    )
    wide = ",".join(f"c{at}" for at in range(limits.COLUMNS + 5)) + "\n"
    refused("score", "churn", save("t.csv", wide * 3), saying=["columns", "limit"])


@pytest.mark.parametrize(
    ("n_lines", "end", "cause"), [(170, '"', "limit of 16 MB"), (9, "", "field ends")]
)
def test_a_quoted_value_past_the_limit_is_called_so(n_lines, end, cause):
    note = ("a" * 100_000 + "\n") * n_lines
    with pytest.raises(DataError, match=f"line 3.*{cause}"):
        texts(save("t.csv", f'x,note\n1,a\n2,"{note}{end}\n3,b\n'), "x")


def test_a_workbook_is_judged_by_its_unpacked_size(monkeypatch):
    FRAME.write_excel("t.xlsx")
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 10_000)
    refused("score", "churn", "t.xlsx", saying="unpacked")


def test_unquoted_thousands_are_not_taken_for_row_names():
    path = save("t.csv", "age,spend,city,active,joined\n30,40,000,Paris,true,2022-01-01\n")
    refused("score", "churn", path, saying=["line 2", "found 6 fields, expected 5"])
    assert (
        "first field is its name"
        in ok("score", "churn", save("t.csv", SAME_TABLE["row names"])).err
    )


def test_columns_neither_eats_a_header_nor_drops_a_sparse_row():
    names = ["--columns", "a,b,c,d,e,f,g"]
    refused("train", "m", "--data", "customers.csv", "--target", "g", *names, saying="header")
    path = save("t.csv", "first,,,,,,\n" + "".join(LINES[1:]))
    assert ok("score", "churn", path, "--columns", ",".join(HEADER)).table.height == 31


def test_rows_above_the_header_are_no_title():
    refused(
        "score", "churn", save("t.csv", "".join(sorted(LINES))), saying="first row looks like data"
    )


def test_a_name_may_start_with_a_hash():
    assert "\n# visits " in train_on(FRAME.drop("id").rename({"age": "# visits"})).err


def test_parquet_text_stored_as_binary(expected):
    FRAME.cast({"id": pl.Binary, "city": pl.Binary}).write_parquet("t.parquet")
    assert scored("t.parquet") == expected
