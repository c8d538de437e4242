"""Training again is refused, or gives a model that reads every row as the earlier one did."""

import functools
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peoplecli
from peoplecli.errors import DataError
from peoplecli.events import silent
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.moves import check_values
from peoplecli.schema.read import RowReader
from peoplecli.tasks import Regression
from tests.support import ok, refused, save

QUICK = {"network": "linear", "epochs": 1, "holdout": 0, "threads": 1, "progress": silent}
N_ROWS = 120


def month(seed):
    random = np.random.default_rng(seed)
    days = np.datetime64("2024-01-01") + random.integers(0, 300, N_ROWS)
    return pl.DataFrame(
        {
            "mass": [f"{mass:.1f} kg" for mass in random.normal(70, 10, N_ROWS)],
            "rate": random.uniform(0.01, 0.3, N_ROWS).round(3),
            "area": random.choice(["02100", "01000", "94100"], N_ROWS),
            "rooms": random.choice(["1", "2", "3+"], N_ROWS),
            "member": random.choice(["Yes", "No"], N_ROWS),
            "flag": random.integers(0, 2, N_ROWS),
            "day": pl.Series(days).dt.strftime("%d/%m/%Y"),
            "region": "north",
            "sold": random.choice(["no", "yes"], N_ROWS),
            "count": random.integers(0, 400, N_ROWS),
        }
    ).cast(pl.String)


def cycle(*values):
    return pl.Series(np.resize(values, N_ROWS))


def times(name, factor):
    return pl.col(name).cast(pl.Float64) * factor


# Changes that leave each value's meaning, and changes that do not, by the column that they are to.
HARMLESS = [
    ("mass", pl.col("mass").str.strip_suffix(" kg")),
    ("mass", pl.col("mass").str.replace(".", ",", literal=True)),
    ("rate", times("rate", 1.3)),
    ("rate", pl.lit("0.2")),
    ("area", pl.col("area").cast(pl.Int64)),
    ("area", cycle("02100", "01000", "55555")),
    ("rooms", cycle("1", "2")),
    ("member", pl.col("member").replace({"Yes": "1", "No": "0"})),
    ("member", cycle("Yes", "No", "Ask")),
    ("member", pl.lit("Yes")),
    ("flag", cycle("0", "1", "2")),
    ("day", cycle("01/11/2024", "02/11/2024", "03/11/2024")),
    ("region", cycle("north", "south")),
    ("extra", cycle("a", "b")),
]
HARMFUL = [
    ("mass", pl.col("mass").str.replace("kg", "lb")),
    ("mass", pl.col("mass").str.strip_suffix(" kg").cast(pl.Float64) * 2.2),
    ("rate", times("rate", 100)),
    ("rate", times("rate", 0.1)),
    ("rate", times("rate", -1)),
    ("mass", pl.col("mass").str.replace("kg", "EUR")),
    ("area", pl.when(pl.int_range(N_ROWS) < 3).then("area")),
    ("day", pl.lit("01/01/1970")),
    ("rate", times("rate", 0)),
    ("rate", times("rate", 2.9)),
    ("rate", pl.lit(None, pl.String)),
    ("area", cycle("east", "west")),
    ("member", cycle("1", "2")),
    ("flag", times("flag", 100)),
    ("day", cycle("45400", "45401", "45402")),
]
CALLERS = pl.concat([month(0), month(0).with_columns(flag=pl.lit("true"), member=pl.lit("false"))])


def changed(frame, changes):
    return frame.with_columns(**dict(changes))


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A function from a target to the path of May's model of it."""
    home = tmp_path_factory.mktemp("may")

    @functools.cache
    def model_of(target):
        source = save(home / "may.csv", month(0))
        return peoplecli.train(target, source, target, home=home, **QUICK).path

    return model_of


def meanings(model, frame):
    """Each feature's kind, and the number or the level that it reads in each row."""
    schema = model.card.schema
    source = save("callers.csv", frame)
    with model.card.open(source, peoplecli.ReadOptions()) as table:
        rows = RowReader(table, schema).read_all(silent)[0]
    read = {}
    for column, values in zip(schema.in_row_order, rows.columns, strict=True):
        levels = dict(enumerate(getattr(column, "levels", ()), 2))
        read[column.name] = (
            column.kind,
            [levels.get(value) if levels else value for value in values],
        )
    return read


