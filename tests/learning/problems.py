"""A `Problem` from a frame, for tests of one learner by itself."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from peoplecli.learning import train
from tests.learning.learnt import Learnt


class _Posed(Exception):
    pass


def problem_of(frame, **settings):
    """The problem that `fit` poses for all of the frame's rows, and its plan."""

    def stop(plan, problem, random):
        raise _Posed(replace(problem, pool=SimpleNamespace(map=map)), plan)

    with patch.object(train, "_Runner", stop), pytest.raises(_Posed) as posed:
        Learnt(frame, frame.height, **settings)
    return posed.value.args
