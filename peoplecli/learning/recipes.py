"""Which learners a table gets, and their settings. They depend on its size, never on its name.

`plan_for` is the entry. docs/network.md describes the outcome, and docs/benchmarks.md measures it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from peoplecli.config import Article, Config
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.criteria import mean_and_scale
from peoplecli.learning.distillation import Round, Student
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.categories import MOST_INDICATORS
from peoplecli.learning.encoders.text import LONGEST_GRAM
from peoplecli.learning.findings import Findings
from peoplecli.learning.networks.ensemble import D_NUMBER
from peoplecli.learning.optimiser import Recipe
from peoplecli.learning.problem import Learner
from peoplecli.learning.teachers.kernel import KernelRidge
from peoplecli.learning.teachers.trees import Trees
from peoplecli.learning.trainer import NetworkLearner
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import is_long_tailed

# Sizes of table, in training rows.
_FEWEST_TO_VALIDATE = 10
_FEWEST_TO_TEACH = 60
_SMALL = 2_000
_MEDIUM = 5_000
_LARGE = 8_000
_HUGE = 100_000

# Every network.
_MAX_LR = 1e30  # Diverges as surely as a larger rate, and still fits in a float32.


class _EnsembleSize(NamedTuple):
    d_hidden: int
    n_layers: int
    steps_per_epoch: int
    max_epochs: int
    lr: float


# The default network. A step costs about the same at any batch size, so few rows take few steps.
_D_HIDDEN = 96
_SMALL_ENSEMBLE = _EnsembleSize(64, n_layers=2, steps_per_epoch=4, max_epochs=40, lr=0.06)
_MEDIUM_ENSEMBLE = _EnsembleSize(_D_HIDDEN, n_layers=3, steps_per_epoch=7, max_epochs=50, lr=0.035)
_LARGE_ENSEMBLE = _EnsembleSize(_D_HIDDEN, n_layers=3, steps_per_epoch=10, max_epochs=80, lr=0.02)
_ROWS_SEEN = 1_500_000  # The budget of rows times epochs, for a narrow table.
_ROWS_SEEN_IN_SERIES = 300_000
_FOLD_TRAINING_SHARE = 0.85  # Roughly, for sizing batches.
_MAX_LENGTHENING = 4  # Of the schedule of a small or medium table with little noise.


class _OneCycle(NamedTuple):
    steps: int
    lr: float
    weight_decay: float
    input_noise: float


# The articles' networks. These were chosen by cross-validation on the 200 People training rows.
_ONE_CYCLES = {
    "transformer": _OneCycle(steps=150, lr=0.02, weight_decay=1.0, input_noise=0.1),
    "mlp": _OneCycle(steps=400, lr=0.02, weight_decay=0.5, input_noise=0.1),
    "linear": _OneCycle(steps=400, lr=0.05, weight_decay=0.03, input_noise=0.1),
}

# The ridge and its character n-grams.
_MAX_RIDGE_FLOATS = 25_000_000
_GRAM_PREFIX_LENGTHS = (192, 96, 48, 24)
_MAX_GRAMS = 8_000_000  # With up to three outputs. More outputs divide it.
_MAX_GRAMS_FOR_MANY_OUTPUTS = 750_000  # The floor of that division.

# The teachers. Each runs only on tables where it repays its time.
_MAX_TAUGHT_TEXT_OUTPUTS = 20
_MAX_TAUGHT_ROWS = 400_000
_MAX_KERNEL_ROWS = 40_000
_MAX_TREE_ROWS = 100_000  # A larger fold is sampled.
_MAX_BOOSTING_WORK = 6e6  # In units of `TableSize.tree_work`.
_MAX_FOREST_WORK = 1.5e6
_MAX_PERIODIC_WORK = 12e6  # In units of `TableSize.network_work`.
_OVERHEAD_ROWS = 2_000  # The fixed cost of a round or an epoch, in rows.
_BOOSTING_LENGTH = 30  # Rounds times the learning rate.
_BOOSTING_PATIENCE = 1.2  # Likewise.
_BOOSTING_SETTINGS = {
    "colsample_bynode": 0.3,
    "num_leaves": 40,
    "min_data": 8,
    "reg_lambda": 10,
    "subsample": 0.8,
}
_FOREST_ROUNDS = 40
_FOREST_SETTINGS = {"colsample_bynode": 0.3, "num_leaves": 512, "min_data": 4, "subsample": 0.6}

# The student's synthetic rows, in one round.
_SYNTHETIC_ROWS_PER_ROW = 30
_MIN_SYNTHETIC_ROWS = 3_000
_MAX_SYNTHETIC_ROWS_IF_SMALL = 14_000
_MAX_SYNTHETIC_ROWS = 200_000
_MAX_SYNTHETIC_FLOATS = 36e6
_D_WIDE_STUDENT = 224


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
class TableSize:
    """The sizes of a table that the cost of a learner depends on."""

    n_rows: int
    n_columns: int
    d_dense: int  # the inputs that the columns make, with one for each number
    d_embedded: int  # the same once the numbers are embedded
    n_outputs: int  # one fewer than the classes, or 1 for a number

    @classmethod
    def of(cls, schema: Schema, n_rows: int) -> Self:
        level_counts = [len(column.levels) for column in schema.categories]
        d_categories = sum(count if count <= MOST_INDICATORS else 1 for count in level_counts)
        return cls(
            n_rows=n_rows,
            n_columns=len(schema.features),
            d_dense=len(schema.numbers) + d_categories,
            d_embedded=D_NUMBER * len(schema.numbers) + d_categories,
            n_outputs=max(len(schema.target.classes) - 1, 1),
        )

    @property
    def ridge_floats(self) -> int:
        """Roughly the floats that fitting the ridge holds in memory."""
        return self.n_rows * (self.d_dense + 10 * self.n_outputs)

    @property
    def tree_work(self) -> int:
        """Roughly proportional to the time of a round of boosting."""
        n_rows = min(self.n_rows + _OVERHEAD_ROWS, _MAX_TREE_ROWS)
        return n_rows * (self.n_columns + 10) * self.n_outputs

    @property
    def network_work(self) -> int:
        """Roughly proportional to the time of an epoch of the default network."""
        return (self.n_rows + _OVERHEAD_ROWS) * (self.d_embedded + 2 * _D_HIDDEN)


def with_default_loss(schema: Schema, examples: Examples, config: Config) -> Schema:
    """Lets the default model choose a regression's loss, unless the user or an offset has."""
    if config.network != "ensemble" or config.loss or schema.is_series:
        return schema
    target = schema.target.with_suited_loss(examples.targets, examples.weights)
    return structs.replace(schema, target=target)


