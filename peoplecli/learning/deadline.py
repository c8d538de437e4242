"""The clock of a time limit."""

import time


class Deadline:
    """A span of time from now. Without a limit it never reads the clock, so a fit repeats."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self._start = seconds, time.monotonic()

    def used(self) -> float:
        """The share of the time that has passed."""
        if self.seconds is None:
            return 0.0
        return (time.monotonic() - self._start) / max(self.seconds, 1e-9)

    def remainder(self, share: float) -> "Deadline":
        """A deadline from now until this share of the whole time has passed."""
        return Deadline(None if self.seconds is None else self.seconds * (share - self.used()))
