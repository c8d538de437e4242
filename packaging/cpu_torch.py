"""Installs torch's CPU build if its index answers: python cpu_torch.py INDEX CONSTRAINTS

On Linux, pip's default torch brings gigabytes of CUDA, which this package never uses. This script
never fails the set-up: where it cannot help, the install that follows takes the default torch.
"""

import subprocess
import sys
from http.client import HTTPException
from importlib.util import find_spec
from urllib.request import urlopen

PROBE_SECONDS = 3


def answers(index: str) -> bool:
    """A quick check, because pip would retry a silent host for minutes."""
    try:
        urlopen(f"{index.rstrip('/')}/torch/", timeout=PROBE_SECONDS).close()
    except (OSError, ValueError, HTTPException):
        return False
    return True


def install(index: str, constraints: str) -> bool:
    # Without its dependencies, which the usual index supplies afterwards.
    flags = ["--quiet", "--no-deps", "--index-url", index, "--constraint", constraints]
    return subprocess.run([sys.executable, "-m", "pip", "install", *flags, "torch"]).returncode == 0


def main(index: str, constraints: str) -> None:
    if not index or sys.platform != "linux" or find_spec("torch"):
        return
    if answers(index) and install(index, constraints):
        print(f"Installed torch's CPU build from {index}.")
    else:
        print(f"No torch from {index}, so pip takes its default one, which may bring CUDA.")


if __name__ == "__main__":
    main(*sys.argv[1:])
