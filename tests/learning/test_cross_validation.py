import os
import subprocess
import sys

import pytest

from peoplecli import PeopleError
from peoplecli.learning.cross_validation import process_pool

PARENT = """
import time
from peoplecli.learning.cross_validation import process_pool

with process_pool(1) as pool:
    print(pool.submit(abs, -7).result(), flush=True)
    time.sleep(60)
"""


def test_workers_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip() == b"7"
        parent.kill()
        # The worker inherits this pipe, so it closes only when the worker has gone too.
        assert parent.communicate(timeout=30) == (b"", None)


def test_a_worker_that_dies_is_a_clear_error():
    with pytest.raises(PeopleError, match="worker process died"), process_pool(1) as pool:
        pool.submit(os._exit, 1).result()
