"""The series' levels and seasons, behind the interface of an offset."""

from torch import Tensor

from peoplecli.config import DEFAULT_HOLDOUT, Config
from peoplecli.learning.offsets.base import Adjustment, Offset
from peoplecli.learning.offsets.series.tables import SeriesTables
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


class SeriesOffset(Offset):
    """Leaves the learners each row's ratio to the forecast of its series and date."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.tables = SeriesTables(schema)

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        return [*schema.series, str(schema.time)] if schema.series else []

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        # It needs SciPy, which is slow to import, and which a saved model does without.
        from peoplecli.learning.offsets.series.fit import fit_series

        share = config.holdout or DEFAULT_HOLDOUT
        self.tables, adjustment = fit_series(schema, examples, share, config.quantile)
        return adjustment

    def forward(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.tables.forward(numbers, codes)

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """No ratio is negative, and a negative one would turn a promised direction around."""
        return super().adjust(outputs.clamp(min=0), numbers, codes)
