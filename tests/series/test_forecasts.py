import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.series.panels import SERIES, cut, miss, shops
from tests.support import ok, plain_onnx, save

SALES, USUAL, T, SHOP = map(pl.col, ["sales", "usual", "t", "shop"])


def wandering(n_shops=60):
    steps = np.random.default_rng(1).normal(0, 0.02, (72, n_shops))
    return shops(72, n_shops=n_shops).with_columns(SALES * np.exp(steps.cumsum(0).ravel()))


def test_next_year_scores_from_series_and_date_alone_in_plain_onnxruntime():
    history, ahead = cut(wandering(), 12)
    flags = ["--target", "sales", "--series", "shop", "--split-time", "date"]
    ok("train", "m", "--data", save("past.csv", history), *flags)
    wanted = save("next.csv", ahead.select("shop", "date"))
    scored = ok("score", "m", wanted, "--coverage", 0.9).table.cast(pl.Float64)
    assert miss(scored["prediction"], ahead["sales"]) < 0.07
    assert 0.84 < ahead["sales"].is_between(scored["low"], scored["high"]).mean() < 0.96
    widths = ((scored["high"] - scored["low"]) / scored["prediction"]).to_numpy()
    assert widths[-120:].mean() > 1.3 * widths[:120].mean()

    rows = ahead.with_columns(pl.col("date").dt.epoch("s"))
    (found,) = plain_onnx("exports/m.onnx", rows)
    assert found == pytest.approx(scored["prediction"].to_numpy())
    (pooled,) = plain_onnx("exports/m.onnx", rows.with_columns(shop=pl.lit("new")))
    assert pooled.mean() == pytest.approx(found.mean(), rel=0.03)


def test_a_quantile_holds_near_and_far():
    history, ahead = cut(wandering(200), 12)
    model = peoplecli.train("m", history, "sales", quantile=0.9, **SERIES)
    below = ahead["sales"].to_numpy() <= peoplecli.predict(model, ahead).values
    assert below.reshape(4, -1).mean(axis=1) == pytest.approx(0.9, abs=0.06)


def test_the_network_learns_a_promotion_on_top_of_the_level():
    promoted = np.random.default_rng(1).random(60 * 24) < 0.2
    factor = 1 + 0.6 * promoted
    frame = shops(n_shops=24).with_columns(SALES * factor, USUAL * factor, promoted=promoted)
    frame = frame.with_columns(price=np.random.default_rng(2).uniform(1, 2, len(frame)))
    history, ahead = cut(frame, 12)
    model = peoplecli.train("m", history, "sales", network="linear", epochs=8, **SERIES)
    assert miss(peoplecli.predict(model, ahead).values, ahead["usual"]) < 0.04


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