@settings(max_examples=16)
@given(
    target=st.sampled_from(["sold", "count"]),
    harmless=st.lists(st.sampled_from(HARMLESS), max_size=6),
    harmful=st.none() | st.sampled_from(HARMFUL),
    order=st.permutations(month(0).columns),
)
def test_any_change_is_refused_or_keeps_every_row_and_its_meaning(
    earlier, target, harmless, harmful, order
):
    before = peoplecli.load(earlier(target))
    june = changed(month(1).select(order), [*harmless, harmful] if harmful else harmless)
    retrain = functools.partial(peoplecli.train, "m", save("june.csv", june), progress=silent)
    if harmful:
        with pytest.raises(DataError, match=f'"{harmful[0]}"'):
            retrain(like=before)
        return
    after = retrain(like=before)
    assert (after.task, after.classes, after.features) == (
        before.task,
        before.classes,
        before.features,
    )
    new_meanings = meanings(after, CALLERS.select(before.features))
    for name, (kind, values) in meanings(before, CALLERS).items():
        new_kind, new_values = new_meanings[name]
        assert new_kind == kind
        # Only a level that the new table lacks may now be unseen.
        lacking = {"area": {"94100"}, "rooms": {"3+"}, "member": {"No"}}.get(name, set())
        for value, new_value in zip(values, new_values, strict=True):
            assert new_value == value or (new_value is None and value in lacking)


def install(path):
    Path("models").mkdir()
    return Path(shutil.copy(path, "models/m.safetensors"))


@pytest.mark.parametrize("change", HARMFUL, ids=[name for name, _ in HARMFUL])
def test_a_refusal_names_the_column_and_a_flag_and_leaves_the_model(earlier, change):
    path = install(earlier("sold"))
    source = save("june.csv", changed(month(1), [change]))
    refused("train", "m", "--data", source, saying=[f'"{change[0]}"', "--"])
    assert path.read_bytes() == earlier("sold").read_bytes()


def test_every_harmless_change_at_once_keeps_the_levels_as_callers_spell_them(earlier):
    june = changed(month(1), [HARMLESS[index] for index in (1, 4, 6, 7, 11, 12)])
    model = peoplecli.train("m", save("june.csv", june), like=earlier("sold"), progress=silent)
    levels = {column.name: column.levels for column in model.card.schema.categories}
    assert levels == {
        "area": ["01000", "02100", "94100"],
        "rooms": ["1", "2"],
        "member": ["No", "Yes"],
    }
    assert "region" not in model.features


def test_a_flag_changes_only_the_column_that_it_names(earlier):
    install(earlier("sold"))
    june = changed(month(1), [HARMFUL[0], HARMFUL[2]])
    flags = ["--data", save("june.csv", june), "--numeric", "mass"]
    refused("train", "m", *flags, saying='"rate" has moved to another scale')
    ok("train", "m", *flags, "--numeric", "rate")
    assert peoplecli.load("m").card.schema.numbers[0].unit.name == "lb"


def test_skipping_bad_rows_does_not_hide_another_unit(earlier):
    install(earlier("sold"))
    source = save("june.csv", pl.concat([month(2).head(30), changed(month(1), HARMFUL[:1])]))
    flags = ["--data", source, "--on-error", "skip"]
    refused("train", "m", *flags, saying='june.csv, line 32: "mass" needs a number (in kg)')


def test_a_feature_that_has_become_lists_is_refused(earlier):
    june = month(1).with_columns(pl.concat_list(pl.col("rate").cast(pl.Float64)))
    with pytest.raises(DataError, match='"rate"'):
        peoplecli.train("m", june, like=earlier("sold"), progress=silent)


