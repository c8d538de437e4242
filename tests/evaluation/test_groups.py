import polars as pl
import pytest

import peoplecli
from tests.support import customers, houses, ok, save, train_on


def groups_by(column, *arguments):
    return {
        g["group"]: g for g in ok("eval", *arguments, "--by", column, "--json").json[0]["groups"]
    }


@pytest.mark.parametrize("positive", ["stay", "leave"])
def test_two_classes_give_rates_and_a_ratio_to_the_largest_group(positive):
    frame = customers(400).with_columns(weight=pl.col("age") / 20)
    train_on(frame, "--weight", "weight", "--positive", positive)
    found = peoplecli.predict("m", frame, threshold=0.4)
    frame = frame.with_columns(
        actual=pl.col("churn") == positive,
        mean_predicted=found.probabilities[:, found.classes.index(positive)],
        flagged=found.values == positive,
    )
    means = pl.col("actual", "mean_predicted", "flagged").mul(pl.col("weight")).sum() / pl.sum(
        "weight"
    )
    expected = frame.group_by("city").agg(means, pl.len()).sort("len")
    expected = expected.with_columns(flagged_ratio=pl.col("flagged") / pl.last("flagged"))
    groups = groups_by("city", "m", "--data", "m.csv", "--threshold", 0.4)
    for row in expected.drop("len").to_dicts():
        group = groups[row.pop("city")]
        assert {key: group[key] for key in row} == pytest.approx(row, abs=1e-6)


def test_the_ratio_is_undefined_where_the_largest_group_has_no_flag(home):
    groups = groups_by("city", "churn", "--threshold", 1)
    assert {(g["flagged"], g["flagged_ratio"]) for g in groups.values()} == {(0, None)}


def test_more_classes_give_a_figure_for_each(home):
    for group in groups_by("sex", "politics").values():
        assert group["actual"] == pytest.approx(
            [c["rows"] / group["rows"] for c in group["per_class"]]
        )
        assert sum(group["mean_predicted"]) == pytest.approx(1)
        assert group["flagged"] is None


def test_a_regression_gives_means(price):
    frame = houses(100, seed=1)
    bath = frame.filter(town="Bath")
    group = groups_by("town", "price", "--data", save("new.csv", frame))["Bath"]
    assert group["actual"] == pytest.approx(bath["price"].mean())
    assert group["mean_predicted"] == pytest.approx(peoplecli.predict("price", bath).values.mean())
