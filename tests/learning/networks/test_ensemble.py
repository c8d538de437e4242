"""The default network learns nonlinear targets, and ignores columns of noise."""

import numpy as np
import polars as pl
import pytest
import torch

from peoplecli.learning import optimiser, trainer
from tests.learning.learnt import draw
from tests.learning.problems import Alone, nonlinear, numbers


@pytest.fixture(scope="module")
def among_noise():
    frame, bayes = nonlinear(5_000, n_columns=12)
    return Alone(frame, epochs=30), bayes


@pytest.mark.slow
def test_log_loss_comes_near_the_bayes_value(among_noise):
    model, bayes = among_noise
    assert model.loss < 1.15 * bayes


@pytest.mark.slow
def test_bfloat16_learns_as_well_as_float32(monkeypatch):
    for module in (optimiser, trainer):
        monkeypatch.setattr(module, "fast_precision", lambda network: torch.bfloat16)
    frame, bayes = nonlinear(4_000)
    assert Alone(frame, epochs=15).loss < 1.15 * bayes


@pytest.mark.slow
def test_the_group_lasso_lets_columns_of_noise_go(among_noise):
    slopes = among_noise[0].weights["network.numbers.slopes"]
    sizes = np.sqrt(np.square(slopes).sum(axis=(2, 3))).mean(axis=0)
    assert sizes[4:].mean() < 0.15 * sizes[:2].mean()


def test_levels_of_noise_are_let_go():
    random = np.random.default_rng(0)
    levels = {
        f"c{size}": [f"n{n}" for n in random.integers(size, size=1_600)] for size in (20, 100)
    }
    x = random.normal(size=(2, 1_600))
    frame = numbers(x, draw(3 * x[0] * x[1], random)[0]).with_columns(pl.DataFrame(levels))
    weights = Alone(frame, epochs=15).weights
    assert np.abs(weights["network.scales"][:, 0, 8:28]).mean() < 0.2
    assert np.abs(weights["network.tokens"]).mean() < 0.03


@pytest.mark.slow
def test_validation_outputs_are_like_those_for_new_rows(among_noise):
    model, _ = among_noise
    validation = model.model.results("validation")
    assert len(validation) > 1_000
    assert model.validation_loss == pytest.approx(model.loss, rel=0.15)
    assert validation.outputs.std() == pytest.approx(model.outputs.std(), rel=0.1)


def test_an_outlier_does_not_drag_the_network_along():
    x = np.random.default_rng(0).normal(size=(2, 600))
    model = Alone(numbers(x, abs(x[0]) + x[1]), epochs=15)
    rows = model.test.rows[np.arange(2)]
    rows.numbers[:] = [[3, 7], [0, 0]]
    near, far = model.engine.outputs(rows)[:, 0]
    assert far < 1.6 * near


def test_two_valued_numbers_take_no_bins():
    x = np.random.default_rng(0).integers(2, size=(40, 600)) * 5 + 3
    model = Alone(numbers(x, x[0] == x[1]), epochs=40)
    assert model.weights["network.numbers.rises"].size == 0
    assert model.loss < 0.3
