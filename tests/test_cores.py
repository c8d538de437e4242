import io
import os
import sys

import pytest

from peoplecli.cores import allowed_cores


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
