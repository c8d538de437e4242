"""The ridge gives one fit in either form of its texts."""

import numpy as np
import polars as pl
import pytest
import torch

from peoplecli.learning.teachers.ridge import fit_ridge
from tests.learning.problems import over_the_constants, problem_of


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
