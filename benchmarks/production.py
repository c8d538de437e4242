"""Whether held-out figures foretell those on truly new rows, and what reasons cost."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import existing, median_seconds, people, print_table, scratch_folder

import peoplecli
from peoplecli.events import silent


def read(suite: Path, name: str, part: str = "train") -> pl.DataFrame:
    return pl.read_csv(suite / name / f"{part}.tsv.gz", separator="\t", infer_schema=False)


def train(rows: pl.DataFrame, target: str, **settings: Any) -> peoplecli.Model:
    return peoplecli.train("m", rows, target, progress=silent, **settings)


def evaluate(model: peoplecli.Model, rows: pl.DataFrame | None = None) -> peoplecli.Evaluation:
    return peoplecli.evaluate(model, rows, progress=silent)


def visits(n_people: int, seed: int) -> pl.DataFrame:
    """Eight rows a person. Each has a tendency that no column holds, and traits that mark them."""
    random = np.random.default_rng(seed)
    person = np.arange(n_people).repeat(8)
    traits, tendency = (
        random.normal(size=(n_people, 5))[person],
        random.normal(0, 2.5, n_people)[person],
    )
    today = random.normal(size=len(person))
    outcome = traits[:, 0] + 0.5 * today + tendency + random.logistic(size=len(person)) > 0
    frame = pl.DataFrame(traits.round(2), schema=[f"trait_{at}" for at in range(5)])
    return frame.with_columns(customer_id=person + 10_000 * seed, today=today, y=outcome)


def coin_flips(n_rows: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    return pl.DataFrame(random.normal(size=(n_rows, 10))).with_columns(
        y=random.random(n_rows) < 0.5
    )


def flights_by_month(suite: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    flights, month = read(suite, "flights"), pl.col("scheduled").str.slice(5, 2).cast(int)
    return flights.filter(month <= 6), flights.filter(month > 6)


def splits(suite: Path) -> None:
    def lines() -> Iterator[list[str]]:
        early, late = flights_by_month(suite)
        for name, rows, new, target, metric, remedy in (
            (
                "eight rows a person",
                visits(600, 1),
                visits(2_000, 2),
                "y",
                "roc_auc",
                {"split_group": "customer_id"},
            ),
            (
                "flights, January to June",
                early,
                late,
                "late",
                "log_loss",
                {"split_time": "scheduled"},
            ),
            (
                "coin flips, each five times",
                pl.concat([coin_flips(600, 1)] * 5),
                coin_flips(5_000, 2),
                "y",
                "accuracy",
                {"unique": True},
            ),
        ):
            for settings in ({}, remedy):
                held, fresh = (
                    evaluate(model, own)
                    for model in [train(rows, target, **settings)]
                    for own in (None, new)
                )
                low, high = held.intervals[metric]
                figures = (
                    f"{getattr(held, metric):.3f} ({low:.3f} to {high:.3f})",
                    f"{getattr(fresh, metric):.3f}",
                )
                yield [name, " ".join(settings) or "none", metric, *figures]

    print_table(["table", "flag", "metric", "held out", "truly new rows"], lines())


def future(suite: Path) -> None:
    def lines() -> Iterator[list[str]]:
        bikes, (early, late) = read(suite, "bikes"), flights_by_month(suite)
        cut = pl.col("date") < "2012-07"
        september = late.filter(pl.col("scheduled").str.starts_with("2013-09"))
        for name, rows, date, target, metric, later in (
            (
                "flights",
                early,
                "scheduled",
                "late",
                "log_loss",
                {"July to December": late, "September": september},
            ),
            (
                "bikes",
                bikes.filter(cut),
                "date",
                "cnt",
                "rmse",
                {"July to December 2012": bikes.filter(~cut)},
            ),
        ):
            models = [train(rows, target, ignore=ignored) for ignored in ([], [date])]
            for period, new in {"inside the period": None, **later}.items():
                used, ignored = (getattr(evaluate(model, new), metric) for model in models)
                yield [
                    name,
                    period,
                    metric,
                    f"{used:.4g}",
                    f"{ignored:.4g}",
                    f"{used / ignored:.3f}",
                ]

    print_table(["table", "rows", "metric", "with the date", "date ignored", "ratio"], lines())


def intervals(suite: Path) -> None:
    def lines() -> Iterator[list[str]]:
        tables = pl.read_csv(suite / "tables.tsv", separator="\t").filter(task="regression")
        for name, target in tables.select("name", "target").rows():
            test = read(suite, name, "test")
            found = peoplecli.predict(
                train(read(suite, name), target), test, coverage=0.9, progress=silent
            )
            truth = test[target].cast(float).to_numpy()
            narrow, wide = np.quantile(found.high - found.low, [0.1, 0.9])
            covered = np.mean((found.low <= truth) & (truth <= found.high))
            bias = np.mean(found.values - truth) / truth.std()
            yield [name, f"{len(test):,}", f"{covered:.1%}", f"{wide / narrow:.1f}", f"{bias:+.3f}"]

    print_table(
        ["90% intervals", "test rows", "covered", "wide over narrow", "bias, in SD"], lines()
    )


def reasons(suite: Path) -> None:
    people("train", "m", "--data", suite / "lending/train.tsv.gz", "--target", "Class")
    people("decide", "m", "--positive", "bad", "--top", 0.1)
    people("export", "onnx", "m")
    test = read(suite, "lending", "test")
    test.sample(10_000, with_replacement=True, seed=0).write_csv("rows.csv")
    command = ["score", "exports/m.onnx", "rows.csv", "-o", "out.csv"]
    runs = [[people(*command, *flags) for flags in ([], ["--reasons", 3])] for _ in range(5)]
    plain, with_reasons = map(median_seconds, zip(*runs, strict=True))

    predictor = peoplecli.Predictor("exports/m.onnx")
    found = predictor.predict(test, reasons=1, coverage=0.9, progress=silent)
    agreed = []
    for at in np.flatnonzero(np.array(found.labels) == "bad")[:100].tolist():
        shares = predictor.explain(test.row(at, named=True), progress=silent).contributions
        agreed.append(found.reasons[at][0].partition("=")[0] == max(shares, key=shares.get))
    bad = [own for own, label in zip(found.sets, test["Class"], strict=True) if label == "bad"]
    print_table(
        ["lending", "result"],
        [
            [
                "10,000 rows, plain and with three reasons",
                f"{plain:.2f} s and {with_reasons:.2f} s: {with_reasons / plain:.1f} times",
            ],
            [
                "the first reason is --explain's strongest",
                f"{sum(agreed)} of {len(agreed)} flagged rows",
            ],
            ["90% sets hold bad", f"{sum('bad' in own for own in bad)} of {len(bad)} bad loans"],
        ],
    )


def main() -> None:
    parts = {part.__name__: part for part in (splits, future, intervals, reasons)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=existing)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    with scratch_folder():
        for name in arguments.only or parts:
            parts[name](arguments.suite)


if __name__ == "__main__":
    main()
