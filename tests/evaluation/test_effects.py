import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.evaluation import effects as module
from peoplecli.events import silent
from tests.support import ROOT, customers, houses, loans, ok, refused, save, train_on


def by_hand(model, frame, column, value, weights=None):
    found = peoplecli.predict(model, frame.with_columns(pl.lit(value).alias(column)))
    return np.average(found.probabilities if found.classes else found.values, 0, weights)


def test_every_kind_of_column_matches_predicting_by_hand(home):
    frame = customers(80, seed=1).drop("churn")
    found = ok("effects", "churn", "--data", save("new.csv", frame), "--json").json
    assert set(found) == {"age", "spend", "city", "active", "joined"}
    for column, effect in found.items():
        assert list(effect)[:3] == ["values", "predictions", "rows"]
        assert effect["values"] == sorted(effect["values"])
        assert sum(effect["rows"]) == 80
        if column == "joined":  # Each row keeps its weekday, which the test of a cycle checks.
            continue
        expected = [by_hand("churn", frame, column, value)[1] for value in effect["values"]]
        assert effect["predictions"] == pytest.approx(expected, abs=1e-5)


def test_the_strongest_column_is_first_and_weights_and_gaps_count():
    frame = loans(600).with_columns(weight=pl.col("static").abs())
    frame = frame.with_columns(debt=pl.when(pl.col("noise") < 1).then("debt"))
    train_on(
        frame,
        "--weight",
        "weight",
        "--positive",
        "bad",
        "--holdout",
        0,
        "--epochs",
        40,
        target="status",
    )
    for found in (peoplecli.effects("m"), peoplecli.effects("m", data=frame.drop("status"))):
        assert next(iter(found)) == "debt"
        debt = found["debt"]
        assert debt.missing_rows == frame["debt"].null_count() == 600 - sum(debt.rows)
        for value, prediction in ((debt.values[3], debt.predictions[3]), (None, debt.missing)):
            expected = by_hand("m", frame, "debt", value, frame["weight"])[0]
            assert prediction == pytest.approx(expected, abs=1e-5)
    assert "When missing" in ok("effects", "m", "debt").out


def test_a_sample_of_the_rows_comes_close_to_all_of_them(home, monkeypatch):
    frame = customers(1_500, seed=1)
    exact = peoplecli.effects("churn", "age", data=frame)
    monkeypatch.setattr(module, "_MOST_ROWS", 150)
    sampled = peoplecli.effects("churn", "age", data=frame)
    assert (exact.sampled_rows, sampled.sampled_rows) == (1_500, 150)
    assert sampled["age"].predictions == pytest.approx(exact["age"].predictions, abs=0.05)
    assert sampled["age"].rows == exact["age"].rows


def test_a_very_wide_table_keeps_its_strongest_columns(home, monkeypatch):
    monkeypatch.setattr(module, "MOST_COLUMNS", 2)
    assert set(peoplecli.effects("churn")) == {"age", "spend"}


def test_more_classes_get_a_list_each(home):
    found = ok("effects", "politics", "AGE", "region", "--json").json
    assert list(found) == ["age", "state"]
    by_class = found["age"]["predictions"]
    assert list(by_class) == ["conservative", "moderate", "liberal"]
    assert np.sum(list(by_class.values()), axis=0) == pytest.approx(1, abs=1e-5)
    assert sum(found["age"]["rows"]) == 200
    assert '"moderate"' in ok("effects", "politics").out


def test_a_text_gives_its_strongest_words(price):
    frame = houses(200, seed=1)
    blurb = peoplecli.effects("price", "blurb", data=frame)["blurb"]
    assert (blurb.values[0], blurb.rows[0]) == ("pool", frame["blurb"].str.contains("pool").sum())
    added = peoplecli.predict("price", frame.with_columns(blurb="pool " + pl.col("blurb")))
    assert blurb.predictions[0] == pytest.approx(added.values.mean(), rel=1e-5)


