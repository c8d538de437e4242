import numpy as np
import polars as pl
import pytest

from tests.support import customers, ok, refused, save, train_on

N = 300
COLUMNS = {
    "constant": (["same"] * N, "left out", "constant"),
    "same but for case": (["same", "SAME"] * (N // 2), "left out", "constant"),
    "nothing": ([None] * N, "left out", "empty"),
    "code": ([f"C-{at}" for at in range(N)], "left out", "identifier"),
    "counter": (np.arange(N), "left out", "identifier"),
    "accountId": (np.random.default_rng(0).permutation(10**6)[:N], "left out", "identifier"),
    "remark": ([f"said word {at} on the phone" for at in range(N)], "text", "word"),
    "unclear": (
        [f"{at % 12 + 1}/{at % 11 + 1}/2020" for at in range(N)],
        "left out",
        "--date-order",
    ),
    "born": ([f"1/20/{at % 58 + 41}" for at in range(N)], "left out", "century"),
    "2021": (np.random.default_rng(1).integers(10**6, size=N), "number", " to "),
    "customer_id": (np.arange(N) % 40 + 1_000, "category", "more"),
    "patient": (np.arange(N) % 50, "category", "more"),
    "StoreNumber": (np.arange(N) % 5, "category", "%"),
    "salary": (np.random.default_rng(2).permutation(10**6)[:N], "number", " to "),
    "gappy": (["1.5", "NA", "?", "2"] * (N // 4), "number", "1.5 to 2"),
    "children": (["0", "1", "2", "3+"] * (N // 4), "category", "%"),
    "postcode": (["01234", "90210"] * (N // 2), "category", "01234"),
    "cover": (["None", "NA", "full"] * (N // 3), "category", "None"),
    "member": (["Yes", "no", "YES"] * (N // 3), "boolean", "YES 67%"),
    "seen": ([f"{at % 28 + 1} Jan 2024" for at in range(N)], "date", "2024-01-01 to 2024-01-28"),
}


def columns_of(name="m"):
    return {column["name"]: column for column in ok("info", name, "--json").json[0]["columns"]}


def test_each_kind_is_inferred_and_shown():
    frame = customers(N).with_columns(pl.Series(name, cells[0]) for name, cells in COLUMNS.items())
    shown = train_on(frame, "--holdout", 0).err
    found = columns_of()
    for name, (_, kind, detail) in COLUMNS.items():
        assert found[name]["kind"] == kind, name
        assert detail in found[name]["detail"]
        assert found[name]["detail"] in " ".join(shown.split())
    assert found["gappy"]["missing"] == 0.5
    assert found["cover"]["missing"] == 0
    assert "leak" not in shown


def test_flags_override_inference():
    frame = customers(N).with_columns(counter=pl.int_range(N), grade=pl.int_range(N) % 3)
    flags = [
        "--ignore",
        "AGE",
        "--categorical",
        "grade",
        "--numeric",
        "counter",
        "--positive",
        "leave",
    ]
    assert 'positive class is "leave"' in train_on(frame, *flags).err
    kinds = {name: column["kind"] for name, column in columns_of().items()}
    assert (kinds["age"], kinds["grade"], kinds["counter"]) == ("left out", "category", "number")


@pytest.mark.parametrize("flag", ["--ignore", "--categorical", "--target"])
def test_a_misspelt_column_offers_the_close_match(flag):
    arguments = ["train", "m", "--data", save("t.csv", customers(50)), "--target", "churn"]
    refused(*arguments, flag, "cityy", saying=['"cityy"', '"city"'])


@pytest.mark.parametrize(
    "leak",
    [pl.col("churn").str.to_uppercase(), (pl.col("churn") == "stay") * 50 + pl.col("spend") / 9e4],
)
def test_a_leak_is_trained_on_with_a_warning(leak):
    warned = train_on(customers(N).sort("churn").with_columns(copy=leak)).err
    assert warned.count("looks like a leak") == 1
    assert '"copy" looks like a leak' in warned
    assert columns_of()["copy"]["kind"] != "left out"


def test_thousands_of_categories_stay_small_and_are_learnt(tmp_path):
    shop = np.random.default_rng(0).integers(1_500, size=30_000)
    frame = pl.DataFrame({"shop": [f"s{at}" for at in shop], "churn": (shop % 2).astype(str)})
    train_on(frame, "--epochs", 3)
    assert (tmp_path / "models" / "m.safetensors").stat().st_size < 1_000_000
    assert ok("eval", "m", "--json").json[0]["accuracy"] > 0.95


def test_a_table_with_nothing_to_learn_from():
    path = save("t.csv", customers(50).select("id", "churn"))
    assert (
        refused(
            "train", "m", "--data", path, "--target", "churn", saying=["No column", "identifier"]
        ).err.count("--categorical")
        == 0
    )
