"""The effects of the other columns on each row, so that a promotion does not pass for a new level.

A Poisson regression cleans the history of them. The layer keeps its slopes on numbers. The network
puts back the effects of flags, categories and curves, with whatever the regression missed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs
from scipy import sparse

from peoplecli.arrays import Array, Floats
from peoplecli.forecasting.history import MIN_FORECAST, History, divide
from peoplecli.forecasting.layer import MAX_LOG_EFFECT, Slopes, other_columns
from peoplecli.forecasting.panel import Panel
from peoplecli.forecasting.seasons import Seasons
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_NEWTON_STEPS = 4
_MAX_STEP_SIZE = 1.0
_RIDGE_PENALTY = 1.0
# A category has terms for its commonest levels, and a number has knots for a curve.
_MAX_LEVELS = 50
_MAX_KNOTS = 12
_ROWS_PER_KNOT = 50
# The level is a moving average over one of this many parts of the history, within these widths.
_LEVEL_WINDOWS = 8
_MIN_LEVEL_WIDTH = 5
_MAX_LEVEL_WIDTH = 30
# A cycle with more slots than this is used only if the history holds it this many times.
_FEW_SLOTS = 60
_MIN_LONG_CYCLES = 3


class Covariates(NamedTuple):
    """The regression's factors for each row of a panel.

    Attributes:
        effects: The effect of all the other columns.
        slope_effects: The part of that which `slopes` gives.
        base: The level times the season, without those effects.
    """

    effects: Floats
    slope_effects: Floats
    base: Floats
    slopes: Slopes


def fit_covariates(
    schema: Schema, rows: Rows, panel: Panel, values: Floats, n_steps: int = _NEWTON_STEPS
) -> Covariates:
    """Regresses the panel's scaled `values` on the other columns of the table's `rows`."""
    numbers = rows.numbers[:, panel.used]
    continuous, discrete = _split_columns(schema, numbers, rows.codes[:, panel.used])
    slopes = Slopes()
    departures = slopes.fit_centres(numbers, continuous, panel.series)
    inverse_deviations = divide(np.ones(len(continuous)), departures.std(axis=1))
    terms = [sparse.csr_array(departures.T * inverse_deviations)]
    terms += [_indicator_terms(cells) for cells in discrete]
    terms += [_curve_terms(numbers[place]) for place in continuous]
    design = sparse.hstack(terms, format="csr")

    signs = np.zeros(design.shape[1])
    for term, place in enumerate(continuous):
        name = schema.numbers[place].name
        signs[term] = (name in schema.increasing) - (name in schema.decreasing)
    coefficients = _poisson_regression(design, signs, panel, values, n_steps)
    effects = _effects(design, coefficients)
    slopes.slopes = torch.from_numpy(coefficients[: len(continuous)] * inverse_deviations)
    slope_effects = slopes(torch.from_numpy(numbers), torch.from_numpy(panel.series + 1)).numpy()
    base = _base_values(panel, values, effects) if other_columns(schema) else np.ones(len(values))
    return Covariates(effects, slope_effects, base, slopes)


def history_without_effects(panel: Panel, values: Floats, effects: Floats) -> History:
    """The history with the effects divided out.

    A row that its columns held near 0, such as a closed day's, says little of the level, so the
    effects also scale the weights.
    """
    return History.of(replace(panel, weights=panel.weights * effects), values / effects)


def _split_columns(schema: Schema, numbers: Floats, codes: Array) -> tuple[list[int], list[Array]]:
    """The places of the numbers that get a slope, and the cells of the flags and categories."""
    others = other_columns(schema)
    continuous = []
    discrete: list[Array] = []
    for place, number in enumerate(schema.numbers):
        if number.name not in others or number.is_time:
            continue
        cells = numbers[place]
        if len(np.unique(cells[~np.isnan(cells)])) > 2:
            continuous.append(place)
        else:
            discrete.append(cells)
    for place, category in enumerate(schema.categories):
        if category.name in others:
            discrete.append(codes[place])
    return continuous, discrete


def _poisson_regression(
    design: sparse.csr_array, signs: Floats, panel: Panel, values: Floats, n_steps: int
) -> Floats:
    """Coefficients by Newton's method, with the level and season refitted before each step.

    A coefficient whose entry in `signs` is not 0 keeps that sign, for a monotone constraint.
    """
    coefficients = np.zeros(design.shape[1])
    if not len(coefficients):
        return coefficients
    weights = panel.weights / panel.series_means(panel.weights)[panel.series]
    for _ in range(n_steps):
        effects = _effects(design, coefficients)
        expected = _base_values(panel, values, effects) * effects
        hessian = (design.T @ (design * (weights * expected)[:, None])).toarray()
        gradient = design.T @ (weights * (values - expected)) - _RIDGE_PENALTY * coefficients
        # The level will move too, so only a term's departure from its mean has any effect.
        term_totals = design.T @ (weights * expected)
        hessian -= np.outer(term_totals, term_totals) / (weights @ expected)
        gradient -= term_totals * (weights @ (values - expected)) / (weights @ expected)
        hessian += _RIDGE_PENALTY * np.eye(len(coefficients))
        step = np.linalg.solve(hessian, gradient)
        coefficients += step / max(np.abs(step).max() / _MAX_STEP_SIZE, 1)
        coefficients[coefficients * signs < 0] = 0
    return coefficients


def _base_values(panel: Panel, values: Floats, effects: Floats) -> Floats:
    """Each row's level times its season, once these effects are divided out."""
    history = history_without_effects(panel, values, effects)
    # A slot for each day of the year would absorb the columns' effects, until years have passed.
    max_slots = max(_FEW_SLOTS, history.n_periods / _MIN_LONG_CYCLES)
    cycles = tuple(cycle for cycle in history.cycles if cycle.length <= max_slots)
    history = replace(history, frequency=structs.replace(history.frequency, cycles=cycles))
    season = Seasons.fit(history).factors(np.arange(history.n_periods))
    width = int(np.clip(history.n_periods // _LEVEL_WINDOWS, _MIN_LEVEL_WIDTH, _MAX_LEVEL_WIDTH))
    base = season * history.moving_level(season, width)
    return base[panel.series, panel.periods].clip(MIN_FORECAST)


def _effects(design: sparse.csr_array, coefficients: Floats) -> Floats:
    effects: Floats = np.exp((design @ coefficients).clip(-MAX_LOG_EFFECT, MAX_LOG_EFFECT))
    return effects


def _indicator_terms(cells: Array) -> sparse.csr_array:
    """`[rows, terms]`: a one-hot term for each common value but the commonest."""
    _, levels, counts = np.unique(cells, return_inverse=True, return_counts=True)
    one_hot = sparse.csr_array((np.ones(len(cells)), (np.arange(len(cells)), levels)))
    return one_hot[:, np.argsort(-counts, kind="stable")[1:_MAX_LEVELS]]


def _curve_terms(numbers: Floats) -> sparse.csr_array:
    """`[rows, terms]`: a centred hat function at each inner knot. The slope gives the tilt."""
    known = np.flatnonzero(~np.isnan(numbers))
    quantiles = np.linspace(0, 1, min(len(known) // _ROWS_PER_KNOT, _MAX_KNOTS))
    knots = np.unique(np.quantile(numbers[known], quantiles))
    terms = np.zeros((len(numbers), max(len(knots) - 2, 0)))
    for term, heights in enumerate(np.eye(len(knots))[1:-1]):
        terms[known, term] = np.interp(numbers[known], knots, heights)
    return sparse.csr_array(terms - terms.mean(axis=0))
