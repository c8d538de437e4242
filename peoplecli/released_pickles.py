"""The migration of estimators that release 1.3 pickled.

Those pickles name each class of a model by the module that held it then. Today's pickles hold the
model file's bytes, and name only `peoplecli.sklearn`.
"""

import sys
from importlib import import_module
from types import ModuleType

from peoplecli.config import Config
from peoplecli.events import Epoch
from peoplecli.model.card import Card, Holdout
from peoplecli.model.model import Model, Run
from peoplecli.schema.columns import BooleanColumn, CategoryColumn, DateColumn, NumberColumn
from peoplecli.schema.schema import LeftOut, Schema
from peoplecli.schema.text import TextColumn
from peoplecli.tables.numbers import Unit
from peoplecli.tasks import Classification, Regression

# What each name in such a pickle stands for today.
_RELEASED_NAMES: dict[str, object] = {
    "config.Config": Config,
    "events.Epoch": Epoch,
    # The estimator makes its predictor afresh.
    "inference.predictor._reopen": lambda model, engine: None,
    "model.card.Card": Card,
    "model.card.Holdout": Holdout,
    "model.model.Model": Model,
    "model.model.Run": Run,
    "schema.columns.categories.BooleanColumn": BooleanColumn,
    "schema.columns.categories.CategoryColumn": CategoryColumn,
    "schema.columns.numbers.DateColumn": DateColumn,
    "schema.columns.numbers.NumberColumn": NumberColumn,
    "schema.schema.LeftOut": LeftOut,
    "schema.schema.Schema": Schema,
    "schema.text.TextColumn": TextColumn,
    "tables.units.Unit": Unit,
    "tasks.classification.Classification": Classification,
    "tasks.regression.Regression": Regression,
}


def install_released_names() -> None:
    """Lets `pickle` find each released name that the package no longer has."""
    for path, current in _RELEASED_NAMES.items():
        module_name, _, name = f"peoplecli.{path}".rpartition(".")
        try:
            module = import_module(module_name)
        except ModuleNotFoundError:
            module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).setdefault(name, current)
