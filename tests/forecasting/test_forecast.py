"""`people forecast`: its rows, plans and totals."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli import DataError, ModelError, PeopleWarning, UsageError
from tests.forecasting.panels import SALES, SERIES, SHOP, USUAL, T, cut, miss, shops, wandering
from tests.support import ROOT, ok, plain_onnx, save

NUMBER = SHOP.str.slice(1).cast(int)
QUICK = {"network": "linear", "epochs": 8}


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """An exported model of 20 shops of 5 items, one of which has ended, and the next year."""
    frame = wandering(100).with_columns(pl.col("date").dt.month_end().dt.date())
    # The items of a shop share its good and bad months.
    luck = np.random.default_rng(2).normal(1, 0.05, 72 * 20).repeat(5)
    frame = frame.with_columns(SALES * luck, shop=pl.format("s{}", NUMBER // 5), item=NUMBER % 5)
    ended = (SHOP == "s0") & (pl.col("item") == 0) & (T > 30)
    history, ahead = cut(frame.filter(~ended), 12)
    home = tmp_path_factory.mktemp("chain")
    options = {"series": ["shop", "item"], "split_time": "date", "ahead": 12, "home": home}
    model = peoplecli.train("m", save(home / "past.csv", history), "sales", **options)
    export = peoplecli.export_onnx(model).path
    return model, export, ahead.with_columns(pl.col("item").cast(pl.String))


def test_the_rows_are_each_live_series_for_the_periods_after_the_history(chain):
    model, export, ahead = chain
    events = []
    found = peoplecli.forecast(export, progress=events.append)
    assert found.columns == ["shop", "item", "date", "prediction", "low", "high"]
    assert "leaves out 1 series that ended" in events[0].text
    rows = found.join(ahead, on=["shop", "item", "date"])
    assert len(rows) == len(found) == len(ahead) == 99 * 12
    assert miss(rows["prediction"], rows["sales"]) < 0.085
    assert 0.85 < rows["sales"].is_between(rows["low"], rows["high"]).mean() < 0.95
    widths = rows.group_by("date").agg(width=(pl.col("high") / pl.col("low")).log().mean())
    widths = widths.sort("date")["width"]
    assert widths[-1] > 1.15 * widths[0]
    with pytest.warns(PeopleWarning, match="coverage is not guaranteed"):
        scored = peoplecli.predict(model, found, coverage=0.9)
    assert scored.low == pytest.approx(found["low"].to_numpy())
    assert model.run.test_rows == 99 * 12


def test_plain_onnxruntime_needs_only_the_series_and_the_date(chain):
    _, export, _ = chain
    found = peoplecli.forecast(export)
    rows = found.with_columns(pl.col("date").dt.epoch("s"))
    assert plain_onnx(export, rows)[0] == pytest.approx(found["prediction"].to_numpy())
    (pooled,) = plain_onnx(export, rows.with_columns(shop=pl.lit("new")))
    assert pooled.mean() == pytest.approx(found["prediction"].mean(), rel=0.03)


def test_the_command_writes_a_pipe_json_and_a_workbook_with_no_torch(chain):
    _, export, _ = chain
    piped = ok("forecast", export, "--ahead", 2).table
    assert piped["date"][:2].to_list() == ["2020-01-31", "2020-02-29"]
    first = ok("forecast", export, "--ahead", 2, "--json").json[0]
    assert (first["date"], first["high"]) == ("2020-01-31", float(piped["high"][0]))
    code = f"import peoplecli, sys; peoplecli.forecast({str(export)!r}, output='f.xlsx'); "
    code += "assert not {'torch', 'scipy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(peoplecli.predict(export, "f.xlsx").values) == 99 * 12
    ok("forecast", export, "-o", "folder/")
    assert len(pl.read_csv("folder/m.tsv", separator="\t")) == 99 * 12
    with pytest.raises(UsageError, match="would be overwritten"):
        peoplecli.forecast(export, data="f.xlsx", output="f.xlsx")


@pytest.mark.parametrize("keys", [["shop", "item"], ["shop", "date"], ["item", "quarter"]])
def test_totals_add_up_and_have_ranges_of_their_own(chain, keys):
    _, export, ahead = chain
    quarter = pl.col("date").dt.strftime("%Y-Q%q")
    rows = peoplecli.forecast(export).join(ahead, on=["shop", "item", "date"])
    sums = rows.with_columns(quarter=quarter).group_by(keys).agg(pl.col(pl.Float64).sum())
    totals = peoplecli.forecast(export, total_by=keys)
    assert totals.columns == [*keys, "prediction", "low", "high"]
    both = totals.join(sums, on=keys, suffix="_summed")
    assert len(both) == len(totals) == len(sums)
    assert both["prediction"].to_numpy() == pytest.approx(both["prediction_summed"].to_numpy())
    assert (both["high"] - both["low"]).sum() < (both["high_summed"] - both["low_summed"]).sum()
    assert 0.8 <= both["sales"].is_between(both["low"], both["high"]).mean() <= 1


def test_the_total_of_a_shop_allows_for_what_its_items_share(chain):
    _, export, _ = chain
    rows = peoplecli.forecast(export, ahead=1).with_columns(width=pl.col("high") - pl.col("low"))
    apart = rows.group_by("shop").agg(pl.col("width").pow(2).sum().sqrt())["width"].sum()
    totals = peoplecli.forecast(export, ahead=1, total_by="shop")
    assert (totals["high"] - totals["low"]).sum() > 1.2 * apart


def test_a_total_of_one_row_is_that_row(chain):
    _, export, _ = chain
    totals = peoplecli.forecast(export, total_by=["shop", "item", "date"])
    assert totals.equals(peoplecli.forecast(export))


def test_a_total_that_is_covered_in_part_says_so(chain):
    with pytest.warns(PeopleWarning, match='only a part of "2021"'):
        totals = peoplecli.forecast(chain[1], ahead=14, total_by="Year")
    assert totals.select("year", "partial").rows() == [(2020, False), (2021, True)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"total_by": "week"}, "forecasts by the month"),
        ({"total_by": "shops"}, 'Did you mean "shop"'),
        ({"ahead": 0}, "from 1 up"),
        ({"ahead": 10**7}, "past the limit"),
        ({"ahead": 10**5}, "past the year 9999"),
        ({"coverage": 90}, "between 0 and 1"),
    ],
)
def test_a_wrong_option_is_named(chain, options, words):
    with pytest.raises(UsageError, match=words):
        peoplecli.forecast(chain[1], **options)


@pytest.mark.parametrize(("name", "words"), [("sales", "Retrain it"), ("dear", "not a model of")])
def test_other_models_are_refused(name, words):
    with pytest.raises(ModelError, match=words):
        peoplecli.forecast(ROOT / f"tests/fixtures/format3/exports/{name}.onnx")


@pytest.fixture(scope="module")
def promoted(tmp_path_factory):
    """A model of shops with a promotion and opening hours, and the next year's rows."""
    random = np.random.default_rng(1)
    frame = shops(n_shops=24, noise=0.02)
    on, hours = random.random(len(frame)) < 0.2, NUMBER + random.uniform(8, 10, len(frame))
    factor = (1 + 0.6 * pl.col("promoted")) * pl.col("hours")
    frame = frame.with_columns(promoted=on, hours=hours).with_columns(
        SALES * factor, USUAL * factor
    )
    history, ahead = cut(frame, 12)
    home = tmp_path_factory.mktemp("promoted")
    options = SERIES | QUICK | {"exposure": "hours", "loss": "poisson", "home": home}
    model = peoplecli.train("m", history, "sales", **options)
    return peoplecli.export_onnx(model).path, ahead.with_columns(pl.col("date").dt.date())


