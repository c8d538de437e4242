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
from peoplecli.files import Staging
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted, shortened
from peoplecli.model.export_file import ExportFile
from peoplecli.scoring.shards import Outcome, Shard, score_shard
from peoplecli.scoring.stream import Settings

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 4
_FIRST_WORKER_SECONDS = 10
_REPLACEMENT_SECONDS = 60


def score_on_cluster(
    address: str,
    export: bytes,
    shards: Sequence[Shard],
    settings: Settings,
    *,
    skip_existing: bool,
    staging: Staging | None = None,
) -> Iterator[tuple[Shard, Outcome]]:
    """Each shard's outcome as it finishes. Dask redoes the task of a worker that dies.

    A shard's files are put in place as it finishes or, given `staging`, wait there for the caller.
    """
    with _connected(address) as client, Staging() as own:
        workers = _Workers(client, address)
        workers.wait(_FIRST_WORKER_SECONDS)
        # As a task's result, not scattered data: Dask can make it again if its holder dies.
        model = client.submit(bytes, export)
        tasks = {}
        for shard in shards:
            shard = shard.staged_in(staging or own)
            job = partial(_score_staged, shard.absolute(), settings, skip_existing)
            tasks[_submit(client, job, model)] = shard
        while tasks:
            time.sleep(_POLL_SECONDS)
            done = [task for task in tasks if task.done()]
            workers.check()  # One that has just joined may have done some of these.
            for task in done:
                shard = tasks.pop(task)
                outcome = _outcome(task, shard)
                own.commit(shard.files)
                yield shard, outcome
            if tasks:
                workers.wait(_REPLACEMENT_SECONDS)


def _submit(client: Any, job: partial[Outcome], model: Any) -> Any:
    """A worker exits if it cannot unpickle a task, so the task itself unpickles the job."""
    from dask.task_spec import Task

    unpickled = Task(None, pickle.loads, pickle.dumps(job))
    return client.submit(operator.call, unpickled, model, pure=False)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    import distributed

    # Given no address, a Client would start a cluster of its own on this machine.
    if ":" not in address:
        raise UsageError(f"{option('cluster')} needs tcp://HOST:PORT, not {quoted(address)}.")
    security = _security(address)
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


def _security(address: str) -> Any:
    """Dask's own TLS settings, once they are seen to suit the address."""
    import distributed

    encrypted = address.startswith(("tls://", "wss://"))
    try:
        security = distributed.Security()
        arguments = security.get_connection_args("client")
    except (OSError, ValueError) as error:
        raise PeopleError(
            f"Cannot load the certificates that Dask's distributed.comm.tls names: {error}"
        ) from error
    if encrypted and arguments["ssl_context"] is None:
        raise PeopleError(
            f"{address} needs TLS certificates. Set distributed.comm.tls.ca-file, .client.cert and "
            ".client.key in Dask's configuration. Nothing was scored."
        )
    if arguments["require_encryption"] and "://" in address and not encrypted:
        raise PeopleError(f"Dask's configuration requires TLS, so use tls://, not {address}.")
    return security


class _Workers:
    """The cluster's workers, each checked once, when it is first seen."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._checked: set[str] = set()

    def check(self) -> bool:
        """Check any newcomers, and say whether there is a worker at all."""
        try:
            present = set(self._client.nthreads()) if self._client.status == "running" else None
        except OSError:
            present = None
        if present is None:
            raise _lost(f"Lost the Dask scheduler at {self._address}")
        if new := sorted(present - self._checked):
            _check_package(self._client, new)
        self._checked |= present
        return bool(present)

    def wait(self, seconds: float) -> None:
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
    task = _score_staged.__name__
    for name, ours in (
        ("peoplecli:__version__", __version__),
        (f"{__name__}:{task}.__name__", task),
    ):
        for machine, theirs in _look_up(client, workers, name).items():
            if theirs == ours or isinstance(theirs, OSError):  # Dask replaces a worker that left.
                continue
            if isinstance(theirs, ModuleNotFoundError) and theirs.name != __name__:
                fault = f"lacks {theirs.name}"
            elif isinstance(theirs, str):
                fault = f"has peoplecli {shortened(theirs)}"
            else:
                fault = f"has another peoplecli, or a broken one ({shortened(str(theirs), 100)})"
            raise PeopleError(
                f"The Dask {machine} {fault}. Install peoplecli or peoplecli-score {__version__} "
                "on the scheduler and on every worker."
            )


def _look_up(client: Any, workers: list[str] | None, name: str) -> dict[str, object]:
    """Each machine's value for `name`, or its error. Only the standard library is sent."""
    if workers:
        found = client.run(pkgutil.resolve_name, name, workers=workers, on_error="return")
        return {f"worker at {address}": value for address, value in found.items()}
    try:
        return {"scheduler": client.run_on_scheduler(pkgutil.resolve_name, name)}
    except Exception as error:  # Whatever importing raised there.
        return {"scheduler": error}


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
    resume = option("skip_existing", True)
    return PeopleError(f"{cause}.", hint=f"Finished outputs are whole; {resume} resumes.")


@lru_cache(maxsize=2)
def _predictor(export: bytes) -> Predictor:
    return Predictor(OnnxEngine(ExportFile.parse(export, "The model sent to the cluster")))


def _score_staged(shard: Shard, settings: Settings, skip_existing: bool, export: bytes) -> Outcome:
    def stop_if_abandoned(*progress: object) -> None:
        if not all(staged.parent.is_dir() for staged in shard.staged.values() if staged):
            raise PeopleError(
                f"A worker cannot see the folder made for {shard.output}.",
                hint=f"{option('cluster')} needs storage that every worker shares, "
                "under the same path.",
            )

    stop_if_abandoned()
    # One thread: Dask already runs a task on each of a worker's cores.
    return score_shard(
        _predictor(export),
        shard,
        settings,
        skip_existing=skip_existing,
        threads=1,
        on_block=stop_if_abandoned,
    )
