"""A year ahead on panels of series, beside statsforecast's AutoETS, and training on 10,000 series.

Each PANEL is a folder with train.tsv.gz and test.tsv.gz, of monthly rows: series, date and value.
A series' error is its MAE over its mean in training, and a panel's is the mean of those.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import polars as pl
from harness import existing, people, print_table, scratch_folder, script

SERIES = ("--target", "value", "--series", "series", "--split-time", "date")
LEVEL = 0.9
N_SERIES, N_PERIODS = 10_000, 100


def read(path: Path | str) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", schema_overrides={"date": pl.Date})


def forecasts(panel: Path) -> tuple[pl.DataFrame, float, float]:
    """The test rows with every forecast, and the seconds that we and AutoETS took to train."""
    train, test = panel / "train.tsv.gz", panel / "test.tsv.gz"
    ours = people("train", "mean", "--data", train, *SERIES)
    people("score", "mean", test, "--coverage", LEVEL, "-o", "mean.tsv")
    people("train", "upper", "--data", train, *SERIES, "--quantile", LEVEL)
    people("score", "upper", test, "-o", "upper.tsv")
    peer = script("series_peer.py", train, test, LEVEL, "ets.tsv")

    history, by_month = read(train).sort("date"), ["series", pl.col("date").dt.month()]
    rows = (
        read(test)
        .hstack(pl.read_csv("mean.tsv", separator="\t"))
        .with_columns(upper=pl.read_csv("upper.tsv", separator="\t")["prediction"])
        .join(read("ets.tsv"), on=["series", "date"])
        .join(history.group_by("series").agg(mean=pl.mean("value")), on="series")
        .join(history.group_by(by_month).agg(last_year=pl.last("value")).rename({"date": "month"}),
              left_on=by_month, right_on=["series", "month"])
    )  # fmt: skip
    return rows, ours.seconds, peer.seconds


def error(rows: pl.DataFrame, forecast: str) -> float:
    scaled = (pl.col("value") - pl.col(forecast)).abs() / pl.col("mean")
    return rows.group_by("series").agg(error=scaled.mean())["error"].mean()


def accuracy(rows: pl.DataFrame) -> list[float]:
    return [error(rows, name) / error(rows, "last_year") for name in ("prediction", "ets")]


def coverage(rows: pl.DataFrame) -> list[float]:
    """The shares within our interval, under our quantile and within AutoETS's interval."""
    value = pl.col("value")
    shares = rows.select(
        interval=value.is_between("low", "high").mean(),
        quantile=(value <= pl.col("upper")).mean(),
        peer=value.is_between("ets_low", "ets_high").mean(),
    )
    return list(shares.row(0))


def widening(rows: pl.DataFrame) -> float:
    """The width of the last three months' intervals over that of the first three's."""
    width = (pl.col("high") - pl.col("low")) / pl.col("mean")
    widths = rows.group_by("date").agg(width=width.mean()).sort("date")["width"]
    return widths.tail(3).mean() / widths.head(3).mean()


def many_series() -> pl.DataFrame:
    """Monthly rows, with a wandering level, a season and noise."""
    random, months = np.random.default_rng(0), np.arange(N_PERIODS)[:, None]
    logs = random.normal(4, 1, N_SERIES) + random.normal(0, 0.02, (N_PERIODS, N_SERIES)).cumsum(0)
    logs += 0.3 * np.sin(np.pi * months / 6 + random.normal(0, 0.5, N_SERIES))
    dates = (np.datetime64("2015-01") + months).astype("datetime64[D]")
    return pl.DataFrame(
        {
            "series": np.tile([f"s{at}" for at in range(N_SERIES)], N_PERIODS),
            "date": dates.repeat(N_SERIES),
            "value": np.exp(logs + random.normal(0, 0.1, logs.shape)).round(2).ravel(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panels", nargs="+", type=existing, metavar="PANEL")
    panels = parser.parse_args().panels
    with scratch_folder():
        results = {panel.name: forecasts(panel) for panel in panels}
        ratios = {name: accuracy(rows) for name, (rows, *_) in results.items()}
        means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
        print_table(
            ["error over last year's", "people", "AutoETS", "people, time", "AutoETS, time"],
            [
                *(
                    [name, *(f"{r:.3f}" for r in ratios[name]), *(f"{s:.0f} s" for s in seconds)]
                    for name, (_, *seconds) in results.items()
                ),
                ["geometric mean", *(f"{mean:.3f}" for mean in means), "", ""],
            ],
        )
        shares = {name: [*coverage(rows), widening(rows)] for name, (rows, *_) in results.items()}
        shares["mean"] = np.mean(list(shares.values()), axis=0).tolist()
        print_table(
            ["rows covered", f"--coverage {LEVEL}", f"--quantile {LEVEL}", "AutoETS", "widening"],
            (
                [name, *(f"{share:.1%}" for share in own), f"{wider:.2f}"]
                for name, (*own, wider) in shares.items()
            ),
        )
        many_series().write_csv("many.csv")
        trained = people("train", "many", "--data", "many.csv", *SERIES)
        size = Path("models/many.safetensors").stat().st_size / 1e6
        print_table(
            [f"{N_SERIES:,} series of {N_PERIODS} months", "peak memory", "model file"],
            [[f"{trained.seconds:.0f} s", f"{trained.megabytes:,.0f} MB", f"{size:.1f} MB"]],
        )


if __name__ == "__main__":
    main()
