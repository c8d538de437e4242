"""Warns where the data runs against a monotone constraint, with the other columns held equal.

The column and the target are each regressed on a flexible basis of the other columns, and the two
residuals are correlated (Robinson's partially linear model).
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.events import Note
from peoplecli.inspection.profile import sample_rows
from peoplecli.messages import option
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

_MAX_ROWS = 10_000
_MIN_ROWS = 50
_MAX_CONTROL_COLUMNS = 30
_MAX_INTERACTING_COLUMNS = 8
_MAX_LEVELS = 8
_KNOTS = (0.05, 0.25, 0.5, 0.75, 0.95)
_ROWS_PER_TERM = 3
_RIDGE = 1e-8
_MIN_RESIDUAL_VARIANCE = 1e-4
# A direction must be significant, and too strong to come from a misfit of the basis.
_MIN_STANDARD_ERRORS = 4.0
_MIN_CORRELATION = 0.05


def direction_notes(schema: Schema, training: Examples) -> Iterator[Note]:
    promised_signs = dict.fromkeys(schema.increasing, 1) | dict.fromkeys(schema.decreasing, -1)
    if not promised_signs or len(schema.target.classes) > 2:
        return
    sample = training[sample_rows(len(training), _MAX_ROWS)]
    outcomes = schema.target.outcomes(sample.targets)
    for index, column in enumerate(schema.numbers):
        if column.name not in promised_signs:
            continue
        sign = _partial_correlation_sign(sample, outcomes, index)
        if sign != -promised_signs[column.name]:
            continue
        given, observed = ("decreasing", "increasing") if sign > 0 else ("increasing", "decreasing")
        verb = "rises" if sign > 0 else "falls"
        yield Note(
            f"The data runs against {option(given, column.name)}: with the other columns "
            f"held equal, {schema.target.describe_outcome()} {verb} as it grows. The model "
            "keeps the promise, and fits worse for it.",
            warning=True,
            hint=f"Check whether you meant {option(observed, column.name)}.",
        )


def _partial_correlation_sign(sample: Examples, outcomes: Array, index: int) -> int:
    """1 or -1 if the outcomes clearly rise or fall with number column `index`, and otherwise 0."""
    usable = ~np.isnan(sample.rows.numbers[index])
    if sample.weights is not None:
        usable &= sample.weights > 0
    rows = np.flatnonzero(usable)
    n_rows = len(rows)
    if n_rows < _MIN_ROWS:
        return 0
    sample = sample[rows]
    # [2, rows]: the column, then the outcome.
    ranks = np.array([_ranks(sample.rows.numbers[index]), _ranks(outcomes[rows].astype(float))])
    root_weights = np.ones(n_rows) if sample.weights is None else np.sqrt(sample.weights)
    root_weights /= root_weights.max()
    weighted_ranks = ranks * root_weights
    # With few rows, keep only the first terms, which are the most relevant.
    basis = _control_basis(sample, index, ranks)[: n_rows // _ROWS_PER_TERM] * root_weights
    gram = basis @ basis.T + _RIDGE * np.eye(len(basis))
    coefficients = np.linalg.solve(gram, basis @ weighted_ranks.T)
    x, y = weighted_ranks - coefficients.T @ basis
    if min(x @ x, y @ y) < _MIN_RESIDUAL_VARIANCE * (root_weights @ root_weights):
        return 0  # The other columns determine the column or the outcome.
    # The sandwich estimate of the standard error of `x @ y`, clustered by group.
    products = x * y if sample.groups is None else np.bincount(sample.groups, x * y)
    standard_error = np.sqrt(products @ products * n_rows / (n_rows - len(basis)))
    threshold = max(
        _MIN_STANDARD_ERRORS * standard_error, _MIN_CORRELATION * np.sqrt((x @ x) * (y @ y))
    )
    return int(np.sign(x @ y)) if abs(x @ y) > threshold else 0


def _control_basis(sample: Examples, index: int, ranks: Floats) -> Floats:
    """`[terms, rows]` for the other columns: linear terms, hinges and indicators, then products."""
    numbers = [values for other, values in enumerate(sample.rows.numbers) if other != index]
    columns = [*numbers, *sample.rows.codes]
    linear = [_ranks(values) for values in numbers]
    linear += [_level_means(codes, ranks[0]) for codes in sample.rows.codes]
    relevance = [np.abs(ranks @ term).max() / (np.linalg.norm(term) or 1) for term in linear]
    controls = np.argsort(relevance)[::-1][:_MAX_CONTROL_COLUMNS].tolist()
    terms = [np.ones(len(sample)), *(linear[control] for control in controls)]
    for control in controls:
        values = columns[control]
        if control < len(numbers):
            terms += [np.maximum(linear[control] + 0.5, knot) for knot in _KNOTS]
            is_missing = np.isnan(values)
            if is_missing.any():
                terms.append(is_missing)
        else:
            levels, counts = np.unique(values, return_counts=True)
            terms += [values == level for level in levels[np.argsort(-counts)[:_MAX_LEVELS]]]
    pairs = combinations(controls[:_MAX_INTERACTING_COLUMNS], 2)
    terms += [linear[first] * linear[second] for first, second in pairs]
    return np.array(terms, dtype=np.float64)


def _ranks(values: Floats) -> Floats:
    """Ranks from -0.5 to 0.5, with 0 for missing, so that no extreme value decides the answer."""
    ranks = pl.Series(values).fill_nan(None).rank()
    return ((ranks - 0.5) / max(ranks.count(), 1) - 0.5).fill_null(0).to_numpy()


def _level_means(codes: Integers, values: Floats) -> Floats:
    """Each row's mean of `values` within its level. As a control, it holds the level equal."""
    levels = codes - codes.min()
    means: Floats = np.bincount(levels, values)[levels] / np.bincount(levels)[levels]
    return means
