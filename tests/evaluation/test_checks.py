import numpy as np
import polars as pl
import pytest

from tests.support import customers, ok, save, train_on

MEMORISE = ["--network", "mlp", "--epochs", 30]


def coin_flips(n_rows):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(n_rows, 40)).round(3))
    return frame.with_columns(churn=pl.Series(random.random(n_rows) < 0.5))


def test_copies_that_flatter_are_named_and_the_other_rows_measured():
    rows = coin_flips(400)
    frame = pl.concat([rows, *[rows.head(150)] * 4]).with_row_index("row_id")
    assert '--unique --ignore "row_id"' in train_on(frame, *MEMORISE).err
    result = ok("eval", "m", "--json").json[0]
    assert result["repeated_rows"] + result["unrepeated"]["rows"] == result["rows"] == 200
    assert result["unrepeated"]["accuracy"] < 0.7 < result["accuracy"]
    assert "flatters" in result["warnings"][0]

    assert "Dropped 0 copies of other rows. 600 more" in train_on(frame, "--unique").err
    assert "Dropped 600 copies" in train_on(frame, "--unique", "--ignore", "row_id").err
    test, train = (ok("eval", "m", "--split", s, "--json").json[0] for s in ("test", "train"))
    assert (test["rows"], train["rows"], test["repeated_rows"]) == (80, 320, 0)
    assert not any("copies" in text for text in test["warnings"])


def test_rows_that_repeat_by_chance_are_no_warning():
    frame = customers(600).select("city", "active", "churn")
    assert "copies" not in train_on(frame).err
    assert ok("eval", "m", "--json").json[0]["repeated_rows"] == 120


@pytest.mark.parametrize("n_rows", [500, 12_000])
def test_training_rows_among_new_ones_are_estimated(n_rows):
    train_on(customers(n_rows), "--holdout", 0, "--epochs", 1)
    mixed = pl.concat([customers(n_rows).tail(n_rows // 2), customers(n_rows, seed=1)])
    result = ok("eval", "m", "--data", save("t.csv", mixed.select(mixed.columns[::-1])), "--json")
    assert result.json[0]["repeated_rows"] == pytest.approx(n_rows / 2, rel=0.05)
    assert "trained on" in result.err
