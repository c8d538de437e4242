"""Writes the three made-up tables of docs/churn.md into the current folder."""

import numpy as np
import polars as pl

N_CUSTOMERS = 4_000
random = np.random.default_rng(0)
ids = np.array([f"c{number:04d}" for number in range(N_CUSTOMERS)])
plans = random.choice(["basic", "plus"], N_CUSTOMERS)

# A shop in 2024. Each customer buys at a steady rate, until they stop without saying so.
joined = random.integers(0, 240, N_CUSTOMERS)
stopped = joined + random.exponential(np.where(plans == "basic", 250, 600))
days = np.arange(366)
is_active = (days >= joined[:, None]) & (days < stopped[:, None])
rates = random.gamma(3, 0.02, (N_CUSTOMERS, 1))
buyer, day = np.nonzero(is_active & (random.random(is_active.shape) < rates))
start = np.datetime64("2024-01-01")
amounts = random.lognormal(3, 0.5, len(day)).round(2)
pl.DataFrame({"customer": ids, "plan": plans, "joined": start + joined}).write_csv("customers.csv")
purchases = pl.DataFrame({"customer": ids[buyer], "day": start + day, "amount": amounts})
purchases.write_csv("transactions.csv")

# A subscription that opened 16 months ago. In a year, 25% leave the basic plan and 10% the other.
monthly_rates = -np.log(np.where(plans == "basic", 0.75, 0.9)) / 12
stays = random.exponential(1 / monthly_rates)
observed = random.uniform(0.1, 16, N_CUSTOMERS)
months = np.minimum(stays, observed).round(2).clip(0.01)
subscribers = {"plan": plans, "months": months, "left": (stays < observed).astype(int)}
pl.DataFrame(subscribers).write_csv("subscribers.csv")
