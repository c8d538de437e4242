import numpy as np
import pytest
from scipy import special

from peoplecli.evaluation.segments import worst_segments
from peoplecli.model.model import Results
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification, Regression

N_ROWS = 1_000


def named(make, seed):
    """The segments of a model of x0 and x1, where `make` may treat x5 = 0 differently."""
    random = np.random.default_rng(seed)
    x = np.vstack([random.normal(size=(5, N_ROWS)), random.integers(5, size=N_ROWS)])
    target, results = make(2 * x[0] + x[1], x[5] == 0, random)
    schema = Schema([NumberColumn.fit(f"x{at}", own) for at, own in enumerate(x)], target)
    found = worst_segments(schema, Rows.of(x, [], [], N_ROWS), results)
    return [(each.column, each.value, each.reason) for each in found]


def classes(logits, random, flipped=False):
    p = special.expit(logits)
    y = ((random.random(N_ROWS) < p) ^ flipped).astype(int)
    return Classification("y", ["a", "b"], "b"), Results(y, np.stack([1 - p, p], axis=1))


def number(signal, spread, random, bias=0):
    y = signal + spread * random.normal(size=N_ROWS) + bias
    return Regression("y"), Results(y, np.stack([signal, spread + 0 * signal], axis=1))


def counts(means, random, factor=1):
    y = random.poisson(factor * means).astype(float)
    return Regression("y", loss="poisson"), Results(y, np.stack([means, means**0.5], axis=1))


@pytest.mark.parametrize(
    "make",
    [
        lambda signal, inside, random: classes(0 * signal - 3.5, random),
        lambda signal, inside, random: classes(2 * signal, random),
        lambda signal, inside, random: classes(signal - 4 * ~inside, random),
        lambda signal, inside, random: number(signal, 1 + inside, random),
        lambda signal, inside, random: counts(0.05 + 0.4 * inside, random),
    ],
    ids=["noise", "a strong column", "more balanced", "noisier", "commoner counts"],
)
def test_a_model_that_is_right_about_itself_has_no_segment(make):
    assert not any(named(make, seed) for seed in range(15))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda s, inside, random: classes(s, random, inside), "overconfident"),
        (lambda s, inside, random: number(s, 1, random, 1.5 * inside), "overconfident"),
        (lambda s, inside, random: classes(s * ~inside, random), "unexplained"),
        (lambda s, inside, random: counts(0 * s + 0.2, random, 1 + 4 * inside), "overconfident"),
    ],
    ids=["wrong labels", "bias", "coin flips", "too few claims"],
)
def test_a_planted_segment_is_named(make, reason):
    assert named(make, 0) == [("x5", "0", reason)]
