"""A trained model in memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from peoplecli.choices import LossName, RecipeName
from peoplecli.events import Epoch
from peoplecli.home import Home
from peoplecli.model.card import Card
from peoplecli.model.origin import Origin

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Run:
    """How training went. `overrides` holds the --epochs, --lr and --batch-size that were given."""

    loss: LossName
    recipe: RecipeName
    seed: int
    overrides: dict[str, float]
    epochs: int
    best_epoch: int | None
    history: list[Epoch]


@dataclass(frozen=True)
class Contents:
    """Everything in a model file. docs/formats.md describes `extras`."""

    card: Card
    architecture: dict[str, Any]
    run: Run
    origin: Origin
    weights: Arrays
    extras: Arrays


@dataclass(frozen=True, eq=False)
class Model:
    """A saved model, as `train` and `load` return it. `contents` is internal.

    `fit_seconds` is the time from a table in memory to a fitted network. Only `train` knows it.
    """

    name: str
    path: Path
    contents: Contents = field(repr=False)
    fit_seconds: float | None = None

    @property
    def network(self) -> str:
        return self.contents.card.network

    @property
    def target(self) -> str:
        return self.contents.card.schema.target.name

    @property
    def classes(self) -> list[str]:
        return list(self.contents.card.schema.target.classes)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.contents.card.schema.features]


def export_path_of(model: Model) -> Path:
    """In the exports folder of the model's home, or beside a model that has left its home."""
    folder = model.path.parent
    if folder.name == "models":
        return Home(folder.parent).export_path(model.name)
    return model.path.with_suffix(".onnx")
