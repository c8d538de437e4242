"""The level at which training ended, which predictions for later dates keep.

Past the training period the time is masked, and a network falls back on the period's average. The
level is an exponentially weighted mean of what each stretch of time added to that average, since
any clear step. It is measured by running the model on training rows with later dates.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.criteria import Criterion, Level
from peoplecli.learning.encoders.dates import DateEncoder
from peoplecli.learning.lbfgs import minimise
from peoplecli.learning.offsets import learnt_schema
from peoplecli.learning.problem import TrainingSet
from peoplecli.learning.train import Trained
from peoplecli.schema.schema import Schema

_MOST_STRETCHES = 40
_ROWS_PER_STRETCH = 15
_HALF_LIVES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 1e6)  # In stretches.
_AHEAD = 0.2  # How far a backtest looks, as a share of the period.
_FEWEST_AFTER_STEP = 3
_FEWEST_TO_BACKTEST = 10
_CLEAR_STEP = 13.0  # A likelihood ratio that the best of 40 cuts reaches by chance once in 100.
_YEAR_OF_WEEKS = 52 * 7 * 86_400


def later_shifts(schema: Schema, numbers: Floats) -> Floats:
    """What to add to `[numbers, N]` for rows as they will come once the training period is over.

    A date moves by whole years of weeks, which keeps its hour and weekday. Under a split in time
    it moves only if it has been moving: a date of delivery does, and a date of birth does not.
    """
    shifts = np.zeros((len(numbers), 1))
    times = None if schema.time is None else numbers[schema.place(schema.time)]
    for at, column in enumerate(schema.numbers):
        is_moving = times is None or column.name == schema.time or _moves_with(numbers[at], times)
        if column.is_time and is_moving:
            shifts[at] = (2 * (column.high - column.low) // _YEAR_OF_WEEKS + 1) * _YEAR_OF_WEEKS
    return shifts


def _moves_with(dates: Floats, times: Floats) -> bool:
    """Whether most of the latest rows have dates that the earlier rows had hardly reached."""
    known = ~np.isnan(dates + times)
    ordered = dates[known][np.argsort(times[known])]
    earlier, latest = np.split(ordered, [round((1 - _AHEAD) * len(ordered))])
    return bool(len(latest) and np.median(latest) > np.quantile(earlier, 0.98))


def as_later(schema: Schema, trained: Trained, data: TrainingSet) -> TrainingSet:
    """Some of the training rows, with the dates that later rows will have."""
    shifts = torch.from_numpy(later_shifts(schema, trained.rows.numbers))
    return replace(data, raw=data.raw._replace(numbers=data.raw.numbers + shifts))


def fit_level(schema: Schema, trained: Trained, criterion: Criterion, data: TrainingSet) -> Level:
    learnt = learnt_schema(schema)
    name = str(schema.time)
    outputs = trained.predict(as_later(learnt, trained, data))
    times = data.raw.numbers[learnt.place(name)].numpy()
    stretches = torch.from_numpy(cut_into_stretches(times, _MOST_STRETCHES, _ROWS_PER_STRETCH))
    shifts, totals = _best_shifts(
        lambda shift: criterion.losses((outputs + shift)[None], data.targets[None])[0],
        outputs.new_zeros(len(outputs), int(stretches.max()) + 1),
        stretches,
        data.weights,
    )
    dates = data.encoder.part(DateEncoder)
    assert dates is not None
    level = Level(schema.place(name))
    level.end = dates.end[[c.name for c in learnt.numbers if c.is_time].index(name)]
    level.after = forecast_level(shifts, totals)
    level.within = torch.zeros_like(level.after)
    return level


def cut_into_stretches(times: Floats, most: int, fewest_rows: int) -> Integers:
    """Each row's stretch of time, from 0. Stretches hold about equal rows, and whole times."""
    n_stretches = np.clip(len(times) // fewest_rows, 1, most)
    ranks = np.searchsorted(np.sort(times), times)
    return np.unique(ranks * n_stretches // len(times), return_inverse=True)[1]


def _best_shifts(
    losses: Callable[[Tensor], Tensor], start: Tensor, stretches: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The `[outputs, stretches]` shifts with the least loss, and each stretch's weight."""
    totals = weights.new_zeros(start.shape[1]).index_add_(0, stretches, weights)
    shares = weights / totals.clamp(min=1e-9)[stretches]
    # The penalty keeps the shift finite in a stretch that has one class only.
    penalties = 0.05 / totals.clamp(min=1)

    def total(shifts: Tensor) -> Tensor:
        return losses(shifts[:, stretches]) @ shares + (shifts.square() * penalties).sum()

    return minimise(total, start, 40), totals


def forecast_level(shifts: Tensor, weights: Tensor) -> Tensor:
    """The `[outputs, 1]` shift for later dates, from those of the stretches and their weights."""
    start = _after_step(shifts)
    return _smoothed_level(shifts[:, start:], weights[start:])


def _after_step(shifts: Tensor) -> int:
    """The first stretch after the level took one clear step, or 0 if it did not.

    The best cut is a step if it leaves nothing but noise, whose size shows in the differences of
    neighbouring stretches. A season or a wandering level leaves more.
    """

    def squares(part: Tensor) -> float:
        return float((part - part.mean(1, keepdim=True)).square().sum())

    n_stretches = shifts.shape[1]
    cuts = range(_FEWEST_AFTER_STEP, n_stretches - _FEWEST_AFTER_STEP + 1)
    left = {cut: squares(shifts[:, :cut]) + squares(shifts[:, cut:]) for cut in cuts}
    if not left:
        return 0
    cut = min(left, key=left.__getitem__)
    variance = left[cut] / n_stretches
    is_clear = squares(shifts) - left[cut] > _CLEAR_STEP * variance
    is_noise = variance < 1.4 * float(shifts.diff().square().sum(0).mean()) / 2
    return cut if is_clear and is_noise else 0


def _smoothed_level(shifts: Tensor, weights: Tensor) -> Tensor:
    """The mean shift, plus as much of the latest departure from it as has lasted in a backtest."""
    n_stretches = len(weights)
    weights = weights + 1e-9
    ages = torch.arange(n_stretches)[None] - torch.arange(n_stretches)[:, None]

    def smoothed(half_life: float) -> Tensor:
        decays = weights[:, None] * 0.5 ** (ages.clamp(min=0) / half_life) * (ages >= 0)
        return shifts @ (decays / decays.sum(0)).float()

    ahead = (-ages >= 1) & (-ages <= max(round(_AHEAD * n_stretches), 1))
    later, origins = ahead.nonzero().T
    mean = smoothed(_HALF_LIVES[-1])
    wanted = (shifts[:, later] - mean[:, origins]) * weights[later].sqrt()
    least = np.inf
    departure = shifts.new_zeros(len(shifts), 1)
    for half_life in _HALF_LIVES if n_stretches >= _FEWEST_TO_BACKTEST else ():
        departures = smoothed(half_life) - mean
        offered = departures[:, origins] * weights[later].sqrt()
        kept = ((offered * wanted).sum() / (offered.square().sum() + 1e-12)).clamp(0, 1)
        if (error := float((wanted - kept * offered).square().sum())) < least:
            least = error
            departure = kept * departures[:, -1:]
    return mean[:, -1:] + departure
