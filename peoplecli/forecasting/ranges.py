"""The ranges of a series' forecasts: equal-tailed quantiles of its backtest's errors."""

from typing import Self

import msgspec
import numpy as np

from peoplecli.arrays import Floats

# Quantiles are kept at these log odds, from 0.1% to 99.9%.
_LOGITS = np.linspace(-7, 7, 57)
# The prior is a logistic distribution with a mean size of one spread. It counts as so many errors.
_PRIOR_SCORES = _LOGITS / np.log(4)
_PRIOR_ERRORS = 20
_MAX_BINS = 8
_ERRORS_PER_BIN = 300


class Ranges(msgspec.Struct, frozen=True):
    """How many spreads from a prediction each quantile lies, by how noisy the prediction is.

    A sparse count is far more skewed than a steady amount, so each bin of the `noise`, which is
    `spread / (spread + |prediction|)`, has quantiles of its own.

    Attributes:
        noise: `[bins]`: the median noise of each.
        scores: `[bins, quantiles]`, in spreads.
        bounded: Whether the target is never negative. A negative score is then in units of the
            smaller of the spread and the prediction, so that in a sparse count -1 is exactly 0.
        whole: Whether the target is a whole number, as its quantiles then are.
    """

    noise: list[float]
    scores: list[list[float]]
    bounded: bool
    whole: bool = False

    @classmethod
    def fit(cls, actuals: Floats, outputs: Floats, weights: Floats, *, bounded: bool) -> Self:
        """Fits `[N, 2]` predictions and spreads. The `weights` sum to the effective sample size."""
        predictions, spreads = outputs.T
        errors = actuals - predictions
        scores = errors / np.where(errors < 0, _downward_units(outputs, bounded), spreads)
        noise = _noise(outputs)
        n_bins = int(np.clip(weights.sum() // _ERRORS_PER_BIN, 1, _MAX_BINS))
        bins = np.array_split(np.argsort(noise), n_bins)
        medians = [float(np.median(noise[rows])) if len(rows) else 0.0 for rows in bins]
        quantiles = [_quantiles(scores[rows], weights[rows]).round(4).tolist() for rows in bins]
        return cls(medians, quantiles, bounded)

    def quantile(self, outputs: Floats, share: float) -> Floats:
        """The value that this share of the targets lie under, for `[N, 2]` outputs."""
        logit = np.log(share / (1 - share))
        extrapolation = max(abs(logit) / _LOGITS[-1], 1)
        by_bin = [np.interp(logit, _LOGITS, scores) * extrapolation for scores in self.scores]
        scores = np.interp(_noise(outputs), self.noise, by_bin)
        units = np.where(scores < 0, _downward_units(outputs, self.bounded), outputs[:, 1])
        values: Floats = outputs[:, 0] + scores * units
        if self.bounded:
            values = values.clip(0)
        if self.whole:
            values = values.round() + 0.0  # Adding 0 turns -0 into 0.
        return values


def _noise(outputs: Floats) -> Floats:
    predictions, spreads = outputs.T
    noise: Floats = spreads / (spreads + np.abs(predictions)).clip(np.finfo(float).tiny)
    return noise


def _downward_units(outputs: Floats, bounded: bool) -> Floats:
    """What a negative score is measured in."""
    units: Floats = outputs.min(axis=1) if bounded else outputs[:, 1]
    return units


def _quantiles(scores: Floats, weights: Floats) -> Floats:
    """The empirical quantiles, shrunk towards the prior where few errors lie beyond them."""
    if not weights.any():
        return np.array(_PRIOR_SCORES)
    shares = 1 / (1 + np.exp(-_LOGITS))
    empirical = np.quantile(scores, shares, weights=weights, method="inverted_cdf")
    evidence = weights.sum() * (4 * shares * (1 - shares)) ** 0.5
    blended = (evidence * empirical + _PRIOR_ERRORS * _PRIOR_SCORES) / (evidence + _PRIOR_ERRORS)
    return np.sort(blended)
