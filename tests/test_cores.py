import io
import os
import sys
from pathlib import Path

import pytest

from peoplecli import cores
from peoplecli.cores import allowed_cores
from tests.support import save


@pytest.mark.skipif(sys.platform != "linux", reason="needs control groups")
def test_a_containers_quota_holds_on_a_large_host(monkeypatch):
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    assert allowed_cores(1) == 1

    def opened(path, *arguments, **options):
        if path == quota:
            return io.StringIO("250000 100000\n")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr("builtins.open", opened)
    assert (allowed_cores(), allowed_cores(2), allowed_cores(8)) == (3, 2, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs control groups")
@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/jobs", "memory/memory.limit_in_bytes")],
)
def test_memory_is_the_least_of_the_machines_a_containers_and_the_processs(monkeypatch, line, file):
    import resource

    monkeypatch.setattr(cores, "_OWN_CGROUPS", save("own", line + "\n"))
    monkeypatch.setattr(cores, "_CGROUPS", Path())
    Path(file).parent.mkdir()
    save(file, "max\n")
    assert 10**8 < cores.allowed_memory() < 10**14
    save(file, "90000000\n")
    assert cores.allowed_memory() == 90_000_000
    limits = {resource.RLIMIT_DATA: 80_000_000, resource.RLIMIT_AS: resource.RLIM_INFINITY}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits[kind], resource.RLIM_INFINITY))
    assert cores.allowed_memory() == 80_000_000


def test_memory_is_known_on_windows(monkeypatch):
    import psutil

    monkeypatch.setattr(sys, "platform", "win32")
    assert cores.allowed_memory() <= psutil.virtual_memory().total
