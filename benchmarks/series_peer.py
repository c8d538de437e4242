"""statsforecast's AutoETS on a panel of monthly rows, as a process of its own."""

import sys

import polars as pl
from statsforecast.models import AutoETS


def read(path: str) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", schema_overrides={"date": pl.Date})


def main(train: str, test: str, coverage: str, output: str) -> None:
    """AutoETS takes no gaps, so a missing month is interpolated."""
    level, end, parts = round(100 * float(coverage)), read(test)["date"].max(), []
    for (name,), rows in read(train).sort("date").group_by("series"):
        values = rows.upsample("date", every="1mo")["value"].interpolate().to_numpy()
        dates = pl.date_range(rows["date"].max(), end, "1mo", closed="right", eager=True)
        ets = AutoETS(season_length=12).forecast(values, len(dates), level=[level])
        columns = {
            "ets": ets["mean"],
            "ets_low": ets[f"lo-{level}"],
            "ets_high": ets[f"hi-{level}"],
        }
        parts.append(pl.DataFrame({"series": name, "date": dates, **columns}))
    pl.concat(parts).write_csv(output, separator="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
