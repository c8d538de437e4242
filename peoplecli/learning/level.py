"""The level at which training ended, which predictions for later times keep.

Past the training period the time is masked, and a network falls back on the period's average.
The level is an exponentially weighted mean of what each stretch of time added to that average.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from peoplecli.learning.criteria import Criterion
from peoplecli.learning.lbfgs import minimise

_MOST_STRETCHES, _ROWS_PER_STRETCH = 40, 15
_HALF_LIVES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 1e6)  # In stretches.
_AHEAD = 0.2  # How far a backtest looks, as a share of the period.


class Level(nn.Module):
    """Shifts raw outputs by `within` up to the `end` of training, and by `after` from then on."""

    end: Tensor
    within: Tensor
    after: Tensor

    def __init__(self, place: int) -> None:
        super().__init__()
        self._place = place
        for name in ("end", "within", "after"):
            self.register_buffer(name, torch.zeros(0))

    def fit(
        self,
        criterion: Criterion,
        rows: tuple[Tensor, Tensor, Tensor],
        outputs: tuple[Tensor, Tensor],
        end: Tensor,
    ) -> None:
        """`rows` are times, targets and weights; `outputs` have the time shown, and then masked."""
        (times, targets, weights), (shown, masked) = rows, outputs

        def shifts(raw: Tensor, stretches: Tensor) -> tuple[Tensor, Tensor]:
            return _best_shifts(
                lambda shift: criterion.losses((raw + shift)[None], targets[None])[0],
                raw.new_zeros(len(raw), int(stretches.max()) + 1),
                stretches,
                weights,
            )

        n_stretches = int(np.clip(len(times) // _ROWS_PER_STRETCH, 1, _MOST_STRETCHES))
        ranks = torch.searchsorted(times.sort().values, times.contiguous())
        stretches = (ranks * n_stretches // len(times)).unique(return_inverse=True)[1]
        self.end, self.within = end, shifts(shown, stretches * 0)[0]
        self.after = _forecast(*shifts(masked, stretches))

    def forward(self, outputs: Tensor, numbers: Tensor) -> Tensor:
        return outputs + torch.where(numbers[self._place] > self.end, self.after, self.within)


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


def _forecast(shifts: Tensor, weights: Tensor) -> Tensor:
    """The mean shift, plus as much of the latest departure from it as has lasted in a backtest."""
    n_stretches, weights = len(weights), weights + 1e-9
    ages = torch.arange(n_stretches)[None] - torch.arange(n_stretches)[:, None]

    def smoothed(half_life: float) -> Tensor:
        decays = weights[:, None] * 0.5 ** (ages.clamp(min=0) / half_life) * (ages >= 0)
        return shifts @ (decays / decays.sum(0)).float()

    ahead = (-ages >= 1) & (-ages <= max(round(_AHEAD * n_stretches), 1))
    later, origins = ahead.nonzero().T
    mean, best = smoothed(_HALF_LIVES[-1]), (np.inf, shifts.new_zeros(len(shifts), 1))
    wanted = (shifts[:, later] - mean[:, origins]) * weights[later].sqrt()
    for half_life in _HALF_LIVES:
        departures = smoothed(half_life) - mean
        offered = departures[:, origins] * weights[later].sqrt()
        kept = ((offered * wanted).sum() / (offered.square().sum() + 1e-12)).clamp(0, 1)
        if (error := float((wanted - kept * offered).square().sum())) < best[0]:
            best = error, kept * departures[:, -1:]
    return mean[:, -1:] + best[1]
