"""Each objective is the loss that it says, and trains a model that is best under it."""

from typing import get_args

import numpy as np
import polars as pl
import pytest
import torch
from sklearn import metrics

import peoplecli
from peoplecli.config import LossName
from peoplecli.tasks.losses import objective_named
from tests.learning.learnt import Learnt
from tests.support import houses, ok, plain_onnx, refused, save, train_on

REFERENCES = {
    ("mse", None): metrics.mean_squared_error,
    ("mae", None): metrics.mean_absolute_error,
    ("poisson", None): metrics.mean_poisson_deviance,
    ("tweedie", None): lambda *rows: metrics.mean_tweedie_deviance(*rows, power=1.5),
    ("mse", 0.9): lambda *rows: metrics.mean_pinball_loss(*rows, alpha=0.9),
}


def test_every_listed_loss_has_a_reference():
    assert {loss for loss, _ in REFERENCES} == set(get_args(LossName)) - {"cross-entropy"}


@pytest.mark.parametrize("asked", REFERENCES, ids=str)
def test_a_loss_is_scikit_learns(asked):
    objective, random = objective_named(*asked), np.random.default_rng(0)
    targets, predictions = random.gamma(2, size=(2, 200))
    targets[::5] = 0
    expected = REFERENCES[asked](targets, predictions)
    assert objective.losses(targets, predictions).mean() == pytest.approx(expected)
    in_torch = objective.losses(torch.tensor(targets), torch.tensor(predictions), torch)
    assert in_torch.mean().item() == pytest.approx(expected)

    constant = objective.best_constant(targets, None)
    losses = [REFERENCES[asked](targets, np.full(200, by * constant)) for by in (0.95, 1, 1.05)]
    assert losses[1] < min(losses[0], losses[2])


def skewed(n_rows):
    """The mean of y is exp(x + 0.5), its median exp(x), and its 0.9 quantile exp(x + 1.28)."""
    x, noise = np.random.default_rng(0).normal(size=(2, n_rows))
    return pl.DataFrame({"x": x / 2, "y": np.exp(x / 2 + noise)})


@pytest.mark.parametrize("teachers", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("settings", "logarithm"),
    [({"loss": "mae"}, 0), ({"loss": "tweedie"}, 0.5), ({"quantile": 0.9}, 1.28)],
    ids=str,
)
def test_the_model_predicts_what_was_asked_for(settings, logarithm, teachers):
    model = Learnt(skewed(3_000), 2_500, teachers=teachers, epochs=8, **settings)
    assert np.log(model.predict(x=[-0.4, 0.4])[:, 0]) == pytest.approx(
        [logarithm - 0.4, logarithm + 0.4], abs=0.2
    )


def test_the_loss_that_is_reported_is_the_one_that_ran():
    default = Learnt(skewed(400), teachers=False, epochs=2)
    same, other = (
        Learnt(skewed(400), teachers=False, epochs=2, loss=loss) for loss in ("poisson", "mse")
    )
    assert default.schema.target.loss == "poisson"
    assert np.array_equal(default.outputs, same.outputs)
    assert not np.allclose(default.outputs, other.outputs, rtol=0.01)


def policies(n_rows):
    random = np.random.default_rng(0)
    years, risk = random.uniform(0.05, 2, n_rows).round(2), random.normal(size=n_rows).round(2)
    return pl.DataFrame(
        {"years": years, "risk": risk, "y": random.poisson(years * np.exp(risk - 1))}
    )


def test_a_prediction_is_proportional_to_its_exposure_in_the_export():
    train_on(policies(3_000), "--exposure", "years", "--epochs", 30, target="y")
    assert ok("info", "m", "--json").json[0]["loss"] == "poisson"
    ok("export", "onnx", "m")
    rows = pl.DataFrame({"years": [1.0, 0.0, 0.25, 40.0], "risk": 0.5})
    (found,) = plain_onnx("exports/m.onnx", rows)
    assert found == pytest.approx(found[0] * rows["years"].to_numpy(), rel=1e-12)
    assert found[0] == pytest.approx(np.exp(-0.5), rel=0.12)


def test_an_exposure_alone_gives_the_overall_rate():
    frame = policies(300).drop("risk")
    model = peoplecli.train("m", frame, "y", exposure="years", holdout=0)
    rate = frame["y"].sum() / frame["years"].sum()
    assert peoplecli.predict(model, {"years": 2}).values == pytest.approx(2 * rate, rel=1e-4)


def test_a_target_outside_the_range_of_its_loss_is_refused_with_its_line():
    path = save("t.csv", "x,y\n" + "1,2\n2,5\n" * 10 + "3,-1\n")
    flags = ["--data", path, "--target", "y", "--loss", "poisson"]
    refused("train", "m", *flags, saying=["line 22", "0 or more"])


@pytest.mark.parametrize("ceiling", [None, 1])
def test_predictions_and_intervals_keep_the_bounds_of_the_training_rows(ceiling):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    frame = pl.DataFrame({"x": x, "y": (0.5 + x / 2 + noise / 10).clip(0, ceiling)})
    model = peoplecli.train("m", frame, "y", network="linear", epochs=20)
    found = peoplecli.predict(model, [{"x": -4}, {"x": 4}], coverage=0.9)
    assert found.values[0] == found.low[0] == 0 < found.high[0]
    assert (found.values[1] == found.high[1] == 1) == bool(ceiling)


def test_a_long_tailed_target_trains_by_poisson_says_so_and_is_judged_by_rmse(price):
    assert ok("info", "price", "--json").json[0]["loss"] == "poisson"
    refunds = houses(50, seed=1).with_columns(pl.col("price") - 200_000)
    found = ok("eval", "price", "--data", save("t.csv", refunds), "--json").json[0]
    assert (found["loss"], found["main_metric"]) == ("poisson", "rmse")
    assert found["loss_value"] > 0
    candidates = ["--network", "linear", "--network", "mlp", "--folds", 2, "--repeats", 1]
    candidates += ["--data", save("few.csv", houses(100)), "--ignore", "blurb"]
    pairs = ok("compare", "price", *candidates, "--json").json["pairs"]
    assert [pair["metric"] for pair in pairs] == ["mae", "rmse"]
