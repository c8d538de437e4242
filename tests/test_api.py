import dataclasses
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

import peoplecli
from tests.support import customers


def test_from_a_frame_to_a_scored_file_in_silence(capfd):
    model = peoplecli.train("churn", customers(200), "churn", network="linear")
    assert (model.classes, model.target) == (["leave", "stay"], "churn")
    results = [
        peoplecli.evaluate(peoplecli.load("churn")),
        peoplecli.predict(model, customers(9)),
        peoplecli.export_onnx(model),
        peoplecli.score("exports/churn.onnx", customers(9), "out.csv", keep="id"),
    ]
    assert all(dataclasses.is_dataclass(result) for result in [model, *results])
    assert (results[0].rows, results[3].rows) == (40, 9)
    assert pl.read_csv("out.csv")["prediction"].to_list() == results[1].labels
    assert capfd.readouterr() == ("", "")


def test_pandas_polars_and_a_file_give_one_model():
    frame = customers(200).with_columns(pl.when(pl.col("age") > 25).then("city").alias("city"))
    frame.write_csv("t.csv")
    typed = pd.read_csv(
        "t.csv", parse_dates=["joined"], dtype={"id": str, "age": "Int64", "city": "category"}
    )
    found = [
        peoplecli.predict(peoplecli.train("m", data, "churn", epochs=2), data).probabilities
        for data in ("t.csv", frame, typed)
    ]
    assert found[1] == pytest.approx(found[0], abs=1e-6)
    assert found[2] == pytest.approx(found[0], abs=1e-6)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: peoplecli.load("absent"),
        lambda: peoplecli.train("m", "absent.csv", "y"),
        lambda: peoplecli.train("m", [1, 2], "y"),
        lambda: peoplecli.train("gender", network="forest"),
        lambda: peoplecli.score("absent.onnx", customers(1), "out.csv"),
        lambda: peoplecli.evaluate("gender"),
        lambda: peoplecli.ReadOptions(decimal=";"),
    ],
)
def test_mistakes_are_one_family(mistake):
    with pytest.raises(peoplecli.PeopleError):
        mistake()


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_no_exported_name_imports_torch():
    assert (
        python("from peoplecli import *; import sys; print('torch' in sys.modules)").stdout
        == "False\n"
    )


@pytest.mark.parametrize(
    ("absent", "arguments", "saying"),
    [
        ("torch", ["train", "gender"], "pip install torch"),
        ("openpyxl", ["score", "churn", "t.xlsx"], "peoplecli[excel]"),
        (
            "distributed",
            ["score", "churn", "t.xlsx", "-o", "o/", "--cluster", "tcp://127.0.0.1:1"],
            "peoplecli[cluster]",
        ),
    ],
)
def test_a_missing_package_says_how_to_install_it(home, absent, arguments, saying):
    customers(3).write_excel("t.xlsx")
    result = python(
        f"import sys; sys.modules['{absent}'] = None; from peoplecli.cli import main; main()",
        *arguments,
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert saying in result.stderr