def test_a_quiet_month_stays_a_regression_and_cents_are_refused(earlier):
    install(earlier("count"))
    quiet = month(1).with_columns(pl.col("count").cast(pl.Int64) // 100 * 30)
    assert '"count" has shifted' in ok("train", "m", "--data", save("june.csv", quiet)).err
    assert peoplecli.load("m").task == "regression"
    cents = save("july.csv", month(2).with_columns(times("count", 100)))
    refused("train", "m", "--data", cents, saying='july.csv: "count" has moved')
    ok("train", "m", "--data", "june.csv", "--task", "classification")
    assert peoplecli.load("m").classes == ["0", "30", "60", "90"]


def test_a_new_class_is_learnt_only_where_the_rule_keeps_its_meaning(earlier):
    install(earlier("sold"))
    source = save("june.csv", month(1).with_columns(sold=cycle("no", "yes", "later")))
    ok("decide", "m", "--threshold", 0.2)
    refused("train", "m", "--data", source, saying=['june.csv, line 4: "sold" holds "later"'])
    shown = ok("train", "n", "--data", source, "--like", "m", "--categorical", "sold").err
    assert "decision was not applied, and is lost" in shown

    peoplecli.decide("m", costs={"yes": 4})
    assert 'has a new class, which is learnt too: "later"' in ok("train", "m", "--data", source).err
    model = peoplecli.load("m")
    assert (model.classes, model.rule.costs) == (["no", "yes", "later"], {"yes": 4})

    ok("train", "m", "--data", save("july.csv", month(2)))
    assert peoplecli.load("m").classes == ["no", "yes", "later"]
    renamed = save("august.csv", month(2).with_columns(sold=cycle("kept", "gone")))
    refused("train", "m", "--data", renamed, saying='"sold" holds "kept", "gone"')


def warnings_of(**pairs):
    """Checks number features, each given as its earlier and its new values."""
    columns = [
        RawColumn(
            name, "number", earlier=NumberColumn.fit(name, old * 1.0), values=pl.Series(new * 1.0)
        )
        for name, (old, new) in pairs.items()
    ]
    notes = []
    check_values("june.csv", Dataset(columns, Regression("y"), np.zeros(0)), None, notes.append)
    return " ".join(map(str, notes))


@pytest.mark.parametrize(
    ("before", "after", "is_refused"),
    [
        (lambda r: r.normal(1, 3, 300), lambda r: r.normal(22, 4, 300), False),  # Another season.
        (lambda r: r.uniform(15, 30, 300), lambda r: r.uniform(0, 14, 300), False),
        (lambda r: r.lognormal(3, 1, 300), lambda r: r.lognormal(3.7, 1, 300), False),
        (lambda r: r.integers(2021, 2024, 300), lambda r: r.integers(2024, 2026, 300), False),
        (lambda r: r.random(300) < 0.01, lambda r: r.random(300) < 0.4, False),
        (lambda r: r.normal(15, 8, 300), lambda r: r.normal(59, 14.4, 300), True),  # Fahrenheit.
        (lambda r: r.normal(15, 3, 300), lambda r: r.normal(288, 3, 300), True),  # Kelvin.
        (lambda r: r.lognormal(8, 1, 300), lambda r: 12 * r.lognormal(8, 1, 300), True),
        # Only the latest rows are in another unit.
        (lambda r: r.random(300), lambda r: r.random(300) * np.repeat([1, 100], [275, 25]), True),
        (lambda r: r.normal(70, 9, 300), lambda r: np.repeat([70, 0.07], [275, 25]), True),
        (lambda r: r.normal(0, 1, 300), lambda r: r.normal(0, 100, 300), True),
    ],
)
def test_another_scale_is_told_from_drift(before, after, is_refused):
    random = np.random.default_rng(0)
    with pytest.raises(DataError, match="another scale") if is_refused else nullcontext():
        warnings_of(x=(before(random), after(random)))


@pytest.mark.parametrize(
    ("name", "factor", "offset", "is_refused"),
    [
        ("parcel_weight", 2.2, 0, True),
        ("tripDistance", 1.609, 0, True),
        ("tripDistance", 1 / 1.609, 0, True),
        ("temp", 1.8, 32, True),
        ("x", 2.2, 0, True),
        ("tripDistance", 1.25, 0, False),
        ("temp", 1, 20, False),
        ("x", 1.9, 0, False),
    ],
)
def test_a_conversion_is_refused_though_old_and_new_values_overlap(
    name, factor, offset, is_refused
):
    before, after = np.random.default_rng(0).gamma(2, 15, (2, 20_000))
    with pytest.raises(DataError, match="another scale") if is_refused else nullcontext():
        warnings_of(**{name: (before, factor * after + offset)})


@pytest.mark.parametrize("factor", [2.35, 2.8, 5, 1 / 2.35, 1 / 5])
def test_a_multiplied_column_is_refused_unless_another_has_moved_with_it(factor):
    old, new, other_old, other_new = np.random.default_rng(0).gamma(2, 15, (4, 600))
    with pytest.raises(DataError, match='"x" has moved to another scale'):
        warnings_of(x=(old, factor * new), z=(other_old, other_new))
    growth = 1.9 if factor > 1 else 1 / 1.9
    assert '"x" has shifted' in warnings_of(
        x=(old, factor * new), z=(other_old, growth * other_new)
    )


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("week", (48, 53), (1, 5)),
        ("day_of_year", (335, 366), (1, 32)),
        ("order_month", (1, 3), (1, 13)),
    ],
)
def test_the_calendar_moves_on(name, before, after):
    old, new = (np.resize(np.arange(*span), 600) for span in (before, after))
    assert not warnings_of(**{name: (old, new)})
    with pytest.raises(DataError, match="another scale"):
        warnings_of(calls_per_day=(old, 30 * old))


def test_other_months_are_learnt_unless_they_have_become_numbers():
    winter = month(0).with_columns(month=cycle("Dec", "Jan", "Feb"))
    model = peoplecli.train("m", winter, "sold", **QUICK)
    retrain = functools.partial(peoplecli.train, "n", like=model, progress=silent)
    assert "month" in retrain(month(1).with_columns(month=cycle("Mar", "Apr", "May"))).features
    with pytest.raises(DataError, match='"month" holds "3"'):
        retrain(month(1).with_columns(month=cycle("3", "4", "5")))


