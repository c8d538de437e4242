"""What a real process leaves behind when it is stopped, starved or confined."""

import io
import os
import select
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

from tests.support import COMMAND, ROOT, customers, ok, save, spawn

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def many_rows(tmp_path_factory):
    ok("sample", "--rows", 300_000, "-o", path := tmp_path_factory.mktemp("rows") / "rows.txt")
    return path


@pytest.fixture
def rows(home, many_rows):
    return many_rows


def cases(quick, *others):
    """Each case starts an interpreter, so only the first of a kind is in the quick suite."""
    spread = (case if isinstance(case, tuple) else (case,) for case in others)
    return [quick, *(pytest.param(*case, marks=pytest.mark.slow) for case in spread)]


def partials():
    return [path for path in Path().glob(".*.partial") if path.is_dir() or path.stat().st_size]


@pytest.mark.parametrize(
    ("output", "stop", "status"),
    cases(
        ("out.tsv", "SIGHUP", 129),
        ("out.tsv", "SIGINT", 130),
        ("out.parquet", "SIGTERM", 143),
        ("out.tsv", "SIGKILL", -9),
        ("out.parquet", "SIGKILL", -9),
    ),
)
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
    for path in Path().glob(".*.partial"):
        os.utime(path, (0, 0))
    ok("score", "churn", "customers.csv", "-o", output)
    assert not list(Path().glob(".*.partial"))


@pytest.mark.parametrize(
    ("output", "room"),
    cases(
        ("out.tsv", 100_000),
        ("out.parquet", 100_000),
        ("out.parquet", 2_000_000),
        ("out.xlsx", 100_000),
    ),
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


def shell(line):
    """Run a line in which `people` is the command, and give the first command's status."""
    script = f'people() {{ {shlex.join(COMMAND)} "$@"; }}; {line}; exit ${{PIPESTATUS[0]}}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def bad_rows(home):
    """Every other row is bad, so that the scores and the rejects each overfill a pipe."""
    age = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit("old")).otherwise(pl.lit("30"))
    return save("t.csv", customers(20_000).with_columns(age=age))


@pytest.mark.parametrize(
    "redirection",
    cases(
        "/dev/stdout >>", "/dev/stderr 2>>", "/dev/fd/7 7>>", "/proc/self/fd/7 7>>", "link.tsv >>"
    ),
)
def test_a_descriptor_is_written_through(redirection):
    if redirection.startswith("/proc") and not Path("/proc").exists():
        pytest.skip("no /proc")
    Path("link.tsv").symlink_to("/dev/stdout")
    save("all.tsv", "earlier\n")
    assert shell(f"people sample --rows 3 -o {redirection} all.tsv").returncode == 0
    assert Path("all.tsv").read_text() == "earlier\n" + ok("sample", "--rows", 3).out


def test_scores_rejects_and_messages_share_one_log(bad_rows):
    save("job.log", "earlier\n")
    flags = "-o /dev/stdout --on-error skip --rejects /dev/stderr"
    assert shell(f"people score churn t.csv {flags} >> job.log 2>&1").returncode == 0
    log = Path("job.log").read_text()
    assert log.startswith("earlier\n")
    assert log.count("\nt.csv\t") == log.count("\nstay\t") + log.count("\nleave\t") == 10_000


@pytest.mark.parametrize(
    "flags", cases(">> customers.csv", "--on-error skip --rejects customers.csv >> customers.csv")
)
def test_stdout_sent_to_an_input_is_refused(home, flags):
    before = Path("customers.csv").read_bytes()
    done = shell(f"people score churn customers.csv {flags}")
    assert (done.returncode, "also an input" in done.stderr) == (2, True)
    assert Path("customers.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "saying"),
    cases(
        ("-o old.tsv --rejects /dev/stdout | head -1", "/dev/stdout: its reader quit"),
        ("--rejects old.tsv | head -1", "old.tsv was not finished"),
        ("-o fifo --rejects old.tsv", "fifo: its reader quit"),
    ),
)
def test_a_reader_that_quits_is_a_failure_if_a_file_is_lost(bad_rows, flags, saying):
    save("old.tsv", "earlier")
    os.mkfifo("fifo")
    reader = "head -1 fifo & " if "fifo" in flags else ""
    done = shell(f"{reader}people score churn t.csv --on-error skip {flags}")
    assert done.returncode == 1
    assert saying in done.stderr
    assert Path("old.tsv").read_text() == "earlier"


