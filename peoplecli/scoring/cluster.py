"""Scores shards on a Dask cluster, a task for each, on storage that the workers share.

Dask cannot stop a running task, so workers write to staged names and only the client puts a file
in place.
"""

import operator
import pickle
import pkgutil
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from peoplecli import __version__
from peoplecli.errors import PeopleError, UsageError
from peoplecli.files.replace import Staging
from peoplecli.inference.engines import ExportEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, shortened
from peoplecli.model.export_file import ExportFile
from peoplecli.scoring.shards import Shard, ShardResult, score_shard
from peoplecli.scoring.stream import Scorer, ScoreSettings

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 4
# How long a cluster may have no worker: at the start, and once the run is under way.
_FIRST_WORKER_SECONDS = 10
_REPLACEMENT_SECONDS = 60


def score_on_cluster(
    address: str,
    scorer: Scorer,
    shards: Sequence[Shard],
    *,
    skip_existing: bool,
    staging: Staging | None = None,
) -> Iterator[tuple[Shard, ShardResult]]:
    """Each shard's result as it finishes. Dask redoes the task of a worker that dies.

    A shard's files are put in place as it finishes or, given `staging`, wait there for the caller.
    The scorer must run an export, which is what the workers are sent.
    """
    engine = scorer.predictor.engine
    assert isinstance(engine, ExportEngine)
    with _connect(address) as client, Staging() as per_shard_staging:
        workers = _Workers(client, address)
        workers.wait_for_one(_FIRST_WORKER_SECONDS)
        # As a task's result, not scattered data: Dask can make it again if its holder dies.
        export_future = client.submit(bytes, engine.export.content)
        shard_by_task = {}
        for shard in shards:
            shard = shard.staged_in(staging or per_shard_staging)
            remote_shard = shard.with_absolute_paths()
            job = partial(_score_on_worker, remote_shard, scorer.settings, skip_existing)
            shard_by_task[_submit(client, job, export_future)] = shard
        while shard_by_task:
            time.sleep(_POLL_SECONDS)
            finished_tasks = [task for task in shard_by_task if task.done()]
            workers.check()  # One that has just joined may have done some of these.
            for task in finished_tasks:
                shard = shard_by_task.pop(task)
                result = _task_result(task, shard)
                per_shard_staging.commit(shard.files)
                yield shard, result
            if shard_by_task:
                workers.wait_for_one(_REPLACEMENT_SECONDS)


def _submit(client: Any, job: partial[ShardResult], export_future: Any) -> Any:
    """Submit `job(export)`.

    A worker exits if it cannot unpickle a task, so the job is unpickled inside the task.
    """
    from dask.task_spec import Task

    unpickled_job = Task(None, pickle.loads, pickle.dumps(job))
    return client.submit(operator.call, unpickled_job, export_future, pure=False)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    import distributed

    # Given no address, a Client would start a cluster of its own on this machine.
    if ":" not in address:
        raise UsageError(f"{option('cluster')} needs tcp://HOST:PORT, not {quoted(address)}.")
    security = _tls_settings(address)
    try:
        with warnings.catch_warnings():
            # A table of versions would bury the line that says which machine lacks the package.
            warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
            client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security
            )
    except (OSError, ValueError) as error:
        raise PeopleError(
            f"Cannot reach a Dask scheduler at {address}. Start one with: dask scheduler, "
            "or check the address. Nothing was scored."
        ) from error
    with client:
        _check_package(client, None)
        yield client


def _tls_settings(address: str) -> Any:
    """The TLS settings in Dask's configuration, which must suit the address."""
    import distributed

    is_encrypted = address.startswith(("tls://", "wss://"))
    try:
        security = distributed.Security()
        arguments = security.get_connection_args("client")
    except (OSError, ValueError) as error:
        raise PeopleError(
            f"Cannot load the certificates that Dask's distributed.comm.tls names: {error}"
        ) from error
    if is_encrypted and arguments["ssl_context"] is None:
        raise PeopleError(
            f"{address} needs TLS certificates. Set distributed.comm.tls.ca-file, .client.cert and "
            ".client.key in Dask's configuration. Nothing was scored."
        )
    if arguments["require_encryption"] and "://" in address and not is_encrypted:
        raise PeopleError(f"Dask's configuration requires TLS, so use tls://, not {address}.")
    return security


