"""The naive forecasts that a model of series must beat: the last value, and the last season's.

They come from a compact history, which is stored with the model and ends where its training did.
"""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.model.model import Arrays, Model, Results
from peoplecli.schema.panel import Panel, panel_columns
from peoplecli.schema.periods import Period
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

PREFIX = "history_"
TITLES = {"last_value": "the last value", "last_season": "the same period of the last season"}


def history_arrays(schema: Schema, training: Examples) -> Arrays:
    """The history of these rows, for a model's extras. It is empty without --series.

    Each table has a line for each series, and a last one, their mean, for any other series.
    A gap in the last season is filled from the season before, or else with the last value.
    """
    if not schema.series:
        return {}
    panel = Panel.of(schema, training)
    means, weights = panel.grid(panel.rates)
    period, index = panel.period, panel.first + np.arange(panel.shape[1])
    last = _latest(means, weights, np.zeros(len(means)))
    tables = {"last_value": last[:, None]}
    if period.cycles and (length := period.cycles[0].length) <= len(index):
        slots = (index % length == slot for slot in range(length))
        season = [_latest(means[:, own], weights[:, own], last) for own in slots]
        tables["last_season"] = np.stack(season, axis=1)
    arrays = {name: np.vstack([table, table.mean(axis=0)]) for name, table in tables.items()}
    arrays["keys"] = panel.keys
    arrays["period"] = np.array([period.origin, period.step, period.in_months, index[-1]], float)
    return {PREFIX + name: array for name, array in arrays.items()}


def forecasts(model: Model, rows: Rows) -> dict[str, Floats]:
    """Each baseline's forecast of these rows, in the target's units.

    There is none without --series, nor where most rows lie within the history, which then holds
    their answers.
    """
    if PREFIX + "keys" not in model.extras:
        return {}
    schema, known = model.card.schema, model.extras[PREFIX + "keys"]
    origin, step, in_months, end = model.extras[PREFIX + "period"].tolist()
    keys, times, exposures = panel_columns(schema, rows)
    index = Period("", origin, step, bool(in_months)).index(times)
    if 2 * np.sum((index <= end) & ~np.isnan(times)) > len(rows):
        return {}
    lines = _lines(known, keys)
    tables = {name: model.extras[PREFIX + name] for name in TITLES if PREFIX + name in model.extras}
    last, exposures = tables["last_value"][lines, 0], np.nan_to_num(exposures)
    return {
        name: np.where(np.isnan(times), last, table[lines, index % table.shape[1]]) * exposures
        for name, table in tables.items()
    }


def of(results: Results) -> dict[str, Floats]:
    """The baselines' forecasts that these results hold."""
    return {name: array for name, array in results.arrays().items() if name in TITLES}


def _latest(means: Floats, weights: Floats, otherwise: Floats) -> Floats:
    """Each line's last cell that has a weight."""
    present = weights[:, ::-1] > 0
    latest = means[np.arange(len(means)), -1 - present.argmax(axis=1)]
    return np.where(present.any(axis=1), latest, otherwise)


def _lines(known: Integers, keys: Integers) -> Integers:
    at = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[at] == keys, at, len(known))
