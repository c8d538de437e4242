"""Trees never see a row's own target, and are left out where they cannot run."""

import builtins
from dataclasses import replace

import numpy as np
import polars as pl
import torch

from peoplecli.events import Note
from peoplecli.learning.teachers.trees import TreeInputs
from tests.learning.problems import fitted, noise, problem_of


def test_a_trees_target_encoding_never_holds_the_rows_own_target():
    levels = [f"level {at % 60}" for at in range(240)]
    problem, _ = problem_of(noise(240, 1).select("y", kind=pl.Series(levels)))
    encoded = TreeInputs(problem).for_training_rows(torch.arange(240))[:, -2]
    assert abs(np.corrcoef(encoded, problem.data.targets)[0, 1]) < 0.2


def test_a_forest_learns_a_sharp_rule_and_is_never_certain():
    frame = noise(400, 1).with_columns(y=pl.nth(0) > 0)
    problem, forest = fitted("random forest", frame)
    probabilities = forest.out_of_fold[0].sigmoid()
    truth = problem.data.targets[problem.validation_rows]
    assert ((probabilities > 0.5) == truth).float().mean() > 0.97
    assert 0.005 < probabilities.min() < probabilities.max() < 0.995


def test_a_forest_is_left_out_under_a_quantile():
    assert fitted("random forest", noise(80, 2), quantile=0.9)[1] is None


def test_trees_are_left_out_where_a_fold_has_no_claim(capfd):
    frame = noise(200, 2).with_row_index("day").with_columns(y=(pl.col("day") > 190) * 5.0)
    assert fitted("boosted trees", frame, split_time="day", loss="poisson")[1] is None
    assert not capfd.readouterr().err


def test_without_openmp_trees_are_left_out_with_the_remedy(monkeypatch):
    def refuse(name, *arguments, real=builtins.__import__, **options):
        if name.startswith("lightgbm"):
            raise OSError("Library not loaded: libomp.dylib")
        return real(name, *arguments, **options)

    events = []
    monkeypatch.setattr(builtins, "__import__", refuse)
    problem, plan = problem_of(noise(80, 2))
    trees = next(each for each in plan.teachers if each.name == "boosted trees")
    assert trees.fit(replace(problem, progress=events.append), np.random.default_rng(0)) is None
    assert any(
        isinstance(e, Note) and "brew install libomp" in f"{e.text} {e.hint}" for e in events
    )


def test_every_lightgbm_dataset_keeps_to_one_thread(monkeypatch):
    import lightgbm

    threads = []
    construct = lightgbm.Dataset.__init__

    def spy(self, *arguments, params=None, **options):
        threads.append((params or {}).get("num_threads"))
        construct(self, *arguments, params=params, **options)

    monkeypatch.setattr(lightgbm.Dataset, "__init__", spy)
    fitted("boosted trees", noise(80, 2))
    assert set(threads) == {1}
