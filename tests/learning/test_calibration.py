"""What a model states holds for the model that ships, whichever fit it was measured on."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import peoplecli
from peoplecli.learning.blend import Blend
from peoplecli.learning.calibration import _with_distribution_of
from peoplecli.learning.calibration.level import stretch_shares
from peoplecli.learning.calibration.link import calibrate_link
from peoplecli.learning.loading import TorchEngine
from tests.learning.problems import problem_of
from tests.support import ok, save

QUICK = {"network": "linear", "epochs": 10}
START = np.datetime64("2021-01-01")


def stepping(n_rows, later=False):
    """The level steps up at day 820 of 1,000, within the holdout, and stays there."""
    random = np.random.default_rng(later)
    x = random.normal(size=n_rows)
    day = random.integers(1_000, 1_100, n_rows) if later else random.integers(1_000, size=n_rows)
    score = x + 1.2 * (day >= 820)
    return pl.DataFrame(
        {
            "day": START + day,
            "x": x,
            "amount": 10 + score + random.normal(0, 0.4, n_rows),
            "rare": random.logistic(size=n_rows) < 2 * score - 3,
        }
    )


LATER = stepping(10_000, later=True)


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    home = tmp_path_factory.mktemp("rare")
    return peoplecli.train(
        "m", stepping(4_000).drop("amount"), "rare", split_time="day", home=home, **QUICK
    )


def test_a_split_in_time_ships_a_model_of_all_rows_and_tests_one_that_had_not_seen_them(rare):
    assert (rare.card.training_rows, rare.card.holdout.refitted) == (4_000, True)
    tested = rare.results("test")
    assert tested.outputs[:, 1].sum() < 0.7 * tested.targets.sum()
    later = peoplecli.predict(rare, LATER).probabilities[:, 1]
    assert later.sum() == pytest.approx(LATER["rare"].sum(), rel=0.12)


def test_rules_and_sets_hold_on_later_rows(rare):
    truth = LATER["rare"].to_numpy()
    peoplecli.decide(rare, top=0.1)
    assert peoplecli.predict(rare, LATER).values.mean() == pytest.approx(0.1, abs=0.025)
    tested = peoplecli.evaluate(rare)
    share_of_positives = rare.results("test").targets.mean()
    assert tested.recall * share_of_positives / tested.precision == pytest.approx(0.1, abs=0.005)
    peoplecli.decide(rare, recall=0.8)
    found = peoplecli.predict(rare, LATER, coverage=0.9)
    assert found.values[truth].mean() == pytest.approx(0.8, abs=0.07)
    covered = np.array([str(y).lower() in s for y, s in zip(truth, found.sets, strict=True)])
    assert [covered[truth].mean(), covered[~truth].mean()] == pytest.approx([0.9, 0.9], abs=0.05)


def test_intervals_lose_the_error_of_level_that_the_refit_has_mended():
    model = peoplecli.train("m", stepping(3_000).drop("rare"), "amount", split_time="day", **QUICK)
    found = peoplecli.predict(model, LATER, coverage=0.9)
    truth = LATER["amount"].to_numpy()
    assert found.values.mean() == pytest.approx(truth.mean(), abs=0.15)
    assert np.mean((found.low <= truth) & (truth <= found.high)) == pytest.approx(0.9, abs=0.05)


def test_a_step_that_the_refit_has_learnt_excuses_no_later_error():
    model = peoplecli.train("m", stepping(3_000).drop("rare"), "amount", split_time="day", **QUICK)
    same, moved = (
        peoplecli.evaluate(model, LATER[:1_000].with_columns(pl.col("amount") + step))
        for step in (0, 0.6)
    )
    assert (same.worse, moved.worse) == (False, True)
    assert moved.rmse < peoplecli.evaluate(model).rmse
    assert "leaving out a jump in the level" in moved.worse_note


def test_intervals_keep_the_error_of_a_steady_drift():
    random = np.random.default_rng(0)
    day = np.sort(random.integers(1_200, size=3_600))
    x, noise = random.normal(size=(2, 3_600))
    frame = pl.DataFrame({"day": START + day, "x": x, "y": x + day / 100 + 0.4 * noise})
    model = peoplecli.train("m", frame[:3_000], "y", split_time="day", **QUICK)
    found = peoplecli.predict(model, frame[3_000:], coverage=0.9)
    truth = frame["y"].to_numpy()[3_000:]
    assert np.mean((found.low <= truth) & (truth <= found.high)) > 0.75


@pytest.mark.parametrize("second", ["shipped", "born"])
def test_the_level_is_measured_with_other_dates_as_later_rows_will_have_them(second):
    def rows(frame):
        random = np.random.default_rng(0)
        born = START - random.integers(7_000, 20_000, frame.height)
        dates = {"shipped": frame["day"].to_numpy() + 2, "born": born}
        effect = (born < START - 10_000) * (second == "born")
        return frame.select(
            "day", "x", pl.Series(second, dates[second]), y=frame["amount"] + effect
        )

    settings = {"split_time": "day", "holdout": 0, "network": "mlp", "epochs": 12}
    model = peoplecli.train("m", rows(stepping(2_000)), "y", **settings)
    later = rows(LATER)
    assert peoplecli.predict(model, later).values.mean() == pytest.approx(
        later["y"].mean(), abs=0.15
    )


@pytest.mark.parametrize(("seed", "loss"), [(0, None), (1, None), (2, "poisson")])
def test_a_steady_rare_event_keeps_its_share_on_later_dates(seed, loss):
    random = np.random.default_rng(seed)
    days = START + random.integers(400, size=4_000)
    is_event = random.random(4_000) < 0.01
    frame = pl.DataFrame({"day": days, "x": random.normal(size=4_000), "y": is_event * 1})
    model = peoplecli.train("m", frame, "y", split_time="day", holdout=0, loss=loss, **QUICK)
    later = peoplecli.predict(model, frame.with_columns(day=days + 400))
    predicted = later.values if loss else later.probabilities[:, 1]
    assert predicted.mean() == pytest.approx(is_event.mean(), rel=0.15)


def forecast_level(shifts, weights):
    return shifts @ stretch_shares(shifts, weights)


def test_a_level_is_kept_only_as_far_as_such_levels_have_lasted():
    weights = torch.ones(40)
    step = (torch.arange(40) >= 30).float()[None]
    zigzag = (torch.arange(40) % 2).float()[None]
    assert forecast_level(step, weights).item() == pytest.approx(1, abs=0.05)
    assert forecast_level(zigzag, weights).item() == pytest.approx(0.5, abs=0.05)


def test_a_step_in_noise_is_kept_whole_and_a_last_spike_is_not():
    noises = torch.randn(100, 1, 40, generator=torch.Generator().manual_seed(0))

    def mean_level(truth):
        return np.mean([forecast_level(truth + noise, torch.ones(40)).item() for noise in noises])

    assert mean_level(2.5 * (torch.arange(40) >= 33)) == pytest.approx(2.5, abs=0.25)
    assert mean_level(4.0 * (torch.arange(40) == 39)) < 0.8


def policies(n_rows):
    """Short policies claim more in a year, so only exposure as the weight balances the total."""
    random = np.random.default_rng(0)
    years, risk = random.uniform(0.02, 1, n_rows), random.normal(size=n_rows)
    claims = random.poisson(0.5 * np.exp(risk / 2) * years**0.4)
    return pl.DataFrame({"years": years, "risk": risk, "y": random.gamma(2 * claims + 1e-9, 100)})


@pytest.mark.parametrize("loss", ["tweedie", "poisson", "mse"])
def test_totals_agree_in_the_users_units_for_the_model_and_its_baseline(loss):
    frame = policies(1_000)
    model = peoplecli.train("m", frame, "y", exposure="years", loss=loss, holdout=0, **QUICK)
    assert peoplecli.predict(model, frame).values.sum() == pytest.approx(frame["y"].sum(), rel=1e-3)
    rate = frame["y"].sum() / frame["years"].sum()
    assert model.card.schema.target.constant == pytest.approx(rate)


def test_a_total_comes_from_all_rows_even_when_time_has_run_out():
    frame = policies(30_000)
    settings = {"exposure": "years", "loss": "tweedie", "holdout": 0, "time_limit": 0.01}
    model = peoplecli.train("m", frame, "y", network="linear", **settings)
    assert peoplecli.predict(model, frame).values.sum() == pytest.approx(frame["y"].sum(), rel=1e-3)


def test_a_total_allows_for_predictions_that_are_clipped_at_zero():
    x = np.random.default_rng(0).normal(size=600)
    frame = pl.DataFrame({"x": x, "y": x.clip(min=0)})
    model = peoplecli.train("m", frame, "y", holdout=0, **QUICK)
    assert peoplecli.predict(model, frame).values.sum() == pytest.approx(frame["y"].sum(), rel=1e-3)


def test_each_classes_probabilities_add_up_to_its_rows():
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"x": random.normal(size=2_000)})
    frame = frame.with_columns(y=random.choice(list("abc"), 2_000, p=[0.8, 0.15, 0.05]))
    model = peoplecli.train("m", frame, "y", holdout=0, network="linear", epochs=1, lr=1e-4)
    rows = model.card.schema.rows([frame["x"]], 2_000)
    outputs = TorchEngine(model.card.schema, model.architecture, model.weights).outputs(rows)
    counts = frame["y"].value_counts().sort("y")["count"].to_numpy()
    assert outputs.sum(axis=0) == pytest.approx(counts, rel=0.05)


def test_a_quantile_counts_validation_rows_by_the_632_rule():
    """The model is exact on its training rows, and out of fold it errs evenly by -1 to 1."""
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1_000, 2)), schema=["x", "y"])
    problem, _ = problem_of(frame, quantile=0.9)
    exact = problem.data.targets[None].expand(2, -1)
    blend = SimpleNamespace(out_of_fold=exact + torch.linspace(-1, 1, 1_000))
    trained = SimpleNamespace(problem=problem, predict=lambda data: exact, blend=blend)
    bias = calibrate_link(None, None, trained, problem.data).link.bias.item()
    assert bias == pytest.approx(1 - 2 * 0.1 / 0.632, abs=0.01)


def test_validation_scores_keep_their_ranks_and_take_the_shipped_models_values():
    mapped = _with_distribution_of(torch.tensor([[7.0, -3.0]]), torch.arange(100.0)[None])
    assert mapped.tolist() == [[75, 25]]


def test_a_rule_is_set_on_the_scores_of_what_ships(monkeypatch):
    """Here the teachers' scores are all far too high."""
    from peoplecli.learning import fit

    def inflated(*arguments, real=fit.train_network):
        trained = real(*arguments)
        (network,) = trained.blend.weights
        network = replace(network, out_of_fold=network.out_of_fold + 2)
        return replace(trained, blend=Blend({network: 1.0}))

    monkeypatch.setattr(fit, "train_network", inflated)
    model = peoplecli.train("m", stepping(4_000).select("x", "rare"), "rare", **QUICK)
    peoplecli.decide(model, top=0.1)
    assert peoplecli.predict(model, LATER).values.mean() == pytest.approx(0.1, abs=0.02)


