"""The two kinds of target. Each knows its own encoding, outputs, answers and metrics."""

from peoplecli.tasks.classification import Classification
from peoplecli.tasks.regression import Regression

Target = Classification | Regression

__all__ = ["Classification", "Regression", "Target"]
