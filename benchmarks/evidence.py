"""Seeded simulations of the intervals, tests and prediction sets, where the truth is known."""

import argparse
import os
import tempfile
from functools import partial

import numpy as np
import polars as pl
from harness import ONE_THREAD, people, print_table, scratch_folder
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import peoplecli
from peoplecli.cores import allowed_cores
from peoplecli.evaluation.comparison import compare_folds, compare_rows
from peoplecli.evaluation.degradation import measure_change
from peoplecli.evaluation.metrics import measure
from peoplecli.evaluation.segments import worst_segments
from peoplecli.events import silent
from peoplecli.learning.cross_validation import process_pool
from peoplecli.learning.splits import Splitter
from peoplecli.model.model import Results
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification, Regression

FOLDS = REPEATS = 5
CLASSES = Classification("y", ["no", "yes"], "yes", shares=[0.5, 0.5])
NUMBER = Regression("y")


def rare_positives(auc: float, n_positives: int, random: np.random.Generator, scale: int = 1):
    """About `n_positives` of 300 rows, with calibrated probabilities of this true AUC."""
    shift, share = np.sqrt(2) * stats.norm.ppf(auc), n_positives / 300
    y = (random.random(300 * scale) < share).astype(int)
    p = special.expit(shift * random.normal(shift * y) - shift**2 / 2 + special.logit(share))
    return CLASSES, Results(y, np.stack([1 - p, p], axis=1))


def grouped_errors(spread: float, n_groups: int, random: np.random.Generator, scale: int = 1):
    """Groups of 10 to 70 rows, each with an effect of its own that the model cannot know."""
    groups = np.repeat(np.arange(n_groups * scale), random.integers(10, 71, n_groups * scale))
    known, noise = random.normal(size=(2, len(groups)))
    y = 2 * known + noise + random.normal(0, spread, n_groups * scale)[groups]
    return NUMBER, Results(y, np.stack([2 * known, np.ones(len(y))], axis=1), groups=groups)


def grouped_classes(spread: float, n_groups: int, random: np.random.Generator, scale: int = 1):
    latent = grouped_errors(spread, n_groups, random, scale)[1]
    p = stats.norm.cdf(latent.outputs[:, 0] / np.hypot(1, spread))
    y = (latent.targets > 0).astype(int)
    return CLASSES, Results(y, np.stack([1 - p, p], axis=1), groups=latent.groups)


SAMPLES = {
    **{
        f"{n} positives, AUC {auc}": partial(rare_positives, auc, n)
        for auc in (0.95, 0.75)
        for n in (5, 10)
    },
    **{
        f"{n} groups, {kind}, effects of {spread}": partial(sample, spread, n)
        for kind, sample in (("a number", grouped_errors), ("classes", grouped_classes))
        for spread in (1, 2)
        for n in (5, 10)
    },
}


def interval_coverage(name: str, runs: int) -> list[str]:
    """How often each metric's interval holds its value on a million rows or so of the kind."""
    target, many = SAMPLES[name](np.random.default_rng(runs), scale=4_000)
    truth = target.scorer(many.targets, many.outputs)(many.row_weights)
    held = {metric: [] for metric in truth}
    for seed in range(runs):
        intervals = measure("m", *SAMPLES[name](np.random.default_rng(seed)), 200).intervals
        for metric in filter(intervals.get, truth):
            held[metric].append(intervals[metric][0] <= truth[metric] <= intervals[metric][1])
    return [name, ", ".join(f"{metric} {np.mean(own):.1%}" for metric, own in held.items() if own)]


def false_winner_under_weights(n_rows: int, seed: int) -> bool:
    """Whether one of two equally good models wins, on rows with log-normal weights of sigma 2."""
    random = np.random.default_rng(seed)
    y, weights = random.normal(size=n_rows), random.lognormal(0, 2, n_rows)
    outputs = {name: random.normal(0, 0.5, (n_rows, 2)) for name in "ab"}
    errors = {name: own[:, 0] - y for name, own in outputs.items()}
    scores = {name: {"mae": np.abs(own), "rmse": own**2} for name, own in errors.items()}
    return any(pair.winner for pair in compare_rows(scores, Results(y, outputs["a"], weights)))


def segment_case(case: str, random: np.random.Generator, n_rows: int = 1_000):
    """A model of two of ten columns, and what is true where the last column is 0, of 0 to 4."""
    x = np.vstack([random.normal(size=(9, n_rows)), random.integers(5, size=n_rows)])
    inside, signal, noise = x[9] == 0, 2 * x[0] + x[1], random.normal(size=n_rows)
    if case in NUMBER_CASES:
        spread = np.where(inside & (case == "a number, twice as noisy in one segment"), 2.0, 1.0)
        noise = np.exp(noise) - np.exp(0.5) if case == "a number, with skewed noise" else noise
        y = signal + spread * noise + 1.5 * inside * (case == "a number, biased in one segment")
        return NUMBER, x, Results(y, np.stack([signal, spread], axis=1))
    logits = {
        "classes, pure noise": 0 * signal,
        "classes, rare, pure noise": 0 * signal - 3.5,
        "classes, more balanced in one segment": signal - 4 * ~inside,
        "classes, one strong column": 4 * x[0],
        "classes, known to be coin flips in one segment": signal * ~inside,
    }.get(case, signal)
    p, flips = special.expit(logits), inside & (case == "classes, wrong labels in one segment")
    y = (random.random(n_rows) < p) ^ (flips & (random.random(n_rows) < 0.3))
    return CLASSES, x, Results(y.astype(int), np.stack([1 - p, p], axis=1))


