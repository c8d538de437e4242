import numpy as np
import polars as pl
import pytest

from peoplecli import limits
from peoplecli.errors import DataError, RecordError, UsageError
from tests.schema.fitting import fitted
from tests.support import save

N = 60
X = [row % 7 + 0.5 for row in range(N)]
COUNTS = [row % 3 for row in range(N)]


def test_a_target_outside_the_range_of_its_loss_is_refused_with_its_line():
    wrong = {"x": X, "y": [*COUNTS[:-1], -2]}
    with pytest.raises(DataError, match='line 61: "y" holds "-2", but the Poisson deviance'):
        fitted(wrong, loss="poisson")
    found = fitted({"x": X, "y": COUNTS}, loss="poisson")
    with pytest.raises(DataError, match='line 61: "y" holds "-2"'):
        found.examples(save("new.csv", pl.DataFrame(wrong)))
    assert fitted(wrong, loss="mae").schema.target.loss == "mae"


@pytest.mark.parametrize("setting", [{"loss": "mae"}, {"quantile": 0.9}, {"exposure": "x"}])
def test_settings_for_a_number_make_a_regression(setting):
    assert fitted({"x": X, "y": COUNTS}, **setting).schema.target.task == "regression"
    for other in ({"task": "classification"}, {"categorical": "y"}):
        with pytest.raises(UsageError, match="implies a regression"):
            fitted({"x": X, "y": COUNTS}, **setting, **other)


@pytest.mark.parametrize("years", [[1] * N, list(range(1, N + 1))])
def test_an_exposure_is_always_a_number_feature(years):
    schema = fitted({"x": X, "Years ID": years, "y": COUNTS}, exposure="years id").schema
    assert (schema.exposure, schema.target.loss) == ("Years ID", "poisson")
    assert schema.numbers[1].name == "Years ID"
    assert schema.target.constant == pytest.approx(sum(COUNTS) / sum(years))
    assert fitted({"x": X, "e": years}, exposure="e").schema.target.loss == "tweedie"


def test_rows_with_no_exposure_are_left_out_alike_in_training_and_evaluation():
    columns = {"x": ["junk", *map(str, X[1:])], "e": [0.0, None, *[0.5] * (N - 2)]}
    found = fitted(columns, exposure="e")
    assert "left out 2 rows with no exposure" in found.notes
    assert found.dataset.place(0) == "t.csv, line 4"
    assert found.examples("t.csv").targets.tolist() == found.dataset.targets.tolist()


def test_a_negative_or_missing_exposure_is_refused_by_every_reader():
    with pytest.raises(DataError, match='line 61: "e" holds "-1", but an exposure cannot be neg'):
        fitted({"x": X, "e": [*X[:-1], -1.0]}, exposure="e")
    found = fitted({"x": X, "e": X}, exposure="e")
    for value, cause in ((-0.25, '"-0.25", but an exposure'), ("", "is empty")):
        with pytest.raises(DataError, match=f"line 3: .*{cause}"):
            found.read(save("new.csv", f"x,e\n1,1\n1,{value}\n"))
        with pytest.raises(RecordError, match=cause):
            found.records({"x": 1, "e": value})
    assert found.schema.exposures(found.records({"x": "$1", "e": 0})).tolist() == [0]


def test_a_series_column_keeps_every_level():
    n_shops = 10_500
    weeks = np.arange(n_shops) % 100
    columns = {"Shop": range(n_shops), "item": ["a"] * n_shops, "Week": weeks}
    found = fitted(columns, series=["shop", "item"], split_time="week")
    schema = found.schema
    assert (schema.series, schema.time) == (["Shop", "item"], "Week")
    rows = schema.examples(found.dataset, np.arange(n_shops)).rows
    assert len(set(schema.series_keys(rows))) == n_shops
    assert schema.times(rows)[-1] == weeks[-1]


def test_a_column_with_a_direction_is_no_identifier():
    schema = fitted({"Row": range(N), "user_id": range(N)}, increasing="row", decreasing="user_id")
    assert (schema.schema.increasing, schema.schema.decreasing) == (["Row"], ["user_id"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"increasing": "town"}, "to have an order, and it is a category column"),
        ({"increasing": "one"}, r"left out \(constant\)"),
        ({"increasing": "x", "decreasing": "X"}, "has one use"),
        ({"increasing": "y"}, "is the target"),
        ({"increasing": "x", "ignore": "x"}, "ignore leaves it out"),
        ({"decreasing": "x", "weight": "x"}, "weight leaves it out"),
        ({"decreasing": "x", "categorical": "x"}, "to be a number"),
        ({"exposure": "x", "weight": "x"}, "has one use"),
        ({"series": "town", "split_time": "x", "ignore": "x"}, "ignore leaves it out"),
    ],
)
def test_roles_that_cannot_hold_are_refused(settings, cause):
    with pytest.raises((UsageError, DataError), match=cause):
        fitted({"x": X, "town": ["Ayr", "Bath"] * (N // 2), "one": [1] * N}, **settings)


def test_tiny_weights_are_scaled_and_a_tiny_target_is_refused():
    found = fitted({"x": X, "w": [1e-170, 2e-170] * (N // 2)}, weight="w")
    for weights in (found.dataset.weights, found.examples("t.csv").weights):
        assert weights[:2].tolist() == [0.5, 1]
    with pytest.raises(DataError, match=f"under the limit of {limits.TARGET_SPREAD:g}"):
        fitted({"x": X, "y": np.arange(N) * 1e-300}, task="regression")
