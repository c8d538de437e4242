"""The forecaster as it is stored and exported: tables in which the graph looks each row up.

Row 0 of each table is the fallback for unseen series, and the known series follow it. Then come the
fallbacks for those with a known key. The names of the buffers are part of the file format.
"""

import torch
from torch import Tensor, nn

from peoplecli.forecasting.calendar import DAY, FARTHEST, month_number, year_and_day
from peoplecli.forecasting.effects import (
    Buffers,
    Events,
    Holidays,
    Slopes,
    holiday_frequency,
    table_cells,
)
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import UNSEEN
from peoplecli.tasks import Target
from peoplecli.tensors import KeyLookup

# Trends and spreads stop growing at this many times the length of the history.
_MAX_HISTORIES_AHEAD = 10
# In format 3, a predicted quantile is at least this share of the mean.
_MIN_QUANTILE_RATIO = 0.125


def other_columns(schema: Schema) -> list[str]:
    """The features other than the series, the time and the exposure."""
    return [column.name for column in schema.other_features if column.name != schema.exposure]


def has_other_columns(schema: Schema) -> bool:
    """Whether a forecaster leaves a network anything to learn from."""
    return bool(other_columns(schema))


def network_target(schema: Schema) -> Target:
    """The target that the network learns: a mean, if a forecaster's tables hold the quantile."""
    if schema.frequency and schema.target.statistic:
        return schema.target.with_objective("mse", None)
    return schema.target


class ForecastLayer(nn.Module):
    """The last step of a model of series. It is empty until its buffers are fitted or loaded."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.tables = ForecastTables(schema) if schema.frequency else Format3Tables(schema)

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

    def adjust(
        self, outputs: Tensor | None, numbers: Tensor, codes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The `[N]` predictions and spreads, from the `[2, N]` outputs of the network, if any."""
        # No true ratio is negative, and a negative one would reverse a monotone constraint.
        ratios = None if outputs is None else outputs.clamp(min=0)
        return self.tables.forward(numbers, codes, ratios)


class KeyFallback(Buffers):
    """Finds a table row for an unseen series, from those of its keys that are known.

    The first known key gives the row, and each later one scales it.

    Attributes:
        columns: `[key columns, 2]`: each one's place in `Rows.codes`, and where its code 0 lies.
        rows: `[codes]`: the table row of the series with that code, or 0.
        factors: `[codes]`: their size, beside others that share their earlier keys.
    """

    columns: Tensor
    rows: Tensor
    factors: Tensor

    def forward(self, codes: Tensor, series: Tensor) -> tuple[Tensor, Tensor]:
        """The `[N]` rows and factors. A known series keeps its row in `series`."""
        rows = series
        factors = torch.ones_like(series, dtype=torch.float64)
        for place, start in self.columns.tolist():
            cells = codes[place].long() + start
            has_row = rows.double() > 0
            factors = torch.where(has_row, factors * self.factors[cells], factors)
            rows = torch.where(has_row, rows, self.rows[cells])
        return rows, factors.masked_fill(series.double() > 0, 1)


class _SeriesTables(Buffers):
    """What the tables of every format share."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._key_format = schema.key_format
        self._time_place = schema.place(str(schema.time))
        self.lookup = KeyLookup()
        self.slopes = Slopes()

    def _find_series(self, codes: Tensor, periods: Tensor) -> Tensor:
        """Each row's position in the tables, by the key that `KeyFormat.encode` gives it."""
        keys = periods * 0
        for place, base in zip(self._key_format.places, self._key_format.bases, strict=True):
            keys = keys * base + (codes[place].long() - UNSEEN)
        series: Tensor = self.lookup(keys)
        return series


