"""Warns of a few rows that would decide a fit by themselves, through their target or weight."""

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.events import Note
from peoplecli.inspection.profile import Numbers, Profile
from peoplecli.messages import counted, option, percent, quoted

_FEW_ROWS = 5
_FEWEST_ROWS = 20
_ROWS_SHOWN = 3


def weight_note(table: Profile, weights: Numbers) -> Note | None:
    rows, share = _dominant(weights.values / weights.values.max())
    if not len(rows):
        return None
    name = quoted(weights.name)
    cause = f"{_hold(rows, share)} of the weight {name}, so the others hardly count"
    return Note(
        f"{cause}: {_cells(table, weights, rows)}.",
        warning=True,
        discreet=f"{cause}.",
        hint="Correct what is wrong, or cap the weights.",
    )


def variance_note(table: Profile, target: Numbers, weights: Floats | None) -> Note | None:
    shares = np.ones(table.n_rows) if weights is None else weights / weights.max()
    deviations = target.values - np.average(target.values, weights=shares)
    # Divided first, as the squares of tiny or huge values are not floats.
    squares = shares * np.square(deviations / (np.abs(deviations).max() or 1))
    rows, share = _dominant(squares)
    # In a target that is nearly always 0, the other rows are all that there is to learn.
    if not len(rows) or (len(rows) > _FEW_ROWS and target.tally[1].max() > 0.9 * table.n_rows):
        return None
    cause = (
        f"{_hold(rows, share)} of the variance of {quoted(target.name)}, which can ruin the "
        "predictions and the metrics"
    )
    return Note(
        f"{cause}: {_cells(table, target, rows)}.",
        warning=True,
        discreet=f"{cause}.",
        hint="Correct or empty what is wrong. If the values are right, "
        f"{option('loss', choice='mae')} predicts the median, which they do not sway.",
    )


def _dominant(amounts: Floats) -> tuple[Integers, float]:
    """The few rows that hold most of the total, largest first, and their share. Often none.

    A few is up to 1 row in 100 and five in all, with half; or up to 1 in 20, with nine tenths
    and each ten times any other row.
    """
    n_rows, total = len(amounts), amounts.sum()
    if n_rows < _FEWEST_ROWS or not total:
        return np.arange(0), 0.0
    most = n_rows // 20
    top = np.sort(np.argpartition(-amounts, most)[: most + 1])
    top = top[np.argsort(-amounts[top], kind="stable")]
    shares = np.cumsum(amounts[top[:-1]]) / total
    apart = (amounts[top[:-1]] > 10 * amounts[top[1:]]) & (shares > 0.9)
    few = (np.arange(most) < np.clip(n_rows // 100, 1, _FEW_ROWS)) & (shares > 0.5)
    for last in np.flatnonzero(apart if apart.any() else few)[:1].tolist():
        return top[: last + 1], float(shares[last])
    return np.arange(0), 0.0


def _hold(rows: Integers, share: float) -> str:
    return f"{counted(len(rows), 'row holds', 'rows hold')} {percent(share)}"


def _cells(table: Profile, column: Numbers, rows: Integers) -> str:
    shown = [f"{table.place(row)} holds {column.cell(row)}" for row in rows[:_ROWS_SHOWN].tolist()]
    return "; ".join(shown) + "; and so on" * (len(rows) > _ROWS_SHOWN)
