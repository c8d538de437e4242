import datetime as dt
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peoplecli
from peoplecli.inference.reasons import BACKGROUND_ROWS, shapley
from peoplecli.schema.read import RowReader
from tests.support import customers, ok, save, train_on

RECORD = {"age": 30, "spend": 5_000.5, "city": "Paris", "active": True, "joined": "2022-01-05"}


@pytest.fixture(scope="module")
def predictor(trained):
    return peoplecli.Predictor(trained / "exports" / "churn.onnx")


def test_records_frames_and_files_give_the_same_answers(predictor):
    frame = customers(20, seed=1)
    expected = predictor.predict(save("t.csv", frame)).probabilities
    for data in (frame, frame.to_pandas(), frame.to_dicts(), frame.to_pandas().to_dict("records")):
        assert np.array_equal(predictor.predict(data).probabilities, expected)
    assert predictor.predict(frame.row(3, named=True)).probabilities[0] == pytest.approx(
        expected[3], abs=1e-6
    )
    assert predictor.predict([]).probabilities.shape == (0, 2)
    assert (
        pickle.loads(pickle.dumps(predictor)).predict(frame).labels
        == predictor.predict(frame).labels
    )


CELLS = {
    "age": [
        "30",
        "30.5",
        "1.234",
        "-4",
        "",
        "NA",
        " 7 ",
        "1e3",
        "$40,000",
        "1,234",
        "4O",
        "inf",
        "٣",
    ],
    "city": ["Paris", " paris", "KÖLN", "", "Oslo", "NA"],
    "active": ["true", "1", "No", "", "?"],
    "joined": [
        "2022-01-05",
        "2022-01-05T10:30:00Z",
        "2022-02-30",
        "5 Jan 2022",
        "01/02/2022",
        "",
        "2022-01-05 24:00",
    ],
}


@settings(max_examples=60)
@given(cells=st.fixed_dictionaries({name: st.sampled_from(own) for name, own in CELLS.items()}))
def test_a_record_gets_a_files_checks(predictor, cells):
    record = {"spend": "7000", **cells}

    def outcome(data):
        try:
            found = predictor.predict(data)
        except peoplecli.DataError as error:
            return str(error).partition('"')[2][:40]
        return found.probabilities.tolist(), found.warnings

    assert outcome(record) == outcome(
        save("t.tsv", pl.DataFrame([record]).write_csv(separator="\t"))
    )


@pytest.mark.parametrize(
    "same",
    [
        {"age": np.int64(30), "spend": np.float32(5_000.5), "active": np.True_},
        {"joined": dt.date(2022, 1, 5), "active": 1, "city": b"Paris"},
        {"joined": pd.Timestamp("2022-01-05 00:00", tz="Europe/Paris")},
        {"joined": np.datetime64("2022-01-05"), "spend": "5.000,5", "other": [1]},
    ],
)
def test_typed_values_read_as_plain_ones(predictor, same):
    assert predictor.predict(RECORD | same).to_records() == predictor.predict(RECORD).to_records()


def test_a_real_number_is_never_regrouped_and_gaps_are_missing(predictor):
    def scores(**values):
        return predictor.predict(RECORD | values).probabilities.tolist()

    assert scores(age=30.125, spend="5000,5") == scores(age=30.125)
    assert (
        scores(age=None, city=None) == scores(age=np.nan, city=pd.NA) == scores(age="", city=np.nan)
    )


def test_missing_words_from_training_hold_for_records():
    train_on(
        customers(200).with_columns(pl.col("age").replace(20, -999)),
        "--missing",
        -999,
        "--missing",
        "n.k.",
    )
    predictor = peoplecli.Predictor("m")
    gaps = predictor.predict(RECORD | {"age": None, "city": None}).to_records()
    assert predictor.predict(RECORD | {"age": -999.0, "city": "N.K."}).to_records() == gaps


@pytest.mark.parametrize(
    ("bad", "column", "saying"),
    [
        (RECORD | {"age": "old"}, "age", '"old"'),
        (RECORD | {"age": [30]}, "age", "needs a number"),
        (RECORD | {"spend": float("inf")}, "spend", "needs a number"),
        ({"age": 30}, "spend", "No value"),
        (customers(1), None, "must map"),
    ],
)
def test_a_bad_record_is_named(predictor, bad, column, saying):
    with pytest.raises(peoplecli.RecordError, match=saying) as caught:
        predictor.predict([RECORD, RECORD, bad])
    assert (caught.value.position, caught.value.column) == (2, column)


