"""Worker processes that never outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager

import loky

from peoplecli.errors import PeopleError


@contextmanager
def process_pool(n_workers: int) -> Iterator[Executor]:
    """Workers that ignore Ctrl-C, and stop when the parent leaves for any reason.

    loky neither forks, which can deadlock polars' threads, nor runs the caller's script again.
    """
    pool = loky.ProcessPoolExecutor(n_workers, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        yield pool
    except BrokenExecutor as error:
        raise PeopleError(
            "A worker process died, perhaps for lack of memory. Use fewer rows."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """A parent that is killed outright cannot stop its workers, which would wait for ever."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
