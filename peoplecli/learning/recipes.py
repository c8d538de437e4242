"""Which learners a table gets, and their settings. They depend on its size, never on its name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from msgspec import structs

from peoplecli.config import Article, Config
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import mean_and_scale
from peoplecli.learning.distillation import Round, Student
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.categories import MOST_INDICATORS
from peoplecli.learning.encoders.text import LONGEST_GRAM
from peoplecli.learning.networks.ensemble import D_NUMBER
from peoplecli.learning.optimiser import Recipe
from peoplecli.learning.problem import Learner
from peoplecli.learning.teachers.kernel import KernelRidge
from peoplecli.learning.teachers.trees import Trees
from peoplecli.learning.trainer import NetworkLearner
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import Regression, is_long_tailed


def classic(config: Config, article: Article | None) -> Recipe:
    """The task's own article; for a user's table, the article that has this kind of network."""
    is_transformer = config.network == "transformer"
    lr, epochs = (0.05, 2_500) if is_transformer else (0.01, 4_000)
    architecture = Architecture(
        network=config.network,
        scaling="decimal",
        d_hidden=article.d_hidden if article else 10,
        dropout=0.1 if is_transformer else 0.0,
        embedding_scale=0.01,
    )
    return Recipe(
        architecture=architecture,
        epochs=article.epochs if article else epochs,
        batch_size=10,
        lr=article.lr if article else lr,
        plain_sgd=True,
    )


# Steps, peak rate, weight decay and input noise, as cross-validated on 200 People training rows.
_CYCLES = {
    "transformer": (150, 0.02, 1.0, 0.1),
    "mlp": (400, 0.02, 0.5, 0.1),
    "linear": (400, 0.05, 0.03, 0.1),
}


def short_cycle(config: Config, article: Article, n_rows: int) -> Recipe:
    """An article's network on so few rows that none can be spared for validation."""
    steps, lr, weight_decay, noise = _CYCLES[config.network]
    batch_size = min(n_rows, 512)
    return Recipe(
        architecture=Architecture(network=config.network, d_hidden=article.d_hidden),
        epochs=max(math.ceil(steps / math.ceil(n_rows / batch_size)), 5),
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        schedule="one-cycle",
        noise=noise,
    )


