"""The default model, with its teachers, keeps its word on new rows when options combine."""

import numpy as np
import polars as pl
import pytest

import peoplecli

pytestmark = pytest.mark.slow

IN_TIME = {"split_time": "day"}


def loans(n_rows, options, is_new):
    """Risk has a cliff and a slope. Rows in time see it rise within the last fifth, for good."""
    random = np.random.default_rng(int(is_new))
    debt, income = random.uniform(-2, 2, (2, n_rows))
    risk = 0.4 * debt - 0.8 * (income > 0.5) * (debt < 1)
    frame = pl.DataFrame({"debt": debt, "income": income})
    if "split_time" in options:
        day = (
            600 + random.integers(60, size=n_rows) if is_new else random.integers(600, size=n_rows)
        )
        risk += 0.5 * (day > 490)
        frame = frame.with_columns(day=np.datetime64("2020-01-01") + day)
    if "split_group" in options:
        frame = frame.with_columns(branch=np.arange(n_rows) // 5)
    if "weight" in options:
        frame = frame.with_columns(w=1.0 + (debt > 0))
    return frame, risk, random


def trained(target, options):
    """A model of 2,400 rows, and 20,000 new ones, with the targets that `target` draws."""
    tables = []
    for n_rows, is_new in ((2_400, False), (20_000, True)):
        frame, risk, random = loans(n_rows, options, is_new)
        tables.append(frame.with_columns(**target(risk, random)))
    return peoplecli.train("m", tables[0], "y", **options), tables[1]


def mean(values, rows):
    return np.average(values, weights=rows["w"] if "w" in rows.columns else None)


@pytest.mark.parametrize(
    "options", [{"refit": True}, {"folds": 2, "increasing": ["debt"]}, IN_TIME], ids=str
)
def test_shares_flagged_found_and_covered(options):
    def target(risk, random):
        return {"y": random.logistic(size=len(risk)) < 3 * risk - 1.5}

    model, new = trained(target, options)
    truth = new["y"].to_numpy()
    found = peoplecli.predict(model, new, coverage=0.9)
    covered = [str(y).lower() in s for y, s in zip(truth, found.sets, strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)
    assert found.probabilities[:, 1].sum() == pytest.approx(truth.sum(), rel=0.15)
    peoplecli.decide(model, top=0.1)
    assert peoplecli.predict(model, new).values.mean() == pytest.approx(0.1, abs=0.035)
    peoplecli.decide(model, recall=0.8)
    assert peoplecli.predict(model, new).values[truth].mean() == pytest.approx(0.8, abs=0.09)


@pytest.mark.parametrize("options", [{"split_group": "branch"}, IN_TIME | {"weight": "w"}], ids=str)
def test_totals_and_intervals_of_a_cost_under_an_exposure(options):
    def target(risk, random):
        years = random.uniform(0.05, 1, len(risk))
        claims = random.poisson(4 * np.exp(risk) * years**0.7)
        return {"years": years, "y": random.gamma(5 * claims + 1e-9, 20)}

    model, new = trained(target, options | {"exposure": "years", "loss": "tweedie"})
    truth = new["y"].to_numpy()
    found = peoplecli.predict(model, new, coverage=0.9)
    assert mean(found.values, new) == pytest.approx(mean(truth, new), rel=0.1)
    assert mean((found.low <= truth) & (truth <= found.high), new) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("options", [{"refit": True, "weight": "w"}, IN_TIME], ids=str)
def test_the_share_below_a_quantile(options):
    def target(risk, random):
        return {"y": np.exp(risk + random.normal(0, 0.3, len(risk)))}

    model, new = trained(target, options | {"quantile": 0.9})
    below = new["y"].to_numpy() <= peoplecli.predict(model, new).values
    assert mean(below, new) == pytest.approx(0.9, abs=0.045)
