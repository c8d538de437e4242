"""The forecaster, behind the interface of an offset."""

import math

import numpy as np
from msgspec.structs import replace
from torch import Tensor

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.learning.offsets.base import Adjustment, Offset
from peoplecli.learning.offsets.series.format3 import LevelsAndSeasons
from peoplecli.learning.offsets.series.tables import ForecastTables, has_other_columns
from peoplecli.model.card import Card
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema

_FEWEST_ROWS = 30
_LARGEST_SHARE = 3
# The share of a forecast's squared error that is taken to lie in its row, and not in its level.
_OF_ROWS = 0.7


class SeriesOffset(Offset):
    """Leaves the learners each row's ratio to the usual value of its series and date."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.tables = ForecastTables(schema) if schema.frequency else LevelsAndSeasons(schema)

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        """The learners keep the key beside other columns, whose effects may differ by series."""
        if schema.frequency and has_other_columns(schema):
            return [str(schema.time)]
        return [*schema.series, str(schema.time)] if schema.is_series else []

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        # It needs SciPy, which is slow to import, and which a saved model does without.
        from peoplecli.learning.offsets.series.fit import fit_series

        self._fitted = fit_series(schema, examples, config)
        self.tables = self._fitted.tables
        self.notes = self._fitted.notes
        return self._fitted.adjustment

    def calibrate(self, rows: Integers, outputs: Floats) -> None:
        """The backtest allowed for other columns by a regression. The learners may err less."""
        ratios, regressed = self._fitted.ratios[:, rows]
        weights = self._fitted.adjustment.weights[rows]
        if np.count_nonzero(weights) >= _FEWEST_ROWS and (
            before := weights @ abs(ratios - regressed)
        ):
            share = min(weights @ abs(ratios - outputs[:, 0]) / before, _LARGEST_SHARE)
            tables = self._fitted.tables
            tables.spreads = tables.spreads * math.sqrt(1 + _OF_ROWS * (share**2 - 1))

    def recorded_in(self, card: Card) -> Card:
        schema = replace(
            card.schema, target=replace(card.schema.target, ranges=self._fitted.ranges)
        )
        return replace(card, schema=schema, outlook=self._fitted.outlook)

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """No ratio is negative, and a negative one would turn a promised direction around."""
        return self.tables.forward(numbers, codes, outputs.clamp(min=0))
