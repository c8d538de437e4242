"""What a training says about its table before it starts."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.forecasting.rows import settle_rows
from peoplecli.inspection.diagnostics import training_notes
from peoplecli.messages import worded
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.schema.schema import Schema
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.support import customers, houses, loans, ok, save, train_on

N = 1_000


def said(frame, target="y", **settings):
    """The notes as a log shows them, with no network trained."""
    config = Config(target=target, **settings)
    with open_table(save("t.csv", frame), ReadOptions(), [target]) as table:
        cells = read_cells(table, config, silent)
        dataset = read_dataset(cells, infer_schema(cells, config, silent), silent)
    dataset = settle_rows(dataset, config, silent)
    schema = Schema.fit(dataset, rows := np.arange(len(dataset)))
    examples = schema.examples(dataset, rows)
    notes = training_notes(dataset, schema, examples, examples[:0], config)
    return "\n".join("Warning: " * n.warning + worded(n.text, "command line") for n in notes)


def table(seed=0, n_rows=N, **columns):
    """Two columns of noise, and more from functions of the generator and the first."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, n_rows))
    return pl.DataFrame({"x": x, "z": z} | {k: make(random, x) for k, make in columns.items()})


def priced(random, x):
    return (100 + 10 * x + random.normal(0, 9, len(x))).round(2)


@pytest.mark.parametrize(
    ("frame", "target"),
    [(customers(N), "churn"), (houses(N), "price"), (loans(N), "status"), (table(y=priced), "y")],
)
def test_an_ordinary_table_gets_no_warning(frame, target):
    assert "Warning" not in said(frame, target)


@pytest.mark.parametrize("rows", [[40], [40, 41, 42], range(40, 70)])
def test_a_few_rows_that_hold_the_variance(rows):
    frame = table(y=priced)
    frame[list(rows), "y"] = 1234567
    note = said(frame).splitlines()[0]
    assert note.startswith(f"Warning: {len(rows)} row")
    assert 'variance of "y"' in note
    assert "t.csv, line 42 holds 1234567" in note


def test_a_row_that_holds_the_weight():
    frame = table(y=priced, w=lambda random, x: random.uniform(1, 9, N))
    assert said(frame, weight="w") == ""
    frame[7, "w"] = 1e12
    (note,) = said(frame, weight="w").splitlines()
    assert note.startswith('Warning: 1 row holds 100.0% of the weight "w"')
    assert "t.csv, line 9 holds 1000000000000" in note


def test_a_wild_target_with_no_weight_does_no_harm():
    frame = table(y=priced).with_columns(w=1)
    frame[7, "y"], frame[7, "w"] = 1e6, 0
    assert "variance" not in said(frame, weight="w")


def test_many_findings_of_a_kind_make_few_warnings():
    columns = {name: lambda r, x: np.append(r.normal(size=N - 1), -999) for name in "abcdef"}
    notes = said(table(y=priced, **columns)).splitlines()
    assert len(notes) == 4
    assert '"d", "e", "f". To see each, run: people inspect' in notes[-1]


