"""A refit learns every row. On a large table, it takes the settings that the tested fit found."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.config import Config
from peoplecli.learning.holdout import for_table_size
from peoplecli.learning.teachers.trees import Trees
from tests.learning.problems import Alone, noise, nonlinear, numbers


@pytest.fixture
def fits(monkeypatch):
    """For each fit of boosted trees: whether it stops early, its rows, and its validation rows."""
    fits = []
    fit = Trees.fit

    def spy(trees, problem, random):
        if not trees.is_forest:
            fits.append((trees.patience > 0, len(problem.data), len(problem.test_rows_by_fold)))
        return fit(trees, problem, random)

    monkeypatch.setattr(Trees, "fit", spy)
    return fits


def test_a_small_tables_refit_is_the_model_that_all_its_rows_give(fits):
    frame = nonlinear(200)[0]
    model = peoplecli.train("m", frame, "y", epochs=4)
    assert fits == [(True, 160, 160), (True, 200, 200)]
    untested = peoplecli.train("n", frame, "y", epochs=4, holdout=0)
    predictions = [peoplecli.predict(each, frame).values for each in (model, untested)]
    np.testing.assert_allclose(*predictions, rtol=1e-6)


def test_a_large_refit_runs_only_the_teachers_that_got_weight_and_searches_no_more(
    fits, monkeypatch
):
    monkeypatch.setattr("peoplecli.learning.fit._MIN_ROWS_TO_REUSE", 160)
    frame = nonlinear(200)[0]
    model = peoplecli.train("m", frame, "y", epochs=4)
    assert fits == [(True, 160, 160), (False, 200, 0)]
    assert len(model.results("validation")) == 160
    assert model.run.history[-1].validation_loss is not None

    monkeypatch.setattr("peoplecli.learning.blend._MIN_WEIGHT", 1.0)
    fits.clear()
    linear = noise(200, 3).with_columns(y=pl.nth(0) + pl.nth(1))
    assert "boosted trees" not in peoplecli.train("n", linear, "y", epochs=4).run.members
    assert fits == [(True, 160, 160)]


def test_a_quantile_holds_when_the_held_out_rows_change_the_targets_scale():
    def rows(n_rows):
        return noise(n_rows, 1).with_columns(y=5 * pl.nth(0) + pl.col("y"))

    frame = rows(1_000)
    settings = {"network": "linear", "quantile": 0.8, "epochs": 30}
    tested = peoplecli.train("m", frame, "y", refit=False, **settings)
    held_out = np.flatnonzero(np.unpackbits(tested.extras["holdout"], count=1_000))
    largest = held_out[frame["y"].gather(held_out).arg_max()]
    frame[int(largest), "y"] = 150.0
    model = peoplecli.train("m", frame, "y", **settings)
    new = rows(5_000)
    share_below = (new["y"].to_numpy() <= peoplecli.predict(model, new).values).mean()
    assert share_below == pytest.approx(0.8, abs=0.05)


def test_a_table_with_little_noise_trains_for_longer_unless_epochs_are_given():
    x = np.random.default_rng(0).integers(6, size=(4, 1_600))
    frame = numbers(x, 3 * np.sin(x[0] * x[1] / 3) + x[2] * np.cos(x[3]))
    longer = Alone(frame)
    capped = Alone(frame, epochs=40)
    assert longer.run.best_epoch > 40 >= capped.run.epochs
    assert longer.loss < 0.9 * capped.loss


@pytest.mark.parametrize(
    ("n_rows", "settings", "expected"),
    [
        (399_999, {}, (0.2, None)),
        (400_000, {}, (0.05, False)),
        (400_000, {"refit": True}, (0.2, True)),
        (400_000, {"split_time": "day"}, (0.2, None)),
    ],
)
def test_a_large_table_holds_out_20_000_rows_and_trains_once(n_rows, settings, expected):
    config = for_table_size(Config(target="y", holdout=0.2, **settings), n_rows)
    assert (config.holdout, config.refit) == expected
