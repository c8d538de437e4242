"""Tables and problems for tests of one learner by itself."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from peoplecli.learning import train
from peoplecli.learning.problem import ValidationLoss
from tests.learning.learnt import Learnt, draw


class _Posed(Exception):
    pass


def problem_of(frame, **settings):
    """The problem that `fit` poses for all of the frame's rows, and its plan."""

    def stop(plan, problem, random, findings):
        raise _Posed(replace(problem, pool=SimpleNamespace(map=map)), plan)

    with patch.object(train, "fit_learners", stop), pytest.raises(_Posed) as posed:
        Learnt(frame, frame.height, **settings)
    return posed.value.args


Alone = partial(Learnt, teachers=False)  # The first network, as it trains.


def numbers(x, y):
    """A frame of `[columns, N]` numbers and their targets."""
    return pl.DataFrame({**{f"x{at}": column for at, column in enumerate(x)}, "y": y})


def nonlinear(n_rows, n_columns=4):
    """A frame of two classes, and the Bayes log loss on its second half."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n_columns, n_rows))
    labels, bayes = draw(2 * x[0] * x[1] + 2 * np.sin(3 * x[2]) + 2 * (x[3] > 0.5), random)
    return numbers(x, labels), bayes


def noise(n_rows, n_columns=30):
    """A frame whose target depends on no column."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, n_columns)))
    return frame.with_columns(y=random.normal(size=n_rows))


def fitted(name, frame, **settings):
    """The frame's problem, and the teacher of this name fitted on it."""
    problem, plan = problem_of(frame, **settings)
    learner = next(each for each in plan.teachers if each.name == name)
    return problem, learner.fit(problem, np.random.default_rng(0))


def over_the_constants(problem, outputs):
    """The validation loss of these outputs, over that of the best constant."""
    loss = ValidationLoss(problem, problem.validation_rows)
    return (loss(outputs) / loss(problem.prior.expand_as(outputs))).item()
