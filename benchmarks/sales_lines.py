"""Time and memory to train on a list of sales with --every, and the forecast's total.

A thousand products of very different rates sell over three years, each line with a time of day.
Run: python benchmarks/sales_lines.py [--lines 10000000]
"""

import argparse
import io
from pathlib import Path

import numpy as np
import polars as pl
from harness import people, print_table, scratch_folder

N_PRODUCTS = 1_000
N_DAYS = 3 * 365
AHEAD = 28


def write_lines(path: Path, n_lines: int) -> float:
    """Writes about `n_lines` sales in order of time, and returns the mean units sold in a day."""
    random = np.random.default_rng(0)
    shares = random.lognormal(0, 1.5, N_PRODUCTS)
    shares /= shares.sum()
    n_units = 0
    n_written = 0
    with path.open("wb") as file:
        for day in range(N_DAYS):
            count = random.poisson(n_lines / N_DAYS)
            seconds = day * 86_400 + np.sort(random.integers(8 * 3_600, 20 * 3_600, count))
            lines = pl.DataFrame(
                {
                    "receipt": n_written + np.arange(count),
                    "time": np.datetime64("2022-01-01", "ms") + seconds.astype("timedelta64[s]"),
                    "product": random.choice(N_PRODUCTS, count, p=shares),
                    "units": random.integers(1, 5, count),
                }
            ).with_columns(product=pl.format("Product number {}", "product"))
            lines.write_csv(file, include_header=day == 0, datetime_format="%F %T")
            n_units += int(lines["units"].sum())
            n_written += count
    return n_units / N_DAYS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000)
    n_lines = parser.parse_args().lines
    with scratch_folder():
        daily_units = write_lines(Path("sales.csv"), n_lines)
        flags = f"--target units --split-time time --series product --every day --ahead {AHEAD}"
        trained = people("train", "sales", "--data", "sales.csv", *flags.split())
        forecast = pl.read_csv(io.StringIO(people("forecast", "sales").out), separator="\t")
        row = [
            f"{n_lines:,}",
            f"{trained.cpu_seconds:.0f} s",
            f"{trained.megabytes:,.0f} MB",
            f"{forecast['product'].n_unique():,}",
            f"{forecast['prediction'].sum() / (AHEAD * daily_units):.4f}",
        ]
        print_table(["lines", "CPU time", "peak memory", "series", "total over truth"], [row])


if __name__ == "__main__":
    main()