_FEWEST_TO_VALIDATE = 10
_FEWEST_TO_TEACH = 60
# Training rows.
_SMALL = 2_000
_MEDIUM = 5_000
_LARGE = 8_000
_HUGE = 100_000
_LARGEST_LR = 1e30  # Diverges as surely as a larger rate, and still fits in a float32.
_D_HIDDEN = 96
_D_WIDE_STUDENT = 224
_ROWS_SEEN = 1_500_000
_ROWS_SEEN_IN_SERIES = 300_000
_MOST_RIDGE_FLOATS = 25_000_000
_MOST_GRAMS = 8_000_000
_GRAMS_FOR_ANY_CLASSES = 750_000
_MOST_TREE_ROWS = 100_000
_MOST_KERNEL_ROWS = 40_000
_MOST_TAUGHT_TEXT_CLASSES = 20


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The learners of one fit, in the order in which they run.

    The stages, a ridge and crosses, ship in front of the network. With a `student`, the `network`
    and the `teachers` teach it. Without one, the `network` itself ships.
    """

    network: NetworkLearner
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
    def of(cls, schema: Schema, n_rows: int) -> Self:
        levels = [len(column.levels) for column in schema.categories]
        d_dense = len(schema.numbers) + sum(n if n <= MOST_INDICATORS else 1 for n in levels)
        d_embedded = d_dense + (D_NUMBER - 1) * len(schema.numbers)
        n_outputs = max(len(schema.target.classes) - 1, 1)
        return cls(n_rows, len(schema.features), d_dense, d_embedded, n_outputs)

    @property
    def tree_work(self) -> int:
        """About proportional to the time of a round of boosting."""
        return min(self.n_rows + 2_000, _MOST_TREE_ROWS) * (self.n_columns + 10) * self.n_outputs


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
    size = Size.of(schema, len(examples))
    default = _network(config, schema, size)
    recipe = _as_asked(default, config, size)
    architecture = replace(
        recipe.architecture,
        centre=_centre(schema, examples, config),
        monotone=_monotone(schema),
        n_gram_characters=_gram_characters(texts, size.n_outputs),
    )
    if not schema.features:  # The offsets have taken every column.
        single = replace(architecture, n_folds=1)
        recipe = replace(recipe, architecture=single, epochs=0, patience=0)
        return Plan(network=NetworkLearner("constant", recipe))
    recipe = replace(recipe, architecture=architecture)
    is_default = config.network == "ensemble"
    affords_ridge = size.n_rows * (size.d_dense + 10 * size.n_outputs) <= _MOST_RIDGE_FLOATS
    # A network alone takes its seed as it is given, as the articles' figures were made.
    seed = config.seed if architecture.n_folds == 1 else None
    plan = Plan(
        network=NetworkLearner("network", recipe, seed=seed, reports_epochs=True),
        has_stages=bool(texts or (is_default and affords_ridge and recipe.patience)),
    )
    # After a forecaster, teachers gain about 1%, which is worth their time on few rows only. With
    # text of many classes they add nothing to the ridge and the network.
    is_large_panel = schema.frequency and size.n_rows >= _MEDIUM
    has_many_topics = texts and size.n_outputs > _MOST_TAUGHT_TEXT_CLASSES
    if is_large_panel or has_many_topics or not is_default or size.n_rows < _FEWEST_TO_TEACH:
        return plan
    # Fewer epochs than the default's ask for a quicker fit, from every learner.
    effort = min(recipe.epochs / default.epochs, 1.0)
    teachers = _teachers(size, recipe, effort)
    return replace(plan, teachers=teachers, student=_student(size, architecture, effort))


def _network(config: Config, schema: Schema, size: Size) -> Recipe:
    if config.recipe == "classic":
        return classic(config, config.article)
    if config.network == "ensemble":
        return _ensemble(size, _ROWS_SEEN_IN_SERIES if schema.frequency else _ROWS_SEEN)
    if config.article:
        return short_cycle(config, config.article, size.n_rows)
    return _stopped_early(config, size.n_rows)


def _as_asked(recipe: Recipe, config: Config, size: Size) -> Recipe:
    if recipe.patience and size.n_rows < _FEWEST_TO_VALIDATE:
        single = replace(recipe.architecture, n_folds=1)
        recipe = replace(recipe, architecture=single, patience=0, epochs=30)
    return replace(
        recipe,
        epochs=config.epochs or recipe.epochs,
        batch_size=config.batch_size or recipe.batch_size,
        lr=min(config.lr or recipe.lr, _LARGEST_LR),
    )


def _monotone(schema: Schema) -> int:
    if not any(c.name in (*schema.increasing, *schema.decreasing) for c in schema.numbers):
        return 0
    classes = schema.target.classes
    return -1 if classes and schema.target.positive == classes[0] else 1


def _centre(schema: Schema, examples: Examples, config: Config) -> float:
    """The `centre` of a softplus link where the loss needs one, or the target suits it; else 0."""
    rows = examples.targets, examples.weights
    if not isinstance(schema.target, Regression) or examples.targets.min() < 0:
        return 0.0
    objective = schema.target.objective
    suits = is_long_tailed(*rows) and objective.best_constant(*rows) > 0
    if not (objective.positive or (suits and config.network == "ensemble")):
        return 0.0
    mean, scale = mean_and_scale(*rows)
    return max(mean / scale, 1e-6)


def _gram_characters(texts: Sequence[Cells], n_outputs: int) -> int:
    """How much of each text's start can be read as character n-grams, within a fixed cost."""
    lengths = np.array([len(cell) + 2 for cells in texts for cell in cells.distinct])
    most = max(_MOST_GRAMS / max(n_outputs / 3, 1), _GRAMS_FOR_ANY_CLASSES) / LONGEST_GRAM
    fitting = (n for n in (192, 96, 48, 24) if texts and lengths.clip(max=n).sum() <= most)
    return next(fitting, 0)


