"""The kernel learns a metric, and its out-of-fold outputs are honest."""

import polars as pl
import pytest

from peoplecli.learning.teachers import kernel
from tests.learning.problems import fitted, noise, over_the_constants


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


@pytest.mark.parametrize(
    "settings", [{"increasing": ["column_0"]}, {"quantile": 0.9}, {"split_time": "column_0"}]
)
def test_the_kernel_stays_out_where_it_would_mislead(settings):
    assert fitted("kernel ridge", noise(80, 2), **settings)[1] is None
