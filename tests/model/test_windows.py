"""Files under Windows' rules, as far as Linux can simulate them."""

import errno
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import ok, refused, save

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")


def open_files():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


@pytest.fixture(autouse=True)
def windows(home, monkeypatch):
    """No file that is open can be renamed, replaced or removed, and some calls do not exist."""

    def unless_open(call):
        def run(*paths, **options):
            held = list(open_files())
            if any(file.is_relative_to(Path(p).absolute()) for p in paths for file in held):
                error = PermissionError(errno.EACCES, "Access is denied")
                error.winerror = 5
                raise error
            return call(*paths, **options)

        return run

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, unless_open(getattr(os, name)))
    for name in ("SIGHUP", "SIGKILL", "siginterrupt"):
        monkeypatch.delattr(signal, name)
    for name in ("sched_getaffinity", "fork", "getuid", "chown"):
        monkeypatch.delattr(os, name)
    monkeypatch.setattr(os, "supports_effective_ids", set())


@pytest.mark.parametrize(
    "command",
    [
        "score churn customers.csv -o out.parquet --on-error skip --rejects bad.xlsx",
        "score churn customers.csv -o out/ --fail-on-drift",
        "decide churn --threshold 0.3",
        "promote gender churn",
    ],
)
def test_no_command_renames_a_file_that_it_has_open(command):
    for _ in range(2):
        ok(*command.split())
    assert not [path for path in Path().rglob(".*") if path.suffix in (".partial", ".old", ".new")]


def test_a_workbook_that_is_open_elsewhere_is_kept():
    with save("out.xlsx", "earlier").open():
        refused("score", "churn", "customers.csv", "-o", "out.xlsx", saying="Close it")
    assert Path("out.xlsx").read_text() == "earlier"
