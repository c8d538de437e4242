"""The checks that every network passes."""

import numpy as np
import polars as pl
import pytest
import torch

import peoplecli
from peoplecli.networks.engine import TorchEngine
from tests.support import customers, plain_onnx

NETWORKS = ["linear", "mlp", "transformer", "ensemble"]
TRAINING = customers(400).with_columns(
    pl.when(pl.col("age") % 7 > 0)
    .then(
        "spend",
    )
    .alias("spend"),
    shop=pl.format("s{}", pl.int_range(400) % 66),
)
FRESH = customers(50, seed=1).with_columns(shop=pl.lit("s1"))


@pytest.fixture(scope="module", params=NETWORKS)
def model(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    return fit(request.param, home=home)


def fit(network, frame=TRAINING, **settings):
    settings = {"epochs": 12, "holdout": 0.02, **settings}
    return peoplecli.train("m", frame, "churn", network=network, **settings)


def probabilities(model, frame):
    return peoplecli.predict(model, frame).probabilities


def test_learns(model):
    assert peoplecli.evaluate(model, FRESH).roc_auc > 0.8


def test_reloads_the_same(model):
    assert np.array_equal(
        probabilities(peoplecli.load(model.path), FRESH), probabilities(model, FRESH)
    )


def test_one_seed_gives_one_file(model):
    assert fit(model.network).path.read_bytes() == model.path.read_bytes()
    assert not np.array_equal(
        probabilities(fit(model.network, seed=1), FRESH), probabilities(model, FRESH)
    )


def test_a_rows_place_does_not_matter(model):
    alone = probabilities(model, FRESH.head(1))
    assert probabilities(model, pl.concat([FRESH] * 121))[[0, 6_000]] == pytest.approx(
        np.repeat(alone, 2, axis=0), abs=1e-5
    )


def test_exports_within_parity_and_scores_odd_values(model):
    export = peoplecli.export_onnx(model)
    assert export.max_abs_diff <= 1e-4
    odd = FRESH.head(3).with_columns(
        age=pl.Series([None, 1e300, -1e9]),
        city=pl.Series([None, "Oslo", "PARIS"]),
        shop=pl.lit("new"),
    )
    raw = odd.with_columns(pl.col("joined").str.to_date().dt.epoch("s"))
    labels, found = plain_onnx(export.path, raw)
    assert found == pytest.approx(probabilities(model, odd), abs=1e-4)
    assert labels.tolist() == peoplecli.predict(model, odd).labels


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("n_rows", "batch_size"), [(33, 32), (20, 64), (6, 4)])
def test_few_rows_and_odd_batches(network, n_rows, batch_size):
    model = fit(
        network, TRAINING.head(n_rows), batch_size=batch_size, holdout=0, loss="mse", epochs=2
    )
    assert probabilities(model, FRESH).sum(axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
def test_a_small_change_in_a_huge_value_is_learnt(network):
    offset = np.random.default_rng(0).uniform(0, 90, 400)
    frame = pl.DataFrame({"moment": 1_700_000_000 + offset, "churn": offset > 45})
    assert peoplecli.evaluate(fit(network, frame, holdout=0.25)).accuracy > 0.9


def test_the_presets_have_the_articles_shapes(home):
    gender, politics = (
        TorchEngine(peoplecli.load(name)).classifier.network for name in ("gender", "politics")
    )
    assert gender.embed_weight.shape == gender.embed_bias.shape == (8, 4)
    assert (gender.hidden.weight.shape, gender.output.weight.shape) == ((10, 32), (1, 10))
    assert [tuple(weight.shape) for weight in politics.weights] == [(10, 6), (10, 10), (3, 10)]


def test_classic_scales_as_the_articles_do():
    encoder = TorchEngine(
        peoplecli.train("politics", recipe="classic", epochs=1)
    ).classifier.encoder
    male_from_oklahoma = torch.tensor([[2], [4]], dtype=torch.int32)
    inputs = encoder(torch.tensor([[30.0], [50_000.0]], dtype=torch.float64), male_from_oklahoma)
    assert inputs.scaled.flatten().tolist() == pytest.approx([0.3, 0.5])
    assert inputs.indicators.flatten().tolist() == [-1, 0, 0, 1]
