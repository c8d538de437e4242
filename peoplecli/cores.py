"""How many cores this process may use."""

import os


def allowed_cores(most: int | None = None) -> int:
    """The cores that this process may use, and at most `most`."""
    has_set = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_set else os.cpu_count() or 1
    return min(cores, most or cores)
