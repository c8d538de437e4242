"""How many cores, and how much memory, this process may use."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The address space that libraries and idle threads take without using memory.
_MAPPED_BYTES = 2_000_000_000


def allowed_cores(most: int | None = None) -> int:
    """The cores that the CPU set and a container's quota allow, and at most `most`."""
    from loky import cpu_count  # Not at the top, where `--help` would wait for it.

    cores: int = cpu_count()
    return min(cores, most or cores)


def allowed_memory() -> int:
    """The least of the machine's memory, a container's limit and the process's own, in bytes.

    What is free at the moment does not count, so the same command gives the same model.
    """
    import psutil

    limits = [psutil.virtual_memory().total, *_cgroup_limits()]
    if sys.platform == "win32":
        return min(limits)
    import resource

    data_limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if data_limit != resource.RLIM_INFINITY:
        limits.append(max(data_limit, 0))
    address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_limit != resource.RLIM_INFINITY:
        limits.append(max(address_limit - _MAPPED_BYTES, 0))
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control groups and their parents, in versions 2 and 1."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for line in lines:
        _, _, group_path = line.split(":", 2)
        group = Path(group_path.lstrip("/"))
        for folder in (group, *group.parents):
            version_2_file = folder / "memory.max"
            version_1_file = "memory" / folder / "memory.limit_in_bytes"
            for file in (version_2_file, version_1_file):
                with suppress(OSError, ValueError):  # An absent file, or "max".
                    yield int((_CGROUPS / file).read_text())
