"""A cross is kept only if it predicts the target, and rare means come with a warning."""

import numpy as np
import onnxruntime
import polars as pl
import pytest

from peoplecli.exporting.core import core_graph
from tests.learning.learnt import draw
from tests.learning.problems import Alone


@pytest.mark.parametrize("interaction", [0, 4])
@pytest.mark.slow
def test_a_cross_of_many_level_categories_is_kept_only_if_it_tells(interaction):
    random = np.random.default_rng(0)
    pairs = random.integers(150, size=(2, 1_200))
    picked = random.integers(1_200, size=8_000)
    a, b = pairs[:, picked]
    labels, _ = draw(interaction * random.choice([-1, 1], 1_200)[picked], random)
    names = {"a": [f"a{n}" for n in a], "b": [f"b{n}" for n in b]}
    model = Alone(pl.DataFrame({**names, "y": labels}), epochs=6)
    assert ("crosses" in model.model.architecture["stages"]) == bool(interaction)
    assert model.loss < (0.35 if interaction else 0.71)
    if interaction:
        session = onnxruntime.InferenceSession(
            core_graph(model.engine.pipeline, model.engine.schema).SerializeToString()
        )
        found = session.run(None, {"codes": model.test.rows.codes})[0].T
        assert found == pytest.approx(model.outputs, abs=1e-4)


def test_a_mean_of_one_row_is_stored_only_with_a_warning():
    def learn(n_pairs):
        random, events = np.random.default_rng(0), []
        picked = random.integers(n_pairs, size=6_000)
        a, b = random.integers(100, size=(2, n_pairs))[:, picked]
        frame = pl.DataFrame({"a": a, "b": b, "y": random.normal(size=n_pairs)[picked]})
        model = Alone(frame, progress=events.append, epochs=1, categorical=("a", "b"))
        trust = model.weights["stages.crosses.statistics"][1:, -1]
        warned = any("fewer than 3 rows" in getattr(event, "text", "") for event in events)
        return warned, bool((trust < 1.49).any())  # Twice the rows, over one more than the rows.

    assert learn(1_500) == (True, True)
    assert learn(300) == (False, False)
