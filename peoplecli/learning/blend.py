"""The blend: non-negative weights of the members' raw outputs, from out-of-fold ones."""

from torch import Tensor

from peoplecli.learning.calibration import Judge
from peoplecli.learning.encoders.base import joined

_SHARES = (0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1)
# Validation sees one fold at a time, and the folds' average does better than that.
_LINEAR_HANDICAP = 0.005


def blended(outputs: Tensor, other: Tensor, share: Tensor) -> Tensor:
    """A regression's spread, which only a network has, stays as it is."""
    first = outputs[: other.shape[0]]
    return joined([first + share * (other - first), outputs[other.shape[0] :]])


def best_share(judge: Judge, outputs: Tensor, other: Tensor) -> Tensor:
    losses = {
        share: judge.calibrated_loss(blended(outputs, other, outputs.new_tensor(share)))
        * (1 + _LINEAR_HANDICAP * share)
        for share in _SHARES
    }
    return outputs.new_tensor(min(losses, key=losses.__getitem__))