@pytest.mark.slow
@pytest.mark.parametrize("streams", ["2>&1 | true", "<&- >&- 2>&-"])
def test_training_needs_nobody_to_read_its_messages(streams):
    assert shell(f"people train --epochs 2 {streams}").returncode == 0
    assert [model["name"] for model in ok("info", "--json").json] == ["gender", "politics"]


@pytest.mark.parametrize(
    ("line", "status", "saying"),
    cases(
        ("score churn customers.csv -o out.tsv <&- >&- 2>&-", 0, ""),
        ("score churn customers.csv >&-", 1, "stdout"),
        ("score churn - <&-", 1, "stdin"),
        ("score churn customers.csv -o /dev/fd/77", 1, "not open"),
        ("score churn customers.csv -o /dev/stdout | true", 0, ""),
        ("score churn absent.csv 2>&-", 1, ""),
        ("info --json > /dev/full", 1, "No space left"),
    ),
)
def test_closed_and_full_streams(home, line, status, saying):
    if "/dev/full" in line and not Path("/dev/full").exists():
        pytest.skip("no always-full device")
    done = shell(f"people {line}")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", bool(saying))
    assert saying in done.stderr
    if "out.tsv" in line:
        assert Path("out.tsv").read_text() == ok("score", "churn", "customers.csv").out


@pytest.mark.parametrize("output", cases("fifo.tsv", "fifo.parquet"))
def test_ctrl_c_on_a_stalled_pipe(rows, output):
    os.mkfifo(output)
    stalled = os.open(output, os.O_RDONLY | os.O_NONBLOCK)
    with spawn("score", "politics", rows, "-o", output) as process:
        try:
            assert select.select([stalled], [], [], 60)[0]
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            os.close(stalled)


def test_ctrl_c_on_a_pipe_that_nobody_opens(rows):
    os.mkfifo("fifo")
    flags = ["-o", "fifo", "--on-error", "skip", "--rejects", "bad.tsv"]
    with spawn("score", "politics", rows, *flags) as process:
        try:
            while process.poll() is None and not list(Path().glob(".bad.tsv.*")):
                time.sleep(0.02)
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
    assert not list(Path().glob("*bad.tsv*"))


def test_parquet_through_a_pipe():
    Path("link.parquet").symlink_to("/dev/stdout")
    content = spawn("sample", "--rows", 7, "-o", "link.parquet").communicate()[0]
    assert pl.read_parquet(io.BytesIO(content)).height == 7


# Ends the process rather than let onnxruntime load with its reporting on.
NEVER_REPORTING = """
import os, runpy, sys

def guard(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(99)

sys.addaudithook(guard)
"""


@pytest.mark.parametrize(
    "code",
    [
        "import peoplecli; peoplecli.score('churn', 'customers.csv', 'out.tsv')",
        "sys.argv[1:] = ['score', 'churn', 'customers.csv']; runpy.run_module('peoplecli', "
        "run_name='__main__')",
        f"sys.argv[1:] = ['exports/gender.onnx']; runpy.run_path({str(ROOT)!r} + "
        "'/docs/examples/score.py')",
    ],
    ids=["api", "command", "example"],
)
def test_onnxruntime_writes_no_device_id(home, code):
    (scratch := home / "user").mkdir()
    unset = ("ORT_DISABLE_TELEMETRY", "XDG_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    command = [sys.executable, "-c", NEVER_REPORTING + code]
    subprocess.run(command, env=environment | {"HOME": str(scratch)}, check=True)
    assert not list(scratch.iterdir())
