"""Results made up on arrays, where the truth is known."""

import numpy as np
from scipy import special

from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression

CLASSES = Classification("y", ["no", "yes"], "yes", shares=[0.5, 0.5])
NUMBER = Regression("y")


def two_classes(y, p, **more):
    return Results(y.astype(int), np.stack([1 - p, p], axis=1), **more)


def numbers(y, predicted, **more):
    return Results(y, np.stack([predicted, np.ones(len(y))], axis=1), **more)


def grouped_errors(n_groups, random, size=1.0):
    """The true RMSE is `size` times the root of 2."""
    groups = np.arange(n_groups).repeat(20)
    errors = random.normal(size=n_groups)[groups] + random.normal(size=len(groups))
    return numbers(size * errors, 0 * errors, groups=groups)


def grouped_classes(n_groups, random, shift=0.0):
    """Groups of 30 rows, which share most of their score and most of their noise."""
    groups = np.arange(n_groups).repeat(30)
    score, noise = random.normal(0, 1.5, (2, n_groups))[:, groups] + random.normal(
        size=(2, len(groups))
    )
    return two_classes(score + shift + noise > 0, special.expit(score + shift), groups=groups)


def forecasts(n_series, n_periods, random, *, shock=0.0, walk=0.0, error=1.0, level=1.0):
    """Series from size 1 to 243, with 15% of noise, a `shock` a period and a random `walk` each."""
    sizes = np.geomspace(1, 243, n_series)[:, None]
    noise = random.normal(0, 0.15, (n_series, n_periods)) + random.normal(0, shock, n_periods)
    noise += random.normal(0, walk, noise.shape).cumsum(axis=1)
    series, times = np.indices(noise.shape).reshape(2, -1)
    y = level * sizes * (1 + error * noise)
    return numbers(y.ravel(), sizes.ravel()[series], series=series, times=times.astype(float))


def policies(n_rows, years, random, *, rate=1.0, costs=False, scrambled=False):
    """Claims, or their costs, at `rate` times what the model expects."""
    exposures = years * random.uniform(0.5, 1, n_rows)
    rates = 0.3 * random.lognormal(0, 0.5, n_rows)
    frailty = random.gamma(2, 0.5, n_rows)
    y = random.poisson(rate * rates * exposures * frailty).astype(float)
    y = y * random.lognormal(-0.5, 1, n_rows) if costs else y
    rates = random.permutation(rates) if scrambled else rates
    return numbers(y, rates * exposures, exposures=exposures)
