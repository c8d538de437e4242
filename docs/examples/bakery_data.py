"""Writes till.csv, the made-up sales of docs/time.md, into the current folder."""

import numpy as np
import polars as pl

# How many customers buy each product on an ordinary day.
CUSTOMERS = {"loaf": 30, "croissant": 20, "lamb cake": 1, "wedding cake": 0.1}
BY_WEEKDAY = np.array([0.8, 0.8, 0.9, 0.9, 1.1, 1.5, 1.0])
EASTERS = np.array(["2022-04-17", "2023-04-09", "2024-03-31"], dtype="datetime64[D]")

random = np.random.default_rng(0)
days = np.arange("2022-01-03", "2025-04-01", dtype="datetime64[D]")
rates = np.outer(np.resize(BY_WEEKDAY, len(days)), list(CUSTOMERS.values()))
rates[np.isin(days, EASTERS - 1), list(CUSTOMERS).index("lamb cake")] *= 20

cells = np.arange(rates.size).repeat(random.poisson(rates).ravel())
day, product = np.unravel_index(cells, rates.shape)
minutes = random.integers(7 * 60, 18 * 60, len(cells)).astype("timedelta64[m]")
sales = {
    "time": (days[day] + minutes).astype("datetime64[ms]"),
    "product": np.array(list(CUSTOMERS))[product],
    "sold": 1 + random.poisson(0.3, len(cells)),
}
pl.DataFrame(sales).sort("time").write_csv("till.csv", datetime_format="%Y-%m-%d %H:%M")
