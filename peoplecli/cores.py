"""How many cores this process may use."""


def allowed_cores(most: int | None = None) -> int:
    """The cores that the CPU set and a container's quota allow, and at most `most`."""
    from loky import cpu_count  # Not at the top, where `--help` would wait for it.

    cores: int = cpu_count()
    return min(cores, most or cores)
