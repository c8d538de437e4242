"""What the other columns did to each row, so that a promotion does not pass for a new level.

This Poisson regression only cleans the history. The learners put the effects back.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.offsets.series.history import History, divide
from peoplecli.learning.offsets.series.seasons import Seasons
from peoplecli.schema.panel import Panel
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_STEPS = 4
_MOST_LEVELS = 50
_RIDGE = 1.0
_LARGEST_STEP, _LARGEST_EFFECT = 1.0, 4.0


def covariate_effects(schema: Schema, rows: Rows, panel: Panel, values: Floats) -> Floats:
    """The factor on each of the panel's `values` that the other columns of its row explain."""
    design, effects = _design(schema, rows, panel), np.ones(len(values))
    if design is None:
        return effects
    coefficients = np.zeros(design.shape[1])
    weights = panel.weights / _series_means(panel.series, panel.weights)
    for _ in range(_STEPS):
        history = cleaned_history(panel, values, effects)
        season = Seasons.fit(history).over(np.arange(len(history)))
        usual = season * history.moving_level(season, max(len(history) // 4, 5))
        expected = usual[panel.series, panel.periods] * effects
        curvature = (design.T @ (design * (weights * expected)[:, None])).toarray()
        curvature += _RIDGE * np.eye(len(coefficients))
        slope = design.T @ (weights * (values - expected)) - _RIDGE * coefficients
        step = np.linalg.solve(curvature, slope)
        coefficients += step / max(np.abs(step).max() / _LARGEST_STEP, 1)
        effects = np.exp((design @ coefficients).clip(-_LARGEST_EFFECT, _LARGEST_EFFECT))
    return effects


def cleaned_history(panel: Panel, values: Floats, effects: Floats) -> History:
    """A row that its columns held near 0, such as a closed day's, says little of the level."""
    return History.of(replace(panel, weights=panel.weights * effects), values / effects)


def _design(schema: Schema, rows: Rows, panel: Panel) -> sparse.csr_array | None:
    """`[rows, terms]`: a term for each number, and for each common value but the commonest."""
    own, terms = {schema.time, schema.exposure, *schema.series}, []
    for number, cells in zip(schema.numbers, rows.numbers, strict=True):
        if number.name not in own and not number.is_time:
            terms.append(_number_term(cells[panel.used], panel.series))
    for category, codes in zip(schema.categories, rows.codes, strict=True):
        if category.name not in own:
            terms.append(_indicators(codes[panel.used]))
    design = sparse.hstack(terms, format="csr") if terms else None
    return design if design is not None and design.shape[1] else None


def _number_term(numbers: Floats, series: Integers) -> sparse.csr_array:
    """A number's departure from its series' mean. Prices and the like act through their logs."""
    present = np.isfinite(numbers)
    if len(np.unique(numbers[present])) <= 2:
        return _indicators(np.unique(numbers, return_inverse=True)[1])
    numbers = numbers.clip(*np.quantile(numbers[present], [0.001, 0.999], method="nearest"))
    if numbers[present].min() > 0:
        numbers = np.log(numbers)
    numbers = np.where(present, numbers / (np.abs(numbers[present]).max() or 1), 0)
    means = divide(_series_means(series, numbers), _series_means(series, present.astype(float)))
    departures = (numbers - means) * present
    return sparse.csr_array(divide(departures, departures.std(keepdims=True))[:, None])


def _indicators(codes: Integers) -> sparse.csr_array:
    _, found, counts = np.unique(codes, return_inverse=True, return_counts=True)
    one_hot = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), found)))
    return one_hot[:, np.argsort(-counts, kind="stable")[1:_MOST_LEVELS]]


def _series_means(series: Integers, values: Floats) -> Floats:
    """For each row, the mean over its series."""
    means: Floats = np.bincount(series, values) / np.bincount(series)
    return means[series]
