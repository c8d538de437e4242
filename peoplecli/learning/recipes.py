"""Every training default. A plan depends on the size of a table, never on its name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from peoplecli.config import Config
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.articles import recipes as articles
from peoplecli.learning.distillation import Student
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.categories import MOST_INDICATORS
from peoplecli.learning.encoders.text import LONGEST_GRAM
from peoplecli.learning.learners.base import Learner
from peoplecli.learning.learners.neural.ensemble import D_NUMBER
from peoplecli.learning.learners.neural.loop import Neural
from peoplecli.learning.learners.neural.recipe import Recipe
from peoplecli.learning.learners.trees import Trees
from peoplecli.learning.links import mean_and_scale
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import Regression, is_long_tailed

_T = TypeVar("_T")

_FEWEST_TO_VALIDATE, _FEWEST_TO_TEACH = 10, 60
_SMALL, _HUGE = 8_000, 100_000
_LARGEST_LR = 1e30  # Diverges as surely as a larger rate, and still fits in a float32.
_MOST_RIDGE_FLOATS = 25_000_000
_D_HIDDEN = 96
_ROWS_SEEN_IN_SERIES = 300_000
_ROWS_SEEN = 1_500_000
_MOST_GRAMS = 8_000_000
_MOST_TREE_ROWS = 100_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The learners of one fit, in the order in which they run.

    The stages, a ridge and crosses, ship in front of the network. With a `student`, the `network`
    and the `teachers` teach it. Without one, the `network` itself ships.
    """

    network: Neural
    has_stages: bool = False
    teachers: Sequence[Learner] = ()
    student: Student | None = None

    @property
    def architecture(self) -> Architecture:
        return self.network.recipe.architecture


@dataclass(frozen=True)
class Size:
    """A table's rows, its columns, the inputs that they make, and the outputs to predict."""

    n_rows: int
    n_columns: int
    d_dense: int
    d_embedded: int
    n_outputs: int

    @classmethod
    def of(cls, schema: Schema, n_rows: int) -> "Size":
        levels = [len(column.levels) for column in schema.categories]
        d_dense = len(schema.numbers) + sum(n if n <= MOST_INDICATORS else 1 for n in levels)
        d_embedded = d_dense + (D_NUMBER - 1) * len(schema.numbers)
        n_outputs = max(len(schema.target.classes) - 1, 1)
        return cls(n_rows, len(schema.features), d_dense, d_embedded, n_outputs)


def with_default_loss(schema: Schema, examples: Examples, config: Config) -> Schema:
    """The default model chooses the loss of a number, unless the user or an offset has."""
    target = schema.target
    is_open = config.network == "ensemble" and not (config.loss or schema.is_series)
    if not (is_open and isinstance(target, Regression)):
        return schema
    return structs.replace(
        schema, target=target.with_suited_loss(examples.targets, examples.weights)
    )