def test_a_row_keeps_its_time_of_day_and_its_weekday(price):
    frame = houses(60, seed=1)
    sold = peoplecli.effects("price", "sold", data=frame.with_columns(pl.col("sold") + "T17:30:00"))
    day = np.datetime64(sold["sold"].values[5])
    shifts = ((frame["sold"].to_numpy().astype("datetime64[D]") - day).astype(int) + 3) % 7 - 3
    moved = frame.with_columns(sold=pl.Series((day + shifts).astype(str)) + "T17:30:00")
    expected = peoplecli.predict("price", moved).values.mean()
    assert sold["sold"].predictions[5] == pytest.approx(expected, rel=1e-6)


def test_a_weekly_cycle_is_shown_apart_from_time_and_counts_stay_whole():
    random = np.random.default_rng(0)
    days = np.datetime64("2022-01-03") + (offsets := random.integers(0, 700, 600))
    children, term = random.poisson(2, 600), random.choice([36, 60], 600, p=[0.31, 0.69])
    y = 3.0 * (offsets % 7 > 4) + children + random.normal(0, 0.1, 600)
    frame = pl.DataFrame({"day": days, "children": children, "term": term, "y": y})
    save("t.csv", frame)
    peoplecli.train("m", frame, "y", network="mlp", epochs=40, progress=silent)
    day = peoplecli.effects("m", "day", data=frame)["day"]
    assert np.ptp(day.predictions) < 1
    assert day.weekdays.values[::5] == ["Monday", "Saturday"]
    assert day.weekdays.rows == np.bincount(offsets % 7).tolist()
    assert min(day.weekdays.predictions[5:]) > max(day.weekdays.predictions[:5]) + 2
    assert day.importance > 0.8
    assert "day, by weekday" in ok("effects", "m", "day", "--data", "t.csv").out

    made_up = peoplecli.effects("m", progress=silent)
    assert set(made_up["children"].values) <= set(range(children.max() + 1))
    assert made_up["term"].values == [36, 60]


def test_without_its_file_a_model_uses_made_up_rows(home):
    real = ok("effects", "churn", "city", "--json").json["city"]
    Path("customers.csv").write_text("changed")
    Path("models/churn.safetensors").unlink()
    result = ok("effects", "exports/churn.onnx", "city", "--json")
    assert "made-up rows" in result.err
    assert result.json["city"]["predictions"] == pytest.approx(real["predictions"], abs=0.05)
    assert result.json["city"]["rows"] == pytest.approx(real["rows"], abs=2)


@pytest.mark.parametrize("model", ["1/churn", "1/gender", "1/politics", "2/lost", "2/price"])
def test_old_files(model):
    version, name = model.split("/")
    shutil.copytree(ROOT / f"tests/fixtures/format{version}", ".", dirs_exist_ok=True)
    shown = ok("effects", name).out
    assert all(f"\n{column}: moves" in shown for column in peoplecli.load(name).features)


@pytest.mark.parametrize(
    ("column", "saying"),
    [("spent", 'Did you mean "spend"'), ("churn", "is the target"), ("id", "is left out")],
)
def test_a_column_that_is_no_feature_is_refused(home, column, saying):
    refused("effects", "churn", column, saying=saying)


def test_a_plot_rises_with_its_column_and_marks_the_rows(home):
    lines = ok("effects", "churn", "age").out.splitlines()
    top, *_, bottom, ages, rows = lines[4:10]
    assert (top[-1], top[10], bottom[-1]) == ("█", " ", "█")
    assert float(top.split("%")[0]) > float(bottom.split("%")[0])
    assert ages.split() == [
        f"{age:g}" for age in np.take(peoplecli.effects("churn")["age"].values, [0, -1])
    ]
    assert rows.split()[0] == "rows"


def test_one_row_is_varied_over_the_training_range(home):
    age = peoplecli.effects("churn", "age", data=customers(1))["age"]
    assert len(age.values) >= 9
    assert age.predictions[-1] > age.predictions[0]
    assert age.importance > 0
