"""Worker processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager

from peoplecli.errors import PeopleError


@contextmanager
def process_pool(n_workers: int) -> Iterator[ProcessPoolExecutor]:
    """Workers that ignore Ctrl-C, and stop at once when the parent leaves for any reason."""
    # Spawned, because forking a process that has polars' threads can deadlock.
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(n_workers, context, _start_worker)
    try:
        yield pool
    except BrokenProcessPool as error:
        raise PeopleError(
            "A worker process died, perhaps for lack of memory. Use fewer rows."
        ) from error
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A parent that is killed outright cannot stop its workers, which would wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
