"""Estimates an intercept shift (the level) for dates after training, and detects steps in it.

Past the training period the time is masked, and a network falls back on the period's average. So
the period is cut into stretches, and each gets the shift of the raw outputs that fits it best when
its rows are given later dates. Those shifts say how much each stretch should count: exponentially
more if it is recent, and nothing before a clear step. The level is then fitted on the rows under
those weights. A mean of the shifts would be too low for a rare class, which many stretches lack.
The rules at the end of this file say, from such shifts, how a level has moved.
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
from peoplecli.learning.pipeline import network_schema
from peoplecli.learning.problem import TrainingSet
from peoplecli.learning.train import Trained
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema

_SECONDS_IN_52_WEEKS = 52 * 7 * 86_400
_LATEST_SHARE = 0.2  # Of the rows, in the test of whether a date moves with the time.
_RARELY_REACHED_QUANTILE = 0.98

_MAX_STRETCHES = 40
_ROWS_PER_STRETCH = 15
_SHIFT_PENALTY = 0.05  # Keeps the shift finite in a stretch that has one class only.

_HALF_LIVES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 1e6)  # In stretches. The last gives the plain mean.
_BACKTEST_HORIZON = 0.2  # As a share of the period.
_MIN_STRETCHES_TO_BACKTEST = 10

_STRETCHES_TO_SETTLE = 3  # A level counts as settled once it has held for this many.
_CLEAR_STEP = 13.0  # A likelihood ratio that the best of 40 cuts reaches by chance once in 100.
_MAX_VARIANCE_OVER_NOISE = 1.4
_MIN_CHANGES_FOR_DRIFT = 3


def later_shifts(schema: Schema, numbers: Floats) -> Floats:
    """What to add to `[numbers, N]` to move the dates past the training period.

    A date moves by a multiple of 52 weeks, which keeps its hour and weekday. Under a split in time
    it moves only if it has been moving: a date of delivery does, and a date of birth does not.
    """
    shifts = np.zeros((len(numbers), 1))
    times = None if schema.time is None else numbers[schema.place(schema.time)]
    for index, column in enumerate(schema.numbers):
        if not column.is_time:
            continue
        if times is None or column.name == schema.time or _moves_with(numbers[index], times):
            n_years = 2 * (column.high - column.low) // _SECONDS_IN_52_WEEKS + 1
            shifts[index] = n_years * _SECONDS_IN_52_WEEKS
    return shifts


def _moves_with(dates: Floats, times: Floats) -> bool:
    """Whether most of the latest rows have dates that the earlier rows had hardly reached."""
    known = ~np.isnan(dates + times)
    ordered = dates[known][np.argsort(times[known])]
    earlier, latest = np.split(ordered, [round((1 - _LATEST_SHARE) * len(ordered))])
    if not len(latest):
        return False
    return bool(np.median(latest) > np.quantile(earlier, _RARELY_REACHED_QUANTILE))


def with_later_dates(data: TrainingSet, schema: Schema, training_rows: Rows) -> TrainingSet:
    """`data`, a part of the training rows, with the dates that later rows will have."""
    shifts = torch.from_numpy(later_shifts(schema, training_rows.numbers))
    return replace(data, raw=data.raw._replace(numbers=data.raw.numbers + shifts))


def fit_level(
    schema: Schema, rows: Rows, trained: Trained, criterion: Criterion, sample: TrainingSet
) -> Level:
    """The level for later dates, measured on a `sample` of the network's training `rows`."""
    inputs = network_schema(schema)
    time_name = str(schema.time)
    outputs = trained.predict(with_later_dates(sample, inputs, rows))
    times = sample.raw.numbers[inputs.place(time_name)].numpy()
    stretches = torch.from_numpy(cut_into_stretches(times, _MAX_STRETCHES, _ROWS_PER_STRETCH))

    def row_losses(row_shifts: Tensor) -> Tensor:
        return criterion.losses((outputs + row_shifts)[None], sample.targets[None])[0]

    no_shifts = outputs.new_zeros(len(outputs), int(stretches.max()) + 1)
    shifts, stretch_weights = _best_shifts(row_losses, no_shifts, stretches, sample.weights)
    mean_weights = stretch_weights.clamp(min=1e-9) / stretch_weights.sum()
    weights = sample.weights * (stretch_shares(shifts, stretch_weights) / mean_weights)[stretches]
    after, _ = _best_shifts(row_losses, no_shifts[:, :1], torch.zeros_like(stretches), weights)

    date_encoder = sample.encoder.part(DateEncoder)
    assert date_encoder is not None
    date_names = [column.name for column in inputs.numbers if column.is_time]
    level = Level(schema.place(time_name))
    level.end = date_encoder.end[date_names.index(time_name)]
    level.after = after
    level.within = torch.zeros_like(level.after)
    return level


