"""`eval` and `compare` judge a regression by what it was asked to predict."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

import peoplecli
from peoplecli.evaluation.comparison import common_objective, judge_folds
from peoplecli.tasks import Regression
from tests.support import ok, refused, run, save, train_on

QUICK = ["--network", "linear", "--network", "mlp", "--folds", 2, "--repeats", 1]


def policies(n_rows, seed=0):
    random = np.random.default_rng(seed)
    risk, years = random.normal(size=n_rows).round(2), random.uniform(0.1, 2, n_rows).round(2)
    return pl.DataFrame({"risk": risk, "years": years, "y": random.poisson(years * np.exp(risk))})


def test_an_exposure_gives_a_baseline_and_deciles_of_rates():
    training, fresh = policies(400), policies(500, 1)
    train_on(training, "--exposure", "years", "--test", save("t.csv", fresh), target="y")
    predicted, rate = (
        peoplecli.predict("m", fresh).values,
        training["y"].sum() / training["years"].sum(),
    )
    top = np.argsort(predicted / fresh["years"].to_numpy())[-50:]
    for flags in ([], ["--data", "t.csv"]):
        (result,) = ok("eval", "m", *flags, "--json").json
        for key, guess in {
            "loss_value": predicted,
            "baseline_loss_value": rate * fresh["years"],
        }.items():
            assert result[key] == pytest.approx(reference.mean_poisson_deviance(fresh["y"], guess))
        low, high = result["intervals"]["loss_value"]
        assert low < result["loss_value"] < high
        rates = [each["predicted"] for each in result["deciles"]]
        assert (result["loss"], len(rates), rates) == ("poisson", 10, sorted(rates))
        expected = fresh["y"][top].sum() / fresh["years"][top].sum()
        assert result["deciles"][-1]["actual"] == pytest.approx(expected, rel=0.05)
    assert "Poisson deviance" in ok("eval", "m").out


def test_a_quantile_is_judged_by_its_pinball_loss():
    frame, fresh = (
        policies(400, seed).with_columns(pl.col("y") + pl.col("risk")) for seed in (0, 1)
    )
    shown = train_on(frame, "--quantile", 0.9, "--epochs", 40, target="y")
    assert "pinball loss at 0.9" in shown.out
    assert "RMSE" not in shown.out
    assert "bias" not in shown.err
    (result,) = ok("eval", "m", "--data", save("t.csv", fresh), "--json").json
    predicted = peoplecli.predict("m", fresh).values
    assert result["loss_value"] == pytest.approx(
        reference.mean_pinball_loss(fresh["y"], predicted, alpha=0.9)
    )
    assert result["share_below"] == pytest.approx(np.mean(fresh["y"].to_numpy() <= predicted))

    compared = ok("compare", "m", *QUICK, "--json").json
    assert [each["name"] for each in compared["candidates"]] == ["linear/quantile", "mlp/quantile"]
    assert [(pair["metric"], compared["loss"]) for pair in compared["pairs"]] == [
        ("loss_value", "quantile")
    ]
    assert "pinball loss at 0.9" in ok("compare", "m", "m", "--data", "t.csv").out
    train_on(frame, target="y", name="mean")
    refused("compare", "m", "mean", "--data", "t.csv", saying="different things", status=2)


@pytest.mark.parametrize(
    ("losses", "judge"),
    [("mae mae", "mae"), ("tweedie poisson", "tweedie"), ("poisson mse", "mse")],
)
def test_candidates_share_one_judge(losses, judge):
    assert common_objective([Regression("y", loss=each) for each in losses.split()]).loss == judge


def test_start_up_is_no_part_of_a_candidates_time():
    losses = {"mae": np.ones(2), "rmse": np.ones(2)}
    scores = {
        "a": losses | {"seconds": np.array([8.4, 0.6])},
        "b": losses | {"seconds": np.full(2, 0.6)},
    }
    assert [each.seconds for each in judge_folds(scores, 1, Regression("y"))[0]] == [0.6, 0.6]


def test_a_naive_forecast_that_wins_is_named():
    months = np.arange(48)
    frame = pl.concat(
        pl.DataFrame(
            {
                "shop": f"s{shop}",
                "month": (np.datetime64("2019-01") + months).astype("datetime64[D]").astype(str),
                "y": np.random.default_rng(shop).uniform(50, 150, 12)[months % 12].round(1),
            }
        )
        for shop in range(6)
    )
    shown = train_on(frame, "--series", "shop", "--split-time", "month", target="y")
    assert "worse than repeating the same period" in shown.err
    assert "the last value" in " ".join(shown.out.split())
    baselines = ok("eval", "m", "--json").json[0]["baselines"]
    assert baselines["last_season"] == pytest.approx(0, abs=1e-6)
    assert baselines["last_value"] > 10
    scored = ok("score", "m", "m.csv", "--coverage", 0.8)
    assert scored.err.count("coverage is not guaranteed") == 1


def test_a_promised_direction_leaves_only_losses_to_compare():
    flags = ["--data", save("t.csv", policies(50)), "--target", "y", "--task", "regression"]
    result = run("compare", "m", *flags, "--increasing", "risk")
    assert (result.status, "Name another --loss" in result.err) == (2, True)
