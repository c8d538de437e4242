"""How time and memory grow with the rows: in reading, in training, and under a sample.

Run one part, or all: python benchmarks/scale.py [reading|million|capped|sampled] [--data FOLDER]
The last two repeat the training rows of FOLDER/suite/flights, and need Linux and 2 GB of disk.
"""

import argparse
import gzip
import statistics
import time
from pathlib import Path

import polars as pl
from harness import PEOPLE, existing, people, print_table, run, scratch_folder
from rows import fifteen_columns

from peoplecli import ReadOptions
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.tables.reader import open_table

SIZES = (100_000, 1_000_000)
CAP = 1_200_000_000


def seconds_to_read(path: str) -> tuple[float, float]:
    """Ours, with every check and the inference of kinds, and then plain polars."""
    started = time.perf_counter()
    config = Config(target="y")
    with open_table(path, ReadOptions(), ["y"]) as table:
        cells = read_cells(table, config, silent)
        read_dataset(cells, infer_schema(cells, config, silent), silent)
    between = time.perf_counter()
    pl.read_csv(path)
    return between - started, time.perf_counter() - between


def reading() -> None:
    medians = []
    for size in SIZES:
        fifteen_columns(size).write_csv("rows.csv")
        runs = [seconds_to_read("rows.csv") for _ in range(5)]
        medians.append([statistics.median(own) for own in zip(*runs, strict=True)])
    print_table(
        ["reading", *(f"{size:,} rows" for size in SIZES), "ratio"],
        (
            [name, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"]
            for name, few, many in zip(("people", "polars.read_csv"), *medians, strict=True)
        ),
    )


def million() -> None:
    fifteen_columns(SIZES[-1]).write_csv("rows.csv")
    lines = []
    for network in ("linear", "mlp", "ensemble"):
        trained = people("train", "m", "--data", "rows.csv", "--target", "y", "--network", network)
        loss = people("eval", "m", "--json").json[0]["log_loss"]
        lines.append(
            [network, f"{trained.seconds:.0f} s", f"{trained.megabytes:,.0f} MB", f"{loss:.4f}"]
        )
    print_table(["a million rows", "whole process", "peak memory", "held-out log loss"], lines)


def write_flights(data: Path, n_copies: int) -> None:
    text = gzip.decompress((data / "suite/flights/train.tsv.gz").read_bytes())
    header, rows = text.split(b"\n", 1)
    with Path("flights.tsv").open("wb") as file:
        file.writelines([header + b"\n", *[rows] * n_copies])


def capped(data: Path) -> None:
    """Three million rows under a limit on the process's memory, with no flag for it."""
    write_flights(data, 25)
    lines = []
    for words in (
        "train flights.tsv --target late",
        "eval flights --split test --errors worst.csv",
        "inspect flights.tsv --target late",
    ):
        done = run("prlimit", f"--data={CAP}", PEOPLE, *words.split(), "--json")
        found = done.json if words.startswith("inspect") else done.json[0]
        used = found.get("sample") or found["rows"]
        lines.append([words, f"{used:,}", f"{done.seconds:.0f} s", f"{done.megabytes:,.0f} MB"])
    print_table([f"under {CAP / 1e9:g} GB", "rows used", "whole process", "peak memory"], lines)


def sampled(data: Path) -> None:
    """A sample of 200,000 rows, from three million and from thirty."""
    lines = {verb: [] for verb in ("train", "inspect")}
    for n_copies in (25, 250):
        write_flights(data, n_copies)
        for verb, peaks in lines.items():
            done = people(verb, "flights.tsv", "--target", "late", "--sample", 200_000)
            peaks.append(done.megabytes)
    print_table(
        ["peak memory", "3 million rows", "30 million rows", "ratio"],
        (
            [verb, f"{few:,.0f} MB", f"{many:,.0f} MB", f"{many / few:.2f}"]
            for verb, (few, many) in lines.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=("reading", "million", "capped", "sampled"))
    parser.add_argument("--data", type=existing)
    asked = parser.parse_args()
    if asked.part in ("capped", "sampled") and asked.data is None:
        parser.error(f"{asked.part} needs --data")
    with scratch_folder():
        for part in (reading, million):
            if asked.part in (None, part.__name__):
                part()
        for part in (capped, sampled) if asked.data else ():
            if asked.part in (None, part.__name__):
                part(asked.data)


if __name__ == "__main__":
    main()
