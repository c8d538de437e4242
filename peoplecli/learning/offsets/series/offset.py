"""The series' levels and seasons, behind the interface of an offset."""

from torch import Tensor

from peoplecli.config import DEFAULT_HOLDOUT, Config
from peoplecli.learning.offsets.base import Adjustment, Offset
from peoplecli.learning.offsets.series import module
from peoplecli.learning.offsets.series.fit import fit_series
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema


class SeriesOffset(Offset):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.tables = module.SeriesOffset(schema)

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        return [*schema.series, str(schema.time)] if schema.series else []

    def fit(self, schema: Schema, examples: Examples, config: Config) -> Adjustment:
        share = config.holdout or DEFAULT_HOLDOUT
        self.tables, shift, factor, _, weights = fit_series(
            schema, examples, share, config.quantile
        )
        return Adjustment(shift, factor, weights)

    def forward(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.tables.forward(numbers, codes)
