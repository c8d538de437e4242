"""The checks that every network passes, for classes and for numbers, on every kind of column."""

from dataclasses import replace

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch

import peoplecli
from peoplecli.exporting.core import core_graph
from peoplecli.learning.encoders.base import Raw
from peoplecli.learning.loading import TorchEngine
from tests.learning.learnt import Learnt

NETWORKS = ["linear", "mlp", "transformer", "ensemble"]


def orders(n_rows, task):
    random = np.random.default_rng(0)
    size, hours = random.normal(size=n_rows), random.integers(0, 24 * 900, n_rows)
    words = np.array(["box", "late", "café", "the", "parcel", "東京", "very", "was", "and", "lid"])
    broken = random.random(n_rows) < 0.5
    notes = [
        " ".join(random.permutation([*random.choice(words, 5), "broken" if bad else "fine"]))
        for bad in broken
    ]
    amount = size + 2 * broken + random.normal(0, 0.3, n_rows)
    return pl.DataFrame(
        {
            "size": pl.Series(size).scatter(np.arange(0, n_rows, 19), None),
            "gift": random.integers(2, size=n_rows),
            "city": random.choice(["Köln", "New York", "Paris"], n_rows),
            "shop": [f"s{at % 66}" for at in range(n_rows)],
            "sent": np.datetime64("2021-01-01T00:00:00", "ms") + hours * np.timedelta64(1, "h"),
            "note": notes,
            "y": amount > 1 if task == "classification" else np.exp(amount / 2),
        }
    )


def fit(network, task, **settings):
    return Learnt(orders(800, task), network=network, **{"epochs": 8, **settings})


@pytest.fixture(
    scope="module",
    params=[(n, task) for n in NETWORKS for task in ("classification", "regression")],
    ids="-".join,
)
def model(request):
    return fit(*request.param)


@pytest.mark.slow
def test_learns_from_numbers_and_words(model):
    kinds = [column.kind for column in model.schema.features]
    assert {"number", "category", "date", "text"} <= set(kinds)
    assert model.loss < (0.4 if model.schema.target.classes else 0.7 * model.schema.target.scale)


@pytest.mark.parametrize("network", ["mlp", "ensemble"])
def test_one_seed_gives_one_model_on_any_number_of_cores(network, monkeypatch):
    monkeypatch.setattr("peoplecli.learning.fit.allowed_cores", lambda threads: threads)
    first, second, other = (
        fit(network, "classification", epochs=1, threads=n, seed=seed).outputs
        for n, seed in ((1, 0), (4, 0), (2, 1))
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)


@pytest.mark.slow
def test_a_rows_neighbours_do_not_matter(model):
    alone = [model.engine.outputs(model.test.rows[at : at + 1])[0] for at in (0, 399)]
    assert model.outputs[[0, 399]] == pytest.approx(np.array(alone), abs=1e-5)


@pytest.mark.slow
def test_the_core_graph_agrees_on_odd_values():
    model = fit("ensemble", "regression", epochs=3, teachers=False)
    session = onnxruntime.InferenceSession(
        core_graph(model.engine.pipeline, model.engine.schema).SerializeToString()
    )
    odd = model.test.rows[np.arange(16)]
    odd.numbers[:, :6] = [np.nan, np.inf, -np.inf, 1e300, -1e300, 4e9]
    odd.codes[:, 4:7] = [-1, 0, 1]
    odd.texts[0, :10] = [
        *("", " \t\n", "BROKEN Café, İß", "東京の天気", "🙂broken👍🏽", "e\u0301 \0 a\x02"),
        *("fine " * 399 + "broken lid", "a " * 1_000, "é" * 100_000, "\nbroken\r\nbox\n"),
    ]
    empty = replace(odd, texts=np.full_like(odd.texts, ""))
    for rows in (model.test.rows, odd, odd[:1], odd[2:3], empty):
        feed = {"numbers": rows.numbers, "codes": rows.codes, "text_0": rows.texts[0]}
        # The graph strips a cell's padding, as the reader does for PyTorch.
        stripped = replace(rows, texts=np.vectorize(str.strip, otypes="O")(rows.texts))
        found, expected = session.run(None, feed)[0].T, model.engine.outputs(stripped)
        assert found == pytest.approx(expected, abs=1e-4 * model.schema.target.scale)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("n_rows", "batch_size"), [(33, 32), (6, 1)])
def test_few_rows_and_odd_batches(network, n_rows, batch_size):
    frame = orders(60, "classification")
    settings = {"batch_size": batch_size, "loss": "mse", "epochs": 2, "text": ("note",)}
    model = Learnt(frame, n_rows, network=network, **settings)
    assert model.outputs.sum(axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_small_change_in_a_huge_value_is_learnt(network):
    offset = np.random.default_rng(0).uniform(0, 90, 600)
    frame = pl.DataFrame({"moment": 1_700_000_000 + offset, "y": offset > 45})
    assert Learnt(frame, network=network, epochs=12).loss < 0.3


@pytest.mark.parametrize("network", NETWORKS)
def test_weights_count_as_repeated_rows(network):
    random = np.random.default_rng(0)
    labels = random.random(1_200) < 0.5
    columns = {"x": random.normal(size=1_200), "w": np.where(labels, 4e9, 1e9), "y": labels}
    model = Learnt(pl.DataFrame(columns), network=network, weight="w", epochs=10)
    assert model.outputs[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def pipeline_of(model):
    return TorchEngine(model.card.schema, model.architecture, model.weights).pipeline


def test_the_presets_have_the_articles_shapes():
    gender, politics = (
        pipeline_of(peoplecli.train(name, epochs=1)).network for name in ("gender", "politics")
    )
    assert gender.embed_weight.shape == gender.embed_bias.shape == (8, 4)
    assert (gender.hidden.weight.shape, gender.output.weight.shape) == ((10, 32), (1, 10))
    assert [tuple(weight.shape) for weight in politics.weights] == [(10, 6), (10, 10), (3, 10)]


def test_classic_scales_as_the_articles_do():
    encoder = pipeline_of(peoplecli.train("politics", recipe="classic", epochs=1)).encoder
    male_from_oklahoma = torch.tensor([[2], [4]], dtype=torch.int32)
    numbers = torch.tensor([[30.0], [50_000.0]], dtype=torch.float64)
    inputs = encoder(Raw(numbers, male_from_oklahoma, torch.empty(0, 1)))
    assert inputs.scaled.flatten().tolist() == pytest.approx([0.3, 0.5])
    assert inputs.indicators.flatten().tolist() == [-1, 0, 0, 1]
