"""How one network is built and trained, and its learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Literal

from peoplecli.learning.architecture import Architecture

ScheduleName = Literal["constant", "one-cycle", "linear"]

_RISING_SHARE = 0.3
_WARM_UP_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one network's training.

    With `patience`, each fold validates on a share of the rows: weights are averaged, training
    stops after that many epochs without gain, and a temperature is fitted. Without it, training
    runs for all of its `epochs`. `dropout` is the rate for a table of pure noise.
    """

    architecture: Architecture
    epochs: int
    batch_size: int
    lr: float
    schedule: ScheduleName = "constant"
    plain_sgd: bool = False
    weight_decay: float = 0.0
    noise: float = 0.0
    sparsity: float = 0.0
    dropout: float = 0.0
    muon_decay: float = 0.1
    validation: float = 0.0
    patience: int = 0


def rate(schedule: ScheduleName, step: int, done: float) -> float:
    """The share of the peak rate at this step, from 1, with this share of the training done."""
    match schedule:
        case "constant":
            return 1.0
        case "linear":
            return min(step / _WARM_UP_STEPS, 1) * max(1 - done, 0.0)
        case "one-cycle" if done < _RISING_SHARE:
            return done / _RISING_SHARE
        case "one-cycle":
            return math.cos(math.pi / 2 * (done - _RISING_SHARE) / (1 - _RISING_SHARE)) ** 2
