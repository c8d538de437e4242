"""What a model is trained to predict. Nothing here imports torch.

Each loss for a number is a module of this package, named as `config.LossName` lists it.
"""

from importlib import import_module

from peoplecli.objectives.base import Objective
from peoplecli.objectives.quantile import PinballLoss

__all__ = ["Objective", "objective_named"]


def objective_named(loss: str, quantile: float | None = None) -> Objective:
    if quantile is not None:
        return PinballLoss(quantile)
    objective: Objective = import_module(f"{__name__}.{loss}").OBJECTIVE
    return objective
