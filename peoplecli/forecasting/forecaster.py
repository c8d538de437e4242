"""The forecaster: from the training rows of some series to the layer that forecasts them."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.forecasting.fit import fit_series
from peoplecli.forecasting.layer import ForecastLayer
from peoplecli.forecasting.outlook import Outlook
from peoplecli.forecasting.ranges import Ranges
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


@dataclass(frozen=True)
class Forecaster:
    """A fitted forecaster. A network learns `(rate - shift) / factor` with these `weights`."""

    layer: ForecastLayer
    ranges: Ranges
    outlook: Outlook
    notes: list[Note]
    shift: Floats
    factor: Floats
    weights: Floats
    ratios: Floats

    @classmethod
    def fit(cls, schema: Schema, examples: Examples, config: Config) -> Self:
        fitted = fit_series(schema, examples, config)
        layer = ForecastLayer(schema)
        layer.tables = fitted.tables
        shift, factor, weights = fitted.adjustment
        return cls(
            layer,
            fitted.ranges,
            fitted.outlook,
            fitted.notes,
            shift,
            factor,
            weights,
            fitted.ratios,
        )

    def with_network_errors(self, rows: Integers, outputs: Floats) -> Self:
        """A copy whose spreads allow for the network's `[N, 2]` outputs on validation `rows`."""
        ratios, regressed = self.ratios[:, rows]
        weights = self.weights[rows]
        before = weights @ abs(ratios - regressed)
        if np.count_nonzero(weights) < 30 or not before:
            return self
        share = min(weights @ abs(ratios - outputs[:, 0]) / before, 3)
        layer = copy.deepcopy(self.layer)
        layer.tables.spreads = layer.tables.spreads * math.sqrt(1 + 0.7 * (share**2 - 1))
        return replace(self, layer=layer)
