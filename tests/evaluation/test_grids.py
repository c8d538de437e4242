import numpy as np

from peoplecli.evaluation.grids import grid_of
from peoplecli.evaluation.groups import groups_of_numbers
from peoplecli.schema.columns import DateColumn, NumberColumn


def test_ordered_categories_keep_their_words():
    ranks = np.array([0.0, 2, 2, np.nan])
    column = NumberColumn.fit("size", ranks, order=["low", "mid", "high"])
    assert grid_of(column, ranks).values == ["low", "high", None]
    assert [name for name, _ in groups_of_numbers(column, ranks)] == ["low", "high", "(missing)"]


def test_dates_of_months_stay_on_their_day():
    months = np.arange("2020-01", "2024-01", dtype="datetime64[M]").astype("datetime64[s]")
    seconds = months.astype(float)
    grid = grid_of(DateColumn.fit("month", seconds), seconds)
    assert grid.weekdays is None
    assert np.isin(grid.varied(seconds), seconds).all()