def cut_into_stretches(times: Floats, max_stretches: int, rows_per_stretch: int) -> Integers:
    """Each row's stretch of time, from 0. Stretches are of about equal size, and split no time."""
    n_stretches = np.clip(len(times) // rows_per_stretch, 1, max_stretches)
    ranks = np.searchsorted(np.sort(times), times)
    return np.unique(ranks * n_stretches // len(times), return_inverse=True)[1]


def _best_shifts(
    row_losses: Callable[[Tensor], Tensor], start: Tensor, stretches: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The `[outputs, stretches]` shifts with the least loss, and each stretch's weight."""
    stretch_weights = weights.new_zeros(start.shape[1]).index_add_(0, stretches, weights)
    row_shares = weights / stretch_weights.clamp(min=1e-9)[stretches]
    penalties = _SHIFT_PENALTY / stretch_weights.clamp(min=1)

    def total_loss(shifts: Tensor) -> Tensor:
        return row_losses(shifts[:, stretches]) @ row_shares + (shifts.square() * penalties).sum()

    return minimise(total_loss, start, 40), stretch_weights


def stretch_shares(shifts: Tensor, weights: Tensor) -> Tensor:
    """Each stretch's share in the level of later dates, from `[outputs, stretches]` shifts."""
    start = _first_stretch_after_step(shifts)
    shares = torch.zeros_like(weights)
    shares[start:] = _smoothing_shares(shifts[:, start:], weights[start:])
    return shares


def _smoothing_shares(shifts: Tensor, weights: Tensor) -> Tensor:
    """The shares that give `mean + slope * (exponentially weighted mean - mean)` of the shifts.

    For each half-life, later departures from the running mean are regressed on the smoothed
    departure at each origin, with a slope from 0 to 1. The half-life that errs least is used.
    """
    n_stretches = len(weights)
    weights = weights + 1e-9
    # ages[i, j] is how many stretches i lies before j.
    ages = torch.arange(n_stretches)[None] - torch.arange(n_stretches)[:, None]

    def smoother(half_life: float) -> Tensor:
        """`[stretches, origins]`: the shares of the exponentially weighted mean at each origin."""
        decays = weights[:, None] * 0.5 ** (ages.clamp(min=0) / half_life) * (ages >= 0)
        return (decays / decays.sum(0)).float()

    mean_shares = smoother(_HALF_LIVES[-1])
    running_mean = shifts @ mean_shares
    shares = mean_shares[:, -1]
    if n_stretches < _MIN_STRETCHES_TO_BACKTEST:
        return shares

    horizon = max(round(_BACKTEST_HORIZON * n_stretches), 1)
    steps_ahead = -ages  # [later stretch, origin]
    is_within_horizon = (steps_ahead >= 1) & (steps_ahead <= horizon)
    later, origins = is_within_horizon.nonzero().T
    actual = (shifts[:, later] - running_mean[:, origins]) * weights[later].sqrt()
    least_error = np.inf
    for half_life in _HALF_LIVES:
        recent_shares = smoother(half_life)
        departures = shifts @ recent_shares - running_mean
        predicted = departures[:, origins] * weights[later].sqrt()
        slope = ((predicted * actual).sum() / (predicted.square().sum() + 1e-12)).clamp(0, 1)
        error = float((actual - slope * predicted).square().sum())
        if error < least_error:
            least_error = error
            shares = mean_shares[:, -1].lerp(recent_shares[:, -1], slope)
    return shares


# How a level has moved. Training rows give up to 40 stretches, which is enough to find where a step
# lies. Test rows give up to 8, which only show where the level ended.


def _first_stretch_after_step(shifts: Tensor) -> int:
    """Where `[outputs, stretches]` shifts took one clear step, or 0 if they did not.

    The best cut is a step if it leaves nothing but noise, whose size shows in the differences of
    neighbouring stretches. A season or a wandering level leaves more.
    """

    def sum_of_squares(part: Tensor) -> float:
        return float((part - part.mean(1, keepdim=True)).square().sum())

    n_stretches = shifts.shape[1]
    cuts = range(_STRETCHES_TO_SETTLE, n_stretches - _STRETCHES_TO_SETTLE + 1)
    if not cuts:
        return 0
    residuals = {
        cut: sum_of_squares(shifts[:, :cut]) + sum_of_squares(shifts[:, cut:]) for cut in cuts
    }
    best_cut = min(cuts, key=lambda cut: residuals[cut])
    variance = residuals[best_cut] / n_stretches
    noise_variance = float(shifts.diff().square().sum(0).mean()) / 2
    is_clear = sum_of_squares(shifts) - residuals[best_cut] > _CLEAR_STEP * variance
    leaves_only_noise = variance < _MAX_VARIANCE_OVER_NOISE * noise_variance
    return best_cut if is_clear and leaves_only_noise else 0


def ends_after_step(shifts: Floats) -> bool:
    """Whether `[stretches, outputs]` shifts have settled away from 0.

    They have if the range of the last few is under half the size of their mean.
    """
    latest = shifts[-_STRETCHES_TO_SETTLE:]
    if len(latest) < 2:
        return False
    return bool((np.ptp(latest, axis=0) < np.abs(latest.mean(axis=0)) / 2).any())


def drifts_steadily(shifts: Floats) -> bool:
    """Whether the median change in `[stretches, outputs]` shifts is two standard errors from 0.

    A single step does not move the median.
    """
    changes = np.diff(shifts, axis=0)
    if len(changes) < _MIN_CHANGES_FOR_DRIFT:
        return False
    drift = np.median(changes, axis=0)
    standard_error = 2 * np.median(np.abs(changes - drift), axis=0) / np.sqrt(len(changes))
    return bool((np.abs(drift) > 2 * standard_error).any())
