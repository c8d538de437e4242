"""A promised direction holds for any weights and any value, and costs little where it is true."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import peoplecli
from peoplecli.learning.loading import TorchEngine
from peoplecli.learning.networks.monotone import MonotoneEnsemble
from tests.learning.learnt import Learnt, draw
from tests.support import customers, plain_onnx, refused, save

SWEEP = np.sort([*np.linspace(-4, 4, 150), -np.inf, -1e300, -1e9, 1e9, 1e300, np.inf])


def wavy(n_rows):
    """The truth runs against both promises in places."""
    up, down, free, noise = np.random.default_rng(0).normal(size=(4, n_rows))
    y = up + 1.5 * np.sin(3 * up) + down * free + 0.2 * noise
    return pl.DataFrame({"up": up, "down": down, "flag": (free > 0) * 1, "free": free, "y": y})


@pytest.fixture(scope="module")
def untrained():
    return Learnt(wavy(200), increasing=("up", "flag"), decreasing=("down",), epochs=1)


@settings(max_examples=25)
@given(seed=st.integers(0, 10_000), size=st.floats(0.05, 2), others=st.floats(-1e6, 1e6))
def test_no_weights_can_break_a_promise(untrained, seed, size, others):
    generator = torch.Generator().manual_seed(seed)
    for parameter in untrained.engine.pipeline.network.parameters():
        parameter.normal_(0, size, generator=generator)
    for name, sign in {"up": 1, "flag": 1, "down": -1}.items():
        # One row at a time, as a batch's rows may be rounded differently.
        found = [untrained.predict(**{"free": [others], name: [x]})[0, 0] for x in SWEEP[::6]]
        assert (sign * np.diff(found) >= 0).all()


@pytest.mark.parametrize("kind", ["first class", "count"])
@pytest.mark.slow
def test_the_export_keeps_its_promises_in_plain_onnxruntime(kind):
    frame = wavy(400)
    labels = frame["y"].to_numpy() > 0
    asked = {"positive": "bad"} if kind == "first class" else {"loss": "poisson"}
    y = np.where(labels, "bad", "good") if kind == "first class" else frame["y"].exp().round()
    frame, promises = frame.with_columns(y=y), {"increasing": ["up"], "decreasing": ["down"]}
    model = peoplecli.train("m", frame, "y", epochs=2, **promises, **asked)
    export = peoplecli.export_onnx(model)
    assert [(each.column, each.against) for each in export.directions] == [("up", 0), ("down", 0)]
    for name, sign in {"up": 1, "down": -1}.items():
        rows = frame.head(40).drop(name).join(pl.DataFrame({name: SWEEP}), how="cross")
        found = plain_onnx(export.path, rows)[-1].reshape(40, len(SWEEP), -1)[:, :, 0]
        assert (sign * np.diff(found) >= 0).all()
        assert name == "down" or (found[:, -1] > found[:, 0]).all()


@pytest.mark.slow
def test_a_true_promise_costs_nothing():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 4_000))
    labels, bayes = draw(2 * np.tanh(2 * x[0]) * (1 + (x[2] > 0)) - x[1], random)
    frame = pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "y": labels})
    assert Learnt(frame, increasing=("a",), decreasing=("b",)).loss < 1.06 * bayes


def test_every_column_may_be_promised():
    model = peoplecli.train("m", wavy(50).select("up", "y"), "y", increasing=["up"], epochs=2)
    engine = TorchEngine(model.card.schema, model.architecture, model.weights)
    found = engine.outputs(model.card.schema.rows([SWEEP[::6]], len(SWEEP[::6])))[:, 0]
    assert (np.diff(found) >= -1e-6).all()
    assert found[-1] > found[0]


@pytest.mark.parametrize(
    ("target", "flags", "saying"),
    [
        ("churn", ["--network", "mlp"], "cannot be promised with --network mlp"),
        ("city", [], "needs two classes"),
        ("churn", ["--split-time", "age"], "dates the rows"),
    ],
)
def test_a_promise_that_cannot_hold_is_refused(target, flags, saying):
    flags = ["--data", save("t.csv", customers(90)), "--target", target, *flags]
    refused("train", "m", *flags, "--increasing", "age", saying=saying, status=2)


@pytest.mark.slow
def test_an_export_that_breaks_a_promise_is_not_written(monkeypatch):
    model = peoplecli.train("m", wavy(50), "y", increasing=["up"], epochs=2)
    curves = MonotoneEnsemble._curves
    monkeypatch.setattr(MonotoneEnsemble, "_curves", lambda *arguments: -curves(*arguments))
    with pytest.raises(peoplecli.ModelError, match='breaks the direction promised for "up"'):
        peoplecli.export_onnx(model)
    assert not list(Path().glob("exports/*"))


@pytest.mark.slow
def test_a_quantile_under_a_promise_has_its_share_of_rows_below():
    model = Learnt(wavy(1_600), increasing=("up",), quantile=0.9, epochs=8)
    assert np.mean(model.test.targets <= model.outputs[:, 0]) == pytest.approx(0.9, abs=0.04)