class _Workers:
    """The cluster's workers, each checked once, when it is first seen."""

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._checked: set[str] = set()

    def check(self) -> bool:
        """Check any newcomers, and say whether there is a worker at all."""
        lost_scheduler = f"Lost the Dask scheduler at {self._address}"
        if self._client.status != "running":
            raise _interrupted_error(lost_scheduler)
        try:
            present = set(self._client.nthreads())
        except OSError:
            raise _interrupted_error(lost_scheduler) from None
        newcomers = sorted(present - self._checked)
        if newcomers:
            _check_package(self._client, newcomers)
        self._checked |= present
        return bool(present)

    def wait_for_one(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.check():
            if time.monotonic() > deadline:
                raise PeopleError(
                    f"The cluster at {self._address} has no workers.",
                    hint=f"Start one with: dask worker {self._address}. "
                    f"{option('skip_existing', True)} then resumes.",
                )
            time.sleep(_POLL_SECONDS)


def _check_package(client: Any, workers: list[str] | None) -> None:
    """Refuse workers, or with None the scheduler, that cannot import this version of the task."""
    task_name = _score_on_worker.__name__
    expected_values = {
        "peoplecli:__version__": __version__,
        f"{__name__}:{task_name}.__name__": task_name,
    }
    for name, expected in expected_values.items():
        for machine, value in _resolve_remotely(client, workers, name).items():
            has_left = isinstance(value, OSError)  # Dask replaces such a worker.
            if value == expected or has_left:
                continue
            if isinstance(value, ModuleNotFoundError) and value.name != __name__:
                fault = f"lacks {value.name}"
            elif isinstance(value, str):
                fault = f"has peoplecli {shortened(value)}"
            else:
                fault = f"has another peoplecli, or a broken one ({shortened(str(value), 100)})"
            raise PeopleError(
                f"The Dask {machine} {fault}. Install peoplecli or peoplecli-score {__version__} "
                "on the scheduler and on every worker."
            )


def _resolve_remotely(client: Any, workers: list[str] | None, name: str) -> dict[str, object]:
    """Each machine's value for `name`, or its error. Only the standard library is sent."""
    if workers:
        values = client.run(pkgutil.resolve_name, name, workers=workers, on_error="return")
        return {f"worker at {address}": value for address, value in values.items()}
    try:
        return {"scheduler": client.run_on_scheduler(pkgutil.resolve_name, name)}
    except Exception as error:  # Whatever importing raised there.
        return {"scheduler": error}


def _task_result(task: Any, shard: Shard) -> ShardResult:
    import distributed

    try:
        result: ShardResult = task.result()
    except distributed.KilledWorker as error:
        raise _interrupted_error(f"Every worker that tried {shard.inputs[0]} died") from error
    except (distributed.CancelledError, OSError) as error:
        raise _interrupted_error("Lost the Dask scheduler") from error
    except ImportError as error:
        raise _interrupted_error(
            f"A worker lacks {error.name}; install peoplecli on each"
        ) from error
    return result


def _interrupted_error(cause: str) -> PeopleError:
    resume = option("skip_existing", True)
    return PeopleError(f"{cause}.", hint=f"Finished outputs are whole; {resume} resumes.")


@lru_cache(maxsize=2)
def _cached_predictor(export: bytes) -> Predictor:
    return Predictor(ExportEngine(ExportFile.parse(export, "The model sent to the cluster")))


def _score_on_worker(
    shard: Shard, settings: ScoreSettings, skip_existing: bool, export: bytes
) -> ShardResult:
    def check_staging_exists(*progress: object) -> None:
        """Stop if the staging folders are on another machine's disk, or the client has quit."""
        if not all(staged.parent.is_dir() for staged in shard.staged.values() if staged):
            raise PeopleError(
                f"A worker cannot see the folder made for {shard.output}.",
                hint=f"{option('cluster')} needs storage that every worker shares, "
                "under the same path.",
            )

    check_staging_exists()
    # One thread: Dask already runs a task on each of a worker's cores.
    return score_shard(
        Scorer(_cached_predictor(export), settings),
        shard,
        skip_existing=skip_existing,
        threads=1,
        on_block=check_staging_exists,
    )
