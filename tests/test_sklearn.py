import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from peoplecli.sklearn import Classifier, Regressor
from tests.support import ROOT, customers, houses, plain_onnx

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Copies of a row fall into different folds.",
    "check_methods_subset_invariance": "It asks for 1e-7, and the network computes in float32.",
    "check_methods_sample_order_invariance": "The same: float32 rounds a row by its place.",
}


@parametrize_with_checks(
    [kind(network="linear", epochs=6, lr=0.1, threads=1) for kind in (Classifier, Regressor)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
@pytest.mark.slow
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
        Regressor(network="linear", epochs=20), frame.drop(columns="price"), frame["price"], cv=2
    )
    assert scores.min() > 0.7
    assert not list(Path().iterdir())


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.clone])
@pytest.mark.slow
def test_a_frame_keeps_its_labels_and_exports(convert):
    frame = customers(300).drop("joined")
    x, y = convert(frame.drop("churn")), np.where(frame["churn"] == "stay", "a", "A")
    fitted = clone(Classifier(network="linear", epochs=20, ignore=["id"])).fit(x, y)
    assert fitted.score(x, y) > 0.8
    labels, probabilities = plain_onnx(fitted.export_onnx("m.onnx").path, frame)
    assert labels.tolist() == fitted.predict(x).tolist()
    assert probabilities == pytest.approx(fitted.predict_proba(x), abs=1e-4)


def quick(kind=Regressor, **settings):
    return kind(network="linear", epochs=8, threads=1, **settings)


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x = np.column_stack([np.arange(300), random.integers(0, 9, 300)])
    return x, x[:, 0] / 30 + x[:, 1] + random.exponential(2, 300)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_gives_the_fit_of_its_array_though_a_column_counts_up(table, rows):
    x, y = rows
    frame = table({"step": x[:, 0], "size": x[:, 1]})
    fitted = quick().fit(frame, y)
    assert fitted.feature_names_in_.tolist() == fitted.model_.features == ["step", "size"]
    assert fitted.predict(frame) == pytest.approx(quick().fit(x, y).predict(x))
    assert fitted.predict(frame[:0]).shape == (0,)


def test_one_weight_for_all_rows_is_no_weight(rows):
    x, y = rows
    weighted = quick().fit(x, y, sample_weight=2.0)
    assert weighted.predict(x) == pytest.approx(quick().fit(x, y).predict(x), abs=1e-3)


def test_a_failed_fit_leaves_the_estimator_as_it_was(rows):
    x, y = rows
    estimator = quick(Classifier)
    with pytest.raises(ValueError, match="No column"):
        estimator.fit(np.ones((300, 3)), np.where(y > 9, "x", "y"))
    assert not [name for name in vars(estimator) if name.endswith("_")]
    before = estimator.fit(x, np.where(y > 9, "high", "low")).predict(x)
    with pytest.raises(ValueError, match="No column"):
        estimator.fit(pd.DataFrame({"one": np.ones(300)}), np.where(y > 9, "x", "y"))
    assert estimator.predict(x).tolist() == before.tolist()
    assert not hasattr(estimator, "feature_names_in_")


def test_a_quantile(rows):
    x, y = rows
    assert 0.84 < np.mean(y <= quick(quantile=0.9).fit(x, y).predict(x)) < 0.96


def test_directions_by_name_or_position(rows, brief_default):
    fitted = Regressor(increasing=["x0"], decreasing=[-1], epochs=2, threads=1).fit(*rows)
    assert fitted.model_.card.schema.increasing == ["x0"]
    sizes = np.column_stack([np.full(9, 150), np.arange(9)])
    assert (np.diff(fitted.predict(sizes)) <= 1e-5).all()  # Against the data, so by constraint.


@pytest.mark.parametrize(
    ("estimator", "saying"),
    [
        (quick(loss="poisson"), 'position 0, "y" holds "-1".*loss="mse"'),
        (quick(increasing=[2]), "any of the 2 columns"),
        (quick(quantile=2), "^quantile .* between 0 and 1"),
        (quick(Classifier, quantile=0.5), "Use Regressor"),
    ],
)
def test_a_setting_that_does_not_suit_is_a_value_error(estimator, saying, rows):
    with pytest.raises(ValueError, match=saying):
        estimator.fit(rows[0], np.arange(300) % 2 - 1)


RELEASED = ROOT / "tests" / "fixtures" / "format4" / "estimators"


def answers(estimator, rows):
    if isinstance(estimator, Classifier):
        return estimator.predict_proba(rows)[:, 1]
    return estimator.predict(rows)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_released_pickle_answers_as_it_did_and_pickles_again_as_a_model_file(name):
    rows = pl.read_parquet(RELEASED / f"{name}.parquet")
    expected = pytest.approx(rows.drop_in_place("expected").to_numpy(), rel=1e-5)
    estimator = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    assert answers(estimator, rows) == expected
    again = pickle.dumps(estimator)
    assert answers(pickle.loads(again), rows) == expected
    words = [word for _, word, _ in pickletools.genops(again) if isinstance(word, str)]
    assert [word for word in words if word.startswith("peoplecli")] == ["peoplecli.sklearn"]


def test_a_released_pickle_opens_with_nothing_imported_first():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).classes_)"
    content = (RELEASED / "classifier.pickle").read_bytes()
    done = subprocess.run([sys.executable, "-c", code], input=content, capture_output=True)
    assert done.stdout.strip() == b"['leave' 'stay']", done.stderr
