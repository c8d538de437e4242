"""A date as its time, hour, weekday and season.

What happened at one time says little about a time that training never saw. So outside the
training period the time is masked, along with any cycle that the period did not repeat. Training
masks them on a share of its rows, which teaches the network what to predict without them.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats
from peoplecli.forecasting.calendar import DAY, WEEK, YEAR
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.encoders.base import Cells, ColumnEncoder, Encoded, Raw
from peoplecli.schema.schema import Schema

# The shortest periods from which the hour, the weekday and the season carry over to other times.
_REPEATED = (4 * DAY, 27 * DAY, 1.9 * YEAR)
_CYCLE_OF_PART = [0] * 4 + [1] * 7 + [2] * 4
_FARTHEST = 100_000 * 52 * WEEK  # A whole number of weeks, which keeps any date positive.
_ROWS_PER_SLOT = 8
_MOST_SLOTS = 10_000


class DateEncoder(ColumnEncoder):
    """Encodes dates, and knows the training period.

    For a network with bins, the period is also cut into slots to embed, of one day where rows are
    plenty. A number that rows were split by in time counts as a date with no cycles.
    """

    dates: Tensor
    start: Tensor
    end: Tensor
    repeats: Tensor
    varies: Tensor
    has_missing: Tensor
    origin: Tensor
    slot_seconds: Tensor
    n_slots: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        columns = schema.numbers
        self._has_slots = architecture.n_bins > 0
        is_date = [column.is_time for column in columns]
        self._in_seconds = [column.kind == "date" for column in columns if column.is_time]
        self.n_dates = n_dates = sum(is_date)
        self.register_buffer("dates", torch.from_numpy(np.flatnonzero(is_date)))
        for name in ("start", "end"):
            self.register_buffer(name, torch.zeros(n_dates, 1, dtype=torch.float64))
        for name in ("origin", "slot_seconds", "n_slots"):
            self.register_buffer(name, torch.ones(n_dates, 1, dtype=torch.int64))
        self.register_buffer("has_missing", torch.zeros(n_dates, 1, dtype=torch.float32))
        for name in ("repeats", "varies"):
            parts = torch.ones(len(_CYCLE_OF_PART), n_dates, 1, dtype=torch.float32)
            self.register_buffer(name, parts)

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return any(column.is_time for column in schema.numbers)

    @property
    def n_indicators(self) -> int:
        return self.n_dates * (len(_CYCLE_OF_PART) + 2)

    @property
    def slot_counts(self) -> list[int]:
        return self.n_slots[:, 0].tolist() if self._has_slots else []

    def derive(self, raw: Raw) -> Sequence[Tensor]:
        blocks = (raw._replace(numbers=each) for each in raw.numbers.split(1 << 16, dim=1))
        return [torch.cat([torch.cat(self(block, ()).derived) for block in blocks], dim=1)]

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        for at, dates in enumerate(raw.numbers[self.dates].numpy()):
            self.has_missing[at] = float(np.isnan(dates).any())
            farthest = _FARTHEST if self._in_seconds[at] else 1e300
            dates = _without_placeholders(dates[~np.isnan(dates)].clip(-farthest, farthest))
            # Rows drawn from the same period can fall just past the first and last of ours.
            margin = float(np.ptp(dates)) * min(5 / len(dates), 0.02)
            self.start[at] = float(dates.min()) - margin
            self.end[at] = float(dates.max()) + margin
            if self._in_seconds[at]:
                self._fit_cycles_and_slots(at, dates)
            else:  # No cycles, and one slot for all time.
                self.repeats[:, at] = self.varies[:, at] = self.origin[at] = 0
                self.slot_seconds[at] = 4 * _FARTHEST
                self.n_slots[at] = 2

    def _fit_cycles_and_slots(self, at: int, dates: Floats) -> None:
        span = float(np.ptp(dates))
        start = float(self.start[at])
        end = float(self.end[at])
        self.repeats[:, at, 0] = torch.tensor([span >= _REPEATED[c] for c in _CYCLE_OF_PART])
        seconds = torch.from_numpy(dates[:: len(dates) // 50_000 + 1]).long() + _FARTHEST
        parts = _cycles(seconds[None])
        self.varies[:, at] = parts.amax(2) > parts.amin(2)
        n_slots = np.clip(len(dates) // _ROWS_PER_SLOT, 1, _MOST_SLOTS)
        slot = DAY * max(math.ceil(span / DAY / n_slots), 1)
        origin = int(start // DAY) * DAY
        self.origin[at] = origin + _FARTHEST
        self.slot_seconds[at] = slot
        self.n_slots[at] = int(end + 1 - origin) // slot + 2

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        dates = raw.numbers.index_select(0, self.dates)
        missing = dates.isnan()
        nan = self.start * math.nan
        inside = (dates >= self.start) & (dates <= self.end)
        inside = inside if raw.masked is None else inside & ~raw.masked
        bound = self.start * 0 + _FARTHEST
        seconds = torch.where(missing, bound, dates).maximum(-bound).minimum(bound).long()
        seconds = seconds + _FARTHEST
        shown = self.repeats.maximum(inside.float()) * (~missing).float() * self.varies
        hours = torch.where(shown[1] > 0, (seconds % DAY).double(), nan)
        cycles = (_cycles(seconds) * shown).flatten(0, 1)
        slots = (seconds - self.origin).div(self.slot_seconds, rounding_mode="floor") + 1
        return Encoded(
            indicators=[cycles, (~inside).float(), missing.float() * self.has_missing],
            slots=[slots * inside.long()] if self._has_slots else [],
            derived=[torch.where(inside, dates, nan), hours],
        )

    def masking_chances(self, numbers: Floats) -> Floats:
        """Each training row's relative chance of having its time masked. They average about 1.

        Where the season stays on show, rows near the period's ends are seldom chosen. A steady
        trend would otherwise pass for a season that rises from the first month to the twelfth.
        """
        start = self.start.numpy()
        end = self.end.numpy()
        across = (numbers[self.dates.numpy()].clip(start, end) - start) / (end - start + 1)
        tapered = 2 * np.sin(np.pi * np.nan_to_num(across, nan=0.25)) ** 2
        chances: Floats = np.where(self.repeats[-1].numpy(), tapered, 1.0).mean(axis=0)
        return chances


def _cycles(seconds: Tensor) -> Tensor:
    """`[dates, N]` to `[parts, dates, N]`: two harmonics of the day and year, and the weekday."""
    day, year = ((seconds % period).float() * (2 * math.pi / period) for period in (DAY, YEAR))
    weekday = (seconds % WEEK).div(DAY, rounding_mode="floor")
    one_hot = (weekday == torch.arange(7)[:, None, None]).float()
    return torch.cat([_harmonics(day), one_hot, _harmonics(year)])


def _harmonics(angle: Tensor) -> Tensor:
    return torch.stack([angle.sin(), angle.cos(), (2 * angle).sin(), (2 * angle).cos()]) * 0.7


def _without_placeholders(dates: Floats) -> Floats:
    """A stray 1900-01-01 or 9999-12-31 must not stretch the period."""
    first, last = np.quantile(dates, [0.01, 0.99], method="nearest")
    reach = (last - first) / 2
    return np.extract((dates >= first - reach) & (dates <= last + reach), dates)
