"""How far training has come, by its steps or by the clock, and the learning rate at that point."""

import math
import time
from typing import Literal

ScheduleName = Literal["constant", "one-cycle", "linear"]

_RISING_SHARE = 0.3
_WARM_UP_STEPS = 20


class Deadline:
    """Without a limit it never reads the clock, so that a fit can be repeated exactly."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._start = seconds, time.monotonic()

    def used(self) -> float:
        """The share of the time that has passed."""
        if self._seconds is None:
            return 0.0
        return (time.monotonic() - self._start) / max(self._seconds, 1e-9)

    def remainder(self, share: float) -> "Deadline":
        """A deadline from now until this share of the whole time has passed."""
        return Deadline(None if self._seconds is None else self._seconds * (share - self.used()))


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
