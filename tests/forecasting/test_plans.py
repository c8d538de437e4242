"""Plans: the rows that they ask for, what they lack, and the columns that need none."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli import DataError, Note, UsageError
from peoplecli.forecasting.known import RowPlaces, find_known, known_values
from tests.forecasting.panels import SALES, SERIES, SHOP, T, cut, read, shops
from tests.support import save

DATE = pl.col("date")
QUICK = {"network": "linear", "epochs": 3}


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    """A model of three shops for three months ahead, and a whole plan for 2019."""
    frame = shops(n_shops=3).with_columns(
        DATE.dt.date(),
        price=np.random.default_rng(0).uniform(1, 2, 180).round(2),
        region=SHOP.replace_strict({"s0": "east"}, default="west"),
        year=DATE.dt.year(),
    )
    history, ahead = cut(frame.with_columns(SALES / pl.col("price")), 12)
    home = tmp_path_factory.mktemp("priced")
    model = peoplecli.train("m", history, "sales", ahead=3, home=home, **SERIES, **QUICK)
    return model, ahead.select("shop", "date", "price")


def forecast(model, plan, **options):
    """The forecast, and the text of its warnings."""
    events = []
    frame = peoplecli.forecast(model, data=plan, progress=events.append, **options)
    return frame, " ".join(each.text for each in events if isinstance(each, Note) and each.warning)


def test_a_plan_gives_the_periods(priced):
    model, plan = priced
    whole, warnings = forecast(model, plan)
    assert (len(whole), warnings) == (36, "")
    summer, warnings = forecast(model, plan.filter(DATE.dt.quarter() == 3))
    assert summer.equals(whole.filter(DATE.dt.quarter() == 3))
    totals, warnings = forecast(model, plan.filter(DATE.dt.month() > 2), total_by="quarter")
    assert totals["partial"].to_list() == [True, False, False, False]


def test_unused_rows_are_counted_and_named(priced):
    model, plan = priced
    found, warnings = forecast(model, plan, ahead=3)
    assert len(found) == 9
    assert "does not use 27 rows" in warnings
    assert '"s0", "s1", "s2" in 9 periods from 2019-04-01 to 2019-12-01' in warnings
    past = plan.head(1).with_columns(date=date(2018, 12, 1))
    found, warnings = forecast(model, pl.concat([past, plan]))
    assert len(found) == 36
    assert "does not use 1 row" in warnings
    with pytest.raises(DataError, match='rows are for "s0" in 2018-12-01'):
        forecast(model, past)


@pytest.mark.parametrize("ahead", [None, 12])
def test_a_plan_that_lacks_rows_gives_the_others_and_partial_totals(priced, ahead):
    model, plan = priced
    whole, _ = forecast(model, plan)
    is_kept = (SHOP != "s1") | (DATE.dt.month() < 11)
    found, warnings = forecast(model, plan.filter(is_kept), ahead=ahead)
    assert found.equals(whole.filter(is_kept))
    assert 'no row for "s1" in 2 periods from 2019-11-01 to 2019-12-01' in warnings
    totals, _ = forecast(model, plan.filter(is_kept), ahead=ahead, total_by="shop")
    assert totals["partial"].to_list() == [False, True, False]
    assert totals["prediction"].sum() == pytest.approx(found["prediction"].sum())
    totals, _ = forecast(model, plan.filter(is_kept), ahead=ahead, total_by="date")
    assert totals["partial"].to_list() == [False] * 10 + [True] * 2


def test_a_plan_of_one_shop_has_its_totals_and_not_the_chains(priced):
    model, plan = priced
    plan = plan.filter(shop="s2")
    totals, warnings = forecast(model, plan, total_by=["shop", "year"])
    assert totals.columns == ["shop", "year", "prediction", "low", "high"]
    assert totals["shop"].to_list() == ["s2"]
    assert 'no row for "s0", "s1" in 12 periods' in warnings
    by_date, _ = forecast(model, plan, total_by="date")
    assert by_date["partial"].all()
    assert by_date["high"].equals(forecast(model, plan)[0]["high"])


def test_new_shops_are_forecast_apart_and_named(priced):
    model, plan = priced
    late = plan.filter(SHOP == "s0", DATE.dt.month() > 10)
    opening = [late.with_columns(shop=pl.Series(names)) for names in (["Ash", "ash"], ["elm"] * 2)]
    plan = save("plan.csv", pl.concat([plan, *opening]))
    found, warnings = forecast(model, plan)
    assert found["shop"][36:].to_list() == ["Ash", "Ash", "elm", "elm"]
    assert 'adds "Ash", "elm"' in warnings
    totals, _ = forecast(model, plan, total_by="year")
    assert "partial" not in totals.columns
    assert totals["prediction"][0] == pytest.approx(found["prediction"].sum())
    found, warnings = forecast(model, plan, ahead=12)
    assert len(found) == 36
    assert '"Ash", "elm" in 2 periods' in warnings


def test_a_plan_for_one_shop_or_month_is_not_given_to_all(priced):
    model, plan = priced
    one_shop = plan.filter(shop="s0")
    cases = [
        (one_shop.rename({"shop": "store"}), '"store", but no column "shop"'),
        (one_shop.drop("shop").with_columns(site=pl.lit("Leeds")), '"site", but no column "shop"'),
        (one_shop.drop("shop").with_columns(region=pl.lit("east")), '"region", but no column'),
        (plan.rename({"shop": "store"}), '"store", but no column "shop"'),
        (plan.head(3).rename({"date": "month"}), '"month", but no column "date"'),
        (plan.rename({"date": "month"}), '"month", but no column "date"'),
    ]
    for misnamed, words in cases:
        with pytest.raises(DataError, match=words):
            forecast(model, misnamed)
    remarks = pl.when(DATE.dt.month() == 4).then(pl.lit("Easter"))
    assert len(forecast(model, one_shop.drop("shop").with_columns(remark=remarks))[0]) == 36


@pytest.mark.parametrize("name", ["shop", "date"])
def test_a_row_with_no_series_or_date_is_refused(priced, name):
    model, plan = priced
    plan = plan.with_columns(pl.when(pl.int_range(36) != 4).then(name).alias(name))
    with pytest.raises(DataError, match=f'plan.csv, line 6: "{name}" is empty'):
        forecast(model, save("plan.csv", plan))


def test_known_columns_need_no_plan_and_may_be_in_one(priced):
    model, plan = priced
    with pytest.raises(UsageError, match='future values of "price"\\.'):
        peoplecli.forecast(model)
    region = SHOP.replace_strict({"s0": "east"}, default="west")
    rows = plan.sort("shop", "date").with_columns(region=region, year=2019)
    expected = peoplecli.predict(model, rows, progress=lambda _: None).values
    for given in (plan, rows, rows.with_columns(region=None)):
        assert forecast(model, given)[0]["prediction"].to_numpy() == pytest.approx(expected, 1e-5)
    moved, _ = forecast(model, rows.with_columns(region=pl.lit("west")))
    assert moved["prediction"][0] != pytest.approx(expected[0], 1e-5)


def test_a_model_of_no_other_column_takes_its_rows_from_a_plan():
    history, ahead = cut(shops(n_shops=3), 12)
    model = peoplecli.train("m", history, "sales", ahead=3, **SERIES)
    assert len(forecast(model, ahead.filter(SHOP != "s0"))[0]) == 24
    assert len(forecast(model, pl.DataFrame({"shop": ["s1"]}))[0]) == 3
    found, warnings = forecast(model, pl.DataFrame({"price": [1.5, 2.5]}))
    assert len(found) == 9
    assert "is not used" in warnings


KNOWN = {
    "area": SHOP.replace_strict({"s0": 120.5, "s1": None}, default=300),
    "year": DATE.dt.year(),
    "years_open": DATE.dt.year() - 2010,
    "counter": T + 1,
    "month_name": DATE.dt.strftime("%B"),
    "quarter": DATE.dt.strftime("%Y-Q%q"),
    "weekend": DATE.dt.weekday() > 5,
    "season": DATE.dt.month().replace_strict({6: "high", 7: "high"}, default="low"),
    "christmas": DATE.dt.strftime("%m-%d") == "12-25",
    "payday": DATE.dt.day() == 25,
    "delivered": DATE.dt.offset_by("2d"),
}
UNKNOWN = {
    "easter": DATE.dt.date().is_in([date(2015, 4, 5), date(2016, 3, 27), date(2017, 4, 16)]),
    "once": T == 40,
    "refitted": (SHOP == "s0") & (T > 500),
    "offer": pl.when(T % 17 == 0).then(pl.lit("yes")),
    "raised": 10 + (DATE.dt.year() > 2015),
}


def test_the_rules_of_known_columns_give_their_later_values():
    frame = shops(1500, "1d", 7, n_shops=3).with_columns(**KNOWN, **UNKNOWN)
    history, ahead = cut(frame, 404)
    schema, examples = read(history)
    assert {*KNOWN, *UNKNOWN} <= {column.name for column in schema.features}
    rules = find_known(schema, examples.rows)
    assert rules.keys() == KNOWN.keys()
    later = read(ahead.drop("t", "usual"), schema)[1].rows
    columns = dict(zip([column.name for column in schema.in_row_order], later.columns, strict=True))
    periods = schema.frequency.index(columns["date"])
    places = RowPlaces(schema.frequency, {"shop": columns["shop"]}, periods)
    for column in schema.features:
        if column.name in KNOWN:
            values = known_values(rules[column.name], column, places)
            np.testing.assert_array_equal(values, columns[column.name], column.name)


def test_a_pattern_must_have_repeated_to_be_known():
    frame = shops(18, n_shops=3).with_columns(sale=DATE.dt.month() == 11, month=DATE.dt.month())
    frame = frame.with_columns(price=DATE.dt.year() - 2005)
    schema, examples = read(frame.drop("t", "usual"))
    assert list(find_known(schema, examples.rows)) == ["month"]
