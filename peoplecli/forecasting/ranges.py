"""The ranges of a series' forecasts: equal-tailed quantiles of its backtest's errors."""

from typing import Self

import msgspec
import numpy as np

from peoplecli.arrays import Floats

# Quantiles are kept at these log odds, from 0.1% to 99.9%.
_LOGITS = np.linspace(-7, 7, 57)
# With no errors to go by, they are taken to be logistic, with a mean size of one spread.
_PRIOR = _LOGITS / np.log(4)
_PRIOR_ERRORS = 20
_MOST_BINS, _ERRORS_PER_BIN = 8, 300


class Ranges(msgspec.Struct, frozen=True):
    """How many spreads from a prediction each quantile lies, by how noisy the prediction is.

    A sparse count is far more skewed than a steady amount, so each bin of the `noise`, which is
    `spread / (spread + |prediction|)`, has quantiles of its own.

    Attributes:
        noise: The middle of each bin.
        scores: Each bin's quantiles, in spreads.
        bounded: Whether the target is never negative. A step down is then at most the prediction,
            so that in a sparse count a score of -1 is exactly 0.
        whole: Whether the target is a whole number, as its quantiles then are.
    """

    noise: list[float]
    scores: list[list[float]]
    bounded: bool
    whole: bool = False

    @classmethod
    def fit(
        cls,
        actuals: Floats,
        outputs: Floats,
        weights: Floats,
        *,
        bounded: bool,
    ) -> Self:
        """`outputs` are predictions and spreads. The `weights` sum to the independent errors."""
        predictions, spreads = outputs.T
        errors = actuals - predictions
        scores = errors / np.where(errors < 0, _steps_down(outputs, bounded), spreads)
        noise = _noise(outputs)
        n_bins = int(np.clip(weights.sum() // _ERRORS_PER_BIN, 1, _MOST_BINS))
        bins = np.array_split(np.argsort(noise), n_bins)
        middles = [float(np.median(noise[rows])) if len(rows) else 0.0 for rows in bins]
        quantiles = [_quantiles(scores[rows], weights[rows]).round(4).tolist() for rows in bins]
        return cls(middles, quantiles, bounded)

    def quantile(self, outputs: Floats, share: float) -> Floats:
        """The value that this share of the targets lie under, for `[N, 2]` outputs."""
        logit = np.log(share / (1 - share))
        beyond = max(abs(logit) / _LOGITS[-1], 1)
        by_bin = [np.interp(logit, _LOGITS, own) * beyond for own in self.scores]
        scores = np.interp(_noise(outputs), self.noise, by_bin)
        steps = np.where(scores < 0, _steps_down(outputs, self.bounded), outputs[:, 1])
        values: Floats = outputs[:, 0] + scores * steps
        values = values.clip(0) if self.bounded else values
        return values.round() + 0.0 if self.whole else values


def _noise(outputs: Floats) -> Floats:
    predictions, spreads = outputs.T
    noise: Floats = spreads / (spreads + np.abs(predictions)).clip(np.finfo(float).tiny)
    return noise


def _steps_down(outputs: Floats, bounded: bool) -> Floats:
    steps: Floats = outputs.min(axis=1) if bounded else outputs[:, 1]
    return steps


def _quantiles(scores: Floats, weights: Floats) -> Floats:
    """The empirical quantiles, drawn to the prior where few errors lie beyond them."""
    if not weights.any():
        return np.array(_PRIOR)
    shares = 1 / (1 + np.exp(-_LOGITS))
    found = np.quantile(scores, shares, weights=weights, method="inverted_cdf")
    evidence = weights.sum() * (4 * shares * (1 - shares)) ** 0.5
    blended = (evidence * found + _PRIOR_ERRORS * _PRIOR) / (evidence + _PRIOR_ERRORS)
    return np.sort(blended)