def _stopped_early(config: Config, n_rows: int) -> Recipe:
    """A linear model, a perceptron or a Transformer, by itself."""
    largest_batch = 128 if config.network == "transformer" else 1_024
    epochs, patience = (200, 12) if n_rows < _LARGE else (60, 5) if n_rows < _HUGE else (15, 2)
    return Recipe(
        architecture=Architecture(network=config.network),
        epochs=epochs,
        batch_size=min(max(n_rows // 40, 16), largest_batch),
        lr=0.02 if config.network == "linear" else 0.005,
        weight_decay=0.01,
        validation=min(0.2, 40_000 / n_rows),
        patience=patience,
    )


def _ensemble(size: Size, rows_seen: int) -> Recipe:
    """The default network. A step costs about the same at any batch, so few rows take few steps."""
    n_rows = size.n_rows
    if n_rows < _SMALL:
        d_hidden = 64
        n_layers = 2
        steps_per_epoch = 4
        most_epochs = 40
        lr = 0.06
    elif n_rows < _MEDIUM:
        d_hidden = _D_HIDDEN
        n_layers = 3
        steps_per_epoch = 7
        most_epochs = 50
        lr = 0.035
    else:
        d_hidden = _D_HIDDEN
        n_layers = 3
        steps_per_epoch = 10
        most_epochs = 80
        lr = 0.02
    n_folds = 6 if n_rows < _LARGE else 4
    architecture = Architecture(
        network="ensemble",
        n_folds=n_folds,
        d_hidden=d_hidden,
        n_layers=n_layers,
        n_bins=min(max(math.isqrt(n_rows), 4), 128),
        embedding_scale=2.0,
    )
    epochs = int(np.clip(rows_seen / (n_rows * (1 + size.d_embedded / 1_000)), 3, most_epochs))
    batch_size = math.ceil(n_rows * 0.85 / steps_per_epoch)
    return Recipe(
        architecture=architecture,
        epochs=epochs,
        batch_size=min(batch_size, max(n_rows // 100, 512), 2_048),
        lr=lr,
        schedule="linear",
        weight_decay=min(0.15, 750 / n_rows),
        sparsity=16.0,
        dropout=0.4,
        validation=1 / n_folds if n_rows < _LARGE else min(0.1, 20_000 / n_rows),
        patience=max(epochs // 6, 3),
        n_packs=1 if n_rows < _SMALL else 2,  # Small steps mostly wait for Python's lock.
    )


def _teachers(size: Size, network: Recipe, effort: float) -> list[Learner]:
    """Those that pay for their time on a table of this size."""
    if size.n_rows > 4 * _MOST_TREE_ROWS:
        return []
    boosted, forest = _trees(size, effort)
    cosines = replace(network.architecture, n_frequencies=16)
    periodic = replace(network, architecture=cosines)
    network_work = (size.n_rows + 2_000) * (size.d_embedded + 2 * _D_HIDDEN)
    pays: dict[Learner, bool] = {
        KernelRidge(cost=0.15, prior_weight=0.8): size.n_rows <= _MOST_KERNEL_ROWS,
        boosted: size.tree_work <= 6e6,
        forest: size.tree_work <= 1.5e6 and size.n_outputs == 1,
        NetworkLearner("periodic network", periodic, cost=0.9, prior_weight=0.6): size.n_rows
        >= _SMALL
        and network_work <= 12e6,
    }
    return [learner for learner in pays if pays[learner]]


def _trees(size: Size, effort: float) -> tuple[Trees, Trees]:
    """Boosted trees, which take longer steps on a larger table, and a random forest."""
    rate = float(np.clip(0.05 * (size.tree_work / 400_000) ** 0.4, 0.05, 0.15))
    shared = {"learning_rate": rate, "colsample_bynode": 0.3}
    boosted = Trees(
        name="boosted trees",
        cost=0.4,
        prior_weight=0.4,
        settings=shared | {"num_leaves": 40, "min_data": 8, "reg_lambda": 10, "subsample": 0.8},
        rounds=math.ceil(effort * 30 / rate),
        patience=round(1.2 / rate),
        most_rows=_MOST_TREE_ROWS,
    )
    forest = Trees(
        name="random forest",
        cost=0.3,
        prior_weight=0.25,
        settings=shared | {"num_leaves": 512, "min_data": 4, "subsample": 0.6},
        rounds=math.ceil(effort * 40),
        most_rows=_MOST_TREE_ROWS,
    )
    return boosted, forest


def _student(size: Size, teacher: Architecture, effort: float) -> Student:
    """It has the size of one fold of the first network, unless that is too small to remember."""
    architecture = replace(teacher, n_folds=1)

    def training(n_rows: float, epochs: int, lr: float, d_hidden: int = teacher.d_hidden) -> Round:
        n_rows = max(int(effort * min(n_rows, 36e6 / max(size.d_embedded, 1))), 3_000)
        recipe = Recipe(
            architecture=replace(architecture, d_hidden=d_hidden),
            epochs=max(round(epochs * effort), 2),
            batch_size=int(np.clip(n_rows // 60, 128, 1_024)),
            lr=lr,
            schedule="linear",
        )
        return Round(n_rows, recipe)

    if size.n_rows < _SMALL:
        n_rows = min(30 * size.n_rows, 14_000)
        return Student([training(n_rows, 4, 0.03), training(n_rows, 6, 0.03)], tolerance=0.006)
    most = min(30 * size.n_rows, 200_000)
    rounds = [training(max(most / 5, 20_000), 5, 0.02), training(most, 6, 0.015)]
    if size.n_rows < _MEDIUM:
        return Student(rounds, tolerance=0.01)
    return Student(rounds, tolerance=0.0015, wide=training(1.5 * most, 8, 0.02, _D_WIDE_STUDENT))
