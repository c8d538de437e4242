"""What info, predict and the service say of a model with an exposure and a direction."""

import re

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli.serving.openapi import describe_service
from tests.support import houses, ok, train_on

POLICY = {"age": 20, "years": 0.5, "mass": "2000 kg"}


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    random = np.random.default_rng(0)
    age, mass = random.integers(18, 80, 600), random.integers(800, 2_500, 600)
    years = random.uniform(0.1, 1, 600).round(2)
    counts = random.poisson(years * np.exp(2 - age / 20 + mass / 2_000))
    frame = pl.DataFrame({"age": age, "years": years, "mass": [f"{m} kg" for m in mass]})
    settings = {"exposure": "years", "increasing": "mass", "epochs": 10}
    home = tmp_path_factory.mktemp("claims")
    model = peoplecli.train("c", frame.with_columns(claims=counts), "claims", home=home, **settings)
    shown = ok("export", "onnx", model.path).out
    assert re.search(r"mass +increasing +[1-9][\d,]+ +0 +pass", shown)
    return model


def test_info_gives_what_is_predicted_for_a_model_and_its_export(claims):
    for path in (claims.export_path, claims.path):
        (facts,) = ok("info", path, "--json").json
        assert (facts["loss"], facts["exposure"]) == ("poisson", "years")
        assert (facts["increasing"], facts["decreasing"], facts["series"]) == (["mass"], [], [])
        assert [column["unit"] for column in facts["columns"]] == [None, None, "kg"]
    assert facts["trained"] == claims.trained
    assert claims.trained in ok("info", claims.path).out


def test_an_exposure_is_explained_and_described(claims):
    predictor = peoplecli.Predictor(claims)
    for record in (POLICY, POLICY | {"years": 0}):
        found = predictor.explain(record)
        total = found.baseline + sum(found.contributions.values())
        assert total == pytest.approx(found.prediction, abs=1e-5)
    assert found.prediction == 0 > found.contributions["years"]
    assert predictor.predict(POLICY, reasons=1).reasons == [["age=20"]]
    years = describe_service(predictor)["components"]["schemas"]["Record"]["properties"]["years"]
    assert (years["minimum"], "null" in years["type"]) == (0, False)


def test_a_quantile_is_named_wherever_it_is_shown():
    train_on(houses(200).select("area", "price"), "--quantile", 0.9, "--folds", 2, target="price")
    assert ok("predict", "m", "area=90").out.startswith("price (0.9 quantile): ")
    (facts,) = ok("info", "m", "--json").json
    assert (facts["loss"], facts["quantile"], facts["folds"]) == ("quantile", 0.9, 2)
    answer = describe_service(peoplecli.Predictor("m"))["components"]["schemas"]["Answer"]
    assert answer["properties"]["prediction"]["description"] == "The 0.9 quantile of price."