@pytest.mark.slow
def test_a_plan_gives_the_other_columns_in_any_order_and_spelling(promoted):
    export, ahead = promoted
    plan = ahead.with_columns(SHOP.str.to_uppercase(), pl.col("date").dt.month_end())
    plan = pl.concat([plan, plan.head(1).with_columns(shop=pl.lit("other"))])
    plan = save("plan.csv", plan.sample(fraction=1, shuffle=True, seed=0))
    with pytest.warns(PeopleWarning, match='adds "other"'):
        rows = peoplecli.forecast(export, data=plan).join(ahead, on=["shop", "date"])
    assert len(rows) == len(ahead)
    assert miss(rows["prediction"], rows["usual"]) < 0.04
    for own in (rows.filter(NUMBER < 8), rows.filter(NUMBER >= 16)):
        assert 0.82 < own["sales"].is_between(own["low"], own["high"]).mean() <= 1


@pytest.mark.parametrize("key", [["shop"], ["date"], []])
def test_a_plan_is_joined_on_the_columns_that_it_has(promoted, key):
    export, ahead = promoted
    values = {"promoted": True, "hours": 9.0}
    plan = ahead.with_columns(**values).select(*key, *values).unique()
    whole = peoplecli.forecast(export, data=ahead.with_columns(**values))
    assert peoplecli.forecast(export, data=plan).equals(whole)


def test_a_plan_that_repeats_a_row_or_lacks_a_column_is_refused(promoted):
    export, ahead = promoted
    with pytest.raises(UsageError, match='future values of "promoted", "hours"'):
        peoplecli.forecast(export)
    cases = {
        'several rows for "s0" in 2019-01-01\\.': pl.concat([ahead, ahead.head(1)]),
        'no column "promoted"': ahead.drop("promoted"),
    }
    for words, plan in cases.items():
        with pytest.raises(DataError, match=words):
            peoplecli.forecast(export, data=plan)


