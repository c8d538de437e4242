"""Scores shards on a Dask cluster, a task for each, on storage that the workers share."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from peoplecli.errors import PeopleError, UsageError
from peoplecli.messages import quoted
from peoplecli.scoring.runtime import OnnxEngine
from peoplecli.scoring.settings import Settings
from peoplecli.scoring.shards import Outcome, Shard, score_shard

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 4
_FIRST_WORKER_SECONDS = 10
_REPLACEMENT_SECONDS = 60


def score_on_cluster(
    address: str, export: bytes, shards: Sequence[Shard], settings: Settings, *, skip_existing: bool
) -> Iterator[tuple[Shard, Outcome]]:
    """Each shard's outcome as it finishes. Dask redoes the task of a worker that dies."""
    with _connected(address) as client:
        # As a task's result, not scattered data: Dask can make it again if its holder dies.
        model = client.submit(bytes, export)
        tasks = {
            client.submit(
                _task, model, shard.absolute(), settings, skip_existing, pure=False
            ): shard
            for shard in shards
        }
        deadline = time.monotonic() + _FIRST_WORKER_SECONDS
        while tasks:
            time.sleep(_POLL_SECONDS)
            for task in [task for task in tasks if task.done()]:
                shard = tasks.pop(task)
                yield shard, _outcome(task, shard)
            if tasks and _has_workers(client, address):
                deadline = time.monotonic() + _REPLACEMENT_SECONDS
            elif tasks and time.monotonic() > deadline:
                raise PeopleError(
                    f"The cluster at {address} has no workers. Start one with: "
                    f"dask worker {address}. --skip-existing then resumes."
                )


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    import distributed

    # Given no address, a Client would start a cluster of its own on this machine.
    if ":" not in address:
        raise UsageError(f"--cluster needs tcp://HOST:PORT, not {quoted(address)}.")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PeopleError(
            f"Cannot reach a Dask scheduler at {address}. Start one with: dask scheduler, "
            "or check the address. Nothing was scored."
        ) from error
    with client:
        yield client


def _has_workers(client: Any, address: str) -> bool:
    try:
        if client.status == "running":
            return bool(client.nthreads())
    except OSError:
        pass
    raise _lost(f"Lost the Dask scheduler at {address}")


def _outcome(task: Any, shard: Shard) -> Outcome:
    import distributed

    try:
        outcome: Outcome = task.result()
    except distributed.KilledWorker as error:
        raise _lost(f"Every worker that tried {shard.inputs[0]} died") from error
    except (distributed.CancelledError, OSError) as error:
        raise _lost("Lost the Dask scheduler") from error
    except ImportError as error:
        raise _lost(f"A worker lacks {error.name}; install peoplecli on each") from error
    return outcome


def _lost(cause: str) -> PeopleError:
    return PeopleError(f"{cause}. Finished outputs are whole; --skip-existing resumes.")


@lru_cache(maxsize=2)
def _engine(export: bytes) -> OnnxEngine:
    return OnnxEngine(export, "The model sent to the cluster")


def _task(export: bytes, shard: Shard, settings: Settings, skip_existing: bool) -> Outcome:
    # One thread: Dask already runs a task on each of a worker's cores.
    return score_shard(
        _engine(export),
        shard,
        settings,
        skip_existing=skip_existing,
        threads=1,
        on_block=lambda source, share, rows: None,
    )
