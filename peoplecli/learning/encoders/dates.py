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

# The shortest training period from which each cycle carries over to other times.
_MIN_SPANS = {"day": 4 * DAY, "week": 27 * DAY, "year": 1.9 * YEAR}
# The cycle of each feature that `_cycles` returns.
_CYCLE_OF_PART = ["day"] * 4 + ["week"] * 7 + ["year"] * 4
HARMONIC_SCALE = 0.7

_FARTHEST = 100_000 * 52 * WEEK  # Added to make any date positive. Whole weeks keep the weekday.
_MAX_NUMBER = 1e300
_ROWS_PER_SLOT = 8
_MAX_SLOTS = 10_000
# Other rows from the same period can fall just outside ours, so it gets a margin at each end.
_MARGIN_GAPS = 5  # Times the mean gap between rows.
_MAX_MARGIN_SHARE = 0.02


class DateEncoder(ColumnEncoder):
    """Encodes dates, and knows the training period.

    For a network with bins, the period is also cut into slots to embed, of one day where rows are
    plenty. Slot 0 is for any time outside it. A number that rows were split by in time counts as a
    date with no cycles.
    """

    dates: Tensor  # the indices of the date columns among the numbers
    # Each of these is [dates, 1].
    start: Tensor
    end: Tensor
    has_missing: Tensor
    origin: Tensor  # the start of slot 1, plus _FARTHEST
    slot_seconds: Tensor
    n_slots: Tensor
    # Each of these is [cycle features, dates, 1], and holds 0 or 1.
    repeats: Tensor  # whether the period is long enough for the feature's cycle to carry over
    varies: Tensor  # whether the feature varies in training

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        is_date = [column.is_time for column in schema.numbers]
        n_dates = sum(is_date)
        self.n_dates = n_dates
        self._has_slots = architecture.n_bins > 0
        self._in_seconds = [column.kind == "date" for column in schema.numbers if column.is_time]
        self.register_buffer("dates", torch.from_numpy(np.flatnonzero(is_date)))
        for name in ("start", "end"):
            self.register_buffer(name, torch.zeros(n_dates, 1, dtype=torch.float64))
        for name in ("origin", "slot_seconds", "n_slots"):
            self.register_buffer(name, torch.ones(n_dates, 1, dtype=torch.int64))
        self.register_buffer("has_missing", torch.zeros(n_dates, 1, dtype=torch.float32))
        for name in ("repeats", "varies"):
            flags = torch.ones(len(_CYCLE_OF_PART), n_dates, 1, dtype=torch.float32)
            self.register_buffer(name, flags)

    @staticmethod
    def is_needed(schema: Schema) -> bool:
        return any(column.is_time for column in schema.numbers)

    @property
    def n_indicators(self) -> int:
        """For each date: the cycles' features, a flag for masked, and a flag for missing."""
        return self.n_dates * (len(_CYCLE_OF_PART) + 2)

    @property
    def slot_counts(self) -> list[int]:
        return self.n_slots[:, 0].tolist() if self._has_slots else []

    def derive(self, raw: Raw) -> Sequence[Tensor]:
        blocks = []
        for numbers in raw.numbers.split(1 << 16, dim=1):
            encoded = self.forward(raw._replace(numbers=numbers), ())
            blocks.append(torch.cat(list(encoded.derived)))
        return [torch.cat(blocks, dim=1)]

    def fit(self, raw: Raw, derived: Sequence[Tensor], texts: Sequence[Cells]) -> None:
        for column, values in enumerate(raw.numbers[self.dates].numpy()):
            is_missing = np.isnan(values)
            self.has_missing[column] = float(is_missing.any())
            limit = _FARTHEST if self._in_seconds[column] else _MAX_NUMBER
            dates = _without_placeholders(values[~is_missing].clip(-limit, limit))
            margin = float(np.ptp(dates)) * min(_MARGIN_GAPS / len(dates), _MAX_MARGIN_SHARE)
            self.start[column] = float(dates.min()) - margin
            self.end[column] = float(dates.max()) + margin
            if self._in_seconds[column]:
                self._fit_cycles(column, dates)
                self._fit_slots(column, dates)
            else:  # No cycles, and one slot for the whole period.
                self.repeats[:, column] = 0
                self.varies[:, column] = 0
                self.origin[column] = 0
                self.slot_seconds[column] = 4 * _FARTHEST
                self.n_slots[column] = 2

    def _fit_cycles(self, column: int, dates: Floats) -> None:
        span = float(np.ptp(dates))
        repeats = [span >= _MIN_SPANS[cycle] for cycle in _CYCLE_OF_PART]
        self.repeats[:, column, 0] = torch.tensor(repeats)
        sample = dates[:: len(dates) // 50_000 + 1]
        seconds = torch.from_numpy(sample).long() + _FARTHEST
        features = _cycles(seconds[None])
        self.varies[:, column] = features.amax(2) > features.amin(2)

    def _fit_slots(self, column: int, dates: Floats) -> None:
        """Cuts the period into slots of a whole number of days, which start at midnight."""
        max_slots = np.clip(len(dates) // _ROWS_PER_SLOT, 1, _MAX_SLOTS)
        slot_days = max(math.ceil(float(np.ptp(dates)) / DAY / max_slots), 1)
        slot_seconds = slot_days * DAY
        origin = int(float(self.start[column]) // DAY) * DAY
        last_slot = int(float(self.end[column]) + 1 - origin) // slot_seconds + 1
        self.origin[column] = origin + _FARTHEST
        self.slot_seconds[column] = slot_seconds
        self.n_slots[column] = last_slot + 1

    def forward(self, raw: Raw, derived: Sequence[Tensor]) -> Encoded:
        """Derives two numbers from each date, its time and its time of day, or NaN if masked."""
        dates = raw.numbers.index_select(0, self.dates)
        missing = dates.isnan()
        # `nan` and `limit` are made from a buffer, so that an export keeps them in float64.
        nan = self.start * math.nan
        inside = (dates >= self.start) & (dates <= self.end)
        if raw.masked is not None:
            inside = inside & ~raw.masked
        limit = self.start * 0 + _FARTHEST
        seconds = torch.where(missing, limit, dates).maximum(-limit).minimum(limit).long()
        seconds = seconds + _FARTHEST

        # [cycle features, dates, N]: 1 where a feature is used, and 0 where it is masked.
        shown = self.repeats.maximum(inside.float()) * (~missing).float() * self.varies
        shows_time_of_day = shown[1] > 0  # Feature 1 is the day's first cosine.
        time_of_day = torch.where(shows_time_of_day, (seconds % DAY).double(), nan)
        cycles = (_cycles(seconds) * shown).flatten(0, 1)
        slots = (seconds - self.origin).div(self.slot_seconds, rounding_mode="floor") + 1
        return Encoded(
            indicators=[cycles, (~inside).float(), missing.float() * self.has_missing],
            slots=[slots * inside.long()] if self._has_slots else [],
            derived=[torch.where(inside, dates, nan), time_of_day],
        )

    def masking_chances(self, numbers: Floats) -> Floats:
        """Each training row's relative chance of having its time masked. They average about 1.

        If a masked row still shows its season, the chance is `2 sin(pi t)^2`, where t runs from 0
        to 1 over the period. Were rows near its ends chosen as often, a steady trend would be
        learnt as a season that rises from the first month to the twelfth.
        """
        start = self.start.numpy()
        end = self.end.numpy()
        t = (numbers[self.dates.numpy()].clip(start, end) - start) / (end - start + 1)
        t = np.nan_to_num(t, nan=0.25)  # A missing date gets a chance of 1.
        tapered = 2 * np.sin(np.pi * t) ** 2
        shows_season = self.repeats[-1].numpy()
        chances: Floats = np.where(shows_season, tapered, 1.0).mean(axis=0)
        return chances


def _cycles(seconds: Tensor) -> Tensor:
    """`[dates, N]` to `[15, dates, N]`: the day's harmonics, the weekday, the year's harmonics."""
    day_angle = (seconds % DAY).float() * (2 * math.pi / DAY)
    year_angle = (seconds % YEAR).float() * (2 * math.pi / YEAR)
    weekday = (seconds % WEEK).div(DAY, rounding_mode="floor")
    one_hot = (weekday == torch.arange(7)[:, None, None]).float()
    return torch.cat([_harmonics(day_angle), one_hot, _harmonics(year_angle)])


def _harmonics(angle: Tensor) -> Tensor:
    """The sine and cosine of the first two harmonics, along a new first axis."""
    waves = [angle.sin(), angle.cos(), (2 * angle).sin(), (2 * angle).cos()]
    return torch.stack(waves) * HARMONIC_SCALE


def _without_placeholders(dates: Floats) -> Floats:
    """Drops dates far from the middle 98%, such as a stray 1900-01-01 or 9999-12-31."""
    first, last = np.quantile(dates, [0.01, 0.99], method="nearest")
    margin = (last - first) / 2
    return np.extract((dates >= first - margin) & (dates <= last + margin), dates)
