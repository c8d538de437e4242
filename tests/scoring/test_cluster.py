"""A real scheduler and real worker processes, all bound to 127.0.0.1."""

import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import peoplecli
from peoplecli.files.replace import Staging
from peoplecli.scoring import cluster as clusters
from peoplecli.scoring.shards import Shard
from peoplecli.scoring.stream import Scorer, ScoreSettings
from tests.support import ROOT, houses, ok, refused, run, save, spawn

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")

ABSENT = "raise ModuleNotFoundError('No module named peoplecli', name='peoplecli')"
CHURN = ["score", "churn", "customers.csv", "-o", "out/", "--cluster"]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Cluster:
    def __init__(self, folder, package=None):
        self.folder, self.processes = folder, []
        # Workers run elsewhere, and cannot import torch or see the models folder.
        folder.mkdir()
        (folder / "torch.py").write_text("raise ImportError('no torch on workers')")
        self.install(package)
        file = folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def install(self, package):
        """Whoever has yet to import the package gets this source; None is the real one."""
        stand_in = self.folder / "peoplecli.py"
        stand_in.write_text(package) if package else stand_in.unlink(missing_ok=True)

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(self.folder), str(ROOT)])}
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL
        )
        self.processes.append(process)
        return process

    def add_workers(self, count):
        workers = [
            self.start("worker", self.address, "--nthreads", 1, "--no-nanny") for _ in range(count)
        ]
        with distributed.Client(self.address) as client:
            client.wait_for_workers(count, timeout=90)
        return workers


@pytest.fixture
def cluster(home):
    started = Cluster(home / "elsewhere")
    yield started
    started.stop()


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    started = Cluster(tmp_path_factory.mktemp("cluster") / "elsewhere")
    try:
        started.add_workers(1)
        yield started
    finally:
        started.stop()


@pytest.fixture
def shared(home, one_worker):
    """A cluster for the tests that leave it as they found it."""
    return one_worker


def outputs(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.tsv")}


def test_outputs_equal_local_ones_though_a_worker_is_killed(cluster):
    inputs = [f"day{at}.txt" for at in range(6)]
    for seed, path in enumerate(inputs):
        ok("sample", "--rows", 250_000, "--seed", seed, "-o", path)
    cluster.add_workers(2)
    arguments = ["score", "gender", *inputs, "--keep", "age"]
    with distributed.Client(cluster.address) as client:
        pids = client.run(os.getpid)
        process = spawn(*arguments, "-o", "remote/", "--cluster", cluster.address)
        wait_for(lambda: list(Path("remote").glob(".*.partial/.*.partial")))
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        os.kill(pids[busy], signal.SIGKILL)
    err = process.communicate(timeout=120)[1].decode()
    assert process.returncode == 0, err
    assert "Scored 1,500,000 rows" in err
    ok(*arguments, "-o", "local/")
    assert len(outputs("local")) == 6
    assert outputs("remote") == outputs("local")

    Path("remote/day3.scored.tsv").unlink()
    resumed = ok(*arguments, "-o", "remote/", "--cluster", cluster.address, "--skip-existing")
    assert "skipped 5 outputs" in resumed.err
    assert outputs("remote") == outputs("local")

    bad = save("bad.txt", Path(inputs[0]).read_text()[:2_000].rpartition("\n")[0] + "\n1\t2\n")
    remote = ["score", "gender", bad, "-o", "remote/", "--cluster", cluster.address]
    refused(*remote, saying=["bad.txt, line", "found 2 fields"])
    ok(*remote, "--on-error", "skip", "--rejects", "rejects.tsv")
    assert "found 2 fields" in Path("rejects.tsv").read_text()


def test_a_regression_with_text_reasons_and_drift(shared, price):
    usual = houses(1_500, seed=1)
    larger = usual.with_columns(pl.col("area") + 120)
    arguments = [
        "score",
        "price",
        save("a.csv", usual),
        "--reasons",
        2,
        "--coverage",
        0.9,
        "--json",
    ]
    remote = ["-o", "remote/", "--cluster", shared.address, "--fail-on-drift"]
    assert ok(*arguments, *remote).json["drifted"] == []
    ok(*arguments, "-o", "local/")
    assert outputs("remote") == outputs("local") != {}
    save("a.csv", larger)
    result = run(*arguments, *remote)
    assert (result.status, result.json["drifted"]) == (1, ["area", "prediction"])
    assert outputs("remote") == outputs("local")


def test_an_unreachable_scheduler_is_no_local_run(home):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        refused(
            "score",
            "churn",
            "customers.csv",
            "-o",
            "out/",
            "--cluster",
            address,
            saying=["Cannot reach", address],
        )
    assert not Path("out").exists()


def test_after_ctrl_c_no_worker_replaces_or_leaves_a_file(shared):
    ok("sample", "--rows", 200_000, "-o", "day.txt")
    Path("out").mkdir()
    earlier = save("out/day.scored.tsv", "earlier")
    worker = shared.processes[-1]
    process = spawn("score", "gender", "day.txt", "-o", "out/", "--cluster", shared.address)
    wait_for(lambda: any(path.is_file() for path in Path("out").rglob(".*.partial")))
    worker.send_signal(signal.SIGSTOP)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1] == b"Interrupted. Earlier files are unchanged.\n"
    worker.send_signal(signal.SIGCONT)
    with distributed.Client(shared.address) as client:
        client.submit(int).result(timeout=60)  # Its one thread is free once the shard has ended.
    assert [path for path in Path("out").rglob("*") if path.name != ".receipts"] == [earlier]
    assert earlier.read_text() == "earlier"


