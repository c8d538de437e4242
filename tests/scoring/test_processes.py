"""What a real process leaves behind when it is stopped, starved or confined."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import ok, save, spawn

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")


@pytest.fixture
def rows(home):
    ok("sample", "--rows", 300_000, "-o", "rows.txt")
    return Path("rows.txt")


def partials():
    return [path for path in Path().glob(".*.partial") if path.is_dir() or path.stat().st_size]


@pytest.mark.parametrize("output", ["out.tsv", "out.parquet"])
@pytest.mark.parametrize(("stop", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_stopped_mid_write(rows, output, stop, status):
    earlier = save(output, "earlier")
    # stdin stays open, so the run cannot finish before the signal.
    with spawn("score", "politics", "-", "-o", output, stdin=subprocess.PIPE) as process:
        process.stdin.write(rows.read_bytes() * 4)
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while not partials() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert partials()
        process.send_signal(getattr(signal, stop))
        assert process.wait(30) == status
        assert b"Traceback" not in process.stderr.read()
    assert earlier.read_text() == "earlier"
    assert bool(partials()) == (stop == "SIGKILL")
    time.sleep(0.6)
    ok("score", "politics", rows, "-o", output)
    assert not list(Path().glob(".*.partial"))


@pytest.mark.parametrize(
    ("output", "room"), [("out.tsv", 100_000), ("out.parquet", 100_000), ("out.parquet", 2_000_000)]
)
def test_no_room_to_write(rows, output, room):
    earlier = save(output, "earlier")
    process = spawn(
        *("score", "politics", rows, "-o", output),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    err = process.communicate()[1].decode()
    assert process.returncode == 1
    assert err.startswith(f"Error: Cannot write {output}")
    assert earlier.read_text() == "earlier"
    assert not list(Path().glob(".*.partial"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no always-full device")
def test_a_full_disk_behind_stdout(rows):
    with Path("/dev/full").open("wb") as full:
        process = spawn("score", "politics", rows, stdout=full)
        err = process.communicate()[1].decode()
    assert (process.returncode, err.count("\n")) == (1, 1)
    assert "No space left" in err


def test_a_closed_pipe_ends_quietly(rows):
    with spawn("score", "politics", rows) as process:
        assert process.stdout.readline().startswith(b"prediction")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU sets")
def test_a_moved_export_in_the_c_locale_on_one_cpu(home):
    expected = ok("score", "churn", "customers.csv", "--keep", "city").out
    Path("exports/churn.onnx").rename("moved.onnx")
    Path("models/churn.safetensors").unlink()
    process = spawn(
        *("score", "moved.onnx", "customers.csv", "--keep", "city"),
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}),
    )
    assert process.communicate()[0].decode() == expected
