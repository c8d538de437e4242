"""Keeps our use of torch's process-wide settings apart from the caller's, and from other fits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_DEFAULTS = threading.RLock()
_THREADS = threading.Lock()
_counts_before: list[int] = []
# Whether this thread is tracing an export. torch's own flag is shared by all threads.
EXPORTING = ContextVar("exporting", default=False)


@contextmanager
def own_defaults(generator: torch.Generator | None = None) -> Iterator[None]:
    """float32 as the default dtype, and `generator` as the source of torch's own random draws."""
    with _DEFAULTS:
        dtype, state = torch.get_default_dtype(), torch.get_rng_state()
        try:
            torch.set_default_dtype(torch.float32)
            if generator:
                torch.set_rng_state(generator.get_state())
            yield
            if generator:
                generator.set_state(torch.get_rng_state())
        finally:
            torch.set_default_dtype(dtype)
            torch.set_rng_state(state)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run this thread's operators on one core. They are too small to share, and OpenMP spins."""
    with _THREADS:
        # A new thread inherits the latest count set by any other, which may be another fit's 1.
        current = torch.get_num_threads()
        before = _counts_before[0] if _counts_before else current
        _counts_before.append(before)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _THREADS:
            torch.set_num_threads(_counts_before.pop())
