"""The series offset of format 3, kept so that its models score as they did."""

import torch
from torch import Tensor, nn

from peoplecli.forecasting.calendar import DAY, FARTHEST, month_number, year_and_day
from peoplecli.forecasting.layer import cells, floor
from peoplecli.forecasting.slopes import Slopes
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN
from peoplecli.tensors import KeyLookup

# Intervals stop widening at this many times the length of the history.
_FARTHEST_AHEAD = 10
_LEAST_LEAN = 0.125


class LevelsAndSeasons(nn.Module):
    """A forecast is a series' floor, plus its level times its seasonal indices and `Slopes`.

    Line 0 of each table is pooled over the series, for a new one.

    Attributes:
        floors: `[lines]`. They are 0, except in a series that has been negative.
        levels: `[lines, stretches + 1]`: in each stretch of the history, and last at its end.
        seasons: `[lines, slots]`: the indices of each cycle in turn.
        errors: `[lines]`: the likely error one period ahead, as a share of the forecast.
        ends: `[lines]`: the last period with a row, counted from the history's first.
        cycles: `[cycles, 3]`: each one's length, whether it is the year's, and its first slot.
        period: Where period 0 starts, its length, and whether both are in calendar months.
        span: The history's first period, and its length.
        growth: What each further period ahead adds to the squared error, as a share of the first's.
        lean: The standard score of the predicted quantile, or 0 for the mean.
    """

    floors: Tensor
    levels: Tensor
    seasons: Tensor
    errors: Tensor
    ends: Tensor
    cycles: Tensor
    period: Tensor
    span: Tensor
    growth: Tensor
    lean: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._key_columns = schema.key_digits
        self._time = schema.place(str(schema.time))
        self.lookup = KeyLookup()
        self.slopes = Slopes()
        for name in LevelsAndSeasons.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def forward(self, numbers: Tensor, codes: Tensor, learnt: Tensor) -> tuple[Tensor, Tensor]:
        """As `ForecastTables`. A row with no date gets the latest level, with no season."""
        keys = codes[0].long() * 0
        for at, base in self._key_columns:
            keys = keys * base + (codes[at].long() - UNSEEN)
        lines = self.lookup(keys)
        undated = numbers[self._time].isnan()
        index = self._index(numbers[self._time].masked_fill(undated, 0))

        # As floats, whose clipping every runtime has.
        periods = (index - self.span[0]).double()
        n_periods = self.span[1].double()
        distances = (periods - self.ends[lines]).masked_fill(undated, 1)
        n_stretches = self.levels.shape[1] - 1
        stretches = (periods.clamp(min=0) * n_stretches / n_periods).clamp(max=n_stretches).long()
        levels = cells(self.levels, lines, stretches.masked_fill(distances > 0, n_stretches))
        seasons = self._seasons(lines, index).masked_fill(undated, 1)

        distances = distances.clamp(min=1).minimum(_FARTHEST_AHEAD * n_periods)
        errors = self.errors[lines] * ((1 + self.growth * (distances - 1)) / seasons.sqrt()).sqrt()
        leaning = (1 + self.lean * errors).clamp(min=_LEAST_LEAN)
        factors = levels * seasons * leaning * self.slopes(numbers, lines)
        return self.floors[lines] + factors * learnt[0], factors * (errors / leaning) * learnt[1]

    def _index(self, times: Tensor) -> Tensor:
        """The period in which each time falls."""
        origin, step, in_months = self.period
        seconds = times.clamp(-FARTHEST, FARTHEST).long()
        ticks = torch.where(in_months > 0, month_number(seconds + DAY // 2).double(), times)
        return floor((ticks - origin) / step)

    def _seasons(self, lines: Tensor, index: Tensor) -> Tensor:
        """The product of the indices at these periods' slots."""
        origin, step, _ = self.period
        _, day = year_and_day(floor((origin + (index.double() + 0.5) * step) / DAY))
        product = torch.ones_like(index, dtype=torch.float64)
        for length, of_year, first in self.cycles:
            slots = torch.where(of_year > 0, day * length // 366, index % length)
            product = product * cells(self.seasons, lines, first + slots).double()
        return product
