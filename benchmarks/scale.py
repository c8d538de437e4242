"""How reading grows with the rows, and what training on a million rows of 15 columns takes."""

import statistics
import time

import polars as pl
from harness import people, print_table, scratch_folder
from rows import fifteen_columns

from peoplecli import ReadOptions
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.schema.dataset import make_dataset, read_cells
from peoplecli.tables.reader import open_table

SIZES = (100_000, 1_000_000)


def seconds_to_read(path: str) -> tuple[float, float]:
    """Ours, with every check and the inference of kinds, and then plain polars."""
    started = time.perf_counter()
    config = Config(target="y")
    with open_table(path, ReadOptions(), ["y"]) as table:
        make_dataset(table, read_cells(table, config, silent), config, silent)
    between = time.perf_counter()
    pl.read_csv(path)
    return between - started, time.perf_counter() - between


def main() -> None:
    with scratch_folder():
        medians = []
        for size in SIZES:
            fifteen_columns(size).write_csv(f"{size}.csv")
            runs = [seconds_to_read(f"{size}.csv") for _ in range(5)]
            medians.append([statistics.median(own) for own in zip(*runs, strict=True)])
        print_table(
            ["reading", *(f"{size:,} rows" for size in SIZES), "ratio"],
            (
                [name, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}"]
                for name, few, many in zip(("people", "polars.read_csv"), *medians, strict=True)
            ),
        )
        lines = []
        for network in ("linear", "mlp", "ensemble"):
            trained = people(
                "train", "m", "--data", f"{SIZES[-1]}.csv", "--target", "y", "--network", network
            )
            loss = people("eval", "m", "--json").json[0]["log_loss"]
            lines.append(
                [network, f"{trained.seconds:.0f} s", f"{trained.megabytes:,.0f} MB", f"{loss:.4f}"]
            )
        print_table(["a million rows", "whole process", "peak memory", "held-out log loss"], lines)


if __name__ == "__main__":
    main()
