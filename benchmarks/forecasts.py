"""Forecasts of public panels, among the Chronos benchmark's published ones, and of 10,000 series.

FOLDER holds panels.tsv (panel, season, horizon), published.tsv (panel, method, mase, wql), and for
each panel a folder with train.tsv.gz and test.tsv.gz, of series, date, value and any other columns.
MASE is the median's error over each series' mean seasonal change in training. WQL is twice the
mean pinball loss of the nine deciles, over the panel's total.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from harness import existing, people, print_table, scratch_folder

import peoplecli

SERIES = ("--target", "value", "--series", "series", "--split-time", "date")
DECILES = np.arange(1, 10) / 10
PEERS = ("timecopilot", "tirex", "chronos_bolt_base", "auto_arima", "auto_ets", "auto_theta")
N_SERIES, N_PERIODS = 10_000, 100


def read(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", infer_schema_length=None, try_parse_dates=True)


def quietly(event: object) -> None:
    """Takes the place of warnings."""


def deciles(rows: pl.DataFrame) -> np.ndarray:
    """`[rows, 9]`, from the ends of equal-tailed ranges. The median is the end of a narrow one."""
    predictor = peoplecli.Predictor("m")
    coverages = (0.8, 0.6, 0.4, 0.2, 1e-6)
    ranges = [predictor.predict(rows, coverage=each, progress=quietly) for each in coverages]
    return np.column_stack([each.low for each in ranges] + [each.high for each in ranges[-2::-1]])


def totals_covered(test: pl.DataFrame, key: str) -> float:
    """The share of totals in their 90% range, among those of which every row is known."""
    planned = test.drop("series", "date", "value").columns
    plan = None
    if planned:  # An absent row takes its series' other values, and its totals are not judged.
        grid = test.select("series").unique().join(test.select("date").unique(), how="cross")
        plan = grid.join(test, on=["series", "date"], how="left")
        plan = plan.with_columns(pl.col(planned).forward_fill().backward_fill().over("series"))
    totals = peoplecli.forecast("m", data=plan, total_by=[key], progress=quietly)
    truth = test.group_by(pl.col(key).cast(totals[key].dtype)).agg(pl.sum("value"), pl.len())
    judged = totals.join(truth.filter(pl.col("len") == pl.max("len")), on=key)
    return judged.select(pl.col("value").is_between("low", "high").mean()).item()


def measure(folder: Path, season: int, horizon: int) -> dict[str, float]:
    trained = people("train", "m", "--data", folder / "train.tsv.gz", *SERIES, "--ahead", horizon)
    changes = pl.col("value").sort_by("date").diff(season).abs().mean()
    scales = read(folder / "train.tsv.gz").group_by("series").agg(scale=changes)
    test = read(folder / "test.tsv.gz").drop_nulls("value")
    scale = test.join(scales, on="series", how="left", maintain_order="left")["scale"].to_numpy()
    truth = test["value"].to_numpy()
    errors = truth[:, None] - deciles(test.drop("value"))
    pinball = np.maximum(DECILES * errors, (DECILES - 1) * errors)
    return {
        "mase": (np.abs(errors[scale > 0, 4]) / scale[scale > 0]).mean(),
        "wql": 2 * pinball.mean(axis=1).sum() / np.abs(truth).sum(),
        "80% range": ((errors[:, 0] >= 0) & (errors[:, -1] <= 0)).mean(),
        "90%, by series": totals_covered(test, "series"),
        "90%, by period": totals_covered(test, "date"),
        "seconds": trained.seconds,
    }


def print_league(ours: pl.DataFrame, published: pl.DataFrame) -> None:
    """Geometric means of errors over seasonal naive's, on the panels that every method ran."""
    shared = set(published.filter(method="auto_ets")["panel"]) & set(ours["panel"])
    ours = ours.select("panel", pl.lit("people").alias("method"), "mase", "wql")
    errors = pl.concat([published.filter(pl.col("method").is_in(PEERS)), ours])
    errors = errors.join(published.filter(method="seasonal_naive"), on="panel", suffix="_naive")
    ratios = [
        (pl.col(name) / pl.col(f"{name}_naive")).log().mean().exp() for name in ("mase", "wql")
    ]
    league = errors.filter(pl.col("panel").is_in(shared)).group_by("method").agg(ratios)
    print_table(
        [f"over seasonal naive's, on {len(shared)} panels", "MASE", "WQL"],
        ([name, f"{mase:.3f}", f"{wql:.3f}"] for name, mase, wql in league.sort("mase").rows()),
    )


def many_series(n_series: int) -> pl.DataFrame:
    """Monthly rows, with a wandering level, a season and noise."""
    random = np.random.default_rng(0)
    months = np.arange(N_PERIODS)[:, None]
    logs = random.normal(4, 1, n_series) + random.normal(0, 0.02, (N_PERIODS, n_series)).cumsum(0)
    logs += 0.3 * np.sin(np.pi * months / 6 + random.normal(0, 0.5, n_series))
    dates = (np.datetime64("2015-01") + months).astype("datetime64[D]")
    return pl.DataFrame(
        {
            "series": np.tile([f"s{at}" for at in range(n_series)], N_PERIODS),
            "date": dates.repeat(n_series),
            "value": np.exp(logs + random.normal(0, 0.1, logs.shape)).round(2).ravel(),
        }
    )


def measure_size(n_series: int) -> list[str]:
    many_series(n_series).write_csv("many.csv")
    trained = people("train", "many", "--data", "many.csv", *SERIES)
    size = Path("models/many.safetensors").stat().st_size / 1e6
    costs = [f"{trained.seconds:.0f} s", f"{trained.megabytes:,.0f} MB", f"{size:.1f} MB"]
    return [f"{n_series:,}", *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=existing, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="PANEL", help="by default, all, and the sizes")
    arguments = parser.parse_args()
    with scratch_folder():
        ours = pl.DataFrame(
            {"panel": name} | measure(arguments.folder / name, season, horizon)
            for name, season, horizon, *_ in read(arguments.folder / "panels.tsv").rows()
            if name in arguments.names or not arguments.names
        )
        rows = [*ours.rows(), ("mean", *ours.mean().row(0)[1:])]
        print_table(ours.columns, ([name, *(f"{x:.3f}" for x in rest)] for name, *rest in rows))
        print_league(ours, read(arguments.folder / "published.tsv"))
        if not arguments.names:
            headings = [f"series of {N_PERIODS} months", "training", "peak memory", "model file"]
            print_table(headings, map(measure_size, (N_SERIES // 4, N_SERIES)))


if __name__ == "__main__":
    main()