@pytest.mark.parametrize(
    ("labels", "kind"), [([3, 10], "i"), ([0.5, 2.0], "f"), ([False, True], "b"), (["1", "2"], "O")]
)
def test_values_have_the_targets_own_type(labels, kind):
    frame = customers(100).with_columns(pl.col("churn").replace_strict(["leave", "stay"], labels))
    quickly = {"network": "linear", "epochs": 8}
    for data in (frame, frame.to_pandas()):
        found = peoplecli.predict(peoplecli.train("m", data, "churn", **quickly), frame)
        assert (found.values.dtype.kind, sorted(set(found.values.tolist()))) == (kind, labels)
        assert all(isinstance(label, str) for label in found.labels)


def test_reasons_agree_with_shapley_values_and_quote_the_cell(home):
    frame = customers(2_500, seed=3).with_columns(pl.format("${}", "spend").alias("spend"))
    scored = ok("score", "exports/churn.onnx", save("t.csv", frame), "--reasons", 6).table
    assert scored.columns[3:] == [f"reason_{rank}" for rank in range(1, 7)]
    assert scored["reason_6"].null_count() == 2_500
    predictor = peoplecli.Predictor("churn")
    named = predictor.predict(frame, reasons=6).reasons
    assert [[cell for cell in row[3:] if cell] for row in scored.rows()] == named

    schema, agreed = predictor.schema, []
    with predictor.card.open(frame, peoplecli.ReadOptions()) as table:
        rows = RowReader(table, schema).read_all(lambda event: None)[0]
    for at in np.flatnonzero(scored["prediction"] == "stay")[:40].tolist():
        shares = shapley(
            lambda r: predictor.outputs(r)[:, 1],
            rows[at : at + 1],
            schema.background(BACKGROUND_ROWS),
        )[1]
        name = schema.in_row_order[shares.argmax()].name
        agreed.append(named[at][0] == f"{name}={frame[name][at]}")
    assert np.mean(agreed) >= 0.85


def test_a_stray_byte_in_text_and_a_date_before_training(price):
    house = {"area": 31, "town": "Bath", "sold": "1970-03-04", "blurb": "caf\udce9 pool"}
    found = peoplecli.predict("price", [house, house | {"sold": "2070-03-04"}])
    assert found.record_warnings == {0: ['"sold" has 1 value outside the training range.']}


def test_only_the_start_of_a_long_text_is_run_or_explained(price):
    predictor, sizes = peoplecli.Predictor("price"), []
    session = predictor.engine._session

    def run(outputs, feed):
        sizes.extend(len(t) for texts in feed.values() if texts.dtype == object for t in texts)
        return session.run(outputs, feed)

    predictor.engine._session = SimpleNamespace(run=run)
    long = {"area": 31, "town": "Bath", "sold": "2022-03-04", "blurb": "the pool " * 200_000}
    start = long | {"blurb": long["blurb"][:2_000]}
    assert predictor.explain(long).words == predictor.explain(start).words
    first, second = predictor.predict([long, start], reasons=2).to_records()
    assert first == second
    assert max(sizes) == 2_000


def test_a_regressions_reasons_are_its_largest_moves(price):
    house = {"area": 31, "town": "Bath", "sold": "2022-03-04", "blurb": "quiet flat"}
    assert peoplecli.predict("price", house, reasons=2).reasons == [["area=31", "town=Bath"]]


def test_an_empty_frame_gives_no_rows(predictor):
    frame = customers(1)[:0]
    for empty in (frame, frame.to_pandas(), pd.DataFrame(columns=frame.columns), pd.DataFrame([])):
        found = predictor.predict(empty, reasons=2, coverage=0.9)
        assert (found.probabilities.shape, found.reasons, found.to_records()) == ((0, 2), [], [])
    with pytest.raises(peoplecli.DataError, match='"age"'):
        predictor.predict(frame.drop("age"))
