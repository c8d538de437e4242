"""CatBoost at its defaults around polars, as a process of its own on every core."""

import sys

import catboost
import polars as pl

MODEL = "catboost.cbm"


def read(path: str) -> pl.DataFrame:
    rows = pl.read_csv(path, separator="\t", infer_schema_length=10_000)
    return rows.with_columns(pl.col(pl.String).fill_null(""))


def fit(path: str, target: str, task: str) -> None:
    rows = read(path)
    features = rows.drop(target)
    kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    model = kind(cat_features=features.select(pl.col(pl.String)).columns, verbose=0)
    model.fit(features, rows[target].to_numpy())
    model.save_model(MODEL)


def score(source: str, output: str) -> None:
    """File to file, with the model that `fit` left in this folder."""
    model = catboost.CatBoost().load_model(MODEL)
    rows, classes = read(source).select(model.feature_names_), list(map(str, model.classes_))
    if classes:
        p = model.predict(rows, prediction_type="Probability").astype("float32")
        scored = pl.DataFrame(p, schema=[f"p_{label}" for label in classes])
        scored.insert_column(0, pl.Series("prediction", classes).gather(p.argmax(axis=1)))
    else:
        scored = pl.DataFrame({"prediction": model.predict(rows)})
    scored.write_csv(output, separator="\t")


if __name__ == "__main__":
    {"fit": fit, "score": score}[sys.argv[1]](*sys.argv[2:])
