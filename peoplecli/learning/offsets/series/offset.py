"""The forecaster, behind the interface of an offset."""

from msgspec.structs import replace
from torch import Tensor

from peoplecli.config import Config
from peoplecli.learning.offsets.base import Adjustment, Offset
from peoplecli.learning.offsets.series.format3 import LevelsAndSeasons
from peoplecli.learning.offsets.series.tables import ForecastTables
from peoplecli.model.card import Card
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


class SeriesOffset(Offset):
    """Leaves the learners each row's ratio to the usual value of its series and date."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.tables = ForecastTables(schema) if schema.frequency else LevelsAndSeasons(schema)

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        return [*schema.series, str(schema.time)] if schema.is_series else []

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        # It needs SciPy, which is slow to import, and which a saved model does without.
        from peoplecli.learning.offsets.series.fit import fit_series

        self.tables, adjustment, self._ranges, self._outlook, self.notes = fit_series(
            schema, examples, config
        )
        return adjustment

    def recorded_in(self, card: Card) -> Card:
        schema = replace(card.schema, target=replace(card.schema.target, ranges=self._ranges))
        return replace(card, schema=schema, outlook=self._outlook)

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """No ratio is negative, and a negative one would turn a promised direction around."""
        return self.tables.forward(numbers, codes, outputs.clamp(min=0))