NUMBER_CASES = [
    "a number, with skewed noise",
    "a number, twice as noisy in one segment",
    "a number, biased in one segment",
]
SEGMENT_CASES = [
    *NUMBER_CASES,
    "classes, pure noise",
    "classes, rare, pure noise",
    "classes, more balanced in one segment",
    "classes, one strong column",
    "classes, known to be coin flips in one segment",
    "classes, wrong labels in one segment",
]


def names_a_segment(case: str, seed: int) -> bool:
    target, x, results = segment_case(case, np.random.default_rng(seed))
    schema = Schema([NumberColumn.fit(f"x{at}", own) for at, own in enumerate(x)], target)
    return bool(worst_segments(schema, Rows.of(x, [], [], len(results)), results))


def false_alarm(name: str, seed: int) -> bool:
    """Whether `--fail-if-worse` fails on ten times as many new rows of the same kind."""
    random = np.random.default_rng(seed)
    target, before = SAMPLES[name](random)
    return measure_change(target, SAMPLES[name](random, scale=10)[1], before).worse


def rate(trial, runs: int) -> str:
    return f"{np.mean([trial(seed) for seed in range(runs)]):.1%}"


def false_winners(seed: int) -> tuple[bool, bool]:
    """Whether our test, and an uncorrected t-test, name a winner between equal candidates.

    Each candidate is a logistic regression on its own half of the columns. The halves are equally
    informative, so neither is better, though on any one table one looks it.
    """
    random = np.random.default_rng(seed)
    y = random.integers(2, size=240)
    halves = {name: random.normal(0.6 * y[:, None], 1, (len(y), 3)) for name in "ab"}
    scores = {name: {"accuracy": [], "log_loss": []} for name in halves}
    for _ in range(REPEATS):
        for kept, held in Splitter(y).folds(FOLDS, random):
            for name, x in halves.items():
                p = LogisticRegression().fit(x[kept], y[kept]).predict_proba(x[held])
                scores[name]["accuracy"].append(np.mean(p.argmax(axis=1) == y[held]))
                scores[name]["log_loss"].append(log_loss(y[held], p))
    arrays = {name: {k: np.array(v) for k, v in own.items()} for name, own in scores.items()}
    plain = [stats.ttest_rel(arrays["a"][k], arrays["b"][k]).pvalue for k in arrays["a"]]
    return any(pair.winner for pair in compare_folds(arrays, 1 / (FOLDS - 1))), min(plain) < 0.025


def three_classes(n_rows: int, random: np.random.Generator) -> pl.DataFrame:
    x = random.normal(size=(n_rows, 4))
    logits = np.stack([x[:, 0], x[:, 1] * x[:, 2], -x[:, 0]], axis=1)
    return pl.DataFrame(x).with_columns(
        y=(logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    )


def coverage(seed: int) -> float:
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as home:
        model = peoplecli.train(
            "m", three_classes(5_000, random), "y", seed=seed, threads=1, home=home
        )
    fresh = three_classes(20_000, random)
    sets = peoplecli.predict(model, fresh, coverage=0.9, progress=silent).sets
    return float(np.mean([str(y) in own for y, own in zip(fresh["y"], sets, strict=True)]))


def finds_xor(seed: int) -> bool:
    x = np.random.default_rng(seed).normal(size=(400, 2))
    pl.DataFrame(x).with_columns(y=x[:, 0] * x[:, 1] > 0).write_csv("xor.csv")
    flags = ["--network", "mlp", "--network", "linear", "--repeats", 1, "--seed", seed, "--json"]
    pairs = people("compare", "xor", "--data", "xor.csv", "--target", "y", *flags).json["pairs"]
    return all(pair["winner"] == "mlp/cross-entropy" for pair in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000)
    runs = parser.parse_args().runs
    os.environ.update(ONE_THREAD)  # Otherwise the workers' BLAS threads fight over the cores.
    with process_pool(allowed_cores()) as pool:
        ours, plain = np.mean(list(pool.map(false_winners, range(runs), chunksize=25)), axis=0)
        intervals = list(pool.map(partial(interval_coverage, runs=runs), SAMPLES))
        covered = list(pool.map(coverage, range(10)))
    with scratch_folder():
        found = sum(finds_xor(seed) for seed in range(5))
    error = 1.96 * np.sqrt(ours * (1 - ours) / runs)
    print_table(
        ["simulation", "result"],
        [
            [f"false winners in {runs:,} runs", f"{ours:.1%} +/- {error:.1%}"],
            ["the same, with an uncorrected t-test", f"{plain:.1%}"],
            ["mlp beats linear on XOR", f"{found} of 5 tables"],
            [
                "90% sets cover, over 10 models",
                f"{np.mean(covered):.1%} ({min(covered):.1%} to {max(covered):.1%})",
            ],
            *(
                [
                    f"false winners on {n:,} weighted rows",
                    rate(partial(false_winner_under_weights, n), runs),
                ]
                for n in (100, 500, 2_000)
            ),
        ],
    )
    print_table(["rows", "coverage of 95% intervals"], intervals)
    print_table(
        ["held-out rows", "false alarms of --fail-if-worse"],
        [[name, rate(partial(false_alarm, name), runs)] for name in SAMPLES],
    )
    print_table(
        ["case", "a segment is named"],
        [[case, rate(partial(names_a_segment, case), runs)] for case in SEGMENT_CASES],
    )


if __name__ == "__main__":
    main()
