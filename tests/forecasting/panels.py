"""Made-up panels whose true values are known."""

import numpy as np
import polars as pl
import torch
from msgspec.structs import replace

from peoplecli import ReadOptions
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.forecasting.forecaster import Forecaster
from peoplecli.forecasting.rows import settle_rows
from peoplecli.schema.cells import read_cells
from peoplecli.schema.dataset import read_dataset
from peoplecli.schema.infer import infer_schema
from peoplecli.schema.schema import Schema
from peoplecli.tables.reader import open_table

SERIES = {"series": ["shop"], "split_time": "date"}
SALES, USUAL, T, SHOP = map(pl.col, ["sales", "usual", "t", "shop"])


def shops(n_periods=60, every="1mo", season=12, n_shops=8, noise=0.03, seed=0):
    """Shops of very different sizes. `usual` is a row's sales without their noise."""
    random, t = np.random.default_rng(seed), np.arange(n_periods).repeat(n_shops)
    shop = np.tile(np.arange(n_shops), n_periods)
    usual = 10 * 2.0 ** (shop % 8) * (1 + 0.4 * np.sin(2 * np.pi * t / season + shop % 8 / 4))
    count, unit = int(every[0]), every[1:]
    date = pl.datetime(2015, 1, 1).dt.offset_by(pl.format("{}" + unit, pl.col("t") * count))
    sales = usual * (1 + random.normal(0, noise, len(t)))
    frame = pl.DataFrame(
        {"shop": [f"s{at}" for at in shop], "t": t, "usual": usual, "sales": sales}
    )
    return frame.with_columns(date=date)


def wandering(n_shops=60, step=0.02, **options):
    """Six years of shops whose levels are random walks."""
    steps = np.random.default_rng(1).normal(0, step, (72, n_shops))
    frame = shops(72, n_shops=n_shops, **options)
    return frame.with_columns(SALES * np.exp(steps.cumsum(0).ravel()))


def cut(frame, n_ahead):
    """The history, without the columns that give its truth away, and the last periods."""
    is_ahead = pl.col("t") > pl.col("t").max() - n_ahead
    return frame.filter(~is_ahead).drop("t", "usual"), frame.filter(is_ahead)


def miss(forecasts, truth):
    """The mean error, as a share of the truth."""
    return np.abs(np.asarray(forecasts) / np.asarray(truth) - 1).mean()


def read(frame, schema=None, **options):
    """The schema and the examples of a frame, as training has them."""
    config = Config(target="sales", **SERIES | options)
    with open_table(frame, ReadOptions(), ["sales"]) as table:
        cells = read_cells(table, config, silent)
        dataset = read_dataset(cells, infer_schema(cells, config, silent), silent)
    dataset = settle_rows(dataset, config, silent)
    rows = np.arange(len(dataset))
    schema = schema or Schema.fit(dataset, rows)
    return schema, schema.examples(dataset, rows)


class LayerAlone:
    """A forecaster's layer, fitted and run with no network."""

    def __init__(self, history, **options):
        self.schema, examples = read(history, **options)
        fitted = Forecaster.fit(self.schema, examples, Config(target="sales", **SERIES | options))
        self.tables = fitted.layer.tables
        self.ranges = fitted.target.ranges
        self.notes = fitted.notes

    def outputs(self, frame):
        """`[rows, 2]`: the predictions and their spreads."""
        schema = self.schema
        cells = frame.with_columns(pl.col(pl.Datetime).dt.epoch("s"))
        cells = cells.with_columns(pl.col(c.name for c in schema.numbers).cast(pl.Float64))
        rows = schema.rows([c.encode(cells[c.name]) for c in schema.in_row_order], len(frame))
        found = self.tables(torch.tensor(rows.numbers), torch.tensor(rows.codes), torch.ones(2, 1))
        return torch.stack(found, dim=1).numpy()

    def answers(self, frame, coverage=0.9):
        target = replace(self.schema.target, ranges=self.ranges)
        tails = np.array([1 - coverage, 1 + coverage]) / 2
        return pl.DataFrame(target.columns(self.outputs(frame), tails))
