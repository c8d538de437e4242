"""What is known of a prediction before any learner sees a row, with a file for each kind."""

import math
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.forecasting.format3 import LevelsAndSeasons
from peoplecli.forecasting.layer import ForecastTables, has_other_columns
from peoplecli.model.card import Card
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression


class Adjustment(NamedTuple):
    """What an offset was for each training row, and what it multiplies the row's weight by."""

    shift: Floats
    factor: Floats
    weights: Floats


class Offset(nn.Module):
    """Makes a prediction `shift + factor * learnt`. All that it learns is in its buffers.

    `forward` maps raw numbers and codes to float64 `[N]` shifts, factors, and widenings of the
    likely error. A fit leaves its `notes` for the user.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.notes: list[Note] = []

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        """The columns that it keeps from the learners. With none, it is not needed."""
        raise NotImplementedError

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        raise NotImplementedError

    def calibrate(self, rows: Integers, outputs: Floats) -> None:
        """Takes account of the learners' `[N, 2]` outputs for these rows, made out of fold."""

    def recorded_in(self, card: Card) -> Card:
        """The card, with whatever the fit has learnt that is used outside the graph."""
        return card

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """A regression's `[2, N]` outputs as the prediction and the likely error, each `[N]`."""
        shift, factor, widening = self(numbers, codes)
        return shift + factor * outputs[0], factor * widening * outputs[1]


_MOST = 2.0**40  # Times the usual exposure. It keeps every prediction finite.


class ExposureOffset(Offset):
    """Multiplies a rate by the exposure. A missing or negative one, in a bare runtime, gives 0."""

    usual: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._at = schema.place(str(schema.exposure))
        self.register_buffer("usual", torch.ones((), dtype=torch.float64))

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        return [] if schema.exposure is None else [schema.exposure]

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        assert isinstance(schema.target, Regression)
        exposures = examples.rows.numbers[self._at]
        self.usual = torch.tensor(exposures.mean())
        _, weights = schema.target.objective.as_rates(exposures, None, exposures)
        return Adjustment(np.zeros(len(exposures)), exposures, weights)

    def forward(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        given = numbers[self._at]
        zero = self.usual * 0
        exposures = torch.where(given > zero, given, zero).minimum(self.usual * _MOST)
        # The noise in a total grows with the root of its exposure.
        widening = (self.usual / exposures.maximum(self.usual / 1024)).sqrt()
        return exposures * 0, exposures, widening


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
        from peoplecli.forecasting.fit import fit_series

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
        schema = msgspec.structs.replace(
            card.schema,
            target=msgspec.structs.replace(card.schema.target, ranges=self._fitted.ranges),
        )
        return msgspec.structs.replace(card, schema=schema, outlook=self._fitted.outlook)

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """No ratio is negative, and a negative one would turn a promised direction around."""
        return self.tables.forward(numbers, codes, outputs.clamp(min=0))


# From the learners' output outwards.
OFFSETS: dict[str, type[Offset]] = {"series": SeriesOffset, "exposure": ExposureOffset}


def offsets_for(schema: Schema) -> dict[str, Offset]:
    return {name: kind(schema) for name, kind in OFFSETS.items() if kind.columns(schema)}


def learnt_schema(schema: Schema) -> Schema:
    """The schema of the columns that the offsets leave to the learners."""
    taken = {name for kind in OFFSETS.values() for name in kind.columns(schema)}
    features = [column for column in schema.features if column.name not in taken]
    target = schema.target
    if schema.frequency and isinstance(target, Regression) and not target.objective.predicts_mean:
        target = target.with_objective("mse", None)  # The forecaster's table holds the quantile.
    return msgspec.structs.replace(schema, features=features, target=target)


def fit_offsets(
    schema: Schema, examples: Examples, config: Config
) -> tuple[dict[str, Offset], Examples]:
    """The fitted offsets, and the columns, targets and weights that they leave to the learners."""
    offsets = offsets_for(schema)
    targets = examples.targets
    weights = examples.weights
    if not offsets:
        return offsets, examples
    for offset in reversed(offsets.values()):
        shift, factor, more = offset.fit(schema, examples, config)
        targets = (targets - shift) / factor
        weights = more if weights is None else weights * more
    assert weights is not None
    learnt = learnt_schema(schema)
    columns = dict(zip((c.name for c in schema.in_row_order), examples.rows.columns, strict=True))
    rows = learnt.rows([columns[column.name] for column in learnt.in_row_order], len(examples))
    weights = weights if weights.any() else np.ones(len(examples))
    return offsets, replace(examples, rows=rows, targets=targets, weights=weights)
