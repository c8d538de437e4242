"""Categories that are given a direction, and series whose keys differ only in case."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import peoplecli
from peoplecli.errors import DataError
from peoplecli.events import silent
from peoplecli.tables.categories import UNSEEN
from tests.schema.fitting import fitted
from tests.support import save

N = 60
SIZES = ["small", "medium", "large"]


def column(levels):
    return [levels[row % len(levels)] for row in range(N)]


def ranks(levels):
    return [row % len(levels) for row in range(N)]


@pytest.mark.parametrize(
    "levels",
    [
        ["False", "True"],
        ["no", "yes"],
        ["0", "1", "2", "3+"],
        ["<18", "18-24", "25 to 34", "100+"],
        ["$0-$9,999", "$10,000-$99,999", "$100,000+"],
        ["(-inf, -5]", "(-5, 9.5]", "(9.5,100]", "(100, inf]"],
        ["1. poor", "2 - fair", "10: good"],
    ],
)
def test_a_spelling_that_orders_categories_takes_a_direction(levels):
    found = fitted({"x": column(levels)}, increasing=["x"])
    assert (found.schema.increasing, found.summary().detail) == (["x"], " < ".join(levels))
    assert found.values() == found.read("t.csv")[0].numbers[0].tolist() == ranks(levels)
    assert found.records(*({"x": each} for each in levels)).numbers[0].tolist() == [
        *range(len(levels))
    ]


@pytest.mark.parametrize("levels", [SIZES, ["6 months", "1 year", "2 years"]])
def test_words_need_a_frame_to_give_their_order(levels):
    with pytest.raises(DataError, match="ordered Categorical"):
        fitted({"x": column(levels)}, decreasing=["x"])
    frame = pd.DataFrame({"x": pd.Categorical(column(levels), levels, True), "y": np.arange(N) / 2})
    for source in (
        frame,
        pl.from_pandas(frame).cast({"x": pl.String}).cast({"x": pl.Enum(levels)}),
    ):
        found = fitted(source, decreasing=["x"])
        assert found.values() == found.read(source)[0].numbers[0].tolist() == ranks(levels)
    read = found.read(save("new.csv", f"x,z\n {levels[2].upper()},1\n,1\nNA,1\n"))[0].numbers[0]
    assert read == pytest.approx([2, np.nan, np.nan], nan_ok=True)
    for value in ("huge", 1):
        with pytest.raises(DataError, match="no place in its order"):
            found.records({"x": value})


def test_a_truth_value_has_one_rank_in_any_spelling():
    found = fitted({"x": column([False, True])}, increasing=["x"])
    records = [{"x": value} for value in (True, "yes", 1, 1.0, False, "F", 0)]
    assert found.records(*records).numbers[0].tolist() == [1, 1, 1, 1, 0, 0, 0]


def test_a_direction_is_kept_against_the_data(brief_default):
    frame = pl.DataFrame({"x": pl.Series(column(SIZES), dtype=pl.Enum(SIZES))})
    frame = frame.with_columns(y=np.array([0, 9, 5] * (N // 3)) + np.arange(N) / N)
    model = peoplecli.train("m", frame, "y", increasing=["x"], epochs=20, progress=silent)
    values = peoplecli.predict(model, [{"x": size} for size in SIZES]).values
    assert values[0] < values[1] <= values[2]


def series(*keys, **others):
    days = {name: np.datetime64("2023-01-01") + np.array(rows) for name, rows in keys}
    names = [name for name, rows in keys for _ in rows]
    dates = np.concatenate(list(days.values())).astype(str)
    return fitted({"s": names, "t": dates, **others}, series=["s", *others], split_time="t")


def test_keys_that_share_periods_are_two_series():
    found = series(
        ("aB1", range(40)), ("Ab1", range(30, 60)), ("c", range(30)), ("C", range(30, 60))
    )
    keys = found.schema.categories[0]
    assert keys.levels == ["Ab1", "C", "aB1"]
    cells = ["aB1", "Ab1", " aB1 ", "AB1", "c", "C"]
    codes = [4, 2, 4, UNSEEN, 3, 3]
    assert keys.encode(pl.Series(cells)).tolist() == [*map(keys.encode_value, cells)] == codes
    assert [keys.graph_codes.get(cell, UNSEEN) for cell in ("aB1", "Ab1", "AB1")] == [4, 2, UNSEEN]


def test_spellings_of_one_key_are_still_one_series():
    def levels(found):
        return found.schema.categories[0].levels

    days = [*range(30)]
    assert levels(series(("North", days), ("north", [5]))) == ["North"]
    assert levels(series(("North", days * 5), ("north", days[::2]))) == ["North"]
    assert levels(series(("North", days), ("north", days), item=["a"] * 30 + ["b"] * 30)) == [
        "North"
    ]