class ForecastTables(_SeriesTables):
    """Forecasts and spreads by series and periods ahead.

    Dates past the table repeat its last cycle, along its trend. So do those within the history, at
    the level of their time. A row with no date gets the next period's forecast.

    Attributes:
        floors: `[series]`: what forecasts are measured from. It is 0 unless a series was negative.
        scales: `[series]`: the unit of the forecasts and spreads.
        forecasts: `[series, periods]`, from the period after each series' end.
        spreads: The same shape: the mean sizes of their errors.
        past: `[series, stretches]`: the factor on the last cycle in each stretch of the history.
        ends: `[series]`: the last period with a row, counted from the history's first.
        span: The history's first period, its length, and the length of the last cycle.
        growth: The power of the distance by which a spread grows outside the table.
        trends: `[series]`: the change in a period, over the level at the table's end.
    """

    floors: Tensor
    scales: Tensor
    forecasts: Tensor
    spreads: Tensor
    past: Tensor
    ends: Tensor
    span: Tensor
    growth: Tensor
    trends: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        assert schema.frequency is not None
        self._frequency = schema.frequency
        self._has_other_columns = has_other_columns(schema)
        self.fallback = KeyFallback()
        self.events = Events()
        self.holidays = Holidays()

    def forward(
        self, numbers: Tensor, codes: Tensor, ratios: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The `[N]` predictions and spreads. `ratios[0]` is the network's factor on both."""
        undated = numbers[self._time_place].isnan()
        first, n_periods, cycle = self.span
        times = numbers[self._time_place].masked_fill(undated, 0)
        periods = self._period_index(times) - first
        series, key_factors = self.fallback(codes, self._find_series(codes, periods))
        ahead = (periods - self.ends[series]).masked_fill(undated, 1)

        # Compared and clipped as floats, which every runtime can do.
        distances = ahead.double()
        width = self.forecasts.shape[1]
        in_last_cycle = width - cycle + (ahead - 1 - width) % cycle
        columns = torch.where((distances > 0) & (distances <= width), ahead - 1, in_last_cycle)
        n_stretches = self.past.shape[1]
        stretches = (periods.double() * n_stretches / n_periods).clamp(0, n_stretches - 1).long()
        factors = table_cells(self.past, series, stretches).double().masked_fill(distances > 0, 1)
        factors = factors * self.scales[series] * self.slopes(numbers, series)
        factors = factors * self.events(numbers, codes, series)
        if self.holidays.patterns.numel():
            days = holiday_frequency(self._frequency).index_of_seconds(_floor(times))
            factors = factors * self.holidays(days, series).masked_fill(undated, 1)
        if self._has_other_columns:
            assert ratios is not None
            factors = factors * ratios[0]

        distances = distances.clamp(min=1)
        distances = distances.minimum(_MAX_HISTORIES_AHEAD * n_periods.double() + width)
        widening = (distances / (columns.double() + 1)) ** self.growth
        forecasts = table_cells(self.forecasts, series, columns).double()
        if len(self.trends):
            trends = self.trends[series]
            levels = (1 + trends * (distances - width)).clamp(min=0)
            repeated_levels = 1 + trends * (columns.double() + 1 - width)
            forecasts = torch.where(
                distances > width, forecasts * levels / repeated_levels, forecasts
            )
        predictions = self.floors[series] + factors * forecasts
        spreads = factors * widening * table_cells(self.spreads, series, columns).double()
        return key_factors * predictions, key_factors * spreads

    def _period_index(self, times: Tensor) -> Tensor:
        """As `Frequency.index`."""
        frequency = self._frequency
        if frequency.is_date:
            return frequency.index_of_seconds(_floor(times))
        origin, step = torch.tensor([frequency.origin, frequency.step], dtype=torch.float64)
        return _floor((times - origin) / step)


class Format3Tables(_SeriesTables):
    """The tables of format 3, kept so that its models score as they did.

    A forecast is a series' floor, plus its level times its seasonal indices and `Slopes`. A row
    with no date gets the latest level, with no season.

    Attributes:
        floors: `[series]`. They are 0, except in a series that has been negative.
        levels: `[series, stretches + 1]`: in each stretch of the history, and last at its end.
        seasons: `[series, slots]`: the indices of each cycle in turn.
        errors: `[series]`: the likely error one period ahead, as a share of the forecast.
        ends: `[series]`: the last period with a row, counted from the history's first.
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

    def forward(
        self, numbers: Tensor, codes: Tensor, ratios: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The `[N]` predictions and spreads. `ratios` has the network's factor on each."""
        assert ratios is not None
        undated = numbers[self._time_place].isnan()
        index = self._period_index(numbers[self._time_place].masked_fill(undated, 0))
        series = self._find_series(codes, index)

        # Clipped as floats, which every runtime can do.
        periods = (index - self.span[0]).double()
        n_periods = self.span[1].double()
        distances = (periods - self.ends[series]).masked_fill(undated, 1)
        n_stretches = self.levels.shape[1] - 1
        stretches = (periods.clamp(min=0) * n_stretches / n_periods).clamp(max=n_stretches).long()
        levels = table_cells(self.levels, series, stretches.masked_fill(distances > 0, n_stretches))
        seasons = self._seasonal_factors(series, index).masked_fill(undated, 1)

        distances = distances.clamp(min=1).minimum(_MAX_HISTORIES_AHEAD * n_periods)
        variance_growth = (1 + self.growth * (distances - 1)) / seasons.sqrt()
        errors = self.errors[series] * variance_growth.sqrt()
        quantile_ratios = (1 + self.lean * errors).clamp(min=_MIN_QUANTILE_RATIO)
        factors = levels * seasons * quantile_ratios * self.slopes(numbers, series)
        predictions = self.floors[series] + factors * ratios[0]
        return predictions, factors * (errors / quantile_ratios) * ratios[1]

    def _period_index(self, times: Tensor) -> Tensor:
        """The period in which each time falls."""
        origin, step, in_months = self.period
        seconds = times.clamp(-FARTHEST, FARTHEST).long()
        ticks = torch.where(in_months > 0, month_number(seconds + DAY // 2).double(), times)
        return _floor((ticks - origin) / step)

    def _seasonal_factors(self, series: Tensor, index: Tensor) -> Tensor:
        """The product of the indices at these periods' slots."""
        origin, step, _ = self.period
        _, day = year_and_day(_floor((origin + (index.double() + 0.5) * step) / DAY))
        product = torch.ones_like(index, dtype=torch.float64)
        for length, is_year, first_slot in self.cycles:
            slots = torch.where(is_year > 0, day * length // 366, index % length)
            product = product * table_cells(self.seasons, series, first_slot + slots).double()
        return product


def _floor(values: Tensor) -> Tensor:
    """Rounds down to bounded integers, without Floor, which older runtimes lack for float64."""
    values = values.clamp(-FARTHEST, FARTHEST)
    truncated = values.long()
    return truncated - (truncated.double() > values).long()
