"""The command line: each command parses, calls the library, and renders.

Commands import the library inside their bodies, so that `--help` loads neither polars nor torch.
"""

import gc
import os
import sys

from peoplecli.cli.app import app
from peoplecli.cli.exits import guarded_streams, raise_on_termination


def main() -> None:
    # NumPy multiplies no matrices here, and OpenBLAS's idle threads spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if {"train", "compare"} & {*sys.argv[1:4]}:
        # LightGBM imports these wherever they are installed, which takes longer than a small
        # table takes to train. A module of None makes its import fail.
        sys.modules.update(sklearn=None, pandas=None)  # type: ignore[call-overload]
    raise_on_termination()
    # Imports create many objects and little garbage. Garbage collection during them, and again at
    # exit, would take a fifth of a short command's time.
    gc.set_threshold(1_000_000)
    try:
        with guarded_streams():
            app(prog_name="people")
    finally:
        gc.freeze()
