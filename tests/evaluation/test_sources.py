import numpy as np
import polars as pl

from tests.support import customers, ok, refused, train_on


def test_own_rows_are_read_as_in_training():
    frame = customers(200).with_columns(
        churn=pl.when(pl.col("age") < 30).then(pl.lit("unknown")).otherwise("churn")
    )
    train_on(frame)
    for flags in (["--split", "test"], ["--split", "train"], ["--by", "city"]):
        plain, given = (
            ok("eval", "m", *flags, *more, "--json").json[0]
            for more in ([], ["--missing", "unknown"])
        )
        assert (given["rows"], given["log_loss"]) == (plain["rows"], plain["log_loss"])


def test_own_rows_are_counted(home, monkeypatch):
    monkeypatch.setattr("peoplecli.schema.read.labelled_rows", lambda *_: np.arange(599))
    refused("eval", "churn", "--split", "train", saying=["599 rows", "600"])


def test_dates_in_doubt_are_grouped_once_their_order_is_given():
    frame = customers(300).with_columns(
        seen=pl.format("{}/{}/2020", pl.col("age") % 12 + 1, pl.col("age") % 11 + 1)
    )
    train_on(frame)
    refused("eval", "m", "--by", "seen", saying="--date-order")
    groups = ok("eval", "m", "--by", "seen", "--date-order", "dmy", "--json").json[0]["groups"]
    assert len(groups) == 5
    assert all(each["group"].startswith("2020-") and " to " in each["group"] for each in groups)
