"""What the other columns did to each row, so that a promotion does not pass for a new level.

A Poisson regression cleans the history. The offset keeps its slopes on numbers, and the learners
put back the effects of flags, categories and bends, with whatever the regression missed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs
from scipy import sparse

from peoplecli.arrays import Array, Floats
from peoplecli.forecasting.history import LEAST_FORECAST, History, divide
from peoplecli.forecasting.layer import has_other_columns
from peoplecli.forecasting.panel import Panel
from peoplecli.forecasting.seasons import Seasons
from peoplecli.forecasting.slopes import LARGEST_EFFECT, Slopes
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_STEPS = 4
_MOST_LEVELS = 50
_RIDGE = 1.0
_LARGEST_STEP = 1.0
_WIDEST_LEVEL = 30
_FEW_SLOTS = 60
_FEWEST_CYCLES = 3
_MOST_KNOTS = 12
_ROWS_PER_KNOT = 50


class Covariates(NamedTuple):
    """Factors for each row of a panel.

    Attributes:
        effects: What all its columns explain.
        sloped: The slopes' part of that.
        usual: Its level and season, without those effects.
    """

    effects: Floats
    sloped: Floats
    usual: Floats
    slopes: Slopes


def fit_covariates(
    schema: Schema, rows: Rows, panel: Panel, values: Floats, n_steps: int = _STEPS
) -> Covariates:
    numbers = rows.numbers[:, panel.used]
    taken = {schema.time, schema.exposure, *schema.series}
    free = [at for at, c in enumerate(schema.numbers) if c.name not in taken and not c.is_time]
    sloped = [at for at in free if len(np.unique(numbers[at][~np.isnan(numbers[at])])) > 2]
    levelled: list[Array] = [numbers[at] for at in free if at not in sloped]
    levelled += [
        rows.codes[at, panel.used] for at, c in enumerate(schema.categories) if c.name not in taken
    ]
    slopes = Slopes()
    departures = slopes.fit_centres(numbers, sloped, panel.series)
    units = divide(np.ones(len(sloped)), departures.std(axis=1))
    terms = [sparse.csr_array(departures.T * units), *map(_indicators, levelled)]
    terms += [_bends(numbers[at]) for at in sloped]
    design = sparse.hstack(terms, format="csr")

    # A slope must keep the direction that was promised for its column.
    signs = np.zeros(design.shape[1])
    for term, column in enumerate(schema.numbers[at] for at in sloped):
        signs[term] = (column.name in schema.increasing) - (column.name in schema.decreasing)
    coefficients = _regress(design, signs, panel, values, n_steps) if len(signs) else signs
    effects = _effects(design, coefficients)
    usual = _usual(panel, values, effects) if has_other_columns(schema) else np.ones(len(values))
    slopes.slopes = torch.from_numpy(coefficients[: len(sloped)] * units)
    sloped = slopes(torch.from_numpy(numbers), torch.from_numpy(panel.series + 1)).numpy()
    return Covariates(effects, sloped, usual, slopes)


def cleaned_history(panel: Panel, values: Floats, effects: Floats) -> History:
    """A row that its columns held near 0, such as a closed day's, says little of the level."""
    return History.of(replace(panel, weights=panel.weights * effects), values / effects)


def _regress(
    design: sparse.csr_array, signs: Floats, panel: Panel, values: Floats, n_steps: int
) -> Floats:
    """Newton steps, each against the level and season that the last one's effects leave."""
    coefficients = np.zeros(design.shape[1])
    mean_weights = np.bincount(panel.series, panel.weights) / np.bincount(panel.series)
    weights = panel.weights / mean_weights[panel.series]
    for _ in range(n_steps):
        effects = _effects(design, coefficients)
        expected = _usual(panel, values, effects) * effects
        curvature = (design.T @ (design * (weights * expected)[:, None])).toarray()
        # The level will move too, so only a term's departure from its mean has any effect.
        totals = design.T @ (weights * expected)
        curvature -= np.outer(totals, totals) / (weights @ expected)
        curvature += _RIDGE * np.eye(len(coefficients))
        slope = design.T @ (weights * (values - expected)) - _RIDGE * coefficients
        slope -= totals * (weights @ (values - expected)) / (weights @ expected)
        step = np.linalg.solve(curvature, slope)
        coefficients += step / max(np.abs(step).max() / _LARGEST_STEP, 1)
        coefficients[coefficients * signs < 0] = 0
    return coefficients


def _usual(panel: Panel, values: Floats, effects: Floats) -> Floats:
    """Each row's level times its season, in the history that these effects leave."""
    history = cleaned_history(panel, values, effects)
    # A slot for each day of the year would take the columns' effects, until years have passed.
    cycles = [
        c for c in history.cycles if c.length <= max(_FEW_SLOTS, len(history) / _FEWEST_CYCLES)
    ]
    history = replace(history, frequency=structs.replace(history.frequency, cycles=tuple(cycles)))
    season = Seasons.fit(history).over(np.arange(len(history)))
    usual = season * history.moving_level(season, int(np.clip(len(history) // 8, 5, _WIDEST_LEVEL)))
    return usual[panel.series, panel.periods].clip(LEAST_FORECAST)


def _effects(design: sparse.csr_array, coefficients: Floats) -> Floats:
    effects: Floats = np.exp((design @ coefficients).clip(-LARGEST_EFFECT, LARGEST_EFFECT))
    return effects


def _indicators(cells: Array) -> sparse.csr_array:
    """A term for each common value but the commonest."""
    _, found, counts = np.unique(cells, return_inverse=True, return_counts=True)
    one_hot = sparse.csr_array((np.ones(len(cells)), (np.arange(len(cells)), found)))
    return one_hot[:, np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]


def _bends(numbers: Floats) -> sparse.csr_array:
    """Centred terms for a piecewise linear curve with level ends, which a slope then tilts."""
    known = np.flatnonzero(~np.isnan(numbers))
    shares = np.linspace(0, 1, min(len(known) // _ROWS_PER_KNOT, _MOST_KNOTS))
    knots = np.unique(np.quantile(numbers[known], shares))
    terms = np.zeros((len(numbers), max(len(knots) - 2, 0)))
    for at, peak in enumerate(np.eye(len(knots))[1:-1]):
        terms[known, at] = np.interp(numbers[known], knots, peak)
    return sparse.csr_array(terms - terms.mean(axis=0))
