import numpy as np
import onnx
import polars as pl
import pytest

import peoplecli
from tests.support import customers, houses, ok, plain_onnx, refused, save, train_on

FRESH = houses(3_000, seed=1)
HOUSE = ["area=100", "town=Bath", "sold=2022-03-04", "blurb=Quiet flat, with a POOL!"]


def test_eval_gives_errors_intervals_and_a_baseline(price):
    (result,) = ok("eval", "price", "--data", save("t.csv", FRESH), "--by", "town", "--json").json
    errors = peoplecli.predict("price", FRESH).values - FRESH["price"].to_numpy()
    assert (result["task"], result["mae"]) == ("regression", pytest.approx(np.abs(errors).mean()))
    assert result["intervals"]["rmse"][0] < result["rmse"] < result["intervals"]["rmse"][1]
    assert result["baseline_rmse"] == pytest.approx(FRESH["price"].std(), rel=0.01)
    assert result["r2"] > 0.9
    assert abs(result["bias"]) < 0.02 * FRESH["price"].mean()
    assert [each["group"] for each in result["groups"]] == ["Ayr", "Bath"]
    shown = ok("eval", "price", "--by", "price").out
    assert "Largest gap in MAE" in shown


def test_intervals_cover_and_widen_with_the_price(price):
    scored = ok("score", "price", save("t.csv", FRESH), "--coverage", 0.9).table.cast(pl.Float64)
    assert scored.columns == ["prediction", "low", "high"]
    assert 0.86 < FRESH["price"].is_between(scored["low"], scored["high"]).mean() < 0.94
    widths = scored.sort("prediction").select(pl.col("high") - pl.col("low")).to_series()
    assert widths.tail(500).mean() > 1.5 * widths.head(500).mean()


def test_the_export_takes_raw_text_and_gives_one_output(price):
    graph = onnx.load("exports/price.onnx").graph
    assert [(o.name, o.type.tensor_type.elem_type) for o in graph.output] == [
        ("prediction", onnx.TensorProto.DOUBLE)
    ]
    texts = ["", "POOL", "pool " * 50_000, "Café près de la pool", "東京 pool", "🙂pool🙂", None]
    rows = FRESH.head(len(texts)).with_columns(blurb=pl.Series(texts))
    expected = peoplecli.Predictor("price", engine="torch").predict(rows).values
    (found,) = plain_onnx(
        "exports/price.onnx", rows.with_columns(pl.col("sold").str.to_date().dt.epoch("s"))
    )
    assert found == pytest.approx(expected, abs=1e-4 * FRESH["price"].std())
    assert "onnxruntime's own" in ok("info", "exports/price.onnx").out


def test_explain_adds_up_and_shows_the_words(price):
    result = ok("predict", "price", *HOUSE, "--explain", "--coverage", 0.9, "--json").json
    assert result["baseline"] + sum(result["contributions"].values()) == pytest.approx(
        result["prediction"], rel=1e-5
    )
    assert result["low"] < 50_000 * np.exp(1.9) < result["high"]
    word, effect = next(iter(result["words"]["blurb"].items()))
    assert (word, effect > 50_000) == ("pool", True)
    assert (
        "90% prediction interval"
        in ok("predict", "price", *HOUSE, "--explain", "--coverage", 0.9).out
    )


def test_the_target_decides_the_task_unless_a_flag_does():
    frame = customers(300).with_columns(stars=pl.col("age") // 16, cost=pl.format("${}", "spend"))

    def task(target, *flags):
        return train_on(frame, *flags, "--epochs", 1, "--json", target=target).json[0]["task"]

    assert [task("spend"), task("cost"), task("stars", "--task", "regression")] == [
        "regression"
    ] * 3
    assert [task("stars"), task("age"), task("age", "--categorical", "age")] == [
        "classification"
    ] * 3
    assert "--task regression" in train_on(frame, "--epochs", 1, target="age").err


def test_a_target_with_decimal_commas_and_gaps():
    frame = customers(300).with_columns(pl.when(pl.col("age") > 25).then("spend").alias("spend"))
    train_on(frame, name="points", target="spend")
    shown = train_on(
        frame.write_csv(separator=";", decimal_comma=True, null_value="NA"), target="spend"
    ).err
    assert f"left out {frame['spend'].null_count()} rows" in shown
    commas, points = ok("eval", "m", "points", "--split", "train", "--json").json
    assert commas["rmse"] == points["rmse"]


def test_a_copy_of_the_target_is_a_leak():
    shown = train_on(houses(300).with_columns(tax=pl.col("price") * 0.02), target="price").err
    assert shown.count("looks like a leak") == 1
    assert '"tax" looks like a leak' in shown


@pytest.mark.parametrize("n_rows", [200, 5_000])
def test_a_word_in_the_target_is_named_with_its_line(n_rows):
    frame = houses(n_rows)
    path = save(
        "t.csv", frame.with_columns(frame["price"].cast(pl.String).scatter(7, "on request"))
    )
    result = refused(
        "train", "m", "--data", path, "--target", "price", saying=["line 9", '"on request"']
    )
    assert "epoch" not in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", "price", "--threshold", 0.5],
        ["score", "price", "houses.csv", "--threshold", 0.5],
        ["predict", "price", *HOUSE, "--threshold", 0.5],
        ["decide", "price", "--top", 0.1],
        ["train", "m", "--data", "houses.csv", "--target", "price", "--positive", 1],
        ["train", "m", "--data", "houses.csv", "--target", "price", "--loss", "cross-entropy"],
    ],
)
def test_what_is_for_classes_is_refused(price, arguments):
    refused(*arguments, saying="is for classes", status=2)
