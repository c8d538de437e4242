"""Rows with unknown cells get the average answer, and ranges and sets that still hold."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from tests.support import houses, ok, plain_onnx, save

pytestmark = pytest.mark.filterwarnings("ignore:The coverage is not guaranteed")


def trained(frame, target="y", **settings):
    """A quick model without teachers, whose graph has passed parity."""
    settings = {"network": "mlp", "refit": False, "batch_size": 128} | settings
    events = []
    peoplecli.train("m", save("m.csv", frame), target=target, progress=events.append, **settings)
    assert not [event for event in events if "ONNX graph" in getattr(event, "text", "")]
    return peoplecli.Predictor("m")


def only(frame, *kept):
    return frame.with_columns(
        pl.lit(None).alias(name) for name in frame.columns if name not in kept
    )


def held(answers, truth):
    return np.mean((answers.low <= truth.to_numpy()) & (truth.to_numpy() <= answers.high))


def sizes(n_rows, seed=0):
    """Three measures of one size, and a target that is convex in it."""
    random = np.random.default_rng(seed)
    size = random.uniform(0, 1, n_rows)
    frame = pl.DataFrame({name: size + random.normal(0, 0.03, n_rows) for name in "abc"})
    return frame.with_columns(y=100 + 400 * size**2 + random.normal(0, 5, n_rows))


def test_a_number_is_averaged_over_what_the_other_cells_allow():
    model = trained(sizes(800))
    new = sizes(1_000, seed=1)
    from_one = model.predict(only(new, "a"), coverage=0.9)
    assert np.abs(from_one.values - new["y"].to_numpy()).mean() < 15
    assert held(from_one, new["y"]) > 0.85
    assert np.mean(from_one.high - from_one.low) < 80

    from_none = model.predict(only(new), coverage=0.9)
    assert from_none.values[0] == pytest.approx(100 + 400 / 3, rel=0.05)
    assert held(from_none, new["y"]) > 0.85

    record = {"a": 0.9, "b": None, "c": None}
    contributions = model.explain(record).contributions
    assert contributions["a"] > 150
    assert contributions["b"] == contributions["c"] == 0
    assert model.predict(record, reasons=3).reasons == [["a=0.9"]]


def test_the_export_answers_each_row_by_itself():
    model = trained(sizes(300), epochs=8)
    ok("export", "m")
    whole = sizes(3, seed=1)
    mixed = pl.concat([whole, only(whole, "a")], how="vertical_relaxed")
    (together,) = plain_onnx("exports/m.onnx", mixed)
    (alone,) = plain_onnx("exports/m.onnx", whole)
    assert together[:3] == pytest.approx(alone, rel=1e-6)
    assert together == pytest.approx(model.predict(mixed).values, rel=1e-6)


def faults(n_rows, seed=0):
    """A rare class that two columns settle. A gap in `note` is a sure sign of it."""
    random = np.random.default_rng(seed)
    heat = random.normal(size=n_rows)
    line = random.choice(["north", "south"], n_rows)
    has_gap = random.random(n_rows) < 0.03
    is_faulty = has_gap | ((heat > 1) & (line == "north"))
    note = pl.Series(np.where(has_gap, np.nan, random.random(n_rows))).fill_nan(None)
    columns = {"heat": heat, "line": line, "note": note}
    columns |= {f"noise{index}": random.random(n_rows) for index in range(5)}
    return pl.DataFrame(columns | {"y": np.where(is_faulty, "faulty", "sound")})


def test_a_rare_class_keeps_its_share_and_its_place_in_sets():
    training = faults(1_500)
    model = trained(training)
    share = (training["y"] == "faulty").mean()
    new = faults(3_000, seed=1)
    is_faulty = (new["y"] == "faulty").to_numpy()
    for rows in (only(new), only(new, "line"), new.with_columns(heat=None)):
        path = save("new.csv", rows.with_row_index())  # A blank line would be passed over.
        scored = ok("score", "m", path, "-o", "-", "--coverage", 0.9).table
        assert 0.8 < scored["p_faulty"].cast(float).mean() / share < 1.25
        sets = scored["prediction_set"].fill_null("")
        assert sets.filter(is_faulty).str.contains("faulty").mean() > 0.85
        assert sets.filter(~is_faulty).str.contains("sound").mean() > 0.85

    nearly_whole = new.with_columns(noise0=None)
    sets = model.predict(nearly_whole, coverage=0.9).sets
    assert np.mean([len(classes) for classes in sets]) < 1.1
    with_gap = model.predict(nearly_whole.filter(pl.col("note").is_null()))
    assert with_gap.probabilities[:, 0].mean() > 0.7


def test_each_kind_of_column_may_be_unknown():
    def table(n_rows, seed):
        random = np.random.default_rng(seed)
        frame = houses(n_rows, seed)
        street = random.integers(0, 70, n_rows)
        is_new = random.random(n_rows) < 0.5
        years = frame["sold"].str.to_date().dt.year() - 2022
        factors = np.exp(0.4 * (street % 2) + 0.4 * is_new + 0.3 * years.to_numpy())
        streets = pl.Series([f"street {number}" for number in street])
        return frame.with_columns(street=streets, new=is_new, price=frame["price"] * factors)

    model = trained(table(1_500, 0), "price", categorical=["street"], text=["blurb"])
    new = table(1_000, 1)
    whole = model.predict(new, coverage=0.9)
    for name in ("area", "town", "sold", "blurb", "street", "new"):
        answers = model.predict(new.with_columns(pl.lit(None).alias(name)), coverage=0.9)
        assert answers.values.mean() == pytest.approx(whole.values.mean(), rel=0.08), name
        assert held(answers, new["price"]) > 0.85, name


def test_either_of_two_texts_may_be_unknown():
    frame = houses(300).with_columns(agent=pl.col("blurb").str.slice(0, 12))
    model = trained(frame, "price", text=["blurb", "agent"], epochs=8)
    whole = model.predict(frame).values
    for name in ("blurb", "agent"):
        values = model.predict(frame.with_columns(pl.lit(None).alias(name))).values
        assert values.mean() == pytest.approx(whole.mean(), rel=0.1)


def test_a_quantile_is_that_of_all_that_the_row_might_be():
    model = trained(sizes(800), quantile=0.9)
    new = sizes(2_000, seed=1)
    for rows in (only(new), only(new, "a")):
        assert 0.85 < np.mean(new["y"].to_numpy() <= model.predict(rows).values) < 0.95


def test_the_unknown_spread_grows_in_proportion_to_an_exposure():
    def table(n_rows, seed):
        days = np.random.default_rng(seed + 9).choice([1.0, 30.0], n_rows, p=[0.7, 0.3])
        return sizes(n_rows, seed).with_columns(days=days, y=pl.col("y") * days)

    model = trained(table(2_000, 0), exposure="days")
    long = table(3_000, 1).filter(pl.col("days") == 30)
    answers = model.predict(only(long, "days"), coverage=0.9)
    assert answers.values.mean() == pytest.approx(long["y"].mean(), rel=0.08)
    assert held(answers, long["y"]) > 0.85


def test_a_direction_holds_against_what_the_unknown_cells_suggest():
    frame = sizes(400).with_columns(y=pl.col("y") - 100 * pl.col("a"))
    model = trained(frame, network="ensemble", decreasing=["a"], epochs=8)
    rows = [{"a": a, "b": None, "c": None} for a in np.linspace(-1, 2, 61).tolist()]
    assert (np.diff(model.predict(rows).values) <= 1e-4).all()


def test_a_forecast_widens_where_a_column_that_it_reads_is_unknown():
    random = np.random.default_rng(0)
    days = np.tile(np.datetime64("2022-01-01") + np.arange(230), 3).astype(str)
    price = random.choice([1.0, 2.0], len(days))
    sales = np.repeat([100, 300, 900], 230) / price * random.normal(1, 0.03, len(days))
    shops = np.repeat(["x", "y", "z"], 230)
    frame = pl.DataFrame({"day": days, "shop": shops, "price": price, "y": sales})
    is_past = pl.col("day") < "2022-07-20"
    model = trained(frame.filter(is_past), split_time="day", series=["shop"], refit=None)
    later = frame.filter(~is_past)
    whole = model.predict(later, coverage=0.9)
    answers = model.predict(later.with_columns(price=None), coverage=0.9)
    assert answers.values.mean() == pytest.approx(0.75 * np.mean([100, 300, 900]), rel=0.05)
    assert np.mean(answers.high - answers.low) > 3 * np.mean(whole.high - whole.low)
    assert held(answers, later["y"]) > 0.85


def test_a_column_of_many_levels_does_not_let_training_rows_be_memorised():
    def table(n_rows, seed):
        random = np.random.default_rng(seed)
        numbers = {name: random.normal(size=n_rows) for name in ("a", "b", "c", "idle")}
        clerks = [f"clerk {number}" for number in random.integers(0, 90, n_rows)]
        frame = pl.DataFrame(numbers | {"clerk": clerks})
        return frame.with_columns(
            y=pl.sum_horizontal("a", "b", "c") + random.normal(0, 0.5, n_rows)
        )

    model = trained(table(600, 0), categorical=["clerk"], network="linear")
    new = table(2_000, 1)
    whole = model.predict(new).values
    assert np.std(model.predict(new.with_columns(idle=None)).values - whole) < 0.2
    without_a = model.predict(new.with_columns(a=None), coverage=0.9)
    assert np.std(without_a.values - whole) < 1.05
    assert held(without_a, new["y"]) > 0.85


@pytest.mark.parametrize(("quantile", "true_level"), [(None, 5), (0.8, 5.42)])
def test_under_a_split_in_time_a_row_with_no_time_is_a_later_row(quantile, true_level):
    def table(days):
        random = np.random.default_rng(days[0])
        x = random.normal(size=len(days))
        y = x + 5 * (days >= 600) + random.normal(0, 0.5, len(days))
        return pl.DataFrame(
            {"day": (np.datetime64("2020-01-01") + days).astype(str), "x": x, "y": y}
        )

    training = table(np.arange(800).repeat(2))
    model = trained(training, split_time="day", quantile=quantile, refit=None)
    later = table(np.arange(800, 900).repeat(10))
    answers = model.predict(later.with_columns(day=None), coverage=0.9)
    assert answers.values.mean() == pytest.approx(true_level, abs=0.4)
    assert held(answers, later["y"]) > 0.85
