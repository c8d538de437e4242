"""One Dask worker against two, on this machine, and from that an estimate for a billion rows."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import distributed
from harness import median_seconds, people, print_table, scratch_folder
from rows import distinct_people, write_encoded

N_FILES, ROWS_EACH = 8, 1_000_000
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start(stack: ExitStack, *arguments: str) -> None:
    command = [sys.executable, "-m", "dask", *arguments, *LOCAL]
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    process = stack.enter_context(
        subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment)
    )
    stack.callback(process.kill)


def start_scheduler(stack: ExitStack) -> str:
    start(stack, "scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
    for _ in range(300):
        time.sleep(0.1)
        with suppress(OSError, ValueError):
            return str(json.loads(Path("scheduler.json").read_text())["address"])
    raise SystemExit("The scheduler did not start.")


def main() -> None:
    with scratch_folder(), ExitStack() as stack:
        people("train")
        people("export", "onnx")
        files = [f"part{at}.txt" for at in range(N_FILES)]
        for path, rows in zip(
            files, distinct_people(N_FILES * ROWS_EACH).iter_slices(ROWS_EACH), strict=True
        ):
            write_encoded(rows, path)
        address, seconds = start_scheduler(stack), {"gender": [], "politics": []}
        for n_workers in (1, 2):
            start(stack, "worker", address, "--nthreads", "1", "--no-nanny")
            with distributed.Client(address) as client:
                client.wait_for_workers(n_workers, timeout=60)
            for task, own in seconds.items():
                command = ["score", task, *files, "-o", "out/", "--cluster", address]
                own.append(median_seconds(people(*command) for _ in range(3)))
    billion = 1e9 / (N_FILES * ROWS_EACH)
    print_table(
        [
            f"{N_FILES} files of {ROWS_EACH:,} rows",
            "one worker",
            "two",
            "speed-up",
            "a billion rows (estimate)",
        ],
        (
            [
                task,
                f"{one:.1f} s",
                f"{two:.1f} s",
                f"{one / two:.2f}x",
                f"{2 * two * billion / 60:.0f} worker-minutes",
            ]
            for task, (one, two) in seconds.items()
        ),
    )


if __name__ == "__main__":
    main()
