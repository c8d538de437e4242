"""How often the 90% ranges of a forecast's totals hold, over several windows of each panel.

FOLDER is that of forecasts.py, of which only the training files are read. Each window trains on
what precedes it, without the other columns, and the windows do not overlap. The totals of one
window err together, so that one window alone often holds all of them or few. A made-up panel is
drawn afresh for each window.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from forecasts import quietly, read
from harness import existing, print_table, scratch_folder

import peoplecli

# The number of series, and the deviations of their own steps, of shared steps and of shared shocks.
MADE_UP = {
    "independent": (200, 0, 0, 0),
    "own walks": (200, 0.03, 0, 0),
    "shared shocks": (50, 0.01, 0, 0.05),
    "a shared walk": (50, 0.01, 0.02, 0),
    "four series": (4, 0, 0, 0),
}
MADE_UP_WINDOWS = 20
MAX_PERIODS = 1_500


def made_up(n_series: int, own: float, shared: float, shock: float, seed: int) -> pl.DataFrame:
    """Five years of months, with a season and 10% of noise."""
    random = np.random.default_rng(seed)
    months = np.arange(60)[:, None]
    shape = (len(months), n_series)
    logs = random.normal(4, 1, n_series) + random.normal(0, 0.1, shape)
    logs += 0.3 * np.sin(np.pi * months / 6 + random.normal(0, 0.5, n_series))
    logs += (random.normal(0, own, shape) + random.normal(0, shared, months.shape)).cumsum(axis=0)
    logs += random.normal(0, shock, months.shape)
    dates = (np.datetime64("2015-01") + months).astype("datetime64[D]")
    names = np.tile([f"s{at}" for at in range(n_series)], len(months))
    return pl.DataFrame(
        {"series": names, "date": dates.repeat(n_series), "value": np.exp(logs).ravel()}
    )


def windows(path: Path, horizon: int, n_windows: int, n_series: int) -> Iterator[pl.DataFrame]:
    """Some of the table's series, cut at the end of each window that has two horizons before it."""
    table = read(path).select(pl.col("series").cast(pl.String), "date", "value").drop_nulls()
    names = table["series"].unique().sort()
    names = names.sample(min(n_series, len(names)), seed=0)
    dates = table["date"].unique().sort().tail(MAX_PERIODS)
    for end in range(len(dates), 3 * horizon - 1, -horizon)[:n_windows]:
        is_within = pl.col("date").is_between(dates[0], dates[end - 1])
        yield table.filter(pl.col("series").is_in(names.implode()), is_within)


def covered(table: pl.DataFrame, horizon: int) -> list[float]:
    """The shares of the last periods' totals that are in range: by period, and by series."""
    is_tested = pl.col("date") >= table["date"].unique().sort()[-horizon]
    history = table.filter(~is_tested)
    test = table.filter(is_tested).join(history, on="series", how="semi")
    roles = {"series": ["series"], "split_time": "date", "task": "regression"}
    model = peoplecli.train("m", history, "value", ahead=horizon, progress=quietly, **roles)
    shares = []
    for key in ("date", "series"):
        plan = test.drop("value")
        totals = peoplecli.forecast(model, data=plan, total_by=[key], progress=quietly)
        truth = test.group_by(pl.col(key).cast(totals[key].dtype)).agg(pl.sum("value"))
        judged = totals.join(truth, on=key)
        shares.append(judged.select(pl.col("value").is_between("low", "high").mean()).item())
    return shares


def summary(name: str, shares: list[list[float]]) -> list[object]:
    by_period, by_series = np.transpose(shares)
    extremes = f"{by_period.min():.0%} to {by_period.max():.0%}"
    return [name, len(shares), f"{by_period.mean():.0%}", extremes, f"{by_series.mean():.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="PANEL", help="by default, all")
    parser.add_argument("--windows", type=int, default=5, help="of each public panel, at most")
    parser.add_argument("--series", type=int, default=400, help="of each public panel, at most")
    arguments = parser.parse_args()
    rows = []
    with scratch_folder():
        for name, _, horizon, *_ in read(arguments.folder / "panels.tsv").rows():
            if name in arguments.names or not arguments.names:
                path = arguments.folder / name / "train.tsv.gz"
                tables = windows(path, horizon, arguments.windows, arguments.series)
                rows.append(summary(name, [covered(table, horizon) for table in tables]))
        for name, settings in MADE_UP.items():
            if name in arguments.names or not arguments.names:
                tables = (made_up(*settings, seed) for seed in range(MADE_UP_WINDOWS))
                rows.append(summary(name, [covered(table, 12) for table in tables]))
    print_table(["panel", "windows", "by period", "in one window", "by series"], rows)


if __name__ == "__main__":
    main()
