"""Every training default. A recipe depends on the size of a table, never on its name."""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

from peoplecli.config import Article, Config, LossName
from peoplecli.networks.architecture import Architecture

_T = TypeVar("_T")

_FEWEST_TO_VALIDATE = 10
_SMALL, _HUGE = 8_000, 100_000
_LARGEST_LR = 1e30  # Diverges as surely as a larger rate, and still fits in a float32.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With a `validation` share, weights are averaged, training stops after `patience` epochs
    without gain, and a temperature is fitted. Without one, it runs for all of its `epochs`.
    """

    architecture: Architecture
    loss: LossName
    epochs: int
    batch_size: int
    lr: float
    plain_sgd: bool = False
    weight_decay: float = 0.0
    one_cycle: bool = False
    noise: float = 0.0
    sparsity: float = 0.0
    validation: float = 0.0
    patience: int = 0


def recipe_for(method: Config, n_rows: int) -> Recipe:
    preset = method.article
    if method.recipe == "classic":
        recipe = _classic(method, preset)
    elif method.network == "ensemble":
        recipe = _ensemble(method, n_rows)
    elif preset:
        recipe = _short_cycle(method, preset, n_rows)
    else:
        recipe = _stopped_early(method, n_rows)
    if recipe.validation and n_rows < _FEWEST_TO_VALIDATE:
        single = replace(recipe.architecture, n_folds=1)
        recipe = replace(recipe, architecture=single, validation=0.0, epochs=30)
    return replace(
        recipe,
        epochs=method.epochs or recipe.epochs,
        batch_size=method.batch_size or recipe.batch_size,
        lr=min(method.lr or recipe.lr, _LARGEST_LR),
    )


def _classic(method: Config, preset: Article | None) -> Recipe:
    """The task's own article; for a user's table, the article that has this kind of network."""
    is_transformer = method.network == "transformer"
    lr, epochs = (0.05, 2_500) if is_transformer else (0.01, 4_000)
    architecture = Architecture(
        network=method.network,
        scaling="decimal",
        d_hidden=preset.d_hidden if preset else 10,
        dropout=0.1,
        embedding_scale=0.01,
    )
    return Recipe(
        architecture=architecture,
        loss=method.loss or "mse",
        epochs=preset.epochs if preset else epochs,
        batch_size=10,
        lr=preset.lr if preset else lr,
        plain_sgd=True,
    )


# Steps, peak rate, weight decay and input noise, as cross-validated on 200 People training rows.
_CYCLES = {
    "transformer": (150, 0.02, 1.0, 0.1),
    "mlp": (400, 0.02, 0.5, 0.1),
    "linear": (400, 0.05, 0.03, 0.1),
}


def _short_cycle(method: Config, preset: Article, n_rows: int) -> Recipe:
    """An article's network on so few rows that none can be spared for validation."""
    steps, lr, weight_decay, noise = _CYCLES[method.network]
    batch_size = min(n_rows, 512)
    return Recipe(
        architecture=Architecture(network=method.network, d_hidden=preset.d_hidden),
        loss=method.loss or "mse",
        epochs=max(math.ceil(steps / math.ceil(n_rows / batch_size)), 5),
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        one_cycle=True,
        noise=noise,
    )


def _stopped_early(method: Config, n_rows: int) -> Recipe:
    largest_batch = 128 if method.network == "transformer" else 1_024
    return Recipe(
        architecture=Architecture(network=method.network),
        loss=method.loss or "mse",
        epochs=_by_size(n_rows, 200, 60, 15),
        batch_size=min(max(n_rows // 40, 16), largest_batch),
        lr=0.02 if method.network == "linear" else 0.005,
        weight_decay=0.01,
        validation=min(0.2, 40_000 / n_rows),
        patience=_by_size(n_rows, 12, 5, 2),
    )


def _ensemble(method: Config, n_rows: int) -> Recipe:
    validation = min(0.1, 20_000 / n_rows)
    steps, largest_batch = _by_size(n_rows, (16, 512), (32, 512), (32, 1_024))
    architecture = Architecture(
        network="ensemble",
        n_folds=_by_size(n_rows, 10, 3, 1),
        n_members=_by_size(n_rows, 2, 2, 8),
        n_layers=_by_size(n_rows, 3, 2, 2),
        n_bins=min(max(math.isqrt(n_rows), 4), 128),
        embedding_scale=_by_size(n_rows, 2.0, 3.0, 3.0),
        dropout=0.1,
    )
    return Recipe(
        architecture=architecture,
        loss=method.loss or "mse",
        epochs=_by_size(n_rows, 100, 40, min(max(10_000_000 // n_rows, 3), 40)),
        batch_size=min(max(int(n_rows * (1 - validation)) // steps, 16), largest_batch),
        lr=0.01,
        weight_decay=min(0.2, 1_000 / n_rows),
        sparsity=16.0,
        validation=validation,
        patience=_by_size(n_rows, 7, 3, 2),
    )


def _by_size(n_rows: int, small: _T, large: _T, huge: _T) -> _T:
    return small if n_rows < _SMALL else large if n_rows < _HUGE else huge