def shops():
    """Shop a first appears in the holdout, where it shifts the codes of the others."""
    rows = [
        (name, f"{2015 + month // 12}-{month % 12 + 1:02d}-01", size + month % 3)
        for name, size, first in (("a", 900, 43), ("b", 100, 0), ("c", 500, 0))
        for month in range(first, 48)
    ]
    return pl.DataFrame(rows, schema=["shop", "month", "y"], orient="row")


def test_test_results_name_series_by_the_shipped_models_codes():
    model = peoplecli.train("m", shops(), "y", series=["shop"], split_time="month")
    schema, results = model.card.schema, model.results("test")
    shop = schema.categories[0]
    keys = schema.series_keys(schema.rows([[0.0] * 3, shop.encode(pl.Series(list("abc")))], 3))
    assert [results.targets[results.series == key].min() for key in keys] == [900, 100, 500]


def test_a_test_file_means_no_refit_and_the_model_says_so():
    is_later = pl.col("month") > "2018-09"
    past, later = shops().filter(~is_later), shops().filter(is_later)
    flags = ["--target", "y", "--series", "shop", "--split-time", "month"]
    ok("train", "m", "--data", save("a.csv", past), "--test", save("b.csv", later), *flags)
    assert not peoplecli.load("m").card.holdout.refitted
    assert "refit" not in ok("info", "m").out + ok("eval", "m").out