def plan_for(
    config: Config,
    schema: Schema,
    examples: Examples,
    texts: Sequence[Cells],
    findings: Findings | None,
) -> Plan:
    """With a tested fit's `findings`, the plan is that fit's, settled by what it found."""
    if findings is None:
        return _searching_plan(config, schema, examples, texts, len(examples))
    plan = _searching_plan(config, schema, examples, texts, findings.n_rows)

    def refitted(network: NetworkLearner) -> NetworkLearner:
        """It validates on no rows, and takes as many steps in an epoch as a tested fold did."""
        recipe = network.recipe
        growth = len(examples) / (findings.n_rows * (1 - recipe.validation))
        batch_size = config.batch_size or math.ceil(growth * recipe.batch_size)
        recipe = replace(recipe, validation=0, batch_size=batch_size)
        if plan.student:  # Fewer folds teach as well, since each learns from every row.
            n_folds = 2 * recipe.architecture.n_folds // 3
            architecture = replace(recipe.architecture, n_folds=n_folds)
            recipe = replace(recipe, architecture=architecture)
        return replace(network, recipe=recipe)

    teachers = [findings.settled(each) for each in plan.teachers if each.name in findings.settings]
    return replace(
        plan,
        network=refitted(findings.settled(plan.network)),
        teachers=[
            refitted(each) if isinstance(each, NetworkLearner) else each for each in teachers
        ],
    )


