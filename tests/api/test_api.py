import dataclasses
import inspect
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import peoplecli
from tests.support import customers

QUICK = {"network": "linear", "epochs": 3}


def test_from_a_frame_to_a_scored_file_in_silence(capfd):
    model = peoplecli.train("churn", customers(200), "churn", **QUICK)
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
        peoplecli.predict(peoplecli.train("m", data, "churn", **QUICK), data).probabilities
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
        lambda: peoplecli.evaluate(customers(1)),
        lambda: peoplecli.train("gender", options={"decimal": ","}),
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


def test_warnings_reach_the_caller_and_stay_on_the_result():
    frame = customers(200).with_columns(copy="churn")
    with warnings.catch_warnings(
        record=True, action="always", category=peoplecli.PeopleWarning
    ) as caught:
        model = peoplecli.train("m", frame, "churn", **QUICK)
        found = peoplecli.predict(model, frame.with_columns(city=pl.lit("Oslo")))
    assert [str(each.message) for each in caught] == model.warnings + found.warnings
    assert {each.filename for each in caught} == {__file__}
    assert ['"id"' in model.warnings[0], '"Oslo"' in found.warnings[-1]] == [True, True]
    assert 'train with ignore="copy"' in model.warnings[1]

    events = []
    with warnings.catch_warnings(action="error"):
        again = peoplecli.train("m", frame, "churn", progress=events.append, **QUICK)
    assert again.warnings == model.warnings
    assert {peoplecli.Note, peoplecli.Epoch, peoplecli.ColumnsFound} <= set(map(type, events))


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ({"holdout": 2}, "^holdout is a share"),
        ({"batch_size": 0.5}, "^batch_size must be a whole number"),
        ({"seed": "--x"}, '^seed must be a finite number, not "--x"'),
        ({"numeric": "city"}, r"name it with ReadOptions\(missing=...\)"),
    ],
)
def test_messages_name_the_argument(arguments, saying):
    with pytest.raises(peoplecli.PeopleError, match=saying):
        peoplecli.train("m", customers(50), "churn", **arguments)


def test_numpy_scalars_and_numbered_columns():
    frame = pd.DataFrame(np.random.default_rng(0).integers(10**5, size=(200, 3)))
    frame[3] = frame[0] > 50_000
    plain = {"seed": 3, "epochs": 5, "lr": 0.25, "holdout": 0.5, "ignore": ["2"]}
    scalars = {
        "seed": np.int64(3),
        "epochs": np.int32(5),
        "lr": np.float32(0.25),
        "holdout": np.float64(0.5),
        "ignore": 2,
    }
    models = [peoplecli.train("m", frame, 3, network="linear", **own) for own in (plain, scalars)]
    assert models[0].features == ["0", "1"]
    assert models[0].card.fingerprint == models[1].card.fingerprint
    assert peoplecli.evaluate("m", threshold=np.float32(0.5)).accuracy > 0.9


def test_a_declared_category_stays_one():
    frame = pd.DataFrame({"x": pd.Categorical(np.arange(200) % 20), "y": np.arange(200) % 2})
    model = peoplecli.train("m", frame, "y", **QUICK)
    assert peoplecli.info(model).columns[0].kind == "category"


def test_a_setting_is_a_keyword_with_its_type_and_default():
    parameter = inspect.signature(peoplecli.compare).parameters["quantile"]
    assert (parameter.kind, parameter.default) == (parameter.KEYWORD_ONLY, None)
    assert parameter.annotation == float | None
    with pytest.raises(TypeError, match="epoch"):
        peoplecli.train("gender", epoch=3)


def test_every_function_takes_a_home_and_documents_its_arguments():
    for name in peoplecli.__all__:
        if inspect.isfunction(function := getattr(peoplecli, name)):
            parameters = inspect.signature(function).parameters
            assert re.findall(r"^    (\w+): ", inspect.getdoc(function), re.MULTILINE) == list(
                parameters
            )
            assert "home" in parameters or name in ("inspect", "sample")


@pytest.mark.slow
def test_two_threads_train_and_export_as_they_would_in_turn():
    def build(name, seed):
        model = peoplecli.train(name, customers(200), "churn", seed=seed, network="mlp", epochs=3)
        return peoplecli.export_onnx(model).path.read_bytes()

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(build, "ab", (1, 2)))
    assert together[1] == build("b", 2) != together[0]
