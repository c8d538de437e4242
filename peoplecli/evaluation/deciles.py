"""A regression's calibration: actual against predicted, in tenths of the rows."""

from dataclasses import dataclass

import numpy as np

from peoplecli.model.model import Results


@dataclass(frozen=True, kw_only=True)
class Decile:
    """A tenth of the rows, with their mean target and prediction, or under an exposure, rates.

    A quantile is not meant to match the mean, so it also gets the share of targets at or below it.
    """

    rows: int
    actual: float
    predicted: float
    share_below: float | None = None


def deciles(results: Results, quantile: float | None) -> list[Decile]:
    """The tenths of the rows, by rising prediction or rate. Rows with no weight are left out."""
    exposures = np.ones(len(results)) if results.exposures is None else results.exposures
    predictions = results.outputs[:, 0]
    # Shuffled, so that the order of the file cannot sort rows that have one prediction.
    kept = np.flatnonzero((results.row_weights > 0) & (exposures > 0))
    kept = np.random.default_rng(0).permutation(kept)
    order = kept[np.argsort(predictions[kept] / exposures[kept], kind="stable")]
    found = []
    for rows in filter(len, np.array_split(order, 10)):
        weights = results.row_weights[rows] / results.row_weights[rows].sum()
        actual = results.targets[rows]
        predicted = predictions[rows]
        exposure = weights @ exposures[rows]
        below = min(float(weights @ (actual <= predicted)), 1)
        found.append(
            Decile(
                rows=len(rows),
                actual=float(weights @ actual / exposure),
                predicted=float(weights @ predicted / exposure),
                share_below=None if quantile is None else below,
            )
        )
    return found
