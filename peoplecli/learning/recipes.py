"""Every training default. A recipe depends on the size of a table, never on its name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from peoplecli.config import Config
from peoplecli.learning.architecture import Architecture
from peoplecli.learning.articles import recipes as articles
from peoplecli.learning.encoders.base import Cells
from peoplecli.learning.encoders.categories import MOST_INDICATORS
from peoplecli.learning.encoders.text import LONGEST_GRAM
from peoplecli.learning.learners.neural.ensemble import D_NUMBER
from peoplecli.learning.learners.neural.recipe import Recipe
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tasks.regression import Regression

_T = TypeVar("_T")

_FEWEST_TO_VALIDATE = 10
_SMALL, _HUGE = 8_000, 100_000
_LARGEST_LR = 1e30  # Diverges as surely as a larger rate, and still fits in a float32.
_MOST_STACKED_FLOATS = 25_000_000
_D_HIDDEN = 96
_ROWS_SEEN = 1_500_000
_MOST_GRAMS = 8_000_000


def recipe_for(
    config: Config, schema: Schema, examples: Examples, texts: Sequence[Cells]
) -> Recipe:
    n_rows, n_outputs = len(examples), max(len(schema.target.classes) - 1, 1)
    d_dense = len(schema.numbers) + sum(
        len(column.levels) if len(column.levels) <= MOST_INDICATORS else 1
        for column in schema.categories
    )
    if config.recipe == "classic":
        recipe = articles.classic(config, config.article)
    elif config.network == "ensemble":
        recipe = _ensemble(n_rows, d_dense + (D_NUMBER - 1) * len(schema.numbers))
    elif config.article:
        recipe = articles.short_cycle(config, config.article, n_rows)
    else:
        recipe = _stopped_early(config, n_rows)
    if recipe.patience and n_rows < _FEWEST_TO_VALIDATE:
        single = replace(recipe.architecture, n_folds=1)
        recipe = replace(recipe, architecture=single, patience=0, epochs=30)
    is_ensemble = config.network == "ensemble"
    affordable = n_rows * (d_dense + 10 * n_outputs) <= _MOST_STACKED_FLOATS
    architecture = replace(
        recipe.architecture,
        positive=is_ensemble and _is_positive_and_skewed(schema, examples),
        stages=("ridge",) * (bool(texts) or (is_ensemble and affordable and recipe.patience > 0)),
        n_gram_characters=_gram_characters(texts, n_outputs),
    )
    return replace(
        recipe,
        architecture=architecture,
        epochs=config.epochs or recipe.epochs,
        batch_size=config.batch_size or recipe.batch_size,
        lr=min(config.lr or recipe.lr, _LARGEST_LR),
    )


def _is_positive_and_skewed(schema: Schema, examples: Examples) -> bool:
    """Whether the target is like a price or a count: never negative, near 0, and long-tailed."""
    target = schema.target
    if not isinstance(target, Regression) or examples.targets.min() < 0:
        return False
    standard = (examples.targets - target.mean) / target.scale
    skewness = np.average(standard.clip(max=1e9) ** 3, weights=examples.weights)
    return bool(skewness > 1 and target.mean < 4 * target.scale)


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


def _ensemble(n_rows: int, d_in: int) -> Recipe:
    """Each fold costs time in scoring, so a small table has more only while its inputs are few."""
    n_folds = 4 if n_rows >= _SMALL else 6 if d_in > _D_HIDDEN else 8
    architecture = Architecture(
        network="ensemble",
        n_folds=n_folds,
        d_hidden=_D_HIDDEN,
        n_layers=3,
        n_bins=min(max(math.isqrt(n_rows), 4), 128),
        embedding_scale=2.0,
    )
    epochs = int(np.clip(_ROWS_SEEN / (n_rows * (1 + d_in / 1_000)), 3, 80))
    smallest_batch, largest_batch = min(64, n_rows // 3 + 1), min(max(n_rows // 100, 512), 2_048)
    return Recipe(
        architecture=architecture,
        epochs=epochs,
        batch_size=min(max(n_rows // 12, smallest_batch), largest_batch),
        lr=0.02,
        schedule="linear",
        weight_decay=min(0.15, 750 / n_rows),
        sparsity=16.0,
        validation=1 / n_folds if n_rows < _SMALL else min(0.1, 20_000 / n_rows),
        patience=max(epochs // 6, 3),
    )


def _by_size(n_rows: int, small: _T, large: _T, huge: _T) -> _T:
    return small if n_rows < _SMALL else large if n_rows < _HUGE else huge
