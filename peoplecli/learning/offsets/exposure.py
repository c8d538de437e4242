"""An exposure, such as years insured, to which a prediction is exactly proportional."""

import numpy as np
import torch
from torch import Tensor

from peoplecli.config import Config
from peoplecli.learning.offsets.base import Adjustment, Offset
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Regression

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
