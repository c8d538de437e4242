"""The CPU time of every command, on a small and a large table, as ratios within one run.

commands: each one from the command line and from Python, over polars reading the same table.
formats: `score` from and to each format, over TSV to TSV.
waits: what a user waits for between training and an answer, over the least that it could be.

Each time is of a whole process, and the least of --repeats runs. Training runs once.
"""

import argparse
import gzip
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import Run, people, print_table, run, scratch_folder
from rows import fifteen_columns

SIZES = {"small": 1_000, "large": 100_000}
FORMAT_ROWS = 300_000
PERIODS = 100
IMPORTS = "import torch, onnx, onnxruntime, polars, typer, rich.console"


def python(code: str) -> Run:
    return run(sys.executable, "-c", code)


def least_cpu(command: Callable[[], Run], repeats: int) -> float:
    return min(command().cpu_seconds for _ in range(repeats))


def write_tables(n_rows: int) -> dict[str, object]:
    """Writes rows.tsv and sales.tsv, and returns a record to predict for."""
    rows = fifteen_columns(n_rows)
    rows.write_csv("rows.tsv", separator="\t")
    shops, days = np.divmod(np.arange(n_rows), PERIODS)
    sales = {
        "shop": "shop " + pl.Series(shops).cast(pl.String),
        "day": np.datetime64("2024-01-01") + days,
        "sold": np.random.default_rng(0).poisson(20 + shops % 7 + 5 * (days % 7 == 5)),
    }
    pl.DataFrame(sales).write_csv("sales.tsv", separator="\t")
    return rows.drop("y").row(0, named=True)


def pairs(record: dict[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in record.items()]


def commands(repeats: int) -> None:
    for size, n_rows in SIZES.items():
        record = write_tables(n_rows)
        # Each command's arguments, and the same call in Python.
        calls = {
            "inspect": ("rows.tsv --target y", "inspect('rows.tsv', 'y')"),
            "train": ("m --data rows.tsv --target y", "train('m', 'rows.tsv', 'y')"),
            "info": ("m", "info('m')"),
            "eval": ("m", "evaluate('m')"),
            "predict": (["m", *pairs(record)], f"predict('m', {record})"),
            "decide": ("m --top 0.1", "decide('m', top=0.1)"),
            "effects": ("m", "effects('m')"),
            "report": ("m -o m.html", "report('m', 'm.html')"),
            "export": ("m", "export_onnx('m')"),
            "score": ("m rows.tsv -o out.tsv", "score('m', 'rows.tsv', 'out.tsv')"),
            "promote": ("m other", "promote('m', 'other')"),
            "compare": ("m other --data rows.tsv", "compare('m', 'other', data='rows.tsv')"),
            "forecast": ("sales -o out.tsv", "forecast('sales', output='out.tsv')"),
            "sample": (f"--rows {n_rows} -o out.txt", f"sample({n_rows}, 'out.txt')"),
        }
        series = "--data sales.tsv --target sold --split-time day --series shop --ahead 14"
        people("train", "sales", *series.split())
        reading = "import polars; polars.read_csv('rows.tsv', separator='\\t')"
        floor = least_cpu(partial(python, reading), repeats)
        lines = []
        for name, (arguments, call) in calls.items():
            words = arguments.split() if isinstance(arguments, str) else arguments
            n_runs = 1 if name == "train" else repeats
            typed = least_cpu(partial(people, name, *words), n_runs)
            called = least_cpu(partial(python, f"import peoplecli; peoplecli.{call}"), n_runs)
            lines.append([name, f"{typed:.2f}", f"{called:.2f}", f"{typed / floor:.1f}"])
        print_table([f"{size}: {n_rows:,} rows", "command", "Python", "over polars"], lines)


def formats(repeats: int) -> None:
    write_tables(SIZES["small"])
    people("train", "m", "--data", "rows.tsv", "--target", "y")
    people("export", "m")
    rows = fifteen_columns(FORMAT_ROWS)
    rows.write_csv("in.tsv", separator="\t")
    rows.write_csv("in.csv")
    rows.write_ndjson("in.jsonl")
    rows.write_parquet("in.parquet")
    rows.write_excel("in.xlsx")
    with Path("in.tsv").open("rb") as plain, gzip.open("in.tsv.gz", "wb", 1) as zipped:
        shutil.copyfileobj(plain, zipped)
    routes = [(source, "tsv") for source in ("tsv", "csv", "tsv.gz", "jsonl", "parquet", "xlsx")]
    routes += [("tsv", output) for output in ("csv", "jsonl", "parquet", "xlsx")]
    seconds = {}
    for source, output in routes:
        score = partial(people, "score", "m", f"in.{source}", "-o", f"out.{output}")
        seconds[source, output] = least_cpu(score, 1 if "xlsx" in (source, output) else repeats)
    lines = [
        [f"{source} to {output}", f"{cpu:.2f}", f"{cpu / seconds['tsv', 'tsv']:.1f}"]
        for (source, output), cpu in seconds.items()
    ]
    print_table([f"score {FORMAT_ROWS:,} rows", "seconds", "over TSV"], lines)


def waits(repeats: int) -> None:
    record = write_tables(SIZES["small"])
    people("train", "m", "--data", "rows.tsv", "--target", "y")
    shutil.rmtree("exports", ignore_errors=True)
    predict = partial(people, "predict", "m", *pairs(record))
    score = partial(people, "score", "m", "rows.tsv", "-o", "out.tsv")
    thresholds = iter(np.linspace(0.3, 0.7, repeats))

    def score_after_decide() -> Run:
        people("decide", "m", "--threshold", next(thresholds))
        return score()

    # In this order, each wait comes before the command that ends it.
    measured = {
        "`predict` after `train`": least_cpu(predict, repeats),
        "`export`": least_cpu(partial(people, "export", "m"), repeats),
        "`score` after `decide`": least_cpu(score_after_decide, repeats),
    }
    floors = {
        "the same after `export`": least_cpu(predict, repeats),
        "importing its libraries": least_cpu(partial(python, IMPORTS), repeats),
        "the same with a current export": least_cpu(score, repeats),
    }
    lines = [
        [name, f"{cpu:.2f}", other, f"{floor:.2f}", f"{cpu / floor:.2f}"]
        for (name, cpu), (other, floor) in zip(measured.items(), floors.items(), strict=True)
    ]
    print_table(["wait", "seconds", "against", "seconds", "ratio"], lines)


def main() -> None:
    parts = {"commands": commands, "formats": formats, "waits": waits}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with scratch_folder():
        for name in [arguments.only] if arguments.only else parts:
            parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
