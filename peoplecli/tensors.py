"""What networks and forecasts share of torch: guards on its global settings, and a key look-up."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from peoplecli.arrays import Integers

_DTYPE_LOCK = threading.RLock()
_THREADS_LOCK = threading.Lock()
_earlier_thread_counts: list[int] = []


@contextmanager
def float32_default() -> Iterator[None]:
    """float32 as the default dtype, for building a module."""
    with _DTYPE_LOCK:
        dtype = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float32)
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run this thread's operators on one core. They are too small to share, and OpenMP spins."""
    with _THREADS_LOCK:
        # A new thread inherits the latest count set by any other, which may be another fit's 1.
        current = torch.get_num_threads()
        before = _earlier_thread_counts[0] if _earlier_thread_counts else current
        _earlier_thread_counts.append(before)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _THREADS_LOCK:
            torch.set_num_threads(_earlier_thread_counts.pop())


@contextmanager
def training_threads(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Gradients turned on, and a pool whose tasks are short, so that an interrupt soon ends it."""

    def prepare() -> None:
        torch.get_num_threads()  # A thread's first call would undo the setting below.
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        pool = ThreadPoolExecutor(n_threads, "people-train", prepare)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


class KeyLookup(nn.Module):
    """Gives each key its place among the sorted `keys`, from 1, and any other key 0."""

    keys: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    def fit(self, keys: Integers) -> None:
        self.keys = torch.from_numpy(np.unique(keys))

    def forward(self, keys: Tensor) -> Tensor:
        if not len(self.keys):
            return keys * 0
        places: Tensor = find_keys(keys, self.keys)
        return places


@wrap_torch_function(lambda keys, known_keys: (keys,))
def find_keys(keys: Tensor, known_keys: Tensor) -> Tensor:
    """`KeyLookup` as one torch function, which an export turns into one LabelEncoder."""
    places = torch.searchsorted(known_keys, keys.contiguous()).clamp_(max=len(known_keys) - 1)
    return (places + 1) * (known_keys[places] == keys)


@wrap_torch_function(lambda condition, if_true, if_false: (condition, if_true, if_false))
def rarely_where(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """`torch.where`, for which an export computes `if_true` only in a batch that needs it."""
    return torch.where(condition, if_true, if_false)
