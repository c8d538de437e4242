import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import peoplecli
from peoplecli.events import silent
from peoplecli.sklearn import Classifier
from tests.support import customers, houses, ok, save

HOSTILE = "<script>$x$"


def test_every_result_is_short_and_shows_escaped_tables():
    frame = customers(300).with_columns(
        pl.col("churn").replace("stay", HOSTILE), pl.col("city").replace("Paris", HOSTILE)
    )
    frame = frame.rename({"age": HOSTILE})
    quiet = {"progress": silent}
    model = peoplecli.train(frame, target="churn", network="linear", **quiet)
    assert model.name == "churn"
    effects = peoplecli.effects(model, data=frame, **quiet)
    results = [
        model,
        effects,
        effects["city"],
        peoplecli.info(model),
        peoplecli.inspect(frame, "churn", **quiet),
        peoplecli.evaluate(model, frame, by="city", **quiet),
        peoplecli.decide(model, **quiet),
        peoplecli.compare(model, model, data=frame, **quiet),
        peoplecli.predict(model, frame, coverage=0.8, **quiet),
        peoplecli.explain(model, frame.row(0, named=True), **quiet),
        peoplecli.export_onnx(model, **quiet),
        peoplecli.score(model, frame, "scored.csv", **quiet),
    ]
    for result in results:
        page = result._repr_html_()
        assert len(repr(result)) < 250, result
        assert "<table>" in page, result
        assert not re.search(r"<script|\\x00|give --", page), result
    assert "&lt;script&gt;" in model._repr_html_()


def test_a_reason_that_a_row_lacks_is_an_empty_cell(home):
    predictions = peoplecli.predict("churn", customers(5), reasons=6, progress=silent)
    assert "None" not in predictions._repr_html_()


def test_a_notebook_has_the_figures_of_the_terminal(home):
    result = peoplecli.evaluate("churn")
    page = re.sub("<[^>]*>", " ", result._repr_html_())
    assert re.findall(r"\d[\d.,]*", page) == re.findall(r"\d[\d.,]*", ok("eval", "churn").out)
    assert repr(result).startswith("Evaluation(name='churn', rows=120, accuracy=0.")
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize(("name", "rows"), [("churn", customers(20)), ("price", houses(20))])
def test_to_frame_has_the_columns_of_score(home, price, name, rows):
    settings = {"coverage": 0.8, "reasons": 2, "progress": silent}
    peoplecli.score(name, rows, "scored.parquet", **settings)
    scored = pl.read_parquet("scored.parquet")
    frame = peoplecli.predict(name, rows, **settings).to_frame()
    assert frame.columns == scored.columns
    for column in frame:
        if column.dtype.is_float():
            assert np.allclose(column, scored[column.name])
        else:
            assert column.to_list() == scored[column.name].to_list()

    indexed = pd.read_csv(save("rows.csv", rows)).set_axis([f"r{n % 7}" for n in range(20)])
    in_pandas = peoplecli.predict(name, indexed, **settings).to_frame()
    assert in_pandas.index.equals(indexed.index)
    assert list(in_pandas.columns) == frame.columns
    assert in_pandas["prediction"].tolist() == frame["prediction"].to_list()
    assert peoplecli.predict(name, rows.clear(), **settings).to_frame().columns == frame.columns


def test_an_estimator_hints_only_at_its_own_parameters():
    rows = pl.concat([customers(100).drop("id")] * 2)
    with pytest.warns(peoplecli.PeopleWarning) as caught:
        fitted = Classifier(network="linear").fit(rows.drop("churn"), rows["churn"])
    (warning,) = (str(each.message) for each in caught if "copies" in str(each.message))
    assert "row 101 is the same as row 1." in warning
    assert "unique" not in warning
    with pytest.raises(ValueError, match="needs a number") as refusal:
        fitted.predict(rows.drop("churn").with_columns(age=pl.lit("old")))
    assert str(refusal.value).endswith("Correct it, leave it empty.")
    dates = rows.select("age", day=pl.Series(["01/02/2020", "03/04/2020"] * 100))
    with pytest.warns(peoplecli.PeopleWarning) as caught:
        fitted.fit(dates, rows["churn"])
    assert not any("date_order" in str(each.message) for each in caught)
