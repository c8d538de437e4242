"""The forecaster as it is stored and exported: tables that the graph looks a row up in."""

import torch
from torch import Tensor, nn

from peoplecli.forecasting.calendar import DAY, FARTHEST, month_number, year_and_day
from peoplecli.forecasting.slopes import Slopes
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN
from peoplecli.tasks import Regression, Target
from peoplecli.tensors import KeyLookup

# Spreads stop growing at this many times the length of the history.
_FARTHEST_AHEAD = 10


class ForecastLayer(nn.Module):
    """The last step of a model of series. It is empty until its buffers are fitted or loaded."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.tables = ForecastTables(schema) if schema.frequency else LevelsAndSeasons(schema)

    @staticmethod
    def columns(schema: Schema) -> list[str]:
        """The columns that it keeps from the network. With none, the model needs no such layer.

        Beside other columns the network keeps the key, as their effects may differ by series.
        """
        if not schema.is_series:
            return []
        if schema.frequency and has_other_columns(schema):
            return [str(schema.time)]
        return [*schema.series, str(schema.time)]

    def adjust(self, outputs: Tensor, numbers: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The `[N]` predictions and spreads, from the network's `[2, N]` outputs."""
        # No true ratio is negative, and a negative one would reverse a monotone constraint.
        return self.tables.forward(numbers, codes, outputs.clamp(min=0))


def network_target(schema: Schema) -> Target:
    """The target that the network learns. Under a forecaster, whose tables hold any quantile, it
    learns a mean."""
    target = schema.target
    if schema.frequency and isinstance(target, Regression) and not target.objective.predicts_mean:
        return target.with_objective("mse", None)
    return target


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