def _searching_plan(
    config: Config, schema: Schema, examples: Examples, texts: Sequence[Cells], n_rows: int
) -> Plan:
    size = TableSize.of(schema, n_rows)
    default_recipe = _default_recipe(config, schema, size)
    recipe = _with_overrides(default_recipe, config, size)
    architecture = replace(
        recipe.architecture,
        centre=_softplus_centre(schema, examples, config),
        monotone=_monotone_sign(schema),
        n_gram_characters=_gram_prefix_length(texts, size.n_outputs),
    )
    if not schema.features:  # The offsets have taken every column.
        one_fold = replace(architecture, n_folds=1)
        recipe = replace(recipe, architecture=one_fold, epochs=0, patience=0)
        return Plan(network=NetworkLearner("constant", recipe))

    recipe = replace(recipe, architecture=architecture)
    # A single network takes the user's seed directly, as it did for the articles' figures.
    seed = config.seed if architecture.n_folds == 1 else None
    network = NetworkLearner("network", recipe, seed=seed, reports_epochs=True)
    is_default = config.network == "ensemble"
    affords_ridge = size.ridge_floats <= _MAX_RIDGE_FLOATS
    has_stages = bool(texts) or (is_default and affords_ridge and recipe.patience > 0)
    if not (is_default and _is_worth_teaching(schema, size, has_text=bool(texts))):
        return Plan(network=network, has_stages=has_stages)

    # Fewer epochs than the default's ask for a quicker fit, from every learner.
    effort = min(recipe.epochs / default_recipe.epochs, 1.0)
    return Plan(
        network=network,
        has_stages=has_stages,
        teachers=_teachers(size, recipe, effort),
        student=_student(size, architecture, effort),
    )


# The first network's recipe.


def _default_recipe(config: Config, schema: Schema, size: TableSize) -> Recipe:
    if config.recipe == "classic":
        return _classic_recipe(config)
    if config.network == "ensemble":
        return _ensemble_recipe(size, _ROWS_SEEN_IN_SERIES if schema.frequency else _ROWS_SEEN)
    if config.article:
        return _one_cycle_recipe(config, config.article, size.n_rows)
    return _single_network_recipe(config, size.n_rows)


def _with_overrides(recipe: Recipe, config: Config, size: TableSize) -> Recipe:
    """Applies the user's settings, and drops validation from a table too small for it."""
    if recipe.patience and size.n_rows < _FEWEST_TO_VALIDATE:
        one_fold = replace(recipe.architecture, n_folds=1)
        recipe = replace(recipe, architecture=one_fold, patience=0, epochs=30)
    return replace(
        recipe,
        epochs=config.epochs or recipe.epochs,
        max_lengthening=1 if config.epochs else recipe.max_lengthening,
        batch_size=config.batch_size or recipe.batch_size,
        lr=min(config.lr or recipe.lr, _MAX_LR),
    )


