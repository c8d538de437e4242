"""Each part of the recipe does its job."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch

from peoplecli.errors import ModelError
from peoplecli.events import Advance, Epoch
from peoplecli.exporting.core import core_graph
from peoplecli.learning import optimiser, trainer
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.lbfgs import lbfgs
from peoplecli.learning.networks.base import Network
from peoplecli.learning.optimiser import EMA, MUON_RATE, Optimiser, Recipe, rate
from peoplecli.learning.problem import TrainingSet
from tests.learning.learnt import Learnt, draw, log_loss
from tests.learning.problems import problem_of

Alone = partial(Learnt, teachers=False)  # The first network, as it trains.


def numbers(x, y):
    return pl.DataFrame({**{f"x{at}": column for at, column in enumerate(x)}, "y": y})


def nonlinear(n_rows, n_columns=4):
    random = np.random.default_rng(0)
    x = random.normal(size=(n_columns, n_rows))
    labels, bayes = draw(2 * x[0] * x[1] + 2 * np.sin(3 * x[2]) + 2 * (x[3] > 0.5), random)
    return numbers(x, labels), bayes


SMALL, _ = nonlinear(600)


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


def test_the_ema_follows_its_formula():
    network = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    ema, expected = EMA(network, horizon=3), 0.0
    for step in range(1, 20):
        network.weight.fill_(step)
        ema.update()
        expected += max(1 / 3, 2 / (step + 1)) * (step - expected)
    assert ema.network.weight.item() == pytest.approx(expected)


@pytest.mark.parametrize("network", ["mlp", "ensemble"])
def test_mse_is_the_loss_that_is_trained_and_reported(network):
    losses = ("cross-entropy", "mse")
    usual, squared = (Alone(SMALL, network=network, epochs=12, loss=loss) for loss in losses)
    assert not np.allclose(usual.outputs, squared.outputs, atol=1e-3)
    assert squared.run.history[-1].loss < 0.3 < usual.run.history[-1].loss


class TwoParameters(Network):
    def __init__(self):
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.matrix = torch.nn.Parameter(torch.randn(1, 6, 9, generator=random))
        self.vector = torch.nn.Parameter(torch.randn(9, generator=random))

    def matrices(self):
        return [self.matrix]


def test_steps_match_torchs_muon_and_adamw():
    def loss(matrix, vector):
        return (matrix.sin() * vector).square().sum()

    ours, start = TwoParameters(), TwoParameters()
    settings = {"epochs": 1, "batch_size": 1, "lr": 0.01, "weight_decay": 0.2}
    stepper = Optimiser(ours, Recipe(architecture=Architecture(network="ensemble"), **settings))
    matrix, vector = (torch.nn.Parameter(p.data.clone()) for p in (start.matrix[0], start.vector))
    theirs = [
        torch.optim.Muon([matrix], 0.01 * MUON_RATE, stepper.muon_decay, momentum=0.9, ns_steps=3),
        torch.optim.AdamW([vector], 0.01, weight_decay=0.2),
    ]
    for _ in range(5):
        stepper.step(loss(ours.matrix, ours.vector), 0.01)
        loss(matrix, vector).backward()
        for each in theirs:
            each.step()
            each.zero_grad()
    assert (ours.matrix[0] - matrix).norm() < 0.05 * (start.matrix[0] - matrix).norm()
    assert (ours.vector - vector).norm() < 0.01 * (start.vector - vector).norm()


def test_lbfgs_solves_an_ill_conditioned_problem():
    curvatures = torch.logspace(-2, 1, 20)

    def objective(x):
        return float((curvatures * (x - 1) ** 2).sum() / 2), curvatures * (x - 1)

    assert lbfgs(objective, torch.zeros(20), 100) == pytest.approx(torch.ones(20), abs=0.01)


def test_the_ensembles_rate_warms_up_and_falls_to_zero():
    rates = [rate("linear", step, step / 200) for step in (1, 20, 100, 200)]
    assert rates == pytest.approx([0.05, 0.9, 0.5, 0], abs=0.001)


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


@pytest.mark.parametrize("interaction", [0, 4])
@pytest.mark.slow
def test_a_cross_of_many_level_categories_is_kept_only_if_it_tells(interaction):
    random = np.random.default_rng(0)
    pairs = random.integers(150, size=(2, 1_200))
    picked = random.integers(1_200, size=8_000)
    a, b = pairs[:, picked]
    labels, _ = draw(interaction * random.choice([-1, 1], 1_200)[picked], random)
    names = {"a": [f"a{n}" for n in a], "b": [f"b{n}" for n in b]}
    model = Alone(pl.DataFrame({**names, "y": labels}), epochs=6)
    assert ("crosses" in model.model.architecture["stages"]) == bool(interaction)
    assert model.loss < (0.35 if interaction else 0.71)
    if interaction:
        session = onnxruntime.InferenceSession(core_graph(model.engine).SerializeToString())
        found = session.run(None, {"codes": model.test.rows.codes})[0].T
        assert found == pytest.approx(model.outputs, abs=1e-4)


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


def test_a_mean_of_one_row_is_stored_only_with_a_warning():
    def learn(n_pairs):
        random, events = np.random.default_rng(0), []
        picked = random.integers(n_pairs, size=6_000)
        a, b = random.integers(100, size=(2, n_pairs))[:, picked]
        frame = pl.DataFrame({"a": a, "b": b, "y": random.normal(size=n_pairs)[picked]})
        model = Alone(frame, progress=events.append, epochs=1, categorical=("a", "b"))
        trust = model.weights["stages.crosses.statistics"][1:, -1]
        warned = any("fewer than 3 rows" in getattr(event, "text", "") for event in events)
        return warned, bool((trust < 1.49).any())  # Twice the rows, over one more than the rows.

    assert learn(1_500) == (True, True)
    assert learn(300) == (False, False)
