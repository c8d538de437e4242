from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from peoplecli.sklearn import Classifier, Regressor
from tests.support import customers, houses, plain_onnx

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Copies of a row fall into different folds.",
    "check_methods_subset_invariance": "It asks for 1e-7, and the network computes in float32.",
    "check_methods_sample_order_invariance": "The same: float32 rounds a row by its place.",
}


@parametrize_with_checks(
    [Classifier(epochs=10, threads=1), Regressor(epochs=10, threads=1)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_a_search_and_cross_validation_with_no_file_written():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(x[:, 0] * x[:, 1] > 0, 7, -1)
    pipeline = make_pipeline(StandardScaler(), Classifier(epochs=25))
    search = GridSearchCV(pipeline, {"classifier__network": ["linear", "mlp"]}, cv=2).fit(x, y)
    assert search.best_params_ == {"classifier__network": "mlp"}
    assert set(search.predict(x).tolist()) == {7, -1}
    frame = houses(400).to_pandas()
    scores = cross_val_score(
        Regressor(network="linear"), frame.drop(columns="price"), frame["price"], cv=2
    )
    assert scores.min() > 0.7
    assert not list(Path().iterdir())


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.clone])
def test_a_frame_keeps_its_labels_and_exports(convert):
    frame = customers(300).drop("joined")
    x, y = convert(frame.drop("churn")), np.where(frame["churn"] == "stay", "a", "A")
    fitted = clone(Classifier(network="linear", ignore=["id"])).fit(x, y)
    assert fitted.score(x, y) > 0.8
    labels, probabilities = plain_onnx(fitted.export_onnx("m.onnx").path, frame)
    assert labels.tolist() == fitted.predict(x).tolist()
    assert probabilities == pytest.approx(fitted.predict_proba(x), abs=1e-4)
