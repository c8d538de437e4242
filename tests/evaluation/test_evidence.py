"""No figure on a model's test rows comes from a fit that has learnt them."""

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.evaluation.evidence import gather_evidence, unlearnt_rows
from peoplecli.events import silent
from peoplecli.tables.sampling import Sample


def noise(n_rows):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, 30)), [f"x{at}" for at in range(30)])
    return frame.with_columns(
        day=np.arange(n_rows), side=random.choice(["l", "r"], n_rows), y=random.normal(size=n_rows)
    )


@pytest.mark.parametrize("settings", [{}, {"folds": 2}, {"split_time": "day"}])
def test_groups_errors_and_importance_come_from_the_tested_fit(settings):
    noise(200).write_csv("m.csv")
    model = peoplecli.train(
        "m", "m.csv", "y", network="linear", epochs=10, progress=silent, **settings
    )
    stored = model.results("test")
    errors = np.abs(stored.outputs[:, 0] - stored.targets)

    result = peoplecli.evaluate("m", by="side", errors="errors.csv", progress=silent)
    assert sum(group.mae * group.rows for group in result.groups) == pytest.approx(errors.sum())
    written = pl.read_csv("errors.csv")["prediction"].sort().to_numpy()
    assert written == pytest.approx(np.sort(stored.outputs[:, 0]), abs=1e-5)

    saved = peoplecli.Predictor("m")
    evidence = gather_evidence(
        saved, [], "test", with_rows=True, options=peoplecli.ReadOptions(), progress=silent
    )
    tested, examples = unlearnt_rows(saved, evidence, Sample(None))
    expected = stored.outputs[np.isin(stored.targets, examples.targets), 0]
    assert tested.outputs(examples.rows)[:, 0] == pytest.approx(expected, abs=1e-4)
    assert saved.outputs(evidence.examples.rows) != pytest.approx(stored.outputs, abs=1e-3)


def test_the_file_of_errors_follows_the_rule_of_the_metrics():
    frame = noise(1_000).select("day", "x0", "y")
    is_flagged = pl.col("y") + pl.col("x0") + 2 * (pl.col("day") > 800) > 1.5
    frame.with_columns(y=is_flagged).write_csv("m.csv")
    peoplecli.train("m", "m.csv", "y", network="linear", split_time="day", progress=silent)
    peoplecli.decide("m", top=0.3, progress=silent)
    result = peoplecli.evaluate("m", errors="errors.csv", progress=silent)
    written = pl.read_csv("errors.csv")
    assert (written["prediction"] == written["y"]).mean() == pytest.approx(result.accuracy)
