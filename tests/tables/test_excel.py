import datetime as dt
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter

from peoplecli.errors import DataError
from peoplecli.events import silent
from peoplecli.tables.numbers import read_numbers
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.tables.reading import floats, notes, texts

TABLE = [["age", "renewed"], [30, "yes"], [41, "no"]]


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save("t.xlsx")
    return "t.xlsx"


def column(*cells):
    return workbook(data=[["x", "other"], *([cell, "a"] for cell in cells)])


def test_cells_read_as_a_csv_would_hold_them():
    cells = {
        30.125: "30.125",
        71170.15: "71170.15",
        30: "30",
        "007": "007",
        True: "true",
        dt.time(8, 30): "08:30:00",
        dt.timedelta(hours=27, minutes=5): "27:05:00",
        dt.datetime(2024, 1, 31): "2024-01-31",
        dt.datetime(2024, 1, 31, 15, 4): "2024-01-31 15:04:00",
        "two_x000D_\nlines": "two\nlines",
        '"open\tquote': '"open\tquote',
    }
    assert texts(column(*cells), "x") == {"x": list(cells.values())}


@pytest.mark.parametrize("cell", ["#DIV/0!", "#REF!", "=1+2"])
def test_a_failed_formula_is_an_error_with_its_row(cell):
    path = workbook(data=[["x", "note"], [1, "two\nlines"], [], [cell, "b"]])
    with pytest.raises(DataError, match='row 4: "x"') as caught:
        floats(path, "x")
    assert cell in str(caught.value)
    assert texts(path, "note") == {"note": ["two\nlines", "b"]}


def test_a_formula_gives_its_stored_result():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_formula(1, 0, "=1+2", value=3)
    assert floats("t.xlsx", "x") == [3]


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_number_cells_do_not_settle_a_text_cell(decimal, value):
    path = column(0.5, 30.125, "1,234")
    with pytest.raises(DataError, match=r"row 4.*decimal="):
        floats(path, "x")
    assert floats(path, "x", decimal=decimal) == [0.5, 30.125, value]
    with open_table(path, ReadOptions(), ["x"]) as table:
        cells = table.read_all([0], silent).cells[0]
    assert read_numbers(cells, None).doubtful.tolist() == [False, False, True]
    assert read_numbers(cells, decimal).values.tolist() == [0.5, 30.125, value]


@pytest.mark.parametrize(
    "dictionary",
    [
        [["age", "In years"], ["renewed", "Whether they renewed"], ["visits", "Last year"]],
        [["renewed", "Whether they renewed"], ["age", "In years"], ["visits", "Last year"]],
        [["Name", "Type"], ["renewed", "text"], ["age", "number"], ["visits", "number"]],
    ],
)
def test_a_data_dictionary_is_not_the_table(dictionary):
    path = workbook(about=dictionary, data=TABLE)
    assert texts(path, "renewed") == {"renewed": ["yes", "no"]}
    assert 'read sheet "data"' in notes(path, "renewed")


def test_a_visible_sheet_comes_before_a_hidden_one():
    path = workbook(hidden=["old"], old=[TABLE[0], [99, "no"]], new=TABLE)
    assert floats(path, "age") == [30, 41]
    assert floats(path, "age", sheet="old") == [99]
    assert floats(workbook(hidden=["data"], data=TABLE, cover=[["Hello"]]), "age") == [30, 41]


def test_strict_open_xml():
    usual = rb"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/"
    with zipfile.ZipFile(workbook(data=TABLE)) as book, zipfile.ZipFile("s.xlsx", "w") as strict:
        for name in book.namelist():
            strict.writestr(
                name, re.sub(usual, rb"http://purl.oclc.org/ooxml/\1/", book.read(name))
            )
    assert floats("s.xlsx", "age") == [30, 41]


def test_inline_text_and_cells_without_addresses():
    text = "<r><t>To</t></r><r><rPr><b/></rPr><t>kyo</t></r><rPh><t>guide</t></rPh>"
    row = f'<row><c><v>7</v></c><c t="inlineStr"><is>{text}</is></c></row></sheetData>'
    with zipfile.ZipFile(workbook(data=TABLE)) as book, zipfile.ZipFile("s.xlsx", "w") as longer:
        for name in book.namelist():
            longer.writestr(name, book.read(name).replace(b"</sheetData>", row.encode()))
    assert texts("s.xlsx") == {"age": ["30", "41", "7"], "renewed": ["yes", "no", "Tokyo"]}


def test_a_row_of_totals_is_named():
    assert "row 4 looks like a row of totals" in notes(workbook(data=[*TABLE, ["Total", 2]]))


def test_survey_rows_and_skip_rows():
    rows = [["id", "age", "y"], [None, None, "Response"], [1, 30, "a"], [2, 31, "b"]]
    assert floats(workbook(data=rows), "age") == [30, 31]
    assert floats(workbook(data=rows), "age", skip_rows=2) == [31]


@pytest.mark.parametrize("value", [None, "note"])
def test_a_far_cell_counts_only_if_it_is_filled(value):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(TABLE):
            sheet.write_row(at, 0, row)
        sheet.write("XFD1048576", value, book.add_format({"bold": True}))
    if value is None:
        assert floats("t.xlsx", "age") == [30, 41]
    else:
        with pytest.raises(DataError, match="limit"):
            floats("t.xlsx", "age")
