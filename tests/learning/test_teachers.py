"""Each teacher's out-of-fold outputs are honest, and one that cannot run is left out."""

import builtins
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from peoplecli.events import Note
from peoplecli.learning.blend import Blend
from peoplecli.learning.problem import Teacher, ValidationLoss
from peoplecli.learning.teachers import kernel
from peoplecli.learning.teachers.ridge import fit_ridge
from peoplecli.learning.teachers.trees import TreeInputs
from tests.learning.problems import problem_of


def fitted(name, frame, **settings):
    problem, plan = problem_of(frame, **settings)
    learner = next(each for each in plan.teachers if each.name == name)
    return problem, learner.fit(problem, np.random.default_rng(0))


def over_the_constants(problem, outputs):
    loss = ValidationLoss(problem, problem.validation_rows)
    return (loss(outputs) / loss(problem.prior.expand_as(outputs))).item()


def noise(n_rows, n_columns=30):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, n_columns)))
    return frame.with_columns(y=random.normal(size=n_rows))


@pytest.mark.parametrize("name", ["kernel ridge", "boosted trees", "random forest"])
def test_no_teacher_seems_to_have_learnt_from_noise(name):
    problem, teacher = fitted(name, noise(200))
    assert over_the_constants(problem, teacher.out_of_fold) > 0.985


def test_the_kernel_leaves_a_whole_group_out():
    people = noise(100, 3).with_row_index("person")
    problem, teacher = fitted("kernel ridge", pl.concat([people] * 3), split_group="person")
    assert over_the_constants(problem, teacher.out_of_fold) > 0.95


def test_the_kernel_remembers_rows_that_repeat():
    problem, teacher = fitted("kernel ridge", pl.concat([noise(100, 3)] * 4))
    assert over_the_constants(problem, teacher.out_of_fold) < 0.2


@pytest.mark.parametrize("leaf_rows", [1_500, 200])
def test_the_kernel_finds_the_columns_that_matter(leaf_rows, monkeypatch):
    monkeypatch.setattr(kernel, "_LEAF_ROWS", leaf_rows)
    frame = noise(600, 12).with_columns(y=(2 * pl.nth(0)).sin() * pl.nth(1))
    problem, teacher = fitted("kernel ridge", frame)
    assert over_the_constants(problem, teacher.out_of_fold) < 0.4
    assert over_the_constants(problem, teacher.predict(problem.data)) < 0.1


def test_the_kernel_sees_small_differences_of_columns_that_move_together():
    frame = noise(300, 4).select(pl.nth(1, 2, 3) / 10 + pl.nth(0), y=(pl.nth(1) - pl.nth(2)).sin())
    problem, teacher = fitted("kernel ridge", frame)
    assert over_the_constants(problem, teacher.out_of_fold) < 0.16


@pytest.mark.parametrize(
    "settings", [{"increasing": ["column_0"]}, {"quantile": 0.9}, {"split_time": "column_0"}]
)
def test_the_kernel_stays_out_where_it_would_mislead(settings):
    assert fitted("kernel ridge", noise(80, 2), **settings)[1] is None


def test_a_trees_target_encoding_never_holds_the_rows_own_target():
    levels = [f"level {at % 60}" for at in range(240)]
    problem, _ = problem_of(noise(240, 1).select("y", kind=pl.Series(levels)))
    encoded = TreeInputs(problem).for_training_rows(torch.arange(240))[:, -2]
    assert abs(np.corrcoef(encoded, problem.data.targets)[0, 1]) < 0.2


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


def test_texts_in_their_principal_axes_get_the_same_ridge(monkeypatch):
    random = np.random.default_rng(0)
    topics = np.arange(120) % 4
    texts = [" ".join(f"w{t * 9 + n}" for n in random.integers(30, size=5)) for t in topics]
    frame = pl.DataFrame({"note": texts, "y": [f"t{topic}" for topic in topics]})
    problem, plan = problem_of(frame, text=["note"])
    losses = []
    for per_class in (0, 1_000):
        monkeypatch.setattr("peoplecli.learning.teachers.ridge._ROTATED_TEXTS_PER_CLASS", per_class)
        ridge = fit_ridge(problem, plan.architecture)
        text = problem.data.encoder.text
        terms = [text.terms(text.characters(texts))]
        in_sample = ridge.stage.module(problem.data.inputs(torch.arange(120)), terms)[1]
        losses.append([over_the_constants(problem, o) for o in (ridge.out_of_fold, in_sample)])
    assert losses[0] == pytest.approx(losses[1], abs=0.03)
    assert losses[1][0] < 0.8


def test_the_blend_follows_the_rows_where_they_are_many_and_the_prior_where_few():
    def weight_of_the_better(n_rows):
        problem, _ = problem_of(noise(n_rows, 1))
        truth = problem.data.targets[None]
        worse = Teacher(name="worse", predict=None, out_of_fold=0 * truth, prior_weight=1)
        better = replace(worse, name="better", out_of_fold=0.02 * truth)
        return Blend.fit(problem, [worse, better]).weights[better]

    assert 0.5 < weight_of_the_better(70) < 0.6
    assert weight_of_the_better(4_000) > 0.9