def plan_for(config: Config, schema: Schema, examples: Examples, texts: Sequence[Cells]) -> Plan:
    n_rows = len(examples)
    size, is_default = Size.of(schema, n_rows), config.network == "ensemble"
    recipe = _network(config, size)
    if is_default and schema.frequency:
        epochs = int(np.clip(_ROWS_SEEN_IN_SERIES / n_rows, 3, 40))
        recipe = replace(recipe, epochs=epochs, patience=max(epochs // 6, 3))
    recipe = _as_asked(recipe, config, schema, texts, size)
    centre = _centre(schema, examples, is_default)
    recipe = replace(recipe, architecture=replace(recipe.architecture, centre=centre))
    if not schema.features:  # The offsets have taken every column.
        single = replace(recipe.architecture, n_folds=1)
        return Plan(
            network=Neural(
                "constant", 1.0, 1.0, replace(recipe, architecture=single, epochs=0, patience=0)
            ),
        )
    affordable = n_rows * (size.d_dense + 10 * size.n_outputs) <= _MOST_RIDGE_FLOATS
    has_stages = bool(texts or (is_default and affordable and recipe.patience))
    # A network alone takes its seed as it is given, as the articles' figures were made.
    seed = config.seed if recipe.architecture.n_folds == 1 else None
    plan = Plan(
        has_stages=has_stages, network=Neural("network", 1.0, 1.0, recipe, seed, reports=True)
    )
    # In a series, the forecaster and its slopes have left the learners little to find.
    if not is_default or n_rows < _FEWEST_TO_TEACH or schema.frequency:
        return plan
    # Fewer epochs than the default's ask for a quicker fit, from every learner.
    effort = min(recipe.epochs / _ensemble(size).epochs, 1.0)
    teachers = _teachers(size, recipe, effort)
    return replace(plan, teachers=teachers, student=_student(size, recipe, effort))


def _network(config: Config, size: Size) -> Recipe:
    if config.recipe == "classic":
        return articles.classic(config, config.article)
    if config.network == "ensemble":
        return _ensemble(size)
    if config.article:
        return articles.short_cycle(config, config.article, size.n_rows)
    return _stopped_early(config, size.n_rows)


def _as_asked(
    recipe: Recipe, config: Config, schema: Schema, texts: Sequence[Cells], size: Size
) -> Recipe:
    promised = any(c.name in (*schema.increasing, *schema.decreasing) for c in schema.numbers)
    classes = schema.target.classes
    architecture = replace(
        recipe.architecture,
        monotone=promised * (-1 if classes and schema.target.positive == classes[0] else 1),
        n_gram_characters=_gram_characters(texts, size.n_outputs),
    )
    if recipe.patience and size.n_rows < _FEWEST_TO_VALIDATE:
        recipe, architecture = (
            replace(recipe, patience=0, epochs=30),
            replace(architecture, n_folds=1),
        )
    return replace(
        recipe,
        architecture=architecture,
        epochs=config.epochs or recipe.epochs,
        batch_size=config.batch_size or recipe.batch_size,
        lr=min(config.lr or recipe.lr, _LARGEST_LR),
    )


def _centre(schema: Schema, examples: Examples, may_choose: bool) -> float:
    """The `centre` of a softplus link where the loss needs one, or the target suits it; else 0."""
    targets, weights = examples.targets, examples.weights
    if not isinstance(schema.target, Regression) or targets.min() < 0:
        return 0.0
    objective, (mean, scale) = schema.target.objective, mean_and_scale(targets, weights)
    suits = is_long_tailed(targets, weights) and objective.best_constant(targets, weights) > 0
    return max(mean / scale, 1e-6) if objective.positive or (may_choose and suits) else 0.0


def _gram_characters(texts: Sequence[Cells], n_outputs: int) -> int:
    """How much of each text's start can be read as character n-grams, within a fixed cost."""
    lengths = np.array([len(cell) + 2 for cells in texts for cell in cells.distinct])
    most = _MOST_GRAMS / LONGEST_GRAM / max(n_outputs / 3, 1)
    fitting = (n for n in (192, 96, 48, 24) if texts and lengths.clip(max=n).sum() <= most)
    return next(fitting, 0)


def _stopped_early(config: Config, n_rows: int) -> Recipe:
    largest_batch = 128 if config.network == "transformer" else 1_024
    return Recipe(
        architecture=Architecture(network=config.network),
        epochs=_by_size(n_rows, 200, 60, 15),
        batch_size=min(max(n_rows // 40, 16), largest_batch),
        lr=0.02 if config.network == "linear" else 0.005,
        weight_decay=0.01,
        validation=min(0.2, 40_000 / n_rows),
        patience=_by_size(n_rows, 12, 5, 2),
    )


def _ensemble(size: Size) -> Recipe:
    n_rows = size.n_rows
    n_folds = 4 if n_rows >= _SMALL else 6 if size.d_embedded > _D_HIDDEN else 8
    architecture = Architecture(
        network="ensemble",
        n_folds=n_folds,
        d_hidden=_D_HIDDEN,
        n_layers=3,
        n_bins=min(max(math.isqrt(n_rows), 4), 128),
        embedding_scale=2.0,
    )
    epochs = int(np.clip(_ROWS_SEEN / (n_rows * (1 + size.d_embedded / 1_000)), 3, 80))
    smallest_batch, largest_batch = min(64, n_rows // 3 + 1), min(max(n_rows // 100, 512), 2_048)
    return Recipe(
        architecture=architecture,
        epochs=epochs,
        batch_size=min(max(n_rows // 12, smallest_batch), largest_batch),
        lr=0.02,
        schedule="linear",
        weight_decay=min(0.15, 750 / n_rows),
        sparsity=16.0,
        dropout=0.4,
        validation=1 / n_folds if n_rows < _SMALL else min(0.1, 20_000 / n_rows),
        patience=max(epochs // 6, 3),
    )


def _teachers(size: Size, first: Recipe, effort: float) -> list[Learner]:
    """Those that a table of this size affords."""

    def network(name: str, cost: float, shape: dict[str, Any], **settings: Any) -> Neural:
        recipe = replace(first, architecture=replace(first.architecture, **shape), **settings)
        return Neural(name, cost, 0.6, recipe)

    wide = {"d_hidden": 192, "n_layers": 2, "embedding_scale": 1.0}
    networks = [
        network("periodic network", 0.9, {"n_frequencies": 16}, sparsity=1.0),
        network("wide network", 1.8, wide, sparsity=2.0, dropout=0.7, lr=0.6 * first.lr),
    ]
    boosted, extra_trees, forest = _trees(size, effort)
    of_trees = min(size.n_rows + 2_000, _MOST_TREE_ROWS) * (size.n_columns + 10) * size.n_outputs
    of_networks = (size.n_rows + 2_000) * (size.d_embedded + 2 * _D_HIDDEN)
    affordable: list[tuple[Learner, bool]] = [
        (boosted, of_trees <= 6e6),
        (forest, of_trees <= 1.5e6),
        (networks[0], of_networks <= 12e6),
        (extra_trees, of_trees <= 0.6e6),
        (networks[1], size.n_rows >= 2_000 and of_networks <= 4e6),
    ]
    return [each for each, fits in affordable if fits and size.n_rows <= 4 * _MOST_TREE_ROWS]


def _trees(size: Size, effort: float) -> tuple[Trees, Trees, Trees]:
    """Two unlike kinds of boosting, which take longer steps on a larger table, and a forest."""
    work = min(size.n_rows + 2_000, _MOST_TREE_ROWS) * (size.n_columns + 10) * size.n_outputs
    rate = float(np.clip(0.05 * (work / 400_000) ** 0.4, 0.05, 0.15))

    def trees(name: str, rounds: float, patience: float, **settings: Any) -> Trees:
        return Trees(
            name=name,
            cost=0.4,
            prior_weight=0.3 if patience else 0.2,
            settings={"learning_rate": rate, "bagging_fraction": 0.8} | settings,
            rounds=math.ceil(effort * rounds),
            patience=round(patience),
            most_rows=_MOST_TREE_ROWS,
        )

    boosting = {"rounds": 30 / rate, "patience": 1.2 / rate}
    return (
        trees(
            "boosted trees",
            **boosting,
            num_leaves=40,
            colsample_bynode=0.3,
            min_data=8,
            l2_regularization=10,
        ),
        trees(
            "extra trees",
            **boosting,
            num_leaves=24,
            colsample_bynode=0.5,
            min_data=3,
            l2_regularization=3,
            extra_trees=True,
        ),
        trees(
            "random forest",
            40,
            0,
            num_leaves=512,
            colsample_bynode=0.3,
            min_data=4,
            bagging_fraction=0.6,
        ),
    )


def _student(size: Size, teacher: Recipe, effort: float) -> Student:
    """It has the size of one fold of the first network, so it scores as fast whatever taught it."""
    most = min(40 * size.n_rows, 240_000, 36_000_000 // max(size.d_embedded, 1))
    rounds = [max(int(effort * most / 6), 4_000), int(effort * most)]
    recipe = Recipe(
        architecture=replace(teacher.architecture, n_folds=1),
        epochs=max(round(6 * effort), 2),
        batch_size=1_024,
        lr=0.015,
        schedule="linear",
    )
    return Student(recipe=recipe, rounds=rounds)


def _by_size(n_rows: int, small: _T, large: _T, huge: _T) -> _T:
    return small if n_rows < _SMALL else large if n_rows < _HUGE else huge
