import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.forecasting.panels import SALES, SERIES, SHOP, T, cut, shops
from tests.support import ok, save


def naive_errors(frame, end):
    """The MAE of each baseline on the rows from period `end`, by a plain search of those before."""
    past, errors = frame.filter(end > T).sort("t"), {"last_value": [], "last_season": []}
    for row in frame.filter(end <= T).iter_rows(named=True):
        own = past.filter(shop=row["shop"])
        same_month = own.filter(row["t"] % 12 == T % 12)
        errors["last_value"].append(row["sales"] - own["sales"][-1])
        errors["last_season"].append(row["sales"] - pl.concat([own, same_month])["sales"][-1])
    return {name: pytest.approx(np.abs(own).mean()) for name, own in errors.items()}


def test_the_baselines_history_ends_where_the_models_does():
    frame = shops(72).filter((SHOP != "s1") | ~T.is_in([47, 50, 59]), (SHOP != "s2") | (T > 41))
    history, ahead = cut(frame, 12)
    model = peoplecli.train("m", save("past.csv", history), "sales", **SERIES)
    later = peoplecli.evaluate(model, ahead).baselines
    assert naive_errors(frame, 60).items() <= later.items()
    (held_out,) = ok("eval", "m", "--json").json
    known = frame.filter(T < 60)
    end = known.sort("t")["t"][-held_out["rows"]]
    assert naive_errors(known, end).items() <= held_out["baselines"].items()
    assert "last_value" not in ok("eval", "m", "--split", "train", "--json").json[0]["baselines"]


def test_yearly_rows_have_no_last_season():
    peoplecli.train("m", cut(shops(12, "1y"), 1)[0], "sales", **SERIES)
    baselines = ok("eval", "m", "--json").json[0]["baselines"]
    assert ("last_value" in baselines, "last_season" in baselines) == (True, False)


def test_daily_rows_have_the_same_weekday_of_the_last_year_and_a_scale_for_mase():
    frame = shops(800, "1d", 365.25, n_shops=1).with_columns(SALES * (1 + (T % 7 == 0)))
    history, ahead = cut(frame, 300)
    model = peoplecli.train("m", history, "sales", holdout=0, **SERIES)
    result = peoplecli.evaluate(model, ahead)
    sales = frame["sales"].to_numpy()
    assert result.baselines["last_year"] == pytest.approx(
        np.abs(sales[500:] - sales[136:436]).mean()
    )
    assert result.baselines["last_year"] < result.baselines["last_season"] / 2
    assert result.mase == pytest.approx(result.mae / history["sales"].diff(7).abs().mean())
