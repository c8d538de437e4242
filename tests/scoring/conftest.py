import signal

import pytest


@pytest.fixture(autouse=True)
def _signals_reach_children():
    """A child inherits an ignored signal, as under nohup, but has the default for a handled one."""
    numbers = [getattr(signal, name) for name in ("SIGHUP", "SIGINT") if hasattr(signal, name)]
    ignored = [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda number, frame: None)
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
