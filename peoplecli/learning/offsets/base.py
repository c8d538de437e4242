"""The interface of an offset: a known part of a prediction, which no learner has to learn."""

from typing import NamedTuple

from torch import Tensor, nn

from peoplecli.arrays import Floats, Integers
from peoplecli.config import Config
from peoplecli.events import Note
from peoplecli.model.card import Card
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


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
