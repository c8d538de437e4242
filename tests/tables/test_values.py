from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from peoplecli.errors import DataError
from peoplecli.tables.dates import DATE_HINT, read_dates
from peoplecli.tables.numbers import read_numbers
from tests.schema.fitting import fitted
from tests.support import customers, ok, refused, save, train_on


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$40,000", 40_000),
        ("-$1,200.50", -1_200.5),
        ("40 000", 40_000),
        ("40\u00a0000,5", 40_000.5),
        ("1'234.5", 1_234.5),
        ("1.234,5 €", 1_234.5),
        ("1,234,567", 1_234_567),
        ("12,34,567", 1_234_567),
        ("0,123", 0.123),
        ("1.234", 1.234),
        ("1e3", 1_000),
        ("+1", 1),
        (" 7 ", 7),
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("\u22123", -3),
        ("15%", 0.15),
        (" $-   ", 0),
        (" $(1,234.56)", -1_234.56),
        ("$ (1,234.56) ", -1_234.56),
        ("($1,234.56)", -1_234.56),
        ("$1,234.56-", -1_234.56),
        ("1.234,56- €", -1_234.56),
        ("(1.234,56 €)", -1_234.56),
        ("- 5 €", -5),
        ("(15%)", -0.15),
        ("R$ 2,50", 2.5),
    ],
)
def test_number_spellings(text, value):
    assert read_numbers(pl.Series([text]), None).values[0] == value


@pytest.mark.parametrize(
    "text", ["4O", "1,2,3", "1.2.3", "1 2", "--1", "inf", "1e999", "$", "-", "2²"]
)
def test_not_numbers(text):
    assert read_numbers(pl.Series([text]), None).bad.all()


def test_missing_numbers():
    parsed = read_numbers(pl.Series(["NA", "N/A", "NaN", "null", "?", " ", "", None]), None)
    assert np.isnan(parsed.values).all()
    assert not parsed.bad.any()


def test_two_decimal_marks_in_one_column_are_an_error():
    assert read_numbers(pl.Series(["1.5", "2.5", "3,5"]), None).bad.tolist() == [False, False, True]


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("$1.234", ";")])
def test_a_mark_that_training_and_the_dialect_dispute_needs_the_flag(home, cell, separator):
    def file(spend):
        frame = customers(1).with_columns(spend=pl.lit(spend))
        return save("t.csv", frame.write_csv(separator=separator))

    expected = ok("score", "churn", file("1234")).out
    refused("score", "churn", file(cell), saying=["line 2", cell, "--decimal"])
    assert ok("score", "churn", file(cell), "--decimal", ",").out == expected
    remembered = ok("score", "churn", save("t.tsv", file("1,234").read_text().replace(";", "\t")))
    assert remembered.out == expected
    assert 'with the decimal mark ".", as in training' in remembered.err


def test_a_neighbouring_column_settles_the_mark(home):
    def scores(age, spend):
        frame = customers(1).with_columns(age=pl.lit(age), spend=pl.lit(spend))
        return ok("score", "churn", save("t.tsv", frame.write_csv(separator="\t"))).out

    assert scores("41,5", "40.000") == scores("41.5", "40,000") == scores("41.5", "40000")


def test_types_come_from_the_whole_column():
    def ending_in(cell):
        frame = customers(5_001)
        return frame.with_columns(frame["age"].cast(pl.String).scatter(5_000, cell))

    assert "age     number" in train_on(ending_in("41.5"), "--epochs", 1).err
    arguments = ["train", "m", "--data", save("t.csv", ending_in("4O")), "--target", "churn"]
    refused(*arguments, saying=["line 5002", '"age"', '"4O"'])


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 15:04:00",
        "2024-01-31T15:04:00.000Z",
        "2024-01-31 16:04:00+01",
        "2024/1/31 15:04",
        "31/01/2024 15:04",
        "1/31/24 3:04 PM",
        "31.01.2024 15:04",
        "31-Jan-24 15:04",
        "January 31st, 2024 15:04",
        "Wed, 31 Jan 2024 10:04:00 -0500",
        "31jan2024 15:04:00",
        "31JAN24:15:04:00",
        "31JAN24:15:04",
        "2024-01-31 15:04:00 +0000 UTC",
        "2024-01-31 16:04:00.000 +0100 CET m=+0.001",
        "Wed Jan 31 15:04:00 UTC 2024",
        "Wed Jan 31 2024 16:04:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_date_spellings(text):
    expected = datetime(2024, 1, 31, 15, 4, tzinfo=UTC).timestamp()
    assert read_dates(pl.Series([text]), None, in_utc=True).values[0] == expected


@pytest.mark.parametrize("text", ["4 Sept 2022", "Sept. 4, 2022", "04sep2022", "4 September 2022"])
def test_september(text):
    expected = datetime(2022, 9, 4, tzinfo=UTC).timestamp()
    assert read_dates(pl.Series([text]), None).values[0] == expected
    assert pl.Series([text]).str.contains(DATE_HINT).all()


@pytest.mark.parametrize("text", ["1.2.10", "2024-13-01", "31/02/2024", "45000", "soon"])
def test_not_dates(text):
    assert read_dates(pl.Series([text]), None).bad.all()


def test_doubtful_dates_need_the_flag(home):
    def file(joined):
        return save("t.csv", customers(1).with_columns(joined=pl.lit(joined)))

    expected = ok("score", "churn", file("2022-02-01")).out
    refused("score", "churn", file("01/02/2022"), saying="--date-order")
    assert ok("score", "churn", file("01/02/2022"), "--date-order", "dmy").out == expected


def test_missing_words_from_training_hold_for_scoring():
    frame = customers(200).with_columns(pl.col("age").replace(20, -999))
    train_on(frame, "--missing", "-999")
    rows = [frame.head(1).with_columns(age=pl.lit(age, pl.Float64)) for age in (-999, None)]
    first, second = ok(
        "score", "m", save("t.csv", pl.concat(rows)), "--engine", "torch"
    ).probabilities
    assert first == pytest.approx(second)


def test_decimal_commas_elsewhere_put_a_point_in_doubt():
    row = customers(1).with_columns(spend=pl.lit("40.000"))
    train_on(customers(100).write_csv(separator=";", decimal_comma=True))
    assert 'mark ",", as in' in ok("score", "m", save("t.csv", row), "--engine", "torch").err
    train_on(customers(100))
    path = save("t.tsv", row.with_columns(unused=pl.lit("71,5")).write_csv(separator="\t"))
    refused("score", "m", path, "--engine", "torch", saying="--decimal")


def test_a_placeholder_among_many_numbers_suggests_the_flag():
    frame = customers(200).with_columns(
        spend=pl.when(pl.col("age") < 40).then("spend").cast(pl.String).fill_null("unknown")
    )
    refused(
        "train",
        "m",
        "--data",
        save("t.csv", frame),
        "--target",
        "churn",
        saying=['"unknown"', "--missing"],
    )
    assert "spend   number" in train_on(frame, "--missing", "unknown").err


def test_a_word_that_recurs_among_few_numbers_is_a_level():
    grades = ["9", "10", "11", "12"] * 200
    assert fitted({"x": [*grades, "other", "other"]}).summary("x").kind == "category"
    with pytest.raises(DataError, match=r'"4O".*Next: line 803') as caught:
        fitted(
            save(
                "t.csv",
                "x,y\n" + "".join(f"{x},{at % 2}\n" for at, x in enumerate([*grades, "4O", "4O"])),
            )
        )
    assert str(caught.value).count("t.csv") == 1
