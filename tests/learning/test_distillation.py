"""The student that ships learns what its teachers know, from rows that are made up."""

import numpy as np
import polars as pl
import pytest
import torch

import peoplecli
from peoplecli.events import Advance
from peoplecli.learning import recipes
from peoplecli.learning.distillation import synthetic_rows
from tests.learning.learnt import Learnt
from tests.learning.problems import problem_of
from tests.support import houses, loans


@pytest.fixture(scope="module")
def steps():
    """A target of sharp steps, which trees learn at once and a slowed network cannot."""
    events, x = [], np.random.default_rng(0).uniform(size=(3, 2_000))
    frame = pl.DataFrame({"a": x[0], "b": x[1], "c": x[2], "y": (x[0] * 6 // 1 % 2) + (x[1] > 0.3)})
    settings = {"task": "regression", "lr": 1e-4}
    return Learnt(frame, progress=events.append, **settings), events


@pytest.mark.slow
def test_the_student_learns_what_only_the_trees_knew(steps):
    model, _ = steps
    assert model.run.members["network"] < 0.05
    assert sum(model.run.members.values()) == pytest.approx(1, abs=0.01)
    assert model.loss < 0.2 * model.schema.target.scale


@pytest.mark.slow
def test_one_small_network_ships(steps):
    architecture = steps[0].model.architecture
    assert (architecture["n_folds"], architecture["stages"]) == (1, [])


@pytest.mark.slow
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
    model = Learnt(frame, epochs=2)
    assert model.weights["share"] > 0.9
    assert model.loss < 1.15


@pytest.mark.slow
def test_a_rule_flags_its_share_of_new_rows():
    model = peoplecli.train("m", loans(2_000), "status", positive="bad", holdout=0)
    peoplecli.decide(model, top=0.1)
    flagged = peoplecli.predict("m", loans(20_000, seed=1)).values == "bad"
    assert flagged.mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("local", [False, True])
def test_made_up_rows_are_new_and_keep_related_columns_in_step(local):
    length, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    frame = pl.DataFrame({"length": length, "weight": length + noise / 10, "y": noise})
    data = problem_of(frame)[0].data
    made = synthetic_rows(
        data, [], 3_000, torch.Generator().manual_seed(0), local=local
    ).raw.numbers
    known = set(map(tuple, data.raw.numbers.T.tolist()))
    assert np.mean([tuple(row) not in known for row in made.T.tolist()]) > (0.95 if local else 0.5)
    assert np.corrcoef(made)[0, 1] > (0.99 if local else 0.9)


def test_where_rows_repeat_most_made_up_rows_are_copies():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 9)), schema=[*"abcdefghy"])
    data = problem_of(pl.concat([rows] * 2))[0].data
    made = synthetic_rows(data, [], 1_000, torch.Generator().manual_seed(0)).raw.numbers
    known = set(map(tuple, data.raw.numbers.T.tolist()))
    assert 0.7 < np.mean([tuple(row) in known for row in made.T.tolist()]) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("is_local", [False, True])
def test_a_wide_student_ships_only_where_a_small_one_cannot_remember(is_local, monkeypatch):
    monkeypatch.setattr(recipes, "_MEDIUM", 2_000)
    random = np.random.default_rng(0)
    places = random.normal(size=(1_500, 4))
    heights = random.normal(size=1_500) if is_local else places[:, 0]
    picked = random.integers(1_500, size=5_000)
    frame = pl.DataFrame(places[picked] + random.normal(0, 0.01, (5_000, 4)))
    frame = frame.with_columns(y=heights[picked] + random.normal(0, 0.2, 5_000))
    model = Learnt(frame, 4_000, epochs=30)
    assert (model.model.architecture["d_hidden"] > 96) == is_local
    assert model.loss < (0.65 if is_local else 0.22)


def test_trees_cannot_learn_from_a_rows_weight():
    """Light rows have high targets, but a row to score has no weight."""
    random = np.random.default_rng(0)
    weights = random.uniform(0.05, 1, 1_600)
    kinds = random.choice(list("abcdefghijkl"), len(weights))
    frame = pl.DataFrame({"kind": kinds, "w": weights, "y": -10 * weights})
    model = Learnt(frame, weight="w", epochs=8)
    assert model.outputs[:, 0].std() < 0.5
    assert model.run.members["boosted trees"] < 0.5


def test_a_table_of_one_text_column_is_taught_too():
    frame = houses(400).select("blurb", y=pl.col("blurb").str.contains("pool"))
    assert Learnt(frame, epochs=8).loss < 0.2


@pytest.mark.slow
def test_no_network_gains_weight_by_remembering_levels():
    random = np.random.default_rng(0)
    levels = random.zipf(1.3, (5, 9_000)) % 1_500
    scores = np.take_along_axis(random.normal(0, 0.5, (5, 1_500)), levels, axis=1).sum(axis=0)
    frame = pl.DataFrame({f"c{at}": [f"v{n}" for n in each] for at, each in enumerate(levels)})
    frame = frame.with_columns(y=random.logistic(size=9_000) < scores)
    model = peoplecli.train("m", frame[:6_000], "y", holdout=0)
    assert model.run.members["ridge"] > 0.1  # The truth is linear in the levels.
    assert peoplecli.evaluate(model, frame[6_000:]).log_loss < 0.66