@pytest.mark.parametrize(
    ("spell", "settings", "advised"),
    [
        ("C{}".format, {}, True),
        ("555-01{:02}-77".format, {}, True),
        ("C{}".format, {"ignore": ["key"]}, False),
        (lambda at: f"{at / 10}kg", {"categorical": ["key"]}, False),
        (lambda at: f"{at} {'kg' if at % 2 else 'lb'}", {}, False),
        (lambda at: f"{at}-{at + 1}", {}, False),
        (lambda at: chr(65 + at // 26) + chr(65 + at % 26), {}, False),
    ],
)
def test_split_group_is_advised_only_for_what_may_be_an_identifier(spell, settings, advised):
    frame = table(y=priced, key=lambda random, x: list(map(spell, random.integers(1, 99, N))))
    assert ('--split-group "key"' in said(frame, **settings)) == advised


def few_claims(random, x):
    return random.poisson(0.4, N)


def costs(random, x):
    return (random.random(N) < 0.2) * random.gamma(2, 500, N).round()


@pytest.mark.parametrize(
    ("y", "settings", "loss"),
    [
        (few_claims, {}, "poisson"),
        (lambda random, x: random.poisson(4, N), {}, "poisson"),
        (lambda random, x: random.negative_binomial(1, 0.01, N), {}, "poisson"),
        (costs, {}, "tweedie"),
        (costs, {"loss": "mse"}, None),
        (costs, {"quantile": 0.9}, None),
        (few_claims, {"task": "classification"}, None),
        (few_claims, {"categorical": ["y"]}, None),
        (lambda random, x: random.integers(0, 2, N), {}, None),
        (lambda random, x: random.integers(0, 10, N), {}, None),
        (lambda random, x: random.choice(5, N, p=[0.6, 0.2, 0.1, 0.07, 0.03]) + 1, {}, None),
        (lambda random, x: priced(random, x).round(), {}, None),
    ],
)
def test_a_count_or_mostly_zeros_gets_its_flags_named(y, settings, loss):
    notes = said(table(y=y), **settings)
    assert [each for each in ("poisson", "tweedie") if each in notes] == [loss] * bool(loss)
    assert ("--exposure" in notes) == bool(loss)
    assert "Warning" not in notes


def sales():
    """Six shops by four items by thirty weeks, less a tenth of the rows."""
    shop, item, week = np.indices((6, 4, 30)).reshape(3, -1)
    frame = table(
        n_rows=len(shop),
        promo=lambda random, x: random.integers(0, 2, len(x)),
        region=lambda *_: np.where(shop < 3, "north", "south"),
        shop=lambda *_: shop,
        item=lambda *_: np.array(list("abcd"))[item],
        week=lambda *_: (np.datetime64("2023-01-02") + 7 * week).astype(str),
        y=priced,
    )
    return frame.sample(fraction=0.9, seed=0)


def test_a_panel_gets_series_suggested():
    assert said(sales()).endswith('--series "shop" --series "item" --split-time "week".')
    assert said(sales().filter(item="a"), split_time="week").endswith('give --series "shop".')
    assert said(sales(), split_time="week", series=["shop", "item"]) == ""


def test_rows_that_merely_have_a_date_are_no_panel():
    frame = sales()
    assert "--series" not in said(frame.with_columns(pl.col("week").shuffle(0)))
    assert "--series" not in said(frame.with_columns(y=pl.col("y") > 100))
    assert "--series" not in said(frame.filter(item="a").rename({"shop": "hour"}))


def test_data_that_runs_against_a_promise():
    frame = table(y=priced)
    assert said(frame, increasing=["x"]) == ""
    assert said(frame, decreasing=["x"]).startswith(
        'Warning: The data runs against --decreasing "x"'
    )
    frame = loans(N)
    assert 'share of "good" falls' in said(frame, "status", increasing=["debt"])
    assert said(frame, "status", increasing=["debt"], positive="bad") == ""


@pytest.mark.parametrize("cause", ["line", "curve", "product", "shop"])
def test_a_trend_that_other_columns_explain_breaks_no_promise(cause):
    random = np.random.default_rng(0)
    (a, b, own, noise), shop = random.normal(size=(4, 3_000)), random.integers(0, 60, 3_000)
    shared = {"line": a, "curve": a**2, "product": a * b, "shop": a[shop]}[cause]
    frame = pl.DataFrame({"a": a, "b": b, "shop": [f"s{at}" for at in shop], "x": shared + own / 2})
    assert "against" not in said(frame.with_columns(y=noise - 3 * shared), increasing=["x"])
    # Here the trend keeps the promise, and only with all else equal is it broken.
    assert "against" in said(frame.with_columns(y=noise + 3 * shared - own), increasing=["x"])


def test_noise_breaks_no_promise():
    columns = {f"c{at}": lambda random, x: random.normal(size=len(x)) for at in range(30)}
    for n_rows in (60, 400):
        frame = table(n_rows=n_rows, y=priced, **columns)
        assert said(frame, increasing=list(columns)) == ""


def test_folds_are_suggested_for_a_small_holdout():
    assert "give --folds 5" in train_on(customers(200)).err
    assert "--folds" not in train_on(customers(200), "--test", save("t.csv", customers(50, 1))).err
    assert "--folds" not in train_on(customers(1_000)).err
    assert "--folds" not in ok("train", "gender", "--holdout", 0.2, "--epochs", 1).err
    assert "--folds" not in said(customers(200), "churn", holdout=0, folds=5)


def test_train_names_the_loss_for_a_count():
    assert "--loss poisson" in train_on(table(y=few_claims), target="y").err


def test_a_model_file_keeps_no_value_that_a_warning_quotes_from_one_row():
    names = [["johnson", "miller", "garcia"][row % 3] for row in range(200)]
    x, y = np.random.default_rng(0).normal(size=(2, 200)).round(2)
    names[8], y[20] = "jonhson", 987_654
    frame = pl.DataFrame({"name": names, "x": x, "y": y})
    model = peoplecli.train("m", frame, "y", network="linear", epochs=1, holdout=0, progress=str)
    told, kept = " ".join(model.warnings), " ".join(peoplecli.load("m").warnings)
    assert "jonhson" in told
    assert "987654" in told
    assert "misspelling" in kept
    assert "variance" in kept
    assert "987654" not in kept
    assert b"jonhson" not in model.path.read_bytes()
