"""The stored effects on each series: of numbers, of flags and categories, and of holidays.

The names of the buffers are part of the file format. A table row is as in `layer.ForecastTables`.
"""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from peoplecli.arrays import Array
from peoplecli.forecasting.calendar import DAY, HOUR, Frequency

MAX_LOG_SLOPE_EFFECT = 4.0
MAX_LOG_EVENT_EFFECT = 7.0
N_FLAG_CODES = 3


class Buffers(nn.Module):
    """A module whose annotations name its buffers. They are empty until filled or loaded."""

    def __init__(self) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            self.register_buffer(name, torch.zeros(0))

    def fill(self, buffers: Mapping[str, Array]) -> Self:
        for name, values in buffers.items():
            setattr(self, name, torch.from_numpy(values).contiguous())
        return self


class Slopes(Buffers):
    """How numbers, such as a price, scale a series as they depart from their means in it.

    A network would find a dear product hard to tell from a raised price. The effect is
    `exp(slopes @ (x - centres))`, where x is the logarithm of a number that is always positive,
    and otherwise the number over its largest size. A missing number has no effect.

    Attributes:
        columns: `[columns]`: their places in `Rows.numbers`.
        low: `[columns, 1]`: numbers are clipped to this and to `high`.
        centres: `[columns, table rows]`: the means of x.
        slopes: The same shape or, before format 5, `[columns]`.
    """

    columns: Tensor
    low: Tensor
    high: Tensor
    centres: Tensor
    slopes: Tensor

    def forward(self, numbers: Tensor, series: Tensor) -> Tensor:
        """The `[N]` effects. `series` has each row's position in the tables."""
        if not len(self.columns):
            return torch.ones_like(series, dtype=torch.float64)
        departures = self.transform(numbers) - self.centres.index_select(1, series)
        missing = numbers.index_select(0, self.columns).isnan()
        is_shared = self.slopes.ndim == 1
        slopes = self.slopes[:, None] if is_shared else self.slopes.index_select(1, series)
        log_effects = (departures.masked_fill(missing, 0) * slopes).sum(0)
        return log_effects.clamp(-MAX_LOG_SLOPE_EFFECT, MAX_LOG_SLOPE_EFFECT).exp()

    def transform(self, numbers: Tensor) -> Tensor:
        """`[columns, N]`: x."""
        values = numbers.index_select(0, self.columns).maximum(self.low).minimum(self.high)
        size = self.high.abs().maximum(self.low.abs()) + (self.low == self.high).double()
        return torch.where(self.low > 0, values.abs().log(), values / size)


class Events(Buffers):
    """How flags and categories, such as a promotion, scale each series.

    Attributes:
        flags: `[flags, 2]`: each one's place in `Rows.numbers`, and where its code 0 lies.
        thresholds: `[flags]`, for `flag_codes`.
        categories: `[categories, 2]`: the same, with places in `Rows.codes`.
        terms: `[codes]`: each code's column in `log_effects`. Column 0 is all zeros.
        log_effects: `[table rows, 1 + terms]`.
    """

    flags: Tensor
    thresholds: Tensor
    categories: Tensor
    terms: Tensor
    log_effects: Tensor

    def forward(self, numbers: Tensor, codes: Tensor, series: Tensor) -> Tensor:
        """The `[N]` effects."""
        cells = [codes[place].long() + start for place, start in self.categories.tolist()]
        for (place, start), threshold in zip(self.flags.tolist(), self.thresholds, strict=True):
            cells.append(flag_codes(numbers[place], threshold) + start)
        total = torch.zeros_like(series, dtype=torch.float64)
        for column in cells:
            total = total + table_cells(self.log_effects, series, self.terms[column]).double()
        return total.clamp(-MAX_LOG_EVENT_EFFECT, MAX_LOG_EVENT_EFFECT).exp()


class Holidays(Buffers):
    """How holidays scale each series. Dates outside the calendar have none.

    Attributes:
        first: The calendar's first period, by the index of `holiday_frequency`.
        calendar: `[periods]`: each one's row in `patterns`. Both ends are 0, which is all zeros.
        patterns: `[patterns, terms]`.
        log_effects: `[table rows, terms]`.
    """

    first: Tensor
    calendar: Tensor
    patterns: Tensor
    log_effects: Tensor

    def forward(self, periods: Tensor, series: Tensor) -> Tensor:
        """The `[N]` effects."""
        positions = (periods - self.first).double().clamp(0, len(self.calendar) - 1).long()
        terms = self.patterns.index_select(0, self.calendar[positions].long())
        total = (terms.double() * self.log_effects.index_select(0, series).double()).sum(1)
        return total.clamp(-MAX_LOG_EVENT_EFFECT, MAX_LOG_EVENT_EFFECT).exp()


def holiday_frequency(frequency: Frequency) -> Frequency:
    """The periods of a calendar of holidays: the series' own, or else eighths of a day."""
    return frequency if frequency.step >= DAY else Frequency(3 * HOUR, 0)


def flag_codes(numbers: Tensor, threshold: Tensor) -> Tensor:
    """0 for a missing number, 1 for one up to the threshold, and 2 for one above it."""
    return (numbers <= threshold).long() + 2 * (numbers > threshold).long()


def table_cells(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`table[rows, columns]`, as one gather."""
    return table.flatten().index_select(0, rows * table.shape[1] + columns)
