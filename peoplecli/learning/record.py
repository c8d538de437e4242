"""What a model records of its training: the card, the run and the extra arrays."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.config import Config
from peoplecli.events import Epoch, Note
from peoplecli.forecasting.outlook import Outlook
from peoplecli.learning.calibration.transfer import Tested, prediction_profiles
from peoplecli.learning.findings import Findings
from peoplecli.learning.loading import TorchEngine
from peoplecli.learning.splits import Split, used_rows
from peoplecli.model.card import Card
from peoplecli.model.file import with_fingerprint
from peoplecli.model.model import Arrays, Model, Results, Run
from peoplecli.model.sketch import hash_rows, make_sketch
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.rows import Examples

_MIN_PROFILED_ROWS = 200  # With fewer test rows, the training rows are profiled.
# How much a model file keeps.
_MAX_STORED_EPOCHS = 250
_MAX_VALIDATION_CELLS = 400_000


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """What one fit gives.

    `engine` runs the stored `weights`, so that every figure is measured on what would be saved.
    `members` has each teacher's weight in the blend. Naive forecasts come from `series_history`.
    The `notes` are shown only for the fit that ships.
    """

    architecture: dict[str, Any]
    weights: Arrays
    engine: TorchEngine
    validation: Results | None
    history: list[Epoch]
    members: dict[str, float]
    reliance: list[float]
    outlook: Outlook | None
    series_history: Arrays
    notes: list[Note]
    findings: Findings | None


def build_model(
    fitted: Fitted,
    tested: Tested,
    config: Config,
    *,
    dataset: Dataset,
    splits: list[Split],
    training: Examples,
    test: Examples,
    warnings: list[str],
    seconds: float,
) -> Model:
    """The model of the fit that ships, which learnt `training`. `test` is the last test's rows."""
    model = Model(
        card=_card(fitted, tested, training, test, config),
        config=config,
        run=_run(fitted, tested, len(dataset), config, warnings),
        architecture=fitted.architecture,
        weights=fitted.weights,
        extras=_extras(fitted, tested, training) | _row_masks(dataset, splits),
        fit_seconds=seconds,
    )
    return with_fingerprint(model)


def tested_model(shipped: Model, fitted: Fitted, dataset: Dataset, split: Split) -> Model:
    """The fit of one split, with no more than it needs to find its test rows and to score them."""
    card = Card(
        schema=fitted.engine.schema,
        network=shipped.card.network,
        preset=shipped.card.preset,
        training_rows=len(split.train),
    )
    return replace(
        shipped,
        card=card,
        run=replace(shipped.run, history=[]),
        architecture=fitted.architecture,
        weights=fitted.weights,
        extras=_row_masks(dataset, [split]),
    )


def _card(
    fitted: Fitted, tested: Tested, training: Examples, test: Examples, config: Config
) -> Card:
    profiled = test if len(test) >= _MIN_PROFILED_ROWS else training
    profiles, n_profiled = prediction_profiles(fitted.engine, profiled.rows, fitted.validation)
    return Card(
        schema=fitted.engine.schema,
        network=config.network,
        preset=config.article.name if config.article else None,
        training_rows=len(training),
        calibration=tested.calibration,
        reliance=fitted.reliance,
        holdout=tested.holdout,
        outlook=fitted.outlook,
        profiles=profiles,
        profiled_rows=n_profiled,
    )


def _run(fitted: Fitted, tested: Tested, n_rows: int, config: Config, warnings: list[str]) -> Run:
    history = fitted.history
    step = max(math.ceil(len(history) / _MAX_STORED_EPOCHS), 1)
    return Run(
        loss=fitted.engine.schema.target.training_loss(config.loss),
        epochs=len(history),
        best_epoch=max((epoch.epoch for epoch in history if epoch.best), default=None),
        history=history[(len(history) - 1) % step :: step],  # Ends with the last epoch.
        rows=n_rows,
        test_rows=len(tested.results or ()),
        chance_repeats=tested.chance_repeats,
        tested_prior=tested.prior,
        members={name: round(weight, 3) for name, weight in fitted.members.items()},
        warnings=warnings,
    )


def _extras(fitted: Fitted, tested: Tested, training: Examples) -> Arrays:
    extras = fitted.series_history | {"sketch": make_sketch(hash_rows(training))}
    if fitted.validation is not None:
        extras |= fitted.validation.arrays("validation_")
    if tested.results is not None:
        extras |= tested.results.arrays("test_")
    return extras


def _row_masks(dataset: Dataset, splits: list[Split]) -> Arrays:
    """Which rows were held out, dropped as copies or skipped, so that `eval` can find them."""
    is_held_out = np.zeros(len(dataset), dtype=bool)
    is_copy = np.ones(len(dataset), dtype=bool)
    is_held_out[np.concatenate([split.test for split in splits])] = True
    is_copy[used_rows(splits)] = False
    masks = {"holdout": is_held_out, "copies": is_copy}
    arrays: Arrays = {name: np.packbits(mask) for name, mask in masks.items() if mask.any()}
    if dataset.skipped:
        arrays["skipped"] = np.array(dataset.skipped)
    return arrays


def stored_results(examples: Examples, outputs: Floats) -> Results:
    """A random sample of these rows' results, as large as a model file keeps."""
    order = np.random.default_rng(0).permutation(len(outputs))
    n_kept = _MAX_VALIDATION_CELLS // outputs.shape[1]
    return Results(examples.targets, outputs, examples.weights)[order[:n_kept]]
