"""Samples of a few hundred rows from the suite's training files, judged on its test files.

texts: log loss from 300 labelled rows, against TF-IDF with logistic regression in the same run.
intents: DATA/texts, which has about ten short texts of each of many classes, with the same peer.
folds: how far the AUC that `train` reports for 200 rows lies from that on the test file.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from harness import existing, people, print_table, scratch_folder
from knowledge import predict, read, train
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import peoplecli

TEXTS = {"sms": "label", "app_reviews": "Positive", "games": "Genre"}
TWO_CLASSES = {"magic": "class", "spambase": "class", "phone_churn": "churn", "grid": "stabf"}


def tf_idf(x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame) -> np.ndarray:
    """Words, pairs and character n-grams of the first column, and a cross-validated penalty."""
    text, numbers = x.columns[0], [*x.select_dtypes("number")]
    x, x_test = (part.fillna(x[numbers].median()).fillna("") for part in (x, x_test))
    encoder = make_column_transformer(
        (TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), text),
        (TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True), text),
        (StandardScaler(), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    grid = {"C": 10.0 ** np.arange(-1, 3.1, 0.5)}
    search = GridSearchCV(LogisticRegression(max_iter=500), grid, scoring="neg_log_loss", cv=3)
    return search.fit(encoder.fit_transform(x), y).predict_proba(encoder.transform(x_test))


def texts(data: Path, n_samples: int) -> None:
    lines = []
    for name, target in TEXTS.items():
        (rows, test), losses = read(data / "suite" / name), []
        for seed in range(n_samples):
            sample = rows.sample(300, random_state=seed)
            x, x_test = (part.drop(columns=target) for part in (sample, test))
            found = (
                predict(train(sample, target), test).probabilities,
                tf_idf(x, sample[target], x_test),
            )
            losses.append([log_loss(test[target], each) for each in found])
        ours, peer = np.mean(losses, axis=0)
        lines.append([name, f"{ours:.4f}", f"{peer:.4f}", f"{ours / peer:.3f}"])
    print_table(["log loss from 300 rows", "ours", "TF-IDF", "ours over it"], lines)


def intents(data: Path, n_samples: int) -> None:
    lines = []
    for folder in sorted((data / "texts").iterdir()):
        given = ["--data", folder / "train.tsv.gz", "--target", "label"]
        trained = people("train", "m", *given)
        ours = people("eval", "m", "--data", folder / "test.tsv.gz", "--json").json[0]["log_loss"]
        rows, test = read(folder)
        peer = log_loss(test["label"], tf_idf(rows[["text"]], rows["label"], test[["text"]]))
        used = f"{trained.cpu_seconds:.0f}", f"{trained.megabytes:.0f}"
        lines.append([folder.name, f"{ours:.3f}", f"{peer:.3f}", *used])
    print_table(["log loss", "ours", "TF-IDF", "our CPU seconds", "our peak MB"], lines)


def folds(data: Path, n_samples: int) -> None:
    lines = []
    for name, target in TWO_CLASSES.items():
        (rows, test), gaps = read(data / "suite" / name), {"holdout": [], "folds": []}
        for seed in range(n_samples):
            for way, settings in {"holdout": {"holdout": 0.2}, "folds": {"folds": 5}}.items():
                model = train(rows.sample(200, random_state=seed), target, **settings)
                reported = peoplecli.evaluate(model, progress=lambda _: None).roc_auc
                true = roc_auc_score(test[target], predict(model, test).probabilities[:, 1])
                gaps[way].append(abs(reported - true))
        lines.append([name, *map(statistics.mean, gaps.values())])
    lines.append(["mean", *np.mean([line[1:] for line in lines], axis=0)])
    headings = ["AUC's distance from the test file's", "holdout", "five folds"]
    print_table(headings, ([name, f"{a:.3f}", f"{b:.3f}"] for name, a, b in lines))


def main() -> None:
    parts = {"texts": texts, "intents": intents, "folds": folds}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=existing, metavar="DATA")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--samples", type=int, default=3, help="of each table")
    arguments = parser.parse_args()
    with scratch_folder():
        parts[arguments.part](arguments.data, arguments.samples)


if __name__ == "__main__":
    main()