def test_no_worker_and_then_one_without_this_version(cluster, monkeypatch):
    with monkeypatch.context() as brief:
        brief.setattr(clusters, "_FIRST_WORKER_SECONDS", 0.5)
        refused(*CHURN, cluster.address, saying="no workers")
    with distributed.Client(cluster.address) as client:
        client.run_on_scheduler(pkgutil.resolve_name, "peoplecli:__version__")
    cluster.install(ABSENT)
    (worker,) = cluster.add_workers(1)
    result = refused(*CHURN, cluster.address, saying=["worker at tcp://", "lacks peoplecli"])
    assert result.err.count("\n") == 1
    assert not Path("out").exists()

    with monkeypatch.context() as unchecked:  # As if it had joined after the check.
        unchecked.setattr(clusters, "_check_package", lambda client, workers: None)
        refused(*CHURN, cluster.address, saying="lacks peoplecli")

    cluster.install("__version__ = '0.9'")
    refused(*CHURN, cluster.address, saying=["has peoplecli 0.9", peoplecli.__version__])
    assert worker.poll() is None


def test_a_scheduler_without_the_package(home):
    cluster = Cluster(home / "elsewhere", ABSENT)
    try:
        refused(*CHURN, cluster.address, saying="scheduler lacks peoplecli")
    finally:
        cluster.stop()


def test_tls_with_no_settings(home):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        refused(*CHURN, f"tls://127.0.0.1:{ours.getsockname()[1]}", saying="comm.tls.ca-file")


def test_outputs_wait_in_the_callers_staging(shared):
    scorer = Scorer(peoplecli.Predictor("exports/churn.onnx"), ScoreSettings())
    shard = Shard(["customers.csv"], Path("out/customers.scored.tsv"), is_resumable=True)
    with Staging() as staging:
        ((_, outcome),) = clusters.score_on_cluster(
            shared.address, scorer, [shard], skip_existing=False, staging=staging
        )
        assert not any(path.exists() for path in shard.files)
        staging.commit()
    assert not outcome.skipped
    resumed = ok("score", "churn", "customers.csv", "-o", "out/", "--skip-existing")
    assert "skipped 1 output" in resumed.err
