"""`--exposure`: the network learns a rate, and each prediction is that rate times the exposure."""

from typing import Self

import torch
from torch import Tensor, nn

from peoplecli.arrays import Floats
from peoplecli.schema.schema import Schema

# Limits, as multiples of the mean exposure, that keep every prediction and spread finite.
_MAX_EXPOSURE_RATIO = 2.0**40
_MIN_EXPOSURE_RATIO = 2.0**-10


class Exposure(nn.Module):
    """Multiplies a rate by the exposure. A missing or negative one, in a bare runtime, gives 0."""

    usual: Tensor  # The mean exposure of the training rows.

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._column = schema.place(str(schema.exposure))
        self.register_buffer("usual", torch.ones((), dtype=torch.float64))

    @classmethod
    def fit(cls, schema: Schema, exposures: Floats) -> Self:
        module = cls(schema)
        module.usual = torch.tensor(exposures.mean())
        return module

    def forward(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        """`[2, N]` rates and their spreads to `[2, N]` totals and their spreads."""
        given = numbers[self._column]
        zero = self.usual * 0
        exposures = torch.where(given > zero, given, zero)
        exposures = exposures.minimum(self.usual * _MAX_EXPOSURE_RATIO)
        # The noise in a total grows with the square root of its exposure.
        widening = (self.usual / exposures.maximum(self.usual * _MIN_EXPOSURE_RATIO)).sqrt()
        # Adding 0.0 turns the -0.0 of a negative rate and no exposure into 0.0.
        totals = exposures * 0 + exposures * outputs[0]
        return torch.stack([totals, exposures * widening * outputs[1]])