def _ensemble_recipe(size: TableSize, rows_seen: int) -> Recipe:
    n_rows = size.n_rows
    if n_rows < _SMALL:
        ensemble = _SMALL_ENSEMBLE
    elif n_rows < _MEDIUM:
        ensemble = _MEDIUM_ENSEMBLE
    else:
        ensemble = _LARGE_ENSEMBLE
    n_folds = 6 if n_rows < _LARGE else 4
    architecture = Architecture(
        network="ensemble",
        n_folds=n_folds,
        d_hidden=ensemble.d_hidden,
        n_layers=ensemble.n_layers,
        n_bins=min(max(math.isqrt(n_rows), 4), 128),
        embedding_scale=2.0,
    )
    affordable_epochs = rows_seen / (n_rows * (1 + size.d_embedded / 1_000))
    epochs = int(np.clip(affordable_epochs, 3, ensemble.max_epochs))
    batch_size = math.ceil(n_rows * _FOLD_TRAINING_SHARE / ensemble.steps_per_epoch)
    max_batch_size = min(max(n_rows // 100, 512), 2_048)
    return Recipe(
        architecture=architecture,
        epochs=epochs,
        batch_size=min(batch_size, max_batch_size),
        lr=ensemble.lr,
        schedule="linear",
        weight_decay=min(0.15, 750 / n_rows),
        sparsity=16.0,
        dropout=0.4,
        validation=1 / n_folds if n_rows < _LARGE else min(0.1, 20_000 / n_rows),
        patience=max(epochs // 6, 3),
        max_lengthening=min(affordable_epochs / epochs, _MAX_LENGTHENING)
        if n_rows < _MEDIUM
        else 1,
        n_packs=1 if n_rows < _SMALL else 2,  # Small steps mostly wait for Python's lock.
    )


def _single_network_recipe(config: Config, n_rows: int) -> Recipe:
    """A linear model, a perceptron or a Transformer, with early stopping."""
    if n_rows < _LARGE:
        epochs = 200
        patience = 12
    elif n_rows < _HUGE:
        epochs = 60
        patience = 5
    else:
        epochs = 15
        patience = 2
    max_batch_size = 128 if config.network == "transformer" else 1_024
    return Recipe(
        architecture=Architecture(network=config.network),
        epochs=epochs,
        batch_size=min(max(n_rows // 40, 16), max_batch_size),
        lr=0.02 if config.network == "linear" else 0.005,
        weight_decay=0.01,
        validation=min(0.2, 40_000 / n_rows),
        patience=patience,
    )


def _one_cycle_recipe(config: Config, article: Article, n_rows: int) -> Recipe:
    """An article's network, on so few rows that none can be spared for validation."""
    cycle = _ONE_CYCLES[config.network]
    batch_size = min(n_rows, 512)
    steps_per_epoch = math.ceil(n_rows / batch_size)
    return Recipe(
        architecture=Architecture(network=config.network, d_hidden=article.d_hidden),
        epochs=max(math.ceil(cycle.steps / steps_per_epoch), 5),
        batch_size=batch_size,
        lr=cycle.lr,
        weight_decay=cycle.weight_decay,
        schedule="one-cycle",
        noise=cycle.input_noise,
    )


def _classic_recipe(config: Config) -> Recipe:
    """A preset's own article's; for a user's table, that of the article with this network."""
    is_transformer = config.network == "transformer"
    if config.article:
        d_hidden = config.article.d_hidden
        epochs = config.article.epochs
        lr = config.article.lr
    else:
        d_hidden = 10
        epochs = 2_500 if is_transformer else 4_000
        lr = 0.05 if is_transformer else 0.01
    architecture = Architecture(
        network=config.network,
        scaling="decimal",
        d_hidden=d_hidden,
        dropout=0.1 if is_transformer else 0.0,
        embedding_scale=0.01,
    )
    return Recipe(architecture=architecture, epochs=epochs, batch_size=10, lr=lr, plain_sgd=True)


# The fields of the architecture that depend on the rows.


def _softplus_centre(schema: Schema, examples: Examples, config: Config) -> float:
    """The target's mean over its scale if it takes a softplus link, and otherwise 0.

    A deviance needs that link. The default model also uses it for a long-tailed target.
    """
    targets = examples.targets
    weights = examples.weights
    objective = schema.target.objective
    if objective is None or targets.min() < 0:
        return 0.0
    suits_target = (
        is_long_tailed(targets, weights) and objective.best_constant(targets, weights) > 0
    )
    if not (objective.positive or (suits_target and config.network == "ensemble")):
        return 0.0
    mean, scale = mean_and_scale(targets, weights)
    return max(mean / scale, 1e-6)


def _monotone_sign(schema: Schema) -> int:
    """0 with no constraint; -1 if the raw output is the logit of the negative class; else 1."""
    constrained = {*schema.increasing, *schema.decreasing}
    if not any(column.name in constrained for column in schema.numbers):
        return 0
    classes = schema.target.classes
    return -1 if classes and schema.target.positive == classes[0] else 1


def _gram_prefix_length(texts: Sequence[Cells], n_outputs: int) -> int:
    """How many characters of each text can be read as n-grams within the budget. It may be 0."""
    if not texts:
        return 0
    # Each text gains a start mark and an end mark.
    lengths = np.array([len(cell) + 2 for cells in texts for cell in cells.distinct])
    max_grams = max(_MAX_GRAMS / max(n_outputs / 3, 1), _MAX_GRAMS_FOR_MANY_OUTPUTS)
    max_characters = max_grams / LONGEST_GRAM
    for prefix_length in _GRAM_PREFIX_LENGTHS:
        if lengths.clip(max=prefix_length).sum() <= max_characters:
            return prefix_length
    return 0


# The teachers and the student. `effort`, from 0 to 1, shortens their training.


def _is_worth_teaching(schema: Schema, size: TableSize, *, has_text: bool) -> bool:
    if schema.frequency and size.n_rows >= _MEDIUM:
        return False  # After a forecaster teachers gain about 1%, too little for their time here.
    if has_text and size.n_outputs > _MAX_TAUGHT_TEXT_OUTPUTS:
        return False  # They add nothing to the ridge and the network.
    return size.n_rows >= _FEWEST_TO_TEACH


def _teachers(size: TableSize, network: Recipe, effort: float) -> list[Learner]:
    """The learners that repay their time on a table of this size."""
    teachers: list[Learner] = []
    if size.n_rows > _MAX_TAUGHT_ROWS:
        return teachers
    if size.n_rows <= _MAX_KERNEL_ROWS:
        teachers.append(KernelRidge(cost=0.15, prior_weight=0.8))
    if size.tree_work <= _MAX_BOOSTING_WORK:
        teachers.append(_boosted_trees(size, effort))
    if size.tree_work <= _MAX_FOREST_WORK and size.n_outputs == 1:
        teachers.append(_random_forest(effort))
    if size.n_rows >= _SMALL and size.network_work <= _MAX_PERIODIC_WORK:
        periodic = replace(network.architecture, n_frequencies=16)
        recipe = replace(network, architecture=periodic)
        teachers.append(NetworkLearner("periodic network", recipe, cost=0.9, prior_weight=0.6))
    return teachers


def _boosted_trees(size: TableSize, effort: float) -> Trees:
    # A larger table takes longer steps, and so fewer rounds.
    learning_rate = float(np.clip(0.1 * (size.tree_work / 2.3e6) ** 0.4, 0.1, 0.15))
    return Trees(
        name="boosted trees",
        cost=0.4,
        prior_weight=0.4,
        settings={"learning_rate": learning_rate, **_BOOSTING_SETTINGS},
        rounds=math.ceil(effort * _BOOSTING_LENGTH / learning_rate),
        patience=round(_BOOSTING_PATIENCE / learning_rate),
        max_rows=_MAX_TREE_ROWS,
    )


def _random_forest(effort: float) -> Trees:
    """The teacher for noisy targets and rare classes, where boosting stops early."""
    return Trees(
        name="random forest",
        cost=0.3,
        prior_weight=0.25,
        settings=_FOREST_SETTINGS,
        rounds=math.ceil(effort * _FOREST_ROUNDS),
        patience=0,
        max_rows=_MAX_TREE_ROWS,
        is_forest=True,
    )


def _student(size: TableSize, network: Architecture, effort: float) -> Student:
    """A student the size of one fold of the first network. A large table also has a wide one."""

    def round_of(
        n_rows: float, *, epochs: int, lr: float, d_hidden: int = network.d_hidden
    ) -> Round:
        rows_in_memory = _MAX_SYNTHETIC_FLOATS / max(size.d_embedded, 1)
        n_rows = max(int(effort * min(n_rows, rows_in_memory)), _MIN_SYNTHETIC_ROWS)
        recipe = Recipe(
            architecture=replace(network, n_folds=1, d_hidden=d_hidden),
            epochs=max(round(epochs * effort), 2),
            batch_size=int(np.clip(n_rows // 60, 128, 1_024)),
            lr=lr,
            schedule="linear",
        )
        return Round(n_rows, recipe)

    if size.n_rows < _SMALL:
        n_rows = min(_SYNTHETIC_ROWS_PER_ROW * size.n_rows, _MAX_SYNTHETIC_ROWS_IF_SMALL)
        rounds = [round_of(n_rows, epochs=4, lr=0.03), round_of(n_rows, epochs=6, lr=0.03)]
        return Student(rounds, tolerance=0.006)

    n_rows = min(_SYNTHETIC_ROWS_PER_ROW * size.n_rows, _MAX_SYNTHETIC_ROWS)
    short_round = round_of(max(n_rows / 5, 20_000), epochs=5, lr=0.02)
    rounds = [short_round, round_of(n_rows, epochs=6, lr=0.015)]
    if size.n_rows < _MEDIUM:
        return Student(rounds, tolerance=0.01)
    wide = round_of(1.5 * n_rows, epochs=8, lr=0.02, d_hidden=_D_WIDE_STUDENT)
    return Student(rounds, tolerance=0.0015, wide=wide)
