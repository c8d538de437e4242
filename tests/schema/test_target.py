import polars as pl
import pytest

from tests.support import customers, ok, refused, save, train_on

FRAME = customers(200)


def labelled(leave, stay):
    return FRAME.with_columns(pl.col("churn").replace({"leave": leave, "stay": stay}))


def test_label_spellings_give_the_same_metrics():
    found = []
    for labels in (["0", "1"], ["0.0", "1.0"], ["False", "True"], ["leave", "stay"]):
        assert f'positive class is "{labels[1]}"' in train_on(labelled(*labels)).err
        found.append(ok("eval", "m", "--json").json[0])
        assert found[-1]["classes"] == labels
    assert len({(each["accuracy"], each["log_loss"]) for each in found}) == 1


def test_trained_on_one_number_spelling_and_evaluated_on_another():
    train_on(labelled("0", "1"))
    losses = {
        ok("eval", "m", "--data", save("t.csv", labelled(*labels)), "--json").json[0]["log_loss"]
        for labels in (["0", "1"], ["0.0", "1.00"], ["FALSE", "TRUE"])
    }
    assert len(losses) == 1


def test_classes_are_sorted_by_value():
    train_on(FRAME.with_columns(churn=pl.col("age") % 3 * 6 - 2))
    assert ok("info", "m", "--json").json[0]["classes"] == ["-2", "4", "10"]


def test_na_and_none_are_classes():
    train_on(labelled("NA", "None"))
    assert ok("info", "m", "--json").json[0]["classes"] == ["NA", "None"]


def test_an_unknown_label_offers_the_close_match(home):
    path = save("t.csv", labelled("leave", "stay."))
    refused("eval", "churn", "--data", path, saying=['"stay."', 'Did you mean "stay"'])


def test_rows_with_no_label_are_left_out_and_counted():
    totals = "Total,many,,,,,\n"
    shown = train_on(FRAME.write_csv() + totals + "x,30,5,Paris,true,2021-01-01, \n").err
    assert "left out 2 rows" in shown
    sizes = [
        ok("eval", "m", "--split", split, "--json").json[0]["rows"] for split in ("train", "test")
    ]
    assert sizes == [160, 40]


@pytest.mark.parametrize(
    ("target", "saying"),
    [
        (pl.lit("stay"), "only one class"),
        (pl.lit(None), "empty"),
        ("x" + pl.col("id"), "too many classes"),
    ],
)
def test_targets_that_cannot_be_learnt(target, saying):
    path = save("t.csv", FRAME.with_columns(churn=target))
    refused("train", "m", "--data", path, "--target", "churn", saying=saying)


def test_the_limit_on_classes():
    path = save(
        "t.csv", customers(9_000).with_columns(churn=pl.format("c{}", pl.int_range(9_000) % 1_001))
    )
    refused("train", "m", "--data", path, "--target", "churn", saying="limit is 1,000")


def test_a_class_with_two_rows_is_kept(brief_default):
    frame = FRAME.with_columns(FRAME["churn"].clone().scatter([3, 4], "rare"))
    assert '"rare"' in train_on(frame, "--network", "ensemble").err.partition("Warning")[2]
    result = ok("eval", "m", "--json").json[0]
    assert result["classes"] == ["leave", "rare", "stay"]
    assert result["per_class"][1]["recall"] is None


def test_merged_spellings_of_a_class_are_named():
    frame = FRAME.with_columns(FRAME["churn"].clone().scatter(0, "STAY"))
    assert 'read as one in "churn": "stay", "STAY"' in train_on(frame).err
