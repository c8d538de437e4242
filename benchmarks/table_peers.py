"""Five well-known classifiers at their defaults, each run as a process of its own."""

import json
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd

PEERS = ("logistic regression", "scikit-learn MLP", "HistGradientBoosting", "LightGBM", "CatBoost")


def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["", " "], low_memory=False)


def prepared(peer: str, rows: pd.DataFrame, levels: dict[str, Any]) -> pd.DataFrame:
    """Text as each library wants it, under column names that all of them accept."""
    if peer in ("HistGradientBoosting", "LightGBM"):
        text = {
            name: rows[name].where(rows[name].isin(own)).astype(pd.CategoricalDtype(own))
            for name, own in levels.items()
        }
    else:
        text = {name: rows[name].astype(object).fillna("").astype(str) for name in levels}
    return rows.assign(**text).set_axis([f"c{at}" for at in range(rows.shape[1])], axis=1)


def estimator(peer: str, text: list[int], seed: int) -> Any:
    if peer == "CatBoost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(cat_features=text, thread_count=1, verbose=0, random_seed=seed)
    if peer == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_jobs=1, verbose=-1, random_state=seed)
    from sklearn import compose, ensemble, impute, linear_model, neural_network, preprocessing
    from sklearn.pipeline import make_pipeline

    if peer == "HistGradientBoosting":
        return ensemble.HistGradientBoostingClassifier(random_state=seed)
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
        remainder=make_pipeline(
            impute.SimpleImputer(strategy="median", add_indicator=True),
            preprocessing.StandardScaler(),
        ),
    )
    if peer == "logistic regression":
        return make_pipeline(columns, linear_model.LogisticRegression(max_iter=1_000))
    # Without early stopping, this peer overfits badly and would flatter us.
    return make_pipeline(
        columns, neural_network.MLPClassifier(early_stopping=True, random_state=seed)
    )


def fit(peer: str, folder: str, target: str, seed: str, *ignored: str) -> None:
    from sklearn import metrics

    train, test = (
        read(f"{folder}/{part}.tsv").drop(columns=list(ignored)) for part in ("train", "test")
    )
    classes = sorted(train[target].unique())
    y_train, y_test = (rows.pop(target).map(classes.index) for rows in (train, test))
    levels = {
        name: train[name].dropna().unique() for name in train if train[name].dtype.kind not in "if"
    }
    model = estimator(peer, [train.columns.get_loc(name) for name in levels], int(seed))
    started = time.perf_counter()
    model.fit(prepared(peer, train, levels), y_train)
    seconds = time.perf_counter() - started
    Path(f"{peer}.pickle").write_bytes(pickle.dumps((model, list(train.columns), levels, classes)))
    p = model.predict_proba(prepared(peer, test, levels))
    scores = p[:, 1] if len(classes) == 2 else p
    result = {
        "accuracy": metrics.accuracy_score(y_test, p.argmax(axis=1)),
        "log_loss": metrics.log_loss(y_test, p),
        "roc_auc": metrics.roc_auc_score(y_test, scores, multi_class="ovr"),
    }
    print(json.dumps(result | {"seconds": seconds}))


def score(peer: str, source: str, output: str) -> None:
    """File to file on every core, with the model that `fit` left in this folder."""
    model, names, levels, classes = pickle.loads(Path(f"{peer}.pickle").read_bytes())
    every_core = {"num_threads": 0} if peer == "LightGBM" else {"thread_count": -1}
    p = model.predict_proba(prepared(peer, read(source)[names], levels), **every_core)
    scored = pd.DataFrame(p.astype("float32"), columns=[f"p_{label}" for label in classes])
    scored.insert(0, "prediction", pd.Series(classes).to_numpy()[p.argmax(axis=1)])
    scored.to_csv(output, sep="\t", index=False)


if __name__ == "__main__":
    {"fit": fit, "score": score}[sys.argv[1]](*sys.argv[2:])
