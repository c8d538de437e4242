import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.support import customers, houses, ok, save, train_on


def test_a_series_is_judged_against_the_best_naive_forecast():
    months = np.arange(48)
    sales = 100 + 2 * months + 30 * (months % 12 == 11) + months % 5
    dates = (np.datetime64("2020-01") + months).astype("datetime64[D]")
    frame = pl.DataFrame({"month": dates, "sales": sales})
    train_on(frame, "--split-time", "month", "--ahead", 6, target="sales")
    errors = np.minimum(
        np.abs(sales[-6:] - sales[-7]).mean(), np.abs(sales[-6:] - sales[-18:-12]).mean()
    )
    result = peoplecli.evaluate("m")
    assert result.naive["mae"] == pytest.approx(errors)
    assert result.r2 is not None
    assert result.deciles
    shown = ok("eval", "m").out
    (mae_row,) = (line for line in shown.splitlines() if line.startswith("MAE"))
    assert f" {errors:.4g} " in mae_row
    assert not any(words in shown for words in ("R²", "training mean", "decile"))


def test_few_rows_get_no_lift_no_deciles_and_no_absurd_interval(home, price):
    assert "lift" not in ok("eval", "gender").out
    assert "lift" in ok("eval", "churn", "--data", save("many.csv", customers(300, 1))).out
    assert "decile" in ok("eval", "price", "--data", save("many.csv", houses(300, 1))).out
    few = houses(6, 3)
    predicted = peoplecli.predict("price", few).values
    save("few.csv", few.with_columns(price=predicted * [1.01, 0.99, 1.01, 0.99, 1.01, 1.3]))
    low, high = ok("eval", "price", "--data", "few.csv", "--json").json[0]["intervals"]["r2"]
    assert low < -1 < 0 < high
    shown = ok("eval", "price", "--data", "few.csv").out
    assert "too wide to say" in shown
    assert "decile" not in shown


def test_a_few_rare_values_are_no_warning():
    def with_towns(frame, towns):
        return frame.with_columns(town=pl.Series(towns + ["Ayr", "Bath"] * 500).head(len(frame)))

    train_on(with_towns(customers(1_000), ["Deal"]), "--holdout", 0)
    few = ok("score", "m", save("few.csv", with_towns(customers(400), ["Ely"] * 3)), "-o", "a.csv")
    assert "Warning" not in few.err
    assert 'In "town", up to 1% of values' in few.err
    many = ok(
        "score", "m", save("many.csv", with_towns(customers(400), ["Ely"] * 9)), "-o", "b.csv"
    )
    assert 'Warning: "town" has 9 values rare or unseen' in many.err