def test_a_dead_feed_is_refused_and_a_column_that_may_rest_is_not():
    random = np.random.default_rng(0)
    amounts = random.gamma(2, 15, 300)
    zeros = np.zeros(300)
    for dead in (zeros, np.append(zeros, [30, 31]), np.append(zeros + np.nan, 30)):
        with pytest.raises(DataError, match=r'"x".*0 or empty in 300 of'):
            warnings_of(x=(amounts, dead))
    assert not warnings_of(rare=(amounts * (random.random(300) < 0.1), zeros))
    assert "same in every row" in warnings_of(flag=(random.random(300) < 0.5, zeros))
    assert "same in every row" in warnings_of(stuck=(amounts, zeros + 30))
    assert "far more often" in warnings_of(half=(amounts, amounts * np.repeat([1, 0], 150)))


def test_whole_numbers_may_have_a_unit_unless_they_are_small_enough_to_be_counts():
    old, new = np.random.default_rng(0).gamma(4, 6, (2, 600))
    assert "shifted" in warnings_of(x=(old.round(), (new / 2.8).round()))
    busy, quiet = (np.append(1, values).round() for values in (28 * old, 10 * new))
    assert "shifted" in warnings_of(x=(busy, quiet))
    with pytest.raises(DataError, match="another scale"):
        warnings_of(x=((10 * old).round(), (28 * new).round()))


@pytest.mark.parametrize("target", ["sold", "price"])
def test_another_currency_is_refused_and_another_spelling_of_it_is_not(target):
    def priced(form):
        return save("t.csv", month(0).with_columns(price=pl.format(form, "count")).drop("count"))

    peoplecli.train("m", priced("${}.50"), target, **QUICK)
    for form in ("{}.50 USD", "{}.50"):
        peoplecli.train("m", priced(form), progress=silent)
    euros = priced("€{}.50")
    saying = 'line 2: "price" needs a number (in $) but holds "€'
    refused("train", "m", "--data", euros, saying=[saying, '--numeric "price"'])
    refused("eval", "m", "--data", euros, saying=saying)
    ok("train", "m", "--data", euros, "--numeric", "price")
    ok("eval", "m", "--data", euros)


def test_a_target_in_pounds_is_refused():
    may = month(0).with_columns(weight=times("rate", 100))
    model = peoplecli.train("m", may.drop("rate"), "weight", **QUICK)
    june = month(1).with_columns(weight=times("rate", 220))
    with pytest.raises(DataError, match='"weight" has moved'):
        peoplecli.train("n", june, like=model, progress=silent)


def test_levels_that_are_spelt_out_are_refused_and_new_ones_are_learnt():
    model = peoplecli.train("m", month(0).with_columns(size=cycle("S", "M", "XL")), "sold", **QUICK)
    retrain = functools.partial(peoplecli.train, "n", like=model, progress=silent)
    with pytest.raises(DataError, match='"size" holds "Small", "Medium"'):
        retrain(month(1).with_columns(size=cycle("Small", "Medium", "XL")))
    assert "size" in retrain(month(1).with_columns(size=cycle("L", "XXL", "XL"))).features


def test_a_spreadsheets_counts_of_days_are_dates_under_a_dates_name():
    counts = 45_033 + np.arange(N_ROWS) * 7 % 50
    frame = month(0).with_columns(sale_date=counts, sales_to_date=counts[::-1])
    model = peoplecli.train("m", frame, "sold", **QUICK)
    dates = pl.Series(np.datetime64("2023-04-17") + (counts - 45_033))
    read = meanings(model, frame)
    assert (read["sale_date"][0], read["sales_to_date"][0]) == ("date", "number")
    assert meanings(model, frame.with_columns(sale_date=dates)) == read


def test_a_table_stays_no_series_and_a_series_keeps_its_step():
    def dated(days):
        values = np.random.default_rng(0).normal(50, 5, len(days))
        return save("t.csv", pl.DataFrame({"day": days.astype(str), "y": values}))

    days = np.datetime64("2024-01-01") + np.arange(60)
    peoplecli.train("rows", dated(days.repeat(3)), "y", split_time="day", **QUICK)
    assert not peoplecli.train("rows", dated(days), progress=silent).card.schema.is_series
    peoplecli.train("series", dated(days), "y", split_time="day", **QUICK)
    with pytest.raises(DataError, match='"day" steps by week'):
        peoplecli.train("series", dated(days[0] + 7 * np.arange(60)))
