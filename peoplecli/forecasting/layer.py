"""The forecaster as it is stored and exported: tables that the graph looks a row up in."""

import torch
from torch import Tensor, nn

from peoplecli.forecasting.calendar import FARTHEST
from peoplecli.forecasting.slopes import Slopes
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN
from peoplecli.tensors import KeyLookup

# Spreads stop growing at this many times the length of the history.
_FARTHEST_AHEAD = 10


class ForecastTables(nn.Module):
    """Forecasts and spreads by series and periods ahead. Line 0 is pooled, for a new series.

    Dates past the table repeat its last cycle. So do those within the history, scaled to the level
    of their time. A row with no date gets the next period's forecast.

    Attributes:
        floors: `[lines]`: what forecasts are measured from. It is 0 unless a series was negative.
        scales: `[lines]`: the unit of the forecasts and spreads.
        forecasts: `[lines, periods]`, from the period after each series' end.
        spreads: The same shape: the mean sizes of their errors.
        past: `[lines, stretches]`: the factor on the last cycle in each stretch of the history.
        ends: `[lines]`: the last period with a row, counted from the history's first.
        span: The history's first period, its length, and the length of the last cycle.
        growth: The power of the distance by which a spread grows outside the table.
    """

    floors: Tensor
    scales: Tensor
    forecasts: Tensor
    spreads: Tensor
    past: Tensor
    ends: Tensor
    span: Tensor
    growth: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        assert schema.frequency is not None
        self._frequency = schema.frequency
        self._key_digits = schema.key_digits
        self._time = schema.place(str(schema.time))
        self._has_columns = has_other_columns(schema)
        self.lookup = KeyLookup()
        self.slopes = Slopes()
        for name in ForecastTables.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def forward(self, numbers: Tensor, codes: Tensor, learnt: Tensor) -> tuple[Tensor, Tensor]:
        """The predictions and spreads. `learnt[0]` is the learners' factor on the forecast."""
        undated = numbers[self._time].isnan()
        first, n_periods, cycle = self.span
        periods = self._index(numbers[self._time].masked_fill(undated, 0)) - first
        keys = periods * 0
        for at, base in self._key_digits:
            keys = keys * base + (codes[at].long() - UNSEEN)
        lines = self.lookup(keys)
        ahead = (periods - self.ends[lines]).masked_fill(undated, 1)

        # Compared and clipped as floats, which every runtime can do.
        distances = ahead.double()
        width = self.forecasts.shape[1]
        repeated = width - cycle + (ahead - 1 - width) % cycle
        columns = torch.where((distances > 0) & (distances <= width), ahead - 1, repeated)
        n_stretches = self.past.shape[1]
        stretches = (periods.double() * n_stretches / n_periods).clamp(0, n_stretches - 1).long()
        factors = cells(self.past, lines, stretches).double().masked_fill(distances > 0, 1)
        factors = factors * self.scales[lines] * self.slopes(numbers, lines)
        if self._has_columns:
            factors = factors * learnt[0]

        distances = distances.clamp(min=1).minimum(_FARTHEST_AHEAD * n_periods.double() + width)
        widening = (distances / (columns.double() + 1)) ** self.growth
        predictions = self.floors[lines] + factors * cells(self.forecasts, lines, columns).double()
        return predictions, factors * widening * cells(self.spreads, lines, columns).double()

    def _index(self, times: Tensor) -> Tensor:
        """As `Frequency.index`."""
        frequency = self._frequency
        if frequency.is_date:
            return frequency.count(floor(times))
        origin, step = torch.tensor([frequency.origin, frequency.step], dtype=torch.float64)
        return floor((times - origin) / step)


def has_other_columns(schema: Schema) -> bool:
    """Whether anything but its series, time and exposure bears on a row's forecast."""
    taken = {schema.time, schema.exposure, *schema.series}
    return any(column.name not in taken for column in schema.features)


def floor(values: Tensor) -> Tensor:
    """Within bounds, and without Floor, which older runtimes lack for float64."""
    values = values.clamp(-FARTHEST, FARTHEST)
    whole = values.long()
    return whole - (whole.double() > values).long()


def cells(table: Tensor, lines: Tensor, columns: Tensor) -> Tensor:
    return table.flatten().index_select(0, lines * table.shape[1] + columns)