def test_one_series_of_business_days_needs_no_key():
    frame = shops(200, "1d", 7, n_shops=1).filter(pl.col("date").dt.weekday() < 6).drop("shop")
    history, ahead = cut(frame.with_columns(pl.col("date").dt.date()), 14)
    run = ok("train", "m", "--data", save("one.csv", history), "--target", "sales",
             "--split-time", "date", "--ahead", 10)  # fmt: skip
    assert "Forecasting 1 series, with one step every day." in run.err
    assert "with 10 kept for testing" in run.err
    assert "the same period of the last season" in run.out
    found = peoplecli.forecast("m")
    assert found.columns == ["date", "prediction", "low", "high"]
    assert found["date"].equals(ahead["date"])
    assert miss(found["prediction"], ahead["usual"]) < 0.03
    assert peoplecli.forecast("m", total_by="week")["week"].to_list() == ["2015-W28", "2015-W29"]
    assert peoplecli.export_onnx("m").max_abs_diff < 1e-9


@pytest.mark.slow
def test_a_bend_in_another_column_stays_out_of_the_level_and_the_range():
    random = np.random.default_rng(0)
    heat = random.uniform(0, 30, 500)
    factor = 1 + 2 * (pl.col("heat") / 15 - 1) ** 2
    frame = shops(500, "1w", 1e9, n_shops=1).drop("shop").with_columns(heat=heat)
    history, ahead = cut(frame.with_columns(SALES * factor, USUAL * factor), 100)
    model = peoplecli.train("m", history, "sales", split_time="date", holdout=0)
    found = peoplecli.forecast(model, ahead=100, data=ahead)
    assert miss(found["prediction"], ahead["usual"]) < 0.06
    assert ahead["sales"].is_between(found["low"], found["high"]).mean() > 0.82
    assert (found["high"] / found["low"]).mean() < 1.25


def test_numbered_years_are_one_series_and_forecast_as_numbers():
    frame = pl.DataFrame({"year": range(1940, 2020), "sales": np.linspace(-50.0, 29.0, 80)})
    model = peoplecli.train("m", frame, "sales", split_time="year", folds=2)
    found = peoplecli.forecast(model, ahead=2)
    assert found["year"].to_list() == [2020, 2021]
    assert found["prediction"].to_numpy() == pytest.approx([30, 31], abs=0.2)
    assert peoplecli.export_onnx(model).max_abs_diff < 1e-9


def test_a_quantile_holds_near_and_far_and_has_no_totals():
    history, ahead = cut(wandering(200), 12)
    model = peoplecli.train("m", history, "sales", quantile=0.9, test=ahead, **SERIES)
    rows = ahead.with_columns(pl.col("date").dt.date())
    rows = rows.join(peoplecli.forecast(model), on=["shop", "date"]).sort("date")
    below = (rows["sales"] <= rows["prediction"]).to_numpy()
    assert below.reshape(4, -1).mean(axis=1) == pytest.approx(0.9, abs=0.05)
    assert 0.85 < rows["sales"].is_between(rows["low"], rows["high"]).mean() < 0.95
    with pytest.raises(UsageError, match="does not add up"):
        peoplecli.forecast(model, total_by="shop")


def test_too_long_a_holdout_is_refused():
    with pytest.raises(DataError, match="holds out 12 months, and the table has only 12"):
        peoplecli.train("m", cut(shops(13), 1)[0], "sales", ahead=12, **SERIES)


def test_a_promotion_lifts_only_the_series_that_answer_to_it():
    frame = shops().with_columns(promoted=np.random.default_rng(1).random(480) < 0.3)
    lift = 1 + pl.col("promoted") * (NUMBER % 2)
    history, ahead = cut(frame.with_columns(SALES * lift, USUAL * lift), 12)
    model = peoplecli.train("m", history, "sales", **SERIES, epochs=20)
    assert miss(peoplecli.predict(model, ahead).values, ahead["usual"]) < 0.11


@pytest.mark.parametrize(
    ("mean", "others", "settings", "is_series"),
    [
        (1, [], {}, True),
        (30, ["x"], {}, True),
        (1, ["x"], {"ahead": 7}, True),
        (1, ["x"], {}, False),
        (1, [], {"task": "classification"}, False),
    ],
)
def test_daily_counts_are_a_series_and_not_classes(mean, others, settings, is_series):
    random = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + np.arange(200)
    frame = pl.DataFrame({"day": days, "x": random.random(200), "sold": random.poisson(mean, 200)})
    rows = frame.select("day", *others, "sold")
    model = peoplecli.train("m", rows, "sold", split_time="day", **settings, **QUICK)
    assert (model.card.outlook is not None, not model.classes) == (is_series, is_series)
