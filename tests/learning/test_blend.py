"""The blend weighs teachers by their out-of-fold outputs, which must be honest."""

from dataclasses import replace

import pytest

from peoplecli.learning.blend import Blend
from peoplecli.learning.problem import Teacher
from tests.learning.problems import fitted, noise, over_the_constants, problem_of


@pytest.mark.parametrize("name", ["kernel ridge", "boosted trees", "random forest"])
def test_no_teacher_seems_to_have_learnt_from_noise(name):
    problem, teacher = fitted(name, noise(200))
    assert over_the_constants(problem, teacher.out_of_fold) > 0.985


def test_the_blend_follows_the_rows_where_they_are_many_and_the_prior_where_few():
    def weight_of_the_better(n_rows):
        problem, _ = problem_of(noise(n_rows, 1))
        truth = problem.data.targets[None]
        worse = Teacher(name="worse", predict=None, out_of_fold=0 * truth, prior_weight=1)
        better = replace(worse, name="better", out_of_fold=0.02 * truth)
        return Blend.fit(problem, [worse, better]).weights[better]

    assert 0.5 < weight_of_the_better(70) < 0.6
    assert weight_of_the_better(4_000) > 0.9
