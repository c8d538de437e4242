"""The blend weighs members by their worth, and the student that ships learns what it knows."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.events import Advance
from tests.learning.learnt import Learnt, draw
from tests.support import houses, loans


@pytest.fixture(scope="module")
def steps():
    """A target of sharp steps, which trees learn at once and a slowed network cannot."""
    events, x = [], np.random.default_rng(0).uniform(size=(3, 2_000))
    frame = pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "y": (x[0] * 6 // 1 % 2) + (x[1] > 0.3)})
    settings = {"task": "regression", "lr": 1e-4, "epochs": 25}
    return Learnt(frame, progress=events.append, distilled=True, **settings), events


def test_the_student_learns_what_only_the_trees_knew(steps):
    model, _ = steps
    assert model.fitted.members["network"] < 0.05
    assert sum(model.fitted.members.values()) == pytest.approx(1, abs=0.01)
    assert model.loss < 0.2 * model.schema.target.scale


def test_one_small_network_ships(steps):
    fitted = steps[0].fitted
    assert (fitted.architecture.n_folds, fitted.architecture.stages) == (1, ())


def test_progress_names_each_stage_and_ends_at_the_whole(steps):
    advances = [event for event in steps[1] if isinstance(event, Advance)]
    stages = list(dict.fromkeys(event.stage for event in advances))
    assert stages[-1] == "student"
    assert {"ridge", "network", "boosted trees"} < set(stages)
    assert advances[-1].done == pytest.approx(advances[-1].total)


def test_a_linear_truth_goes_to_the_ridge_which_ships_beside_the_student():
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 800))
    frame = pl.DataFrame(x.T).with_columns(y=x.sum(axis=0) + random.normal(size=800))
    model = Learnt(frame, distilled=True, epochs=2)
    assert model.fitted.weights["share"] > 0.9
    assert model.loss < 1.15


def test_a_rule_flags_its_share_of_new_rows():
    model = peoplecli.train("m", loans(2_000), "status", positive="bad", holdout=0, epochs=10)
    peoplecli.decide(model, top=0.1)
    flagged = peoplecli.predict("m", loans(20_000, seed=1)).values == "bad"
    assert flagged.mean() == pytest.approx(0.1, abs=0.015)


def test_time_to_spare_buys_more_teachers_and_no_larger_model():
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    frame = pl.DataFrame({"x": x, "y": draw(x * x - 1, random)[0]})
    usual, generous = (Learnt(frame, distilled=True, epochs=1, time_limit=t) for t in (None, 1e6))
    assert set(generous.fitted.members) > set(usual.fitted.members)
    sizes = [m.fitted.weights["network.weights.1"].shape for m in (usual, generous)]
    assert sizes[0] == sizes[1]


def test_trees_cannot_learn_from_a_rows_weight():
    """Light rows have high targets, but a row to score has no weight."""
    random = np.random.default_rng(0)
    weights = random.uniform(0.05, 1, 1_600)
    kinds = random.choice(list("abcdefghijkl"), len(weights))
    frame = pl.DataFrame({"kind": kinds, "w": weights, "y": -10 * weights})
    model = Learnt(frame, distilled=True, weight="w", epochs=8)
    assert model.outputs[:, 0].std() < 0.5
    assert model.fitted.members["boosted trees"] < 0.5


def test_a_table_of_one_text_column_is_taught_too():
    frame = houses(400).select("blurb", y=pl.col("blurb").str.contains("pool"))
    assert Learnt(frame, distilled=True, epochs=8).loss < 0.2
