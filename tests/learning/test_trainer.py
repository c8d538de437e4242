"""A network's training: its folds, stopping, regularisation, progress and threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch

from peoplecli.errors import ModelError
from peoplecli.events import Advance, Epoch
from peoplecli.learning.problem import TrainingSet
from tests.learning.learnt import Learnt, draw, log_loss
from tests.learning.problems import Alone, nonlinear, numbers, problem_of

SMALL, _ = nonlinear(600)


def test_folds_never_train_on_their_validation_rows(monkeypatch):
    trained, fetch = [], TrainingSet.batch

    def spy(feed, rows, hide=None):
        if torch.is_grad_enabled() and len(rows) > 1:
            trained.extend(set(fold) for fold in rows.tolist())
        return fetch(feed, rows, hide)

    monkeypatch.setattr(TrainingSet, "batch", spy)
    model = Alone(SMALL, epochs=1, batch_size=300, threads=1).model
    assert len(trained) == model.architecture["n_folds"]
    assert [sum(row not in fold for fold in trained) for row in range(300)] == [1] * 300


def test_training_on_noise_stops_early():
    random = np.random.default_rng(0)
    model = Alone(numbers(random.normal(size=(3, 600)), random.random(600) < 0.5), epochs=999)
    assert model.run.epochs < 80
    assert model.loss < 0.71


def test_the_temperature_calibrates_a_network_stopped_too_soon():
    random = np.random.default_rng(0)
    x = random.normal(size=(1, 2_000))
    model = Alone(numbers(x, draw(5 * x[0], random)[0]), network="linear", epochs=8)
    powers = [model.outputs**power for power in (0.7, 1.4)]
    others = [log_loss(p / p.sum(axis=1, keepdims=True), model.test.targets) for p in powers]
    assert model.loss < min(others)


def test_averaged_weights_settle_where_each_step_is_noisy():
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 2_000))
    frame = numbers(x, x[0] + random.normal(size=2_000))
    assert Alone(frame, network="linear", epochs=3, lr=0.1, batch_size=4).loss < 1.08


@pytest.mark.parametrize("network", ["mlp", "ensemble"])
def test_mse_is_the_loss_that_is_trained_and_reported(network):
    losses = ("cross-entropy", "mse")
    usual, squared = (Alone(SMALL, network=network, epochs=12, loss=loss) for loss in losses)
    assert not np.allclose(usual.outputs, squared.outputs, atol=1e-3)
    assert squared.run.history[-1].loss < 0.3 < usual.run.history[-1].loss


def test_dropout_rises_with_the_noise_of_the_table(monkeypatch):
    rates, (x, noise) = [], np.random.default_rng(0).normal(size=(2, 600))
    reset = "peoplecli.learning.networks.ensemble.PooledDropout.reset"
    monkeypatch.setattr(reset, lambda _, rate, generator: rates.append(rate))
    Alone(numbers([x], x + 3 * noise), epochs=10)
    noisy = rates[-1]
    Alone(numbers([x], x), epochs=10)
    assert rates[-1] < 0.02 < 0.2 < noisy


def test_the_linear_model_takes_over_where_it_is_better():
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 600))
    assert Alone(numbers(x, x.sum(axis=0) + random.normal(size=600)), epochs=10).loss < 1.3


@pytest.mark.parametrize(("offset", "factor"), [(0, 1e-30), (0, -1e30), (1e12, 1)])
def test_a_targets_units_do_not_matter(offset, factor):
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    model = Alone(numbers([x], offset + factor * (np.sin(2 * x) + 0.1 * noise)), epochs=20)
    assert model.loss < 0.2 * abs(factor)


@pytest.mark.slow
def test_a_skewed_target_gets_positive_and_unbiased_predictions():
    x, noise = np.random.default_rng(0).normal(size=(2, 4_000))
    model = Alone(numbers([x], np.exp(1.5 * x + 0.7 * noise)), epochs=15)
    predicted, means = model.outputs[:, 0], np.exp(1.5 * x[2_000:] + 0.7**2 / 2)
    fitted = model.engine.outputs(model.training.rows)[:, 0]
    assert fitted.mean() == pytest.approx(model.training.targets.mean(), rel=0.002)
    assert np.abs(np.log(predicted / means)).mean() < 0.2


@pytest.mark.parametrize("network", ["mlp", "ensemble"])
@pytest.mark.slow
def test_the_spread_follows_the_size_of_the_error(network):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 3_000))
    model = Alone(numbers([x, z], x + np.where(z > 0, 1, 0.2) * noise), network=network, epochs=20)
    spread, z = model.outputs[:, 1], z[1_500:]
    assert spread[z > 0.3].mean() > 2 * spread[z < -0.3].mean() > 0


def test_under_a_split_in_time_the_latest_rows_validate():
    rows = problem_of(SMALL.with_row_index("t"), split_time="t")[0].validation_rows.tolist()
    assert rows == list(range(rows[0], 600))


def test_a_drift_of_level_in_the_latest_rows_does_not_set_the_temperature():
    random = np.random.default_rng(0)
    x, t = random.normal(size=(1, 3_000)), np.arange(3_000)
    labels, _ = draw(3 * x[0] + 4 * ((t >= 1_200) & (t < 1_500)), random)
    model = Alone(numbers(x, labels).with_row_index("t"), split_time="t", network="mlp", epochs=6)
    assert model.weights["link.temperature"] < 1.4


def test_validation_rows_without_weight_still_give_a_loss():
    frame = SMALL.with_row_index("t").with_columns(w=(pl.col("t") < 200).cast(pl.Float64))
    model = Alone(frame, split_time="t", weight="w", network="linear", epochs=1)
    assert model.run.history[0].validation_loss > 0.5


def test_divergence_is_an_error():
    with pytest.raises(ModelError, match="NaN in epoch 1"):
        Alone(SMALL, lr=1e30)


def test_events_come_from_the_calling_thread_and_foretell_the_end():
    events = []
    Alone(SMALL, progress=lambda event: events.append((event, threading.get_ident())), epochs=3)
    assert {thread for _, thread in events} == {threading.get_ident()}
    assert [event.epoch for event, _ in events if isinstance(event, Epoch)] == [1, 2, 3]
    advances = [event for event, _ in events if isinstance(event, Advance)]
    assert advances[-1] == Advance("Training", pytest.approx(1), 1, stage="network")


def test_an_interrupt_leaves_no_thread_behind():
    def interrupt(event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Alone(SMALL, progress=interrupt)
    assert not [each for each in threading.enumerate() if each.name.startswith("people-train")]


def test_a_time_limit_ends_training_with_the_best_so_far(monkeypatch):
    epochs = []
    monkeypatch.setattr(time, "monotonic", lambda: len(epochs))
    model = Alone(
        SMALL,
        progress=lambda event: isinstance(event, Epoch) and epochs.append(event),
        time_limit=4,
        epochs=1_000,
    )
    assert len(epochs) <= 5
    assert model.loss < 0.69


@pytest.mark.parametrize("settings", [{}, {"network": "transformer", "recipe": "classic"}])
def test_fits_in_threads_equal_fits_in_turn_and_leave_the_caller_alone(settings):
    def outputs(seed):
        return Learnt(SMALL, 50, epochs=3, seed=seed, **settings).outputs

    in_turn = [outputs(seed) for seed in (0, 1)]
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert np.array_equal(list(pool.map(outputs, (0, 1))), in_turn)
        with torch.inference_mode():
            assert np.array_equal(outputs(0), in_turn[0])
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float64, 3)
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)


@pytest.mark.parametrize("settings", [{}, {"network": "transformer", "recipe": "classic"}])
def test_a_fit_never_touches_torchs_own_generator(settings, monkeypatch):
    monkeypatch.delattr(torch, "set_rng_state")
    state = torch.get_rng_state()
    Alone(SMALL, 50, epochs=1, **settings)
    assert torch.equal(torch.get_rng_state(), state)
