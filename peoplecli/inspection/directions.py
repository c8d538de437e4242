"""Warns where the data runs against a promised direction, with the other columns held equal.

The column and the target are each regressed on a flexible basis of the other columns, and what is
left of the two is compared (Robinson's partially linear model).
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.events import Note
from peoplecli.inspection.profile import sample_rows
from peoplecli.messages import option, quoted
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification

_SAMPLE = 10_000
_FEWEST_ROWS = 50
_MOST_CONTROLS, _MOST_INTERACTING = 30, 8
_MOST_LEVELS = 8
_KNOTS = (0.05, 0.25, 0.5, 0.75, 0.95)
# Clearly means beyond chance, and large enough not to be a flaw of the basis.
_STANDARD_ERRORS, _LEAST_CORRELATION = 4.0, 0.05


def direction_notes(schema: Schema, training: Examples) -> Iterator[Note]:
    promises = dict.fromkeys(schema.increasing, 1) | dict.fromkeys(schema.decreasing, -1)
    if not promises or len(schema.target.classes) > 2:
        return
    sample, target = training[sample_rows(len(training), _SAMPLE)], schema.target
    outcome, answers = quoted(target.name), sample.targets
    if isinstance(target, Classification):
        outcome = f"the share of {quoted(str(target.positive))}"
        answers = answers == target.positive_index
    for at, column in enumerate(schema.numbers):
        if column.name in promises and _direction(sample, answers, at) == -promises[column.name]:
            rises = promises[column.name] < 0
            given, other = ("decreasing", "increasing") if rises else ("increasing", "decreasing")
            yield Note(
                f"The data runs against {option(given, column.name)}: with the other columns "
                f"held equal, {outcome} {'rises' if rises else 'falls'} as it grows. The model "
                "keeps the promise, and fits worse for it.",
                warning=True,
                hint=f"Check whether you meant {option(other, column.name)}.",
            )


def _direction(sample: Examples, answers: Array, at: int) -> int:
    """1 or -1 if the answers clearly rise or fall with a number column, all else equal, or 0."""
    known = ~np.isnan(sample.rows.numbers[at])
    rows = np.flatnonzero(known if sample.weights is None else known & (sample.weights > 0))
    if len(rows) < _FEWEST_ROWS:
        return 0
    sample = sample[rows]
    pair = np.array([_ranks(sample.rows.numbers[at]), _ranks(answers[rows].astype(float))])
    root = np.ones(len(rows)) if sample.weights is None else np.sqrt(sample.weights)
    root /= root.max()
    # With few rows, only the most relevant controls can be afforded.
    basis = _controls(sample, at, pair)[: len(rows) // 3] * root
    gram = basis @ basis.T + 1e-8 * np.eye(len(basis))
    x, y = pair * root - np.linalg.solve(gram, basis @ (pair * root).T).T @ basis
    if min(x @ x, y @ y) < 1e-4 * (root @ root):  # The other columns all but settle one of them.
        return 0
    products = x * y if sample.groups is None else np.bincount(sample.groups, x * y)
    error = np.sqrt(products @ products * len(rows) / (len(rows) - len(basis)))
    least = max(_STANDARD_ERRORS * error, _LEAST_CORRELATION * np.sqrt((x @ x) * (y @ y)))
    return int(np.sign(x @ y)) if abs(x @ y) > least else 0


def _controls(sample: Examples, at: int, pair: Floats) -> Floats:
    """`[terms, rows]`: each other column's trend, then its curves and levels, then products."""
    numbers = [own for other, own in enumerate(sample.rows.numbers) if other != at]
    columns = [*numbers, *sample.rows.codes]
    trends = [*map(_ranks, numbers), *(_level_means(own, pair[0]) for own in sample.rows.codes)]
    relevance = [np.abs(pair @ own).max() / (np.linalg.norm(own) or 1) for own in trends]
    kept = np.argsort(relevance)[::-1][:_MOST_CONTROLS].tolist()
    terms = [np.ones(len(sample)), *(trends[each] for each in kept)]
    for each in kept:
        if each < len(numbers):
            terms += [np.maximum(trends[each] + 0.5, knot) for knot in _KNOTS]
            terms += [gaps] if (gaps := np.isnan(columns[each])).any() else []
        else:
            levels, counts = np.unique(columns[each], return_counts=True)
            terms += [columns[each] == code for code in levels[np.argsort(-counts)[:_MOST_LEVELS]]]
    terms += [trends[a] * trends[b] for a, b in combinations(kept[:_MOST_INTERACTING], 2)]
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
