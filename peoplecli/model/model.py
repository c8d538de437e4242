"""A trained model in memory."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config, TaskName
from peoplecli.display.blocks import displayed
from peoplecli.display.models import model_view
from peoplecli.events import Epoch
from peoplecli.home import Home
from peoplecli.model.card import Card
from peoplecli.model.origin import Origin

Arrays = dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class Run:
    """How training went.

    `rows` counts the labelled rows of the data. `chance_repeats` is the share of test rows that
    would equal a training row by chance alone. `tested_prior` is the target's before any refit.
    `members` has each teacher's weight in the blend. `warnings` are those that bear on the figures.
    """

    loss: str
    epochs: int
    best_epoch: int | None
    history: list[Epoch]
    rows: int
    test_rows: int
    chance_repeats: float = 0.0
    tested_prior: list[float] | None = None
    members: dict[str, float] = field(default_factory=dict)
    failed_parity: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A decision as it was asked for, so that it can be asked of a retrained model too.

    `data` labels the rows that `top` or `recall` was set on, if not the validation rows.
    """

    positive: str | None = None
    threshold: float | None = None
    top: float | None = None
    recall: float | None = None
    costs: dict[str, float] | None = None
    data: str | None = None


@dataclass(frozen=True)
class Results:
    """A model's outputs on rows with known targets: all that its figures are made from.

    `repeated` is 1 for a copy of a training row, 0 for any other row, and NaN where unknown.
    A model of series also has a code for each row's `series`, the naive forecasts `last_value`,
    `last_season` and `last_year`, and `mase_scale`, the denominator of MASE. `relevelled` is the
    outputs without the error of a step in the level, which a refit has since learnt.
    """

    targets: Array
    outputs: Floats
    weights: Floats | None = None
    groups: Integers | None = None
    repeated: Floats | None = None
    exposures: Floats | None = None
    times: Floats | None = None
    series: Integers | None = None
    last_value: Floats | None = None
    last_season: Floats | None = None
    last_year: Floats | None = None
    mase_scale: Floats | None = None
    relevelled: Floats | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Integers) -> "Results":
        return Results(**{name: array[rows] for name, array in self.arrays().items()})

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def arrays(self, prefix: str = "") -> Arrays:
        return {prefix + name: array for name, array in vars(self).items() if array is not None}


@dataclass(frozen=True)
class CoreGraph:
    """An ONNX model from the arrays of `Rows` to outputs, and the batch that it runs fastest."""

    content: bytes
    rows_per_run: int


@displayed(model_view, "name", "task", "target", "path")
@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A trained model, as `train` and `load` return it.

    Attributes:
        name: The name it is saved under.
        path: Its file, or None while it is only in memory.
        fit_seconds: The time from a table in memory to a fitted network. Only `train` knows it.
        trained: When, in UTC and ISO 8601. Files of formats 1 and 2 do not say.
        warnings: What `train` warned of; after `load`, the warnings that bear on its figures.

    The fields from `card` on are internal. docs/formats.md describes them.
    """

    name: str = "model"
    path: Path | None = None
    fit_seconds: float | None = None
    trained: str | None = None
    warnings: list[str] = field(default_factory=list)

    card: Card = field(repr=False)
    config: Config = field(repr=False)
    run: Run = field(repr=False)
    architecture: dict[str, Any] = field(repr=False)
    weights: Arrays = field(repr=False)
    extras: Arrays = field(repr=False)
    origin: Origin | None = field(default=None, repr=False)
    rule: Rule | None = field(default=None, repr=False)
    # Only a graph that has passed parity is kept. Formats 1 to 4 have none.
    graph: CoreGraph | None = field(default=None, repr=False)

    @property
    def task(self) -> TaskName:
        return self.card.schema.target.task

    @property
    def network(self) -> str:
        return self.card.network

    @property
    def target(self) -> str:
        return self.card.schema.target.name

    @property
    def classes(self) -> list[str]:
        return list(self.card.schema.target.classes)

    @property
    def features(self) -> list[str]:
        return [column.name for column in self.card.schema.features]

    @property
    def export_path(self) -> Path | None:
        """In the exports folder of the model's home, or beside a model that has left its home."""
        if self.path and self.path.parent.name == "models":
            return Home(self.path.parent.parent).export_path(self.name)
        return self.path and self.path.with_suffix(".onnx")

    def results(self, kind: Literal["test", "validation"]) -> Results | None:
        """The outputs that training kept for these rows, none of which they were fitted on."""
        keys = {array.name: f"{kind}_{array.name}" for array in fields(Results)}
        stored = {name: self.extras[key] for name, key in keys.items() if key in self.extras}
        return Results(**stored) if stored else None
