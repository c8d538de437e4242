"""Each check finds its fault, and passes what only looks like it."""

import numpy as np
import polars as pl
import pytest

import peoplecli

N = 600


def found(kind, **columns):
    findings = peoplecli.inspect(pl.DataFrame(columns)).findings
    return [(each.column, each.examples) for each in findings if each.kind == kind]


def drawn(method, *arguments, n_rows=N, seed=0):
    return getattr(np.random.default_rng(seed), method)(*arguments, n_rows)


def planted(values, *cells):
    return np.array([*values, *cells])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (planted(drawn("integers", 18, 80), -999), ["-999"]),
        (planted(drawn("integers", 18, 80), *[-999] * 900), ["-999"]),
        (planted(drawn("integers", 18, 80), *[-1] * 9, 999), ["-1", "999"]),
        (planted(drawn("integers", 18, 80), *[99] * 40), ["99"]),
        (planted(drawn("integers", 0, 90), *[-1] * 200), ["-1"]),
        (planted(drawn("integers", 1, 6), 98, 99, 99), ["98", "99"]),
        (planted(drawn("integers", 0, 2), 99, 99), ["99"]),
        (planted(drawn("normal", 10, 20), -9999.9), ["-9999.9"]),
        (planted(drawn("lognormal", 10, 1), -999, -999), ["-999"]),
        (planted(drawn("normal", 0, 5e3).round(), -999, 999), []),
        (planted(drawn("normal", 75, 10).round(), *[0] * 40), ["0"]),
        (planted(drawn("integers", 1950, 2020), *[0] * 9), ["0"]),
        (planted(drawn("integers", -15_000, 0), *[365_243] * 130), ["365243"]),
        (planted(drawn("lognormal", 4, 1).round(2), *[0] * 40), []),
        (planted(drawn("normal", 1_900, 300).round(), *[0] * 400), []),
        (drawn("poisson", 3), []),
        (drawn("integers", 0, 100), []),
        (drawn("integers", -1, 30), []),
        (drawn("integers", -1, 2), []),
        (drawn("choice", [9.99, 19, 29, 49, 99]), []),
        (drawn("choice", [0, 0, 0, 12.5, 40, 75]), []),
    ],
)
def test_sentinels(values, codes):
    assert found("sentinel", x=values) == [("x", codes)] * bool(codes)
    assert found("outlier", x=values) == []


def test_zero_is_no_code_in_an_amount():
    values = planted(drawn("normal", 50_000, 8_000).round(), *[0] * 40)
    assert found("sentinel", salary=values, height=values / 300) == [("height", ["0"])]


def test_a_date_that_stands_for_never():
    days = (np.datetime64("2021-01-01") + drawn("integers", 0, 900)).astype(str)
    assert found("sentinel", x=planted(days, "9999-12-31")) == [("x", ["9999-12-31"])]
    births = (np.datetime64("1960-01-01") + drawn("integers", 0, 9_000)).astype(str)
    assert found("sentinel", x=planted(births, "1970-01-01")) == []


def test_missing_is_not_advised_where_it_would_empty_real_values():
    frame = pl.DataFrame({"a": planted(drawn("integers", 1, 6), 99), "b": np.arange(N + 1) % 200})
    assert "empty those cells" in peoplecli.inspect(frame).findings[0].hint
    assert 'missing="99"' in peoplecli.inspect(frame.drop("b")).findings[0].hint


@pytest.mark.parametrize(
    ("values", "wild"),
    [
        (planted(drawn("integers", 18, 80), 450), ["450"]),
        (planted(drawn("uniform", 150, 190), 1.72, 1.8), ["1.72", "1.8"]),
        (planted(drawn("normal", 50, 10, n_rows=60), 520), ["520"]),
        (planted(drawn("lognormal", 10, 0.8), 5e7, 6e7), ["60000000", "50000000"]),
        (planted(drawn("uniform", 0, 1), 1e308, -1e308), ["1e+308", "-1e+308"]),
    ],
)
def test_outliers(values, wild):
    assert found("outlier", x=values) == [("x", wild)]


def test_long_tails_are_no_outliers():
    tails = [("lognormal", 0, 2), ("pareto", 1), ("standard_t", 2), ("exponential", 1)]
    columns = {f"{t[0]}{seed}": drawn(*t, seed=seed) for t in tails for seed in range(25)}
    assert found("outlier", **columns) == []


@pytest.mark.parametrize(
    ("common", "rare", "is_typo"),
    [
        *(("owner", typo, True) for typo in ("ownr", "onwer", "ownner", "ovner", "Ownr", "wner")),
        ("yes", "yse", True),
        ("New York", "new-york", True),
        ("Köln", "Koln", True),
        ("Sales manager", "Sales manger", True),
        ("owner", "OWNER ", False),
        ("female", "male", False),
        ("Iran", "Iraq", False),
        ("Officer III", "Officer II", False),
        ("FuseA", "FuseP", False),
        ("Level 10", "Level 1", False),
        ("AA", "AA-", False),
        ("C", "C++", False),
        ("1-2 years", "12 years", False),
    ],
)
def test_near_duplicate_levels(common, rare, is_typo):
    cells = [common] * 50 + ["other"] * 50 + [rare] * 2
    assert found("near_duplicate_levels", x=cells) == [("x", [rare])] * is_typo


def test_two_common_levels_are_no_typos():
    assert found("near_duplicate_levels", x=["Gambia"] * 30 + ["Zambia"] * 50) == []


X = drawn("normal", 20, 8).round(1)
GRADES = drawn("integers", 0, 4)


@pytest.mark.parametrize(
    ("one", "other", "is_copy"),
    [
        (X, X, True),
        (X, -2 * X, True),
        (X, (X * 1.8 + 32).round(1), True),
        (np.where(np.arange(N) % 20, X, -999), 2 * X, True),
        (np.where(np.arange(N) % 20, X, np.nan), 2 * X, True),
        (np.array(list("wxyz"))[GRADES], GRADES**2, True),
        (np.array(list("wxyz"))[GRADES], np.array(list("dcba"))[GRADES], True),
        (X, X**3, False),
        (X * 100, X * 100 + drawn("uniform", 0, 20, seed=1), False),
        (X, np.where(np.arange(N) % 20, X, X + 5), False),
        (np.array(list("wxyz"))[GRADES], np.array(list("aabb"))[GRADES], False),
        (np.arange(N) == 3, np.arange(N) == 3, False),
    ],
)
def test_duplicate_columns(one, other, is_copy):
    assert found("duplicate_column", a=one, b=other) == [("b", ["b repeats a"])] * is_copy


def test_many_copied_columns_are_one_finding():
    columns = {
        f"{name}{seed}": drawn("normal", 0, 1, seed=seed) for seed in range(9) for name in "ab"
    }
    assert found("duplicate_column", **columns) == [
        ("b0", [f"b{at} repeats a{at}" for at in range(5)])
    ]


def test_rows_alike_by_chance_are_no_copies():
    columns = {name: drawn("integers", 0, 9, seed=seed) for seed, name in enumerate("abc")}
    assert pl.DataFrame(columns).is_duplicated().sum() > 100
    assert found("duplicate_rows", **columns) == []
    columns["d"] = drawn("normal", 0, 1)
    assert len(found("duplicate_rows", **{k: planted(v, v[0]) for k, v in columns.items()})) == 1
