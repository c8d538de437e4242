"""Runs whole processes, and prints their figures as Markdown tables."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

HERE = Path(__file__).resolve().parent
PEOPLE = Path(sys.executable).with_name("people")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")

# A child inherits its parent's peak memory, so a small process stands between us and it.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds = time.perf_counter() - started
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    out: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


def run(*command: object, env: dict[str, str] | None = None, stdin: IO[bytes] | None = None) -> Run:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        stdin=stdin,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    seconds, cpu_seconds, peak = map(float, done.stderr.split()[-3:])
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3 / 1.024)
    return Run(seconds, cpu_seconds, megabytes, done.stdout)


def people(*arguments: object, **options: Any) -> Run:
    return run(PEOPLE, *arguments, **options)


def from_checkout(source: Path | None) -> dict[str, str]:
    """The `env` in which `people` runs the source of another checkout, such as a past release."""
    return {"PYTHONPATH": str(source)} if source else {}


def script(name: str, *arguments: object, **options: Any) -> Run:
    return run(sys.executable, HERE / name, *arguments, **options)


def median_seconds(runs: Iterable[Run]) -> float:
    return statistics.median(each.seconds for each in runs)


@contextmanager
def scratch_folder() -> Iterator[None]:
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([headings, ["---"] * len(headings)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def existing(path: str) -> Path:
    return Path(path).resolve(strict=True)
