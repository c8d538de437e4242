"""Which rows and columns of a file or a sheet are the table."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from peoplecli.errors import DataError
from peoplecli.tables import margins
from tests.support import delimited, save
from tests.tables.reading import notes, texts

HEADER = ["town", "staff", "sales"]
BODY = [[["ash", "birch", "cedar"][at % 3], 3 + at % 7, 100 + 7.25 * at] for at in range(90)]
STAFF = sum(row[1] for row in BODY)
SALES = sum(row[2] for row in BODY)


def as_csv(rows):
    width = max(map(len, rows))
    return save("t.csv", delimited([[*row, *[""] * (width - len(row))] for row in rows]))


def as_ragged_csv(rows):
    return save("t.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))


def as_sheet(rows):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(rows):
            sheet.write_row(at, 0, row)
    return "t.xlsx"


def read(path, **options):
    columns = texts(path, **options)
    return [
        [town, int(staff), float(sales)]
        for town, staff, sales in zip(*(columns[name] for name in HEADER), strict=True)
    ]


@pytest.mark.parametrize("write", [as_csv, as_ragged_csv, as_sheet])
@pytest.mark.parametrize(
    "footer",
    [
        [["Total", STAFF, SALES]],
        [["Všechna města", STAFF, round(SALES)]],
        [[], ["", "", SALES]],
        [["All", round(STAFF / 90, 3), SALES]],
        [["Total", STAFF, SALES], ["Average", round(STAFF / 90, 1), SALES / 90]],
        [["Insgesamt", STAFF, SALES], [], ["Quelle: Amt für Statistik"]],
        [["Source: our survey, 2023"]],
        [["Sum:", STAFF, SALES], ["Count", 90, 90], ["Max", 9, 745.25]],
        [["Provisional figures"]],
        [["Page 1 of 1"]],
        [["Prepared by:", "Ann Lee"]],
        [["Report generated on 2024-03-01"]],
        [["Confidential"]],
        [["Acme Ltd Confidential"]],
        [["DRAFT"]],
        [[], ["Confidential"]],
        [[], ["Special value"], [":", "not available"]],
        [["__________"], ["© Statistisches Amt"]],
        [[], ["Footnotes"], ["1) Provisional"]],
        [[], ["These figures are rounded to the nearest quarter"]],
    ],
)
def test_totals_and_notes_under_a_table_are_passed_over(write, footer):
    path = write([HEADER, *BODY, *footer])
    assert read(path) == BODY
    assert "passed over" in notes(path)


@pytest.mark.parametrize("write", [as_csv, as_sheet])
def test_a_total_may_come_first(write):
    assert read(write([HEADER, ["Nation", STAFF, SALES], *BODY])) == BODY


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize(
    "last",
    [
        ["Total", 4, 310.0],
        ["ash", STAFF, SALES],
        ["damson", 4, SALES],
        ["damson", 9_000, 1e6],
        ["Max", 9, 745.25],
    ],
)
def test_a_row_of_data_is_no_total(write, last):
    assert read(write([HEADER, *BODY, last])) == [*BODY, last]


@pytest.mark.parametrize(
    "rows",
    [
        [["a", 1], ["b", 1], ["c", 1], ["d", 1], ["e", 1], ["f", 5]],
        [*([f"2024-01-{day:02}", 111] for day in range(1, 10)), ["2024-01-10", 999]],
        [["Ann Lee", 1], ["Bo Ek", 2], ["Cy Orr", 4], [], ["Mary Ann Smith", ""]],
        [["it came late and broken", 1], ["good", 5], ["poor", 2], ["Update: it works", ""]],
        [["a", 1], ["b", 5], ["c", 2], ["?", ""]],
        [["fine", 1], ["good", 5], ["poor", 3], ["overall good", 3]],
        [[f"dish {at}", 2**at] for at in range(11)],
        [["good", 2], ["poor", 4], ["fine", 3], ["average", 3]],
        [["it came late and broken", 1], ["good", 5], ["poor", 2], [":-)))", ""]],
        [["it came late and broken", 1], ["good", 5], ["poor", 2], ["Printed on thin paper", ""]],
        [["Re: hello", 1], ["hi", 2], ["bye", 4], ["Re: bye", ""]],
    ],
)
def test_a_last_row_that_may_be_data_is_kept(rows):
    assert len(texts(as_csv([["name", "n"], *rows]))["name"]) == len(list(filter(None, rows)))


@pytest.mark.parametrize("write", [as_csv, as_sheet])
def test_subtotals_are_passed_over(write):
    groups = [BODY[at::3] for at in range(3)]
    rows = [HEADER]
    for group in groups:
        rows += [*group, [f"{group[0][0]} Total", "", sum(row[2] for row in group)]]
    path = write([*rows, ["Grand Total", "", SALES]])
    assert read(path) == [row for group in groups for row in group]
    assert "4 total rows" in notes(path)


def with_subtotals(groups, label):
    rows = [HEADER]
    for at, group in enumerate(groups):
        rows += [*group, [label.format(at), "", sum(row[2] for row in group)]]
    return rows


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize("label", ["Zone {} Total", "Subtotal"])
@pytest.mark.parametrize("size", [9, 450])
def test_subtotals_in_many_blocks(write, label, size, monkeypatch):
    monkeypatch.setattr(margins, "KEPT_CELLS", 2_000)
    rows = BODY * 15
    groups = [rows[at : at + size] for at in range(0, len(rows), size)]
    assert read(write(with_subtotals(groups, label)), block_bytes=3_000) == rows


def test_a_subtotal_of_one_row():
    groups = [BODY[:1], BODY[1:40], BODY[40:41], BODY[41:]]
    assert read(as_csv(with_subtotals(groups, "Total {}"))) == BODY


def test_subtotals_of_one_name_leave_a_label_empty():
    rows = [["item", *HEADER]]
    for group in (BODY[:45], BODY[45:]):
        rows += [*(["nails", *row] for row in group), ["", "Total", "", sum(r[2] for r in group)]]
    assert read(as_csv(rows)) == BODY


def test_a_dated_series_of_totals_is_data():
    rows = [["day", "region", *HEADER]]
    for day, group in [("2024-01-01", BODY[:45]), ("2024-01-02", BODY[45:])]:
        rows += [[day, "north", *row] for row in group]
        rows.append([day, "", "Total", "", sum(row[2] for row in group)])
    assert texts(as_csv(rows))["town"].count("Total") == 2


def test_names_with_a_word_for_a_total_are_data():
    rows = [[f"Total Care {at}" if at % 3 == 2 else "soap", 1 + at % 5, 2.5] for at in range(900)]
    assert read(as_csv([HEADER, *rows]), block_bytes=3_000) == rows


@pytest.mark.parametrize("first", ["2024-01-{:02}", "C{:03}"])
def test_a_word_under_dates_or_codes_is_a_note(first):
    rows = [[first.format(at), *row[1:]] for at, row in enumerate(BODY[:28], 1)]
    assert read(as_csv([HEADER, *rows, ["Restricted"]])) == rows


def test_a_date_and_a_stamp_around_a_table_of_words():
    rows = [[f"this is message number {at}", town] for at, (town, _, _) in enumerate(BODY)]
    path = as_csv([["Report date", "2024-03-01"], ["text", "town"], *rows, ["Confidential"]])
    assert texts(path) == {"text": [row[0] for row in rows], "town": [row[1] for row in rows]}


def test_a_header_of_two_rows_above_words():
    rows = [[at, f"ann {at}", f"lee {at}", at % 2] for at in range(9)]
    path = as_sheet([["id", "Name", "", "y"], ["", "first", "last", ""], *rows])
    assert list(texts(path)) == ["id", "first", "last", "y"]


def test_a_total_may_hold_a_ratio():
    rows = [[f"land {at}", 1_000 + 37 * at, 3.5 + at % 5] for at in range(16)]
    assert read(as_csv([HEADER, *rows, ["Deutschland", 20_440, 5.1]])) == rows


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize("label", ["", "Balance"])
def test_a_total_of_signed_amounts(write, label):
    rows = [
        [town, staff * (-1) ** at, sales * (-1) ** at]
        for at, (town, staff, sales) in enumerate(BODY)
    ]
    total = [label, "", sum(row[2] for row in rows)]
    assert read(write([HEADER, *rows, total])) == rows
    assert read(write([HEADER, total, *rows])) == rows


@pytest.mark.parametrize(
    "amounts", [[120.25, 50, -50, 300, -300, 120.25], [9, -4, 7, -12, 30, -8, 1, 23]]
)
def test_a_signed_amount_may_equal_the_sum_by_chance(amounts):
    rows = [[f"entry {at}", amount] for at, amount in enumerate(amounts)]
    assert len(texts(as_csv([["name", "n"], *rows]))["name"]) == len(rows)


@pytest.mark.parametrize("town", ["damson", "Newcastle upon Tyne", "New town", "Zone 9"])
def test_a_last_row_with_only_a_name_is_kept(town):
    assert texts(as_csv([HEADER, *BODY, [town]]))["town"][-1] == town
    assert "line 92 looks like a note" in notes("t.csv")


@pytest.mark.parametrize("title", ["Sales by town, 2023", "Sales, costs, and staff"])
@pytest.mark.parametrize("width", [2, 3])
def test_a_title_may_have_commas(title, width):
    path = as_ragged_csv([[title], *(row[:width] for row in [HEADER, *BODY])])
    assert list(texts(path)) == HEADER[:width]


@pytest.mark.parametrize("header", ["town,sales", '"town, state",sales'])
def test_a_first_row_with_a_word_for_a_number_is_no_header(header):
    path = as_ragged_csv([[header], ["elm", "withheld"], *(row[::2] for row in BODY)])
    assert texts(path)["sales"][0] == "withheld"


def test_a_last_row_whose_status_is_a_stamp_is_kept():
    rows = [[f"C{at}", *row, "Paid"] for at, row in enumerate(BODY)]
    path = as_csv([["id", *HEADER, "status"], *rows, ["C90", "", "", "", "Draft"]])
    assert texts(path)["status"][-1] == "Draft"


def test_a_product_named_total_may_have_one_number_that_is_a_sum():
    rows = [[town, int(at in (7, 40)), sales] for at, (town, _, sales) in enumerate(BODY)]
    rows.append(["Colgate Total", 2, 120.5])
    assert read(as_csv([HEADER, *rows])) == rows


@pytest.mark.parametrize("blank", ["", "NA"])
@pytest.mark.parametrize("names", [["note", "note"], ["note", ""]])
def test_a_sparse_first_row_is_no_second_header(names, blank):
    rows = [[f"C{at}", "", "", staff, sales] for at, (_, staff, sales) in enumerate(BODY)]
    path = as_csv([["id", *names, "staff", "sales"], ["first", "", "", blank, blank], *rows])
    assert texts(path)["id"][0] == "first"


@pytest.mark.parametrize("write", [as_csv, as_sheet])
def test_a_named_column_of_scattered_values_may_follow_an_empty_one(write):
    rows = [[*row, "", "" if at % 7 else 5] for at, row in enumerate(BODY)]
    assert texts(write([[*HEADER, "", "discount"], *rows]))["discount"].count("5") == 13


def test_a_row_that_was_cut_short_is_still_an_error():
    with pytest.raises(DataError, match="line 92: found 1 field"):
        texts(as_ragged_csv([HEADER, *BODY, ["bir"]]))


def test_a_total_with_decimal_commas():
    text = "a;b\nx;400,5\ny;300,25\nz;500\nw;20\nAlle;1.220,75\n"
    assert texts(save("t.csv", text))["a"] == list("xyzw")


@pytest.mark.parametrize("kept_cells", [6_000, 1_000_000])
def test_a_total_under_many_blocks(kept_cells, monkeypatch):
    monkeypatch.setattr(margins, "KEPT_CELLS", kept_cells)
    path = as_csv([HEADER, *BODY * 50, ["", 50 * STAFF, 50 * SALES]])
    assert read(path, block_bytes=5_000) == BODY * 50


def test_a_marked_total_row_need_not_add_up():
    columns = [{"header": name} for name in HEADER]
    columns[2] |= {"total_function": "max", "total_value": 745.25}
    with xlsxwriter.Workbook("t.xlsx") as book:
        table = {"data": BODY, "total_row": True, "columns": columns}
        book.add_worksheet().add_table(0, 0, len(BODY) + 1, 2, table)
    assert read("t.xlsx") == BODY


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize(("gap", "first"), [([""], 0), ([""], 1), ([""], 5), ([], 5)])
def test_notes_beside_a_table_are_left_out(write, gap, first):
    rows = [["Sales by town", "", ""], HEADER, *BODY, ["", "", ""]]
    for at in (first, first + 1, -1):
        rows[at] = [*rows[at], *gap, f"Ask about row {at}"]
    assert read(write(rows)) == BODY
    assert not any(texts(write(rows)).get("", ()))


@pytest.mark.parametrize("write", [as_csv, as_ragged_csv, as_sheet])
@pytest.mark.parametrize(
    "title",
    [
        [["Topic", "tools"], ["Unit", "kg"], []],
        [["Topic: tools"], []],
        [["Tools"]],
        [["Unit", "kg"], []],
        [["Tools"], ["2024"], []],
        [["Report date", "2024-03-01"]],
        [["Stand", "01.03.2024"]],
        [["Year", "2024"]],
        [["Region:", "North"], ["Created by", "Ann Lee"], ["Rows", 90]],
    ],
)
def test_a_title_above_two_columns(write, title):
    path = write([*title, ["town", "sales"], *(row[::2] for row in BODY)])
    assert list(texts(path)) == ["town", "sales"]


@pytest.mark.parametrize(
    "periods", ["2021 2022 2023", "2023-01 2023-02 2023-03", "1/22/20 1/23/20 1/24/20"]
)
def test_periods_may_name_columns(periods):
    rows = [[town, "", 1990 + 9 * at, sales] for at, (town, _, sales) in enumerate(BODY)]
    path = as_csv([["town", *periods.split()], *rows])
    assert list(texts(path))[1:] == periods.split()
    with pytest.raises(DataError, match="no column") as caught:
        texts(path, "date")
    assert "reshape" in caught.value.hint


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize(
    "units",
    [
        ["", "kg", "EUR"],
        ["", "(cm)", ""],
        ["", "(persons)", ""],
        ["Unit", "persons", "1000 €"],
        ["-", "-", "[m/s]"],
    ],
)
def test_a_row_of_units_is_passed_over(write, units):
    path = write([HEADER, units, *BODY])
    assert read(path) == BODY
    assert "1 unit row" in notes(path)


@pytest.mark.parametrize(
    "first", [["elm", "(D)", "n/a"], ["ash", "kg", ""], ["elm", "", "75 EUR"], ["elm", "m", ""]]
)
def test_a_first_row_with_words_for_numbers_is_no_row_of_units(first):
    assert len(texts(as_csv([HEADER, first, *BODY]))["town"]) == len(BODY) + 1


@pytest.mark.parametrize("write", [as_csv, as_sheet])
@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        ("town,In,,Out,", ",Q1,Q2,Q1,Q2", "town,In Q1,In Q2,Out Q1,Out Q2"),
        (",In,,Out,", "town,2022,2023,2022,2023", "town,In 2022,In 2023,Out 2022,Out 2023"),
        (",2022,,2023,", "town,n,sum,n,sum", "town,2022 n,2022 sum,2023 n,2023 sum"),
        ("town,In,,staff,y", ",web,shop,,", "town,web,shop,staff,y"),
        ("Place,In,,Out,Result", "town,web,shop,staff,y", "town,web,shop,staff,y"),
    ],
)
def test_a_header_of_two_rows(write, upper, lower, names):
    rows = [[town, staff, sales, 2015, staff] for town, staff, sales in BODY]
    path = write([["Our towns"], upper.split(","), lower.split(","), *rows])
    assert list(texts(path)) == names.split(",")
    assert texts(path, "town") == {"town": [row[0] for row in BODY]}
    assert "the header spans 2" in notes(path) or "2 title lines" in notes(path)


@pytest.mark.parametrize("path", ["t.csv", "t.xlsx"])
def test_pandas_columns_of_two_levels(path):
    frame = pd.DataFrame(BODY, columns=HEADER).groupby("town").agg(["min", "max"])
    (frame.to_csv if path == "t.csv" else frame.to_excel)(path)
    columns = texts(path)
    assert list(columns) == ["town", "staff min", "staff max", "sales min", "sales max"]
    assert columns["town"] == ["ash", "birch", "cedar"]


def test_a_merged_cell_fills_its_rows():
    index = pd.MultiIndex.from_product([["n", "s"], ["ash", "elm"], range(3)], names=list("abc"))
    frame = pd.DataFrame({"y": np.arange(12) % 5}, index=index)
    frame.to_excel("t.xlsx")
    assert texts("t.xlsx") == frame.reset_index().astype(str).to_dict("list")


def test_broken_print_titles_do_no_harm():
    with xlsxwriter.Workbook("plain.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1])
        sheet.repeat_rows(0)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w") as broken:
        for name in plain.namelist():
            broken.writestr(name, plain.read(name).replace(b"Sheet1!$1:$1", b"#N/A"))
    assert texts("t.xlsx") == {"x": ["1"]}
